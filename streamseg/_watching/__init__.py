"""Looking inside a running pipe: replay, profiles and pictures. They wrap the one runner, and take a `Program`."""
