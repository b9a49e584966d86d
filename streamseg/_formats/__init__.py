"""Bytes from storage, and arrays from bytes."""
