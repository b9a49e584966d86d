"""The streamseg command."""
