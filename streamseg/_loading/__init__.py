"""Executors, loader state and the device."""
