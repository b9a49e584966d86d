"""The kinds of field, one to a file. Each speaks the protocol in `field.py`, as a user's own kind does."""
