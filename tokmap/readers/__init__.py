"""From a cache to training batches."""
