"""What services say to each other over ZeroMQ."""
