"""Drawing samples and batches."""
