"""Which samples exist."""
