"""Records, the filter, events and errors. No I/O."""
