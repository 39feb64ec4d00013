"""The HTTP API, on loopback."""
