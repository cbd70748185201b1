"""Text to ids: loading tokenizers, the fast engine and its guard, fingerprints."""
