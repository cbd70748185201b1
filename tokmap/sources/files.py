"""An input file: what its name says it is, and opening it."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from tokmap.arguments import is_url, redact
from tokmap.errors import TokMapError, os_errors
from tokmap.sources.compression import COMPRESSIONS, decompressed
from tokmap.storage.naming import base_name

ARCHIVES, COLUMNAR = ("tar", "zip"), ("parquet", "arrow")
_FORMATS = {
    "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "jl": "jsonl", "jsonlines": "jsonl",
    "csv": "csv", "tsv": "csv",
    "parquet": "parquet", "pq": "parquet", "arrow": "arrow", "feather": "arrow",
    "txt": "text", "text": "text", "md": "text", "rst": "text",
    "wet": "wet", "tar": "tar", "zip": "zip",
}  # fmt: skip
_SHORTHANDS = {"tgz": "tar.gz", "tbz2": "tar.bz2", "txz": "tar.xz", "tzst": "tar.zst"}
_HEAD = 1 << 13  # bytes by which a file's content is judged


class File(NamedTuple):
    path: str  # as it was given
    size: int
    stamp: str  # changes whenever the content may have
    folder: str = ""  # that `path` is relative to; a worker may have another working folder
    is_pipe: bool = False  # it can be read once, and by this process alone
    has_ranges: bool = True  # it can be read from the middle without reading up to there

    @property
    def name(self) -> str:
        return redact(self.path)

    @property
    def extensions(self) -> list[str]:
        return _extensions(self.path)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get("".join(self.extensions[-1:]))

    @property
    def format(self) -> str | None:
        extensions = self.extensions[:-1] if self.compression else self.extensions
        return _FORMATS.get("".join(extensions[-1:]))

    @property
    def hints_at_rows(self) -> bool:
        """As `a.jsonl.1` does."""
        return any(_FORMATS.get(extension, "text") not in ("text", *ARCHIVES) for extension in self.extensions)


@lru_cache(256)  # each pass over a source's files asks several times about each
def _extensions(path: str) -> list[str]:
    stem, _, last = base_name(path).lower().rpartition(".")
    return f"{stem}.{_SHORTHANDS.get(last, last)}".split(".")[1:] if stem else []


@dataclass(frozen=True)
class FilePart:
    """Part `index` of a file that is cut into `count` about equal ones."""

    file: File
    format: str
    index: int = 0
    count: int = 1

    @property
    def size(self) -> int:
        return self.file.size // self.count


@contextmanager
def open_stored(file: File) -> Iterator[BinaryIO]:
    """The file's bytes as they are stored. A file that changes before it is closed is an error."""
    if is_url(file.path):
        from tokmap.storage.remote_files import open_remote

        with open_remote(file.path, file.stamp) as remote:
            yield remote
        return
    with os_errors(file.name):
        stream = open(os.path.join(file.folder, file.path), "rb")  # noqa: SIM115
    with stream:
        written = os.fstat(stream.fileno()).st_mtime_ns

        def check() -> None:
            now = os.fstat(stream.fileno())
            if not file.is_pipe and (now.st_size, now.st_mtime_ns) != (file.size, written):
                raise TokMapError(
                    f"{file.name}: has changed since the build began. Run it again once that has stopped."
                )

        check()
        try:
            yield stream
        finally:  # also after an error, of which the change is the likely cause
            check()


class Content(io.RawIOBase):
    """What a file holds, decompressed. It is read forwards, and any fault is an error that names the file."""

    def __init__(self, file: File, stored: BinaryIO) -> None:
        self.file, self.stored = file, stored
        self.place = ""  # how far a reader has come, for a message
        self._stream: Any = stored
        self._waiting, self._position, self._reported = b"", 0, 0
        self.head = self._waiting = self.read(_HEAD)
        self._position = 0

    def decompress(self) -> None:
        """A step of its own, so that the stored bytes can be judged first."""
        if self.file.compression:
            packed = _Joined(self._waiting, self.stored)
            self._stream, self._waiting = decompressed(io.BufferedReader(packed), self.file.compression), b""
            self.head = self._waiting = self.read(_HEAD)
            self._position = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        """Fewer than `size` bytes only at the end."""
        data = self._waiting if size < 0 else self._waiting[:size]
        self._waiting = self._waiting[len(data) :]
        try:
            if size != len(data):
                data += self._stream.read(size - len(data) if size > 0 else -1)
        except TokMapError:
            raise
        except Exception as error:  # each decompressor has its own
            raise self.damaged(error) from error
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        """Backwards only in a file that is not compressed."""
        if self._stream is self.stored and self.file.has_ranges and self.stored.seekable():
            self._waiting, self._position = b"", self.stored.seek(position)
        while self._position < position and self.read(min(position - self._position, 1 << 20)):
            pass
        return self._position

    def start_at(self, position: int) -> None:
        """For a part of the file: what lies before it is not its progress."""
        self._reported = self.seek(position)

    def progress(self) -> int:
        """Stored bytes read since the last call."""
        is_packed = self._stream is not self.stored and self.stored.seekable()
        position = self.stored.tell() if is_packed else self._position
        advance, self._reported = position - self._reported, position
        return advance

    def damaged(self, error: object) -> TokMapError:
        fault = "is truncated" if isinstance(error, EOFError) else "cannot be read"
        return TokMapError(f"{self.file.name}: {fault}{self.place} ({error}). Fetch or copy it again.")


class _Joined(io.RawIOBase):
    """A stream with the bytes that were taken from it put back, which works for a pipe too."""

    def __init__(self, taken: bytes, rest: Any) -> None:
        self._taken, self._rest = io.BytesIO(taken), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._taken.readinto(buffer) or int(self._rest.readinto(buffer))
