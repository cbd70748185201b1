"""Whether a file at a new path is one that a cache has read: moved, renamed, copied, uploaded or repacked since.

A cache knows its files only by path and stamp, and they may be gone by now. So there are two kinds of answer.
`moved` needs proof, since the append then passes over the file. `suspected` is a guess, and only ever stops the append.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from tokmap.arguments import is_url
from tokmap.errors import TokMapError
from tokmap.inputs.comparisons import Comparisons, content_digest
from tokmap.inputs.file import ARCHIVES, InputFile, partition_values, unpacked
from tokmap.inputs.opening import open_content, open_stored
from tokmap.inputs.stamps import is_hash, may_be_hashed, stored_hash
from tokmap.remote.address import Address
from tokmap.writers.record import SourceRecord

_HEAD = 1 << 12  # bytes that tell most files apart
_KEY = 1 << 8  # the first of those, by which namesakes are indexed


class ReadFile(NamedTuple):
    """A file as a cache recorded it."""

    record: SourceRecord
    name: str
    stamp: str  # a hash of its content, or else its size and what marks its version, with ":" between
    place: str  # its name, in the one spelling of its path

    @property
    def base_name(self) -> str:
        return Address.parse(self.name).name

    @property
    def is_gone(self) -> bool:
        return not (is_url(self.name) or os.path.lexists(self.place))


class NewFile(NamedTuple):
    """A file at a path that the cache has not read."""

    file: InputFile
    stamp: str  # that a build would record for it
    place: str


class Suspicion(NamedTuple):
    """A file that a new one may repeat, and the reason to think so."""

    earlier: ReadFile
    reason: str


class Lookalikes:
    """Some files that a cache has read, indexed by all that a copy of one may have in common with it."""

    def __init__(self, files: Iterable[ReadFile], listed: set[ReadFile], comparisons: Comparisons) -> None:
        """`listed` are those that lie among today's inputs, at their own paths."""
        self._files, self._comparisons = list(files), comparisons
        self._unlisted = [one for one in self._files if one not in listed]
        self._taken = set(listed)  # these are accounted for, so no other file is one of them moved
        self._old_folders: dict[str, str] = {}  # of the files that have moved, by their new folders

        self._by_stamp = _grouped(self._files, lambda one: one.stamp.partition(":")[0])  # by hash, or else by size
        self._by_name = _grouped(self._files, lambda one: unpacked(one.base_name))
        self._by_place = {unpacked(one.place): one for one in self._unlisted}
        self._hashed_names = {one.base_name for one in self._files if is_hash(one.stamp)}
        # Many new files may ask the same, as when each folder of a corpus has a file of one name.
        self._hash, self._head, self._on_disk = cache(stored_hash), cache(_head), cache(_on_disk)
        self._out_of_reach, self._by_head = cache(self._namesakes_out_of_reach), cache(self._namesakes_by_head)

    def moved(self, new: NewFile, stream: tuple[str, str]) -> ReadFile | None:
        """The file of this stream that it is: one with its base name and stamp, which is gone from its old path."""
        with_its_times = (one for one in self._of_its_size(new) if one.stamp == new.file.stamp)
        for one in (*self._with_its_hash(new), *with_its_times):
            has_its_name = one.base_name == new.file.base_name
            has_its_keys = partition_values(one.name) == partition_values(new.file.name)
            if has_its_name and has_its_keys and one.record.stream == stream and self._is_missing(one):
                self._taken.add(one)
                self._old_folders[os.path.dirname(new.place)] = os.path.dirname(one.place)
                return one
        return None

    def suspected(self, new: NewFile) -> Suspicion | None:
        """The first file that it may repeat. Ask this once `moved` has been asked of all the new files."""
        if not new.file.size:  # a pipe, or a file that has no documents to repeat
            return None
        for find, reason in (
            (self._with_its_hash, "they hold the same"),
            (self._with_its_content, "they hold the same"),
            (self._repacked, "their paths differ only by compression, format or packing"),
            (self._moved_and_changed, "that one is gone, and had the same name"),
            (self._alike_in_size, "they have one size, and one content, name or time"),
            (self._compressed_otherwise, "their names differ only by compression"),
            (self._started_with, "it starts with all of that one"),
        ):
            for earlier in find(new):
                return Suspicion(earlier, reason)
        return None

    def _with_its_hash(self, new: NewFile) -> list[ReadFile]:
        """The files that were recorded by its hash. A remote file is fetched for that only if one has its name."""
        file, stamp = new.file, new.stamp
        is_worth_reading = file.base_name in self._hashed_names if is_url(file.path) else self._hashed_names
        if not is_hash(stamp) and is_worth_reading and may_be_hashed(file.size):
            stamp = self._hash(file)
        return self._by_stamp.get(stamp, []) if is_hash(stamp) else []

    def _with_its_content(self, new: NewFile) -> list[ReadFile]:
        """The files that today's listing left out as its copies. It keeps one of each set, not always the old one."""
        return self._proved_copies.get(new.file.name, [])

    def _repacked(self, new: NewFile) -> Iterator[ReadFile]:
        """The files that `a.jsonl.gz`, `a.parquet`, `a.tar` or `a/0.jsonl` may have been made from, in its place."""
        if same_path := self._by_place.get(unpacked(new.place)):
            yield same_path
        stem = _stem(new.place)
        yield from (one for one in self._by_stem.get(stem, ()) if one.is_gone)
        for holder in _holders(new.place):
            yield from (one for one in self._by_stem.get(holder, ()) if one.is_gone or _is_archive(one.place))
        if _is_archive(new.place) and stem in self._by_holder:
            yield self._by_holder[stem]

    def _moved_and_changed(self, new: NewFile) -> Iterator[ReadFile]:
        """Its namesake in a folder that has moved, or one whose relative path leads to it from another folder."""
        folder, name = os.path.split(new.place)
        found = [self._by_place.get(unpacked(os.path.join(self._old_folders.get(folder, folder), name)))]
        parts = new.place.split("/")
        found += [self._by_relative_path.get("/".join(parts[at:])) for at in range(len(parts))]
        return (one for one in found if one and self._is_missing(one))

    def _alike_in_size(self, new: NewFile) -> Iterator[ReadFile]:
        """The files of its size that hold the same. Where the two cannot be compared, a name or a time must do."""
        for one in self._of_its_size(new):
            original = None if is_url(new.file.path) else self._on_disk(one)
            if original and _version(original.stamp) == _version(one.stamp):  # it still is what was read
                if self._starts_with(new.file, original):
                    yield one
            elif one.base_name == new.file.base_name or _version(one.stamp) == _version(new.file.stamp) != "":
                yield one

    def _compressed_otherwise(self, new: NewFile) -> list[ReadFile]:
        """Its namesakes in any folder that had another compression, and cannot be compared with it."""
        return self._out_of_reach(new.file.base_name, is_url(new.file.path))

    def _started_with(self, new: NewFile) -> Iterator[ReadFile]:
        """Its namesakes in any folder whose whole content it starts with.

        A name alone says too little, since every dump of a crawl has its own `part-0.jsonl`.
        """
        name = unpacked(new.file.base_name)
        if name in self._by_name and not is_url(new.file.path):
            for one, original in self._by_head(name).get(self._head(new.file)[:_KEY], ()):
                if self._starts_with(new.file, original):
                    yield one

    def _of_its_size(self, new: NewFile) -> list[ReadFile]:
        return self._by_stamp.get(str(new.file.size), [])

    def _is_missing(self, one: ReadFile) -> bool:
        """Whether a file is neither at its old path nor known to be at a new one."""
        return one not in self._taken and one.is_gone

    def _starts_with(self, file: InputFile, original: InputFile) -> bool:
        """Whether a file starts with all that another holds, however each is compressed."""
        if not (head := self._head(original)) or not self._head(file).startswith(head):
            return False
        size, digest = content_digest(original, open_stored)
        return content_digest(file, open_stored, size) == (size, digest)

    def _namesakes_out_of_reach(self, base_name: str, is_remote: bool) -> list[ReadFile]:
        others = (one for one in self._by_name.get(unpacked(base_name), ()) if one.base_name != base_name)
        return [one for one in others if is_remote or not self._on_disk(one)]

    def _namesakes_by_head(self, name: str) -> dict[bytes, list[tuple[ReadFile, InputFile]]]:
        by_head = defaultdict(list)
        for one in self._by_name[name]:
            if original := self._on_disk(one):
                by_head[self._head(original)[:_KEY]].append((one, original))
        return by_head

    @cached_property
    def _proved_copies(self) -> dict[str, list[ReadFile]]:
        read = {one.name: one for one in self._files}
        return {
            name: [read[other] for other in sorted(names) if other in read]
            for names in self._comparisons.copies()
            for name in names
        }

    @cached_property
    def _by_stem(self) -> dict[str, list[ReadFile]]:
        return _grouped(self._unlisted, lambda one: _stem(one.place))

    @cached_property
    def _by_holder(self) -> dict[str, ReadFile]:
        return {holder: one for one in reversed(self._unlisted) for holder in _holders(one.place)}

    @cached_property
    def _by_relative_path(self) -> dict[str, ReadFile]:
        relative = (one for one in self._unlisted if not (is_url(one.name) or os.path.isabs(one.name)))
        return {os.path.normpath(one.name).replace("../", ""): one for one in relative}


