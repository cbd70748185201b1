"""A cache in a local folder, and the locks and fsyncs that make a change to a folder safe."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tokmap.errors import TokMapError, os_errors
from tokmap.format.manifest import FileEntry
from tokmap.storage.base import LOCK, MANIFEST, Range, Store


class FolderStore(Store):
    """The `Store` for a local folder."""

    keeps_staged = True

    def __init__(self, path: str) -> None:
        self._root = Path(path).expanduser().absolute()
        super().__init__(path.rstrip("/") or path, str(self._root))

    def staging(self) -> Path:
        return self._root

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

    def read_ranges(self, ranges: Sequence[Range]) -> Future[list[bytes]]:
        done: Future[list[bytes]] = Future()
        done.set_result([*map(self._read_range, ranges)])
        return done

    def _read_range(self, one: Range) -> bytes:
        with self.open(one.entry) as (file, size):
            places = range(one.start, one.stop, 1 << 30)
            data = b"".join(os.pread(file.fileno(), min(1 << 30, one.stop - at), at) for at in places)
        if size != one.entry.size or len(data) != one.stop - one.start:
            raise self.wrong_size(one.entry, size)
        return data

    def local(self, entry: FileEntry) -> Path:
        path = self._root / entry.name
        if not path.is_file():
            raise self.missing(entry)
        return path

    def check_room(self, entries: Iterable[FileEntry]) -> None:
        """The files are here already."""

    def put(self, staged: Path, name: str) -> None:
        with os_errors(self.place):
            fsync(staged)
            self.added.add(name)
            os.replace(staged, self._root / name)

    def remove(self, name: str) -> None:
        with os_errors(f"{self.place}/{name}"):
            (self._root / name).unlink(missing_ok=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        if self._root.is_file():
            raise TokMapError(f"{self.place}: is a file, and a cache is a folder. Choose another path.")
        with locked(self._root / LOCK, self.place, "another writer holds this cache"):
            yield

    def commit(self, manifest: bytes) -> None:
        with os_errors(self.place):
            fsync(self._root)  # the shards' names must be on disk before a manifest that lists them
            self.write(MANIFEST, manifest)
            fsync(self._root)


@contextmanager
def locked(path: Path, place: str, busy: str) -> Iterator[None]:
    """Hold the lock file `path`, or fail with the cause `busy`. A folder that is made for it goes if it stays empty."""
    import filelock

    created = [folder for folder in path.parents if not folder.exists()]
    lock = filelock.FileLock(path, blocking=False, thread_local=False)
    try:
        with os_errors(place):
            path.parent.mkdir(parents=True, exist_ok=True)
            for folder in created:
                fsync(folder.parent)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise TokMapError(f"{place}: {busy}. Wait for it to finish, or stop it.") from None
        yield
    finally:
        if lock.is_locked:
            with suppress(OSError):  # filelock notices when the file it has just locked was unlinked
                path.unlink()
            lock.release()
        if created:
            with suppress(OSError):
                path.parent.rmdir()


def fsync(path: Path) -> None:
    """Put a file, or the names in a folder, on disk. Only POSIX can do the second."""
    if os.name == "posix" or not path.is_dir():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
