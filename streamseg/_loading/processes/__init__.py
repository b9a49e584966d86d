"""The executor whose workers are processes."""
