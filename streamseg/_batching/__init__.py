"""Samples to a Batch."""
