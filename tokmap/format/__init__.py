"""The bytes of a cache: shards and the manifest. format_spec.md is the normative text."""