def _grouped(files: Iterable[ReadFile], key: Callable[[ReadFile], str]) -> dict[str, list[ReadFile]]:
    groups: dict[str, list[ReadFile]] = {}
    for one in files:
        groups.setdefault(key(one), []).append(one)
    return groups


def _on_disk(one: ReadFile) -> InputFile | None:
    """The file that lies at its path today, if that is on this machine."""
    if is_url(one.name) or not os.path.isfile(one.place):
        return None
    status = os.stat(one.place)
    return InputFile(one.place, status.st_size, f"{status.st_size}:{status.st_mtime_ns}")


def _head(file: InputFile) -> bytes:
    """The first bytes that a file holds, decompressed. There are none if it cannot be read; its reader will say why."""
    try:
        with open_content(file) as content:
            return content.read(_HEAD)
    except TokMapError:
        return b""


def _version(stamp: str) -> str:
    """What follows the size in a stamp: the time of writing, or an ETag."""
    return "".join(stamp.split(":")[1:2])


def _is_archive(place: str) -> bool:
    return InputFile(place, 0, "").format in ARCHIVES


def _stem(place: str) -> str:
    """A path without the extensions that give its format and compression.

    >>> _stem("/d/a.jsonl.gz"), _stem("/d/a.tgz"), _stem("/d/part.0001")
    ('/d/a', '/d/a', '/d/part.0001')
    """
    return os.path.splitext(unpacked(place))[0] if InputFile(place, 0, "").format else place


def _holders(place: str) -> list[str]:
    """The folders above a file, or the stem of the archive that it is a member of.

    >>> _holders("/d/e/a.jsonl"), _holders("zip://a.jsonl::s3://bucket/e.zip")
    (['/d', '/d/e'], ['s3://bucket/e'])
    """
    if archive := Address.parse(place).container:
        local = Address.parse(archive).on_disk
        return [_stem(os.path.realpath(local) if local else archive)]
    parts = place.split("/")
    return ["/".join(parts[:count]) for count in range(2, len(parts))]
