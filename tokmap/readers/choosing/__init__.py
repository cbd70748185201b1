"""Choosing documents: by their columns, at random, or by what they say."""
