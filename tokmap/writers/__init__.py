"""Everything that makes a cache from documents: the writer, the build and merge."""
