"""The built-in decoders, one to a file. Each speaks the protocol of `_structures/decoder.py`, as a user's does."""
