"""Whether a file at a new path is one that a cache has read: moved, renamed, copied, uploaded or compressed since."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from tokmap.arguments import is_url
from tokmap.inputs.comparisons import Comparisons
from tokmap.inputs.file import InputFile, partition_values, unpacked
from tokmap.inputs.stamps import is_hash, may_be_hashed, stored_hash
from tokmap.remote.address import Address
from tokmap.writers.record import SourceRecord

_FIRST_LOOK = 1 << 12  # bytes that tell most files of one size apart


class ReadFile(NamedTuple):
    """A file as a cache recorded it."""

    record: SourceRecord
    name: str
    stamp: str  # a hash of its content, or else its size and what marks its version, with ":" between
    place: str  # its name, in the one spelling of its path


class Lookalikes:
    """Some files that a cache has read, indexed by all that a copy of one may have in common with it."""

    def __init__(self, files: Iterable[ReadFile], listed: set[ReadFile], comparisons: Comparisons) -> None:
        """`listed` are those that lie among today's inputs, at their own paths."""
        self._by_stamp: dict[str, list[ReadFile]] = defaultdict(list)  # by the hash, or else by the size
        self._unlisted: dict[str, ReadFile] = {}  # by its place once it is decompressed
        self._hashed_names: set[str] = set()
        by_name = {}
        for one in files:
            by_name[one.name] = one
            self._by_stamp[one.stamp.partition(":")[0]].append(one)
            if one not in listed:
                self._unlisted[unpacked(one.place)] = one
            if is_hash(one.stamp):
                self._hashed_names.add(Address.parse(one.name).name)
        # A listing keeps one of each set of copies, which need not be the one that was read.
        self._copy_of = {
            name: by_name[read]
            for names in comparisons.copies()
            for read in names & by_name.keys()
            for name in names
            if name not in by_name
        }
        self._taken = set(listed)
        self._hash = cache(stored_hash)

    def moved(self, file: InputFile, stamp: str, stream: tuple[str, str]) -> ReadFile | None:
        """The file of this stream that it is: one with its base name and stamp, which is gone from its old path."""
        for one in self._with_stamp_of(file, stamp):
            is_same = Address.parse(one.name).name == file.base_name and partition_values(one.name) == partition_values(
                file.name
            )
            is_gone = not (is_url(one.name) or os.path.lexists(one.place))
            if is_same and is_gone and one.record.stream == stream and one not in self._taken:
                self._taken.add(one)
                return one
        return None

    def suspected(self, file: InputFile, stamp: str, place: str) -> ReadFile | None:
        """A file that it may be, or be a copy of."""
        if not file.size:  # a pipe, or a file that has no documents to repeat
            return None
        same_size = (one for one in self._by_stamp.get(str(file.size), ()) if self._may_be(file, one))
        return (
            next(iter(self._with_stamp_of(file, stamp, exactly=False)), None)
            or self._copy_of.get(file.name)
            or self._unlisted.get(unpacked(place))
            or next(same_size, None)
        )

    def _with_stamp_of(self, file: InputFile, stamp: str, exactly: bool = True) -> list[ReadFile]:
        """Those that were recorded with its hash; and if `exactly`, those with its very size and times."""
        is_worth_reading = self._hashed_names and may_be_hashed(file.size) and not file.is_pipe
        if not is_hash(stamp) and is_worth_reading and (not is_url(file.path) or file.base_name in self._hashed_names):
            stamp = self._hash(file)
        by_hash = self._by_stamp.get(stamp, []) if is_hash(stamp) else []
        return by_hash + [one for one in self._by_stamp.get(str(file.size), ()) if exactly and one.stamp == file.stamp]

    def _may_be(self, file: InputFile, one: ReadFile) -> bool:
        """For a file of the same size. The two are compared if both are here; otherwise names and times must do."""
        if not (is_url(one.name) or is_url(file.path)) and os.path.isfile(one.place):
            original = InputFile(one.place, os.path.getsize(one.place), "")
            return all(self._hash(original, size) == self._hash(file, size) for size in (_FIRST_LOOK, None))
        marks = [stamp.split(":")[1:2] for stamp in (one.stamp, file.stamp)]  # the time of writing, or an ETag
        return Address.parse(one.name).name == file.base_name or marks[0] == marks[1] != []
