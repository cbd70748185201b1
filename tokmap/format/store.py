"""Where a cache's files live. Every read and write of a cache goes through a `Store`."""

import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from xxhash import xxh3_128_hexdigest

from tokmap.arguments import PathLike, is_url
from tokmap.errors import TokMapError, UsageError, os_errors
from tokmap.format.header import RESTORE
from tokmap.format.manifest import FileEntry, Manifest, parse_manifest

MANIFEST = "tokmap.json"
LOCK = "tokmap.lock"
UNFINISHED = "tokmap-build.journal"  # present from the start of a build until its clean-up is done

_OWN = re.compile(
    r"[0-9a-f]{32}\.(tokmap|tokenizer\.json|inputs\.json|hashes)"
    r"|tokmap-[0-9a-f]{32}\.(tmp|journal)|tokmap-build\.journal|tokmap\.(json|lock)"
)


def is_own(name: str) -> bool:
    """Whether tokmap gives files such names. It deletes no others."""
    return _OWN.fullmatch(name) is not None


class Store(ABC):
    """A flat folder of files that appear whole or not at all."""

    keeps_staged = False  # whether `put` makes the staged file itself the stored one, and not a copy of it

    def __init__(self, place: str, location: str, staging: Path) -> None:
        self.place = place  # as the user wrote it, for messages
        self.location = location  # still right after a change of working directory
        self.added: set[str] = set()  # what was put through this object
        self._staging = staging

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Of every file, by name."""

    def names(self) -> set[str]:
        return set(self.sizes())

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """A small file's bytes, or None if there is no such file."""

    @abstractmethod
    def open(self, entry: FileEntry) -> AbstractContextManager[tuple[BinaryIO, int]]:
        """The stored file itself, and its size."""

    @abstractmethod
    def local(self, entry: FileEntry) -> Path:
        """A path on this machine that holds the file."""

    @abstractmethod
    def check_room(self, entries: Iterable[FileEntry]) -> None:
        """Refuse now if `local` could not hold all of these."""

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
        return self._staging / f"tokmap-{uuid.uuid4().hex}.tmp"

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


class FolderStore(Store):
    keeps_staged = True

    def __init__(self, path: str) -> None:
        self._root = Path(path).expanduser().absolute()
        super().__init__(path.rstrip("/") or path, str(self._root), self._root)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        with os_errors(self.place), suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._root) as files:
            for file in files:
                with suppress(FileNotFoundError):  # a writer may be renaming it
                    sizes[file.name] = file.stat().st_size
        return sizes

    def read(self, name: str) -> bytes | None:
        with os_errors(f"{self.place}/{name}"), suppress(FileNotFoundError, NotADirectoryError):
            return (self._root / name).read_bytes()
        return None

    @contextmanager
    def open(self, entry: FileEntry) -> Iterator[tuple[BinaryIO, int]]:
        with os_errors(f"{self.place}/{entry.name}"), self.local(entry).open("rb") as file:
            yield file, os.fstat(file.fileno()).st_size

    def local(self, entry: FileEntry) -> Path:
        path = self._root / entry.name
        if not path.is_file():
            raise self.missing(entry)
        return path

    def check_room(self, entries: Iterable[FileEntry]) -> None:
        """The files are here already."""

    def put(self, staged: Path, name: str) -> None:
        with os_errors(self.place):
            _fsync(staged, os.O_RDWR)
            self.added.add(name)
            os.replace(staged, self._root / name)

    def remove(self, name: str) -> None:
        with os_errors(f"{self.place}/{name}"):
            (self._root / name).unlink(missing_ok=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        import filelock

        if self._root.is_file():
            raise TokMapError(f"{self.place}: is a file, and a cache is a folder. Choose another path.")
        created = [folder for folder in (self._root, *self._root.parents) if not folder.exists()]
        lock = filelock.FileLock(self._root / LOCK, blocking=False, thread_local=False)
        try:
            with os_errors(self.place):
                self._root.mkdir(parents=True, exist_ok=True)
                for folder in created:
                    _fsync_folder(folder.parent)
                try:
                    lock.acquire()
                except filelock.Timeout:
                    raise TokMapError(
                        f"{self.place}: another writer holds this cache. Wait for it to finish, or stop it."
                    ) from None
            yield
        finally:
            if lock.is_locked:
                with suppress(OSError):  # filelock notices when the file it has just locked was unlinked
                    (self._root / LOCK).unlink()
                lock.release()
            if created:
                with suppress(OSError):
                    self._root.rmdir()  # succeeds only if nothing came of the write

    def commit(self, manifest: bytes) -> None:
        with os_errors(self.place):
            _fsync_folder(self._root)  # the shards' names must be on disk before a manifest that lists them
            self.write(MANIFEST, manifest)
            _fsync_folder(self._root)


def _fsync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _fsync_folder(path: Path) -> None:
    if os.name == "posix":
        _fsync(path, os.O_RDONLY)


def open_store(path: PathLike) -> Store:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise UsageError(f"A cache's path must be a folder or a URL, not {path!r}.")
    text = os.fspath(path).removeprefix("file://")
    if is_url(text):
        from tokmap.format.remote import ObjectStore

        return ObjectStore(text)
    return FolderStore(text)
