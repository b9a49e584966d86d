"""Samples in WebDataset tar files. docs/storage.md describes the format that `pack` writes."""
