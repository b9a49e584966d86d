"""Geometry, and the pending work on an image."""
