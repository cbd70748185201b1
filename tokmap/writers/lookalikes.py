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


class NewFile(NamedTuple):
    """A file at a path that the cache has not read."""

    file: InputFile
    stamp: str  # that a build would record for it
    place: str


class Lookalikes:
    """Some files that a cache has read, indexed by all that a copy of one may have in common with it."""

    def __init__(self, files: Iterable[ReadFile], listed: set[ReadFile], comparisons: Comparisons) -> None:
        """`listed` are those that lie among today's inputs, at their own paths."""
        self._by_stamp: dict[str, list[ReadFile]] = defaultdict(list)  # by the hash, or else by the size
        self._unlisted: dict[str, ReadFile] = {}  # by its place once it is decompressed
        self._relative: dict[str, ReadFile] = {}  # those of the unlisted with a relative path, by that
        self._hashed_names: set[str] = set()  # base names
        by_name = {}
        for one in files:
            by_name[one.name] = one
            self._by_stamp[one.stamp.partition(":")[0]].append(one)
            if one not in listed:
                self._unlisted[unpacked(one.place)] = one
                if not (is_url(one.name) or os.path.isabs(one.name)):
                    self._relative[os.path.normpath(one.name).replace("../", "")] = one
            if is_hash(one.stamp):
                self._hashed_names.add(os.path.basename(one.place))
        # A listing keeps one of each set of copies, which need not be the one that was read.
        self._copy_of: dict[str, ReadFile] = {}
        for names in comparisons.copies():
            if read := names & by_name.keys():
                self._copy_of |= dict.fromkeys(names - read, by_name[min(read)])
        self._taken = set(listed)
        self._old_folders: dict[str, str] = {}  # of the files that have moved, by their new folders
        self._hash = cache(stored_hash)

    def moved(self, new: NewFile, stream: tuple[str, str]) -> ReadFile | None:
        """The file of this stream that it is: one with its base name and stamp, which is gone from its old path."""
        with_its_times = (one for one in self._of_its_size(new) if one.stamp == new.file.stamp)
        for one in (*self._with_its_hash(new), *with_its_times):
            has_its_name = Address.parse(one.name).name == new.file.base_name
            has_its_keys = partition_values(one.name) == partition_values(new.file.name)
            if (
                has_its_name
                and has_its_keys
                and _is_gone(one)
                and one.record.stream == stream
                and one not in self._taken
            ):
                self._taken.add(one)
                self._old_folders[os.path.dirname(new.place)] = os.path.dirname(one.place)
                return one
        return None

    def suspected(self, new: NewFile) -> ReadFile | None:
        """A file that it may be, or be a copy of. Ask this once `moved` has been asked of all the files."""
        if not new.file.size:  # a pipe, or a file that has no documents to repeat
            return None
        return (
            next(iter(self._with_its_hash(new)), None)
            or self._copy_of.get(new.file.name)
            or self._unlisted.get(unpacked(new.place))
            or self._changed_and_moved(new)
            or next((one for one in self._of_its_size(new) if self._may_be(new.file, one)), None)
        )

    def _with_its_hash(self, new: NewFile) -> list[ReadFile]:
        """A remote file is fetched for this only if it has the base name of one that was hashed."""
        file, stamp = new.file, new.stamp
        is_worth_reading = file.base_name in self._hashed_names if is_url(file.path) else self._hashed_names
        if not is_hash(stamp) and is_worth_reading and may_be_hashed(file.size):
            stamp = self._hash(file)
        return self._by_stamp.get(stamp, []) if is_hash(stamp) else []

    def _of_its_size(self, new: NewFile) -> list[ReadFile]:
        return self._by_stamp.get(str(new.file.size), [])

    def _changed_and_moved(self, new: NewFile) -> ReadFile | None:
        """Its namesake in a folder that has moved, or one whose relative path leads to it from another folder."""
        folder, name = os.path.split(new.place)
        in_old_folder = self._unlisted.get(unpacked(os.path.join(self._old_folders.get(folder, folder), name)))
        parts = new.place.split("/")
        endings = ("/".join(parts[at:]) for at in range(len(parts) - 1))  # a base name alone says too little
        found = (one for one in (in_old_folder, *map(self._relative.get, endings)) if one)
        return next((one for one in found if _is_gone(one) and one not in self._taken), None)

    def _may_be(self, file: InputFile, one: ReadFile) -> bool:
        """For a file of the same size. The two are compared if both are here; otherwise names and times must do."""
        marks = [stamp.split(":")[1:2] for stamp in (one.stamp, file.stamp)]  # the time of writing, or an ETag
        if not (is_url(one.name) or is_url(file.path)) and os.path.isfile(one.place):
            status = os.stat(one.place)
            if [str(status.st_mtime_ns)] == marks[0]:  # it still is what was read
                original = InputFile(one.place, status.st_size, "")
                return all(self._hash(original, size) == self._hash(file, size) for size in (_FIRST_LOOK, None))
        return Address.parse(one.name).name == file.base_name or marks[0] == marks[1] != []


def _is_gone(one: ReadFile) -> bool:
    return not (is_url(one.name) or os.path.lexists(one.place))
