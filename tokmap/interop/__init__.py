"""Other tools' token files: converting them to caches, and exporting caches to them."""
