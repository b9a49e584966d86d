"""The chain that users write."""
