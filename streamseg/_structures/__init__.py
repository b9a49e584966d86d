"""Samples, batches and their parts."""
