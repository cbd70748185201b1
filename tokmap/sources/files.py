"""An input file: what its name says it is, and opening it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, BinaryIO, NamedTuple

from tokmap.arguments import is_url, redact
from tokmap.errors import TokMapError, os_errors

ARCHIVES, COLUMNAR = ("tar", "zip"), ("parquet", "arrow")
_FORMATS = {
    "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "csv": "csv", "tsv": "csv",
    "parquet": "parquet", "pq": "parquet", "arrow": "arrow", "feather": "arrow",
    "txt": "text", "text": "text", "md": "text", "rst": "text",
}  # fmt: skip
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "xz": "lzma", "bz2": "bz2"}


class File(NamedTuple):
    path: str  # as it was given
    size: int
    stamp: str  # changes whenever the content may have
    folder: str = ""  # that `path` is relative to; a worker may have another working folder
    is_pipe: bool = False  # it can be read once, and by this process alone

    @property
    def name(self) -> str:
        return redact(self.path)

    @property
    def extensions(self) -> list[str]:
        return os.path.basename(self.name).lower().split(".")[1:]

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get("".join(self.extensions[-1:]))

    @property
    def format(self) -> str | None:
        extensions = self.extensions[:-1] if self.compression else self.extensions
        return _FORMATS.get("".join(extensions[-1:]))

    @property
    def hints_at_rows(self) -> bool:
        """As `a.jsonl.1` does."""
        return any(_FORMATS.get(extension, "text") != "text" for extension in self.extensions)


@contextmanager
def open_stored(file: File) -> Iterator[BinaryIO]:
    """The file's bytes as they are stored."""
    if is_url(file.path):
        from tokmap.storage.remote import connected

        with connected(file.path) as (fs, path):
            stream = fs.open(path, "rb")
    else:
        with os_errors(file.name):
            stream = open(os.path.join(file.folder, file.path), "rb")  # noqa: SIM115
    with stream:
        if file.folder and not file.is_pipe and os.fstat(stream.fileno()).st_size != file.size:
            raise TokMapError(f"{file.name}: has changed since the build began. Run it again once that has stopped.")
        yield stream


def decompressed(stored: BinaryIO, compression: str | None) -> Any:
    """All of these raise on a truncated file. The `zstandard` package's reader would not."""
    if compression == "gzip":
        from isal import igzip

        return igzip.GzipFile(fileobj=stored, mode="rb")  # type: ignore[no-untyped-call, unused-ignore]
    if compression == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        # Corpora are often packed with `--long=31`, beyond the default window.
        return zstd.ZstdFile(stored, options={zstd.DecompressionParameter.window_log_max: 31})
    return import_module(compression).open(stored) if compression else stored
