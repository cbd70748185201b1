"""Reading shards through memory maps, for readers and writers alike."""
