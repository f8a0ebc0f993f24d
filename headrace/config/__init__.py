"""Settings: what they are, how they are read, and which of them a resumed run may change."""
