"""The services. Each has a socket-free core and a thin loop around it, and none imports another."""
