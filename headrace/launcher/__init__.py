"""Places services in processes and runs them on one machine."""
