"""A dry run: what `build` would take and store, found without writing anything."""
