"""Pictures of samples and batches."""
