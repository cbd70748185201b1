"""Decompressing a stream, so that truncation or damage anywhere in it is an error."""

import io
import sys
from collections.abc import Callable
from typing import Any

COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "xz": "lzma", "bz2": "bz2"}


def decompressed(stored: Any, compression: str | None) -> Any:
    if compression == "gzip":
        from isal import igzip

        return igzip.GzipFile(fileobj=stored, mode="rb")  # type: ignore[no-untyped-call, unused-ignore]
    if compression == "zstd":  # the `zstandard` package's reader would pass a truncated file
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        # Corpora are often packed with `--long=31`, beyond the default window.
        return zstd.ZstdFile(stored, options={zstd.DecompressionParameter.window_log_max: 31})
    if compression == "bz2":
        import bz2

        return io.BufferedReader(_Streams(stored, bz2.BZ2Decompressor))
    if compression == "lzma":
        import lzma

        return io.BufferedReader(_Streams(stored, lzma.LZMADecompressor))
    return stored


class _Streams(io.RawIOBase):
    """Compressed streams end to end, with or without zeros between them.

    `bz2.open` and `lzma.open` take a damaged later stream for trailing garbage, and end there with no error.
    """

    def __init__(self, stored: Any, decompressor: Callable[[], Any]) -> None:
        self._stored, self._new = stored, decompressor
        self._current = decompressor()
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and (packed := self._next_input()) is not None:
            data = self._current.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next_input(self) -> bytes | None:
        if self._has_ended:
            return None
        if self._current.eof:
            packed: bytes = self._current.unused_data
            while not (packed := packed.lstrip(b"\0")):
                if not (packed := self._stored.read(1 << 16)):
                    self._has_ended = True
                    return None
            self._current = self._new()
        elif not self._current.needs_input:
            return b""
        elif not (packed := self._stored.read(1 << 16)):
            raise EOFError("it ends in the middle of a compressed stream")
        return packed
