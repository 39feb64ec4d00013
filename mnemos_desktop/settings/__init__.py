"""Non-secret settings, in a plain file."""
