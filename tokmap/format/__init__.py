"""Bytes at rest: shards, the manifest, the store and its commit. format_spec.md is the normative text."""
