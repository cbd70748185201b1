"""Checked copies of remote files on local disk, and the room that they need."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import filelock
from xxhash import xxh3_128_hexdigest

from tokmap.errors import os_errors
from tokmap.format.manifest import FileEntry
from tokmap.format.shard import check_file
from tokmap.storage.base import NoRoom


def cache_folder() -> Path:
    """Where local copies and indexes are kept. It may not exist yet."""
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("TOKMAP_CACHE_DIR") or "~/.cache/tokmap")))


class LocalCopies:
    """The local folder of copies. Files are named by their content, so every cache, rank and worker can share it."""

    def __init__(self, place: str) -> None:
        """`place` names the remote cache in messages."""
        self._place = place
        self._folder = cache_folder()

    def folder(self) -> Path:
        with os_errors(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def has(self, entry: FileEntry) -> bool:
        return (self._folder / entry.name).exists()

    def get(self, entry: FileEntry, download: Callable[[FileEntry, Path], None]) -> Path:
        """The copy of a file. If there is none yet, `download` is asked to write the file at a path."""
        copy = self.folder() / entry.name
        if not copy.exists():
            with os_errors(copy), filelock.FileLock(f"{copy}.lock"):
                if not copy.exists():
                    self._make(entry, copy, download)
        return copy

    def read(self, entry: FileEntry, download: Callable[[FileEntry, Path], None]) -> bytes:
        """The bytes of a side file's copy. One that has been damaged on this disk is made again."""
        copy = self.get(entry, download)
        with os_errors(copy):
            if xxh3_128_hexdigest(data := copy.read_bytes()) == entry.hash:
                return data
            copy.unlink(missing_ok=True)
            return self.get(entry, download).read_bytes()

    @staticmethod
    def keep(path: Path, data: bytes) -> None:
        """Write a file that other processes may be writing too, with the same bytes."""
        partial = Path(f"{path}.{uuid.uuid4().hex}.partial")
        try:
            with os_errors(path), partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def _make(self, entry: FileEntry, copy: Path, download: Callable[[FileEntry, Path], None]) -> None:
        self.check_room([entry])
        partial = Path(f"{copy}.partial")
        try:
            download(entry, partial)
            with partial.open("r+b") as file:
                check_file(file, partial.stat().st_size, entry, f"{self._place}/{entry.name}")
                os.fsync(file.fileno())
            os.replace(partial, copy)
        finally:
            partial.unlink(missing_ok=True)

    def check_room(self, entries: Iterable[FileEntry]) -> None:
        folder, wanted = self.folder(), set(entries)
        free = shutil.disk_usage(folder).free
        if sum(entry.size for entry in wanted) <= free:  # with no need to list what may be many thousands of files
            return
        present = set(os.listdir(folder))
        needed = sum(entry.size for entry in wanted if entry.name not in present)
        # Another rank may be half way through a download: its bytes count as taken and as still needed.
        free += sum(_size(part) for part in folder.glob("*.partial"))
        if needed > free:
            raise NoRoom(
                f"{self._place}: reading this needs {needed / 1e9:,.2f} GB of local disk, and {folder} has "
                f"{free / 1e9:,.2f} GB free"
            )


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
