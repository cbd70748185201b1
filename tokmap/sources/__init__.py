"""Files, hub datasets and Python iterables, as batches of documents."""
