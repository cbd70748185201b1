"""`Store`, through which every read and write of a cache goes."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from xxhash import xxh3_128_hexdigest

from tokmap.arguments import is_url
from tokmap.errors import TokMapError, os_errors, warn
from tokmap.format.header import RESTORE
from tokmap.format.manifest import FileEntry, Manifest, parse_manifest

MANIFEST = "tokmap.json"
LOCK = "tokmap.lock"
UNFINISHED = "tokmap-build.journal"  # present from the start of a build until its clean-up is done


class NoRoom(TokMapError):
    """The local disk cannot hold the copies of a remote cache's files."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f'{self.cause}. Point TOKMAP_CACHE_DIR at a larger disk, or pass read="ranges".'


class Range(NamedTuple):
    """Some bytes of a stored file."""

    store: "Store"
    entry: FileEntry
    start: int
    stop: int


class Store(ABC):
    """A flat folder of files that appear whole or not at all."""

    keeps_staged = False  # whether `put` makes the staged file itself the stored one, and not a copy of it

    def __init__(self, place: str, location: str) -> None:
        self.place = place  # as the user wrote it, for messages
        self.location = location  # still right after a change of working directory
        self.added: set[str] = set()  # what was put through this object
        self.read_mode = "auto"  # as in `tokmap.open`

    @abstractmethod
    def staging(self) -> Path:
        """The local folder in which files are written before they are put."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The size of every file, by name."""

    def names(self) -> set[str]:
        return set(self.sizes())

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """A small file's bytes, or None if there is no such file."""

    @abstractmethod
    def open(self, entry: FileEntry) -> AbstractContextManager[tuple[BinaryIO, int]]:
        """The stored file itself, and its size."""

    @abstractmethod
    def read_ranges(self, ranges: Sequence[Range]) -> Future[list[bytes]]:
        """Start to read these ranges of its files."""

    @abstractmethod
    def local(self, entry: FileEntry) -> Path:
        """A path on this machine that holds the file."""

    @abstractmethod
    def check_room(self, entries: Iterable[FileEntry]) -> None:
        """Refuse now if `local` could not hold all of these."""

    def is_ranged(self, entry: FileEntry) -> bool:
        """Whether a shard is to be read by ranges, and not mapped."""
        return self.read_mode == "ranges"

    @abstractmethod
    def put(self, staged: Path, name: str) -> None:
        """Move a finished file from `stage()` into the store."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Make this the only writer, or see to it that `commit` fails if another got there first."""

    @abstractmethod
    def commit(self, manifest: bytes) -> None: ...

    def manifest(self) -> Manifest | None:
        data = self.read(MANIFEST)
        return None if data is None else parse_manifest(data, f"{self.place}/{MANIFEST}")

    def stage(self) -> Path:
        """A fresh local path to write a file at."""
        return self.staging() / f"tokmap-{uuid.uuid4().hex}.tmp"

    def write(self, name: str, data: bytes) -> None:
        staged = self.stage()
        try:
            with os_errors(self.place), staged.open("xb") as file:
                file.write(data)
            self.put(staged, name)
        except BaseException:
            with suppress(OSError):
                staged.unlink()
            raise

    def attach(self, data: bytes, suffix: str) -> FileEntry:
        """Store a side file under the name of its content."""
        digest = xxh3_128_hexdigest(data)
        self.write(digest + suffix, data)
        return FileEntry(digest + suffix, len(data), digest)

    def attachment(self, entry: FileEntry) -> bytes:
        data = self.read(entry.name)
        if data is None:
            raise self.missing(entry)
        if xxh3_128_hexdigest(data) != entry.hash:
            raise TokMapError(f"{self.place}/{entry.name}: damaged (its checksum does not match). {RESTORE}")
        return data

    def missing(self, entry: FileEntry) -> TokMapError:
        return TokMapError(
            f"{self.place}/{entry.name}: missing. If the cache was replaced after it was opened, "
            "open it again; otherwise restore the file from a copy, or build the cache again."
        )

    def wrong_size(self, entry: FileEntry, size: int) -> TokMapError:
        return TokMapError(f"{self.place}/{entry.name}: has {size:,} bytes, not {entry.size:,}. {RESTORE}")


def read_ranges(ranges: Sequence[Range]) -> list[bytes]:
    """The bytes of each range. Those of several stores are asked for at the same time."""
    wanted: dict[Store, list[Range]] = {}
    for one in ranges:
        wanted.setdefault(one.store, []).append(one)
    reads: dict[Store, Future[list[bytes]]] = {}
    try:
        for store, some in wanted.items():
            reads[store] = store.read_ranges(some)
        results = {store: iter(read.result()) for store, read in reads.items()}
    finally:
        for read in reads.values():
            read.cancel()  # after Ctrl-C, or another store's error
    return [next(results[one.store]) for one in ranges]


def require_room(files: Iterable[tuple[Store, FileEntry]]) -> None:
    """Where local copies of these remote files would not fit, read ranges, or refuse if maps were asked for."""
    copied = [(store, entry) for store, entry in files if store.read_mode != "ranges" and is_url(store.location)]
    try:
        if copied:
            copied[0][0].check_room(entry for _, entry in copied)
    except NoRoom as error:
        if not (free := {store for store, _ in copied if store.read_mode == "auto"}):
            raise
        warn(f'{error.cause}. So it is read by ranges, with no local copy, as with read="ranges".')
        for store in free:
            store.read_mode = "ranges"
        require_room(copied)
