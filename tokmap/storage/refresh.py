"""Keeping the columns of an open cache up to date.

An open cache keeps to its documents, but `add_columns` replaces column files and removes the old ones. So a shard's
`columns` changes in an open manifest, in place, for all views of the cache at once. So does the record of its build.
"""

import time
from typing import ClassVar

from msgspec.structs import force_setattr

from tokmap.format.manifest import ColumnsFile, Manifest, ShardEntry, parse_manifest
from tokmap.storage.base import MANIFEST
from tokmap.storage.opening import Opened

# A patient reader looks at the manifest again after ten times what its last look took, or after a second.
_PATIENCE, _LONGEST_WAIT = 10, 1.0


def take_columns(opened: Opened, latest: Manifest) -> bool:
    """Give each shard its columns in a later manifest. If that is of other documents, do nothing and return False."""
    later = {(stream.split, stream.source): stream.shards for stream in latest.streams}
    pairs: list[tuple[ShardEntry, ShardEntry]] = []
    for stream in opened.manifest.streams:
        shards = later.get((stream.split, stream.source), [])[: len(stream.shards)]
        if [shard.hash for shard in shards] != [shard.hash for shard in stream.shards]:
            return False
        pairs += zip(stream.shards, shards, strict=True)
    for ours, theirs in pairs:
        force_setattr(ours, "columns", theirs.columns)
    opened.manifest.build = latest.build  # an append replaces the file that lists its inputs
    return True


def refreshed(opened: Opened) -> Opened:
    """The same open cache, once it has the columns that are stored now."""
    ColumnWatch(opened).look()
    return opened


class ColumnWatch:
    """Keeps an open cache's columns the same as those in its store, by reading the manifest again."""

    commits: ClassVar[int] = 0  # how often this process has stored columns. Even a patient reader sees those at once.

    def __init__(self, opened: Opened) -> None:
        self._opened, self._due, self._commits = opened, 0.0, self.commits
        self._data, self._latest = b"", opened.manifest
        self._files: list[ColumnsFile | None] | None = None

    def look(self, patiently: bool = False) -> bool:
        """Take the latest columns, and say whether they differ from those at the last look.

        A loop over rows looks `patiently`, so that it does not spend its time on reading the manifest.
        """
        start, store = time.monotonic(), self._opened.store
        if patiently and start < self._due and self._commits == self.commits:
            return False
        self._commits = self.commits
        if (data := store.read(MANIFEST)) and data != self._data:
            self._data, self._latest = data, parse_manifest(data, f"{store.place}/{MANIFEST}")
        take_columns(self._opened, self._latest)
        before, self._files = self._files, [shard.columns for shard in self._opened.manifest.shards()]
        now = time.monotonic()
        self._due = now + min(_PATIENCE * (now - start), _LONGEST_WAIT)
        return self._files != before
