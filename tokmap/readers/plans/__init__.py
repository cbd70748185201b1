"""What a run reads, and going on from a state."""
