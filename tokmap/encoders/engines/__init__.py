"""Engines that are faster than a tokenizer's own library, and the checks that hold them to its ids."""
