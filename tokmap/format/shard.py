"""One `.tokmap` file: writing it, and checking its header or its every byte."""

import os
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import numpy as np
from msgspec.structs import asdict
from xxhash import xxh3_64, xxh3_128_digest, xxh3_128_hexdigest

from tokmap.arrays import Bools, Documents
from tokmap.errors import TokMapError
from tokmap.format.checksums import check_chunks, parse_checksums
from tokmap.format.header import ALIGNMENT, BYTES, CHUNK, INT64, RESTORE, SIZE, UINT64, Header, Section, parse_header
from tokmap.format.manifest import FileEntry, ShardEntry, TokenizerInfo
from tokmap.threads import in_background

_FLUSH_STEP = 1 << 25  # bytes


class _Flusher:
    """Flushes a large file to disk while it is written, so that the fsync which ends it has little left to do."""

    def __init__(self) -> None:
        self._flush: Future[None] | None = None
        self._flushed = 0

    def keep_up(self, descriptor: int, size: int) -> None:
        """The file now has this many bytes. Call `wait` before closing it."""
        if size - self._flushed >= _FLUSH_STEP and (self._flush is None or self._flush.done()):
            self.wait()
            self._flush, self._flushed = in_background(lambda: os.fsync(descriptor)), size

    def wait(self) -> None:
        """Raises if a flush failed. The kernel tells that to one fsync only, so no later one would."""
        if self._flush:
            self._flush.result()


class _MaskBits:
    """A shard's mask while it is written. Nothing is kept until a token is not trained."""

    def __init__(self) -> None:
        self.untrained = 0
        self._tokens = 0
        self._bytes = bytearray()
        self._rest: Bools = np.empty(0, bool)  # the last bits, which do not fill a byte yet

    def write(self, mask: Bools | None, tokens: int) -> None:
        untrained = 0 if mask is None else tokens - int(np.count_nonzero(mask))
        if untrained and not self.untrained:
            self._bytes += b"\xff" * (self._tokens // 8)
            self._rest = np.ones(self._tokens % 8, bool)
        self.untrained += untrained
        self._tokens += tokens
        if self.untrained:
            bits = np.concatenate([self._rest, np.ones(tokens, bool) if mask is None else mask])
            whole = len(bits) // 8 * 8
            self._bytes += np.packbits(bits[:whole], bitorder="little").data
            self._rest = bits[whole:].copy()

    def finish(self) -> bytearray:
        return self._bytes + np.packbits(self._rest, bitorder="little").tobytes()


class ShardWriter:
    """Streams tokens into `path`. The header is written last, once the counts are known."""

    def __init__(self, path: Path, tokenizer: TokenizerInfo, flush_early: bool) -> None:
        self.path = path
        self.tokens = self.documents = 0
        self._tokenizer = tokenizer
        self._starts = bytearray()
        self._mask = _MaskBits()
        self._checksums: list[int] = []
        self._chunk = xxh3_64()
        self._offset = SIZE
        self._file: BinaryIO = path.open("xb")
        self._file.seek(SIZE)
        self._flusher = _Flusher() if flush_early else None

    def write(self, documents: Documents) -> None:
        self._starts += (documents.starts + self.tokens).astype("<i8").data
        self._append(np.ascontiguousarray(documents.ids, self._tokenizer.dtype).data.cast("B"))
        self._mask.write(documents.mask, len(documents.ids))
        self.tokens += len(documents.ids)
        self.documents += len(documents)
        if self._flusher:
            self._flusher.keep_up(self._file.fileno(), self._offset)

    def close(self) -> None:
        """Give up the file's descriptor. Writing more opens it again."""
        try:
            if self._flusher:
                self._flusher.wait()
        finally:
            self._file.close()

    def finish(self) -> ShardEntry:
        width = self._tokenizer.dtype.itemsize
        sections = {"tokens": Section(width, SIZE, self.tokens * width)}
        metadata = msgpack.packb(asdict(self._tokenizer))
        mask = [("mask", BYTES, self._mask.finish())] if self._mask.untrained else []
        data: Any
        for name, dtype, data in (("documents", INT64, self._starts), *mask, ("metadata", BYTES, metadata)):
            self._align()
            sections[name] = Section(dtype, self._offset, len(data))
            self._append(memoryview(data))
        self._align()
        if (self._offset - SIZE) % CHUNK:
            self._checksums.append(self._chunk.intdigest())
        checksums = np.array(self._checksums, "<u8").tobytes()
        sections["checksums"] = Section(UINT64, self._offset, len(checksums))
        length = self._offset + len(checksums)
        header = Header(width, self.tokens, self.documents, length, xxh3_128_digest(checksums), sections)
        self._file.write(checksums)
        self._file.seek(0)
        self._file.write(header.pack())
        self.close()
        digest = xxh3_128_hexdigest(header.pack())
        trained = self.tokens - self._mask.untrained if mask else None
        return ShardEntry(f"{digest}.tokmap", length, digest, self.tokens, self.documents, trained)

    def discard(self) -> None:
        with suppress(OSError):
            self.close()
        with suppress(OSError):
            self.path.unlink()

    def _align(self) -> None:
        self._append(memoryview(bytes(-self._offset % ALIGNMENT)))

    def _append(self, data: "memoryview[Any]") -> None:
        if self._file.closed:
            self._file = self.path.open("r+b")
            self._file.seek(self._offset)
        self._file.write(data)
        while data:
            room = CHUNK - (self._offset - SIZE) % CHUNK
            part, data = data[:room], data[room:]
            self._chunk.update(part)
            self._offset += len(part)
            if len(part) == room:
                self._checksums.append(self._chunk.intdigest())
                self._chunk.reset()


def check_file(file: BinaryIO, size: int, entry: FileEntry, place: object) -> None:
    """Read all of a shard or side file, and raise unless it is exactly what the manifest names."""
    if not isinstance(entry, ShardEntry):
        if size != entry.size or xxh3_128_hexdigest(file.read()) != entry.hash:
            raise TokMapError(f"{place}: damaged (its checksum does not match). {RESTORE}")
        return
    header = read_header(file, size, entry, place)
    table = header.sections["checksums"]
    file.seek(table.offset)
    checksums = parse_checksums(header, file.read(table.length), place)
    file.seek(SIZE)
    buffer = memoryview(bytearray(CHUNK))
    for start in range(SIZE, table.offset, CHUNK):
        chunk = buffer[: table.offset - start]
        file.readinto(chunk)  # type: ignore[attr-defined]
        check_chunks(checksums, start, chunk, place)
    if mask := header.sections.get("mask"):
        file.seek(mask.offset)
        trained = int.from_bytes(file.read(mask.length)).bit_count()
        if trained != entry.trained:
            raise TokMapError(
                f"{place}: its mask has {trained:,} trained tokens, and the manifest says {entry.trained:,}. {RESTORE}"
            )


def read_header(file: BinaryIO, size: int, entry: ShardEntry, place: object) -> Header:
    """The header of a file of this size, once both have proved to be those that the manifest names."""
    data = file.read(SIZE)
    header = parse_header(data, place)
    if size != header.length:
        fault = "truncated" if size < header.length else "too long"
        raise TokMapError(f"{place}: {fault}: it has {size:,} bytes, not {header.length:,}. {RESTORE}")
    found = (xxh3_128_hexdigest(data), header.length, header.tokens, header.documents, "mask" in header.sections)
    if found != (entry.hash, entry.size, entry.tokens, entry.documents, entry.trained is not None):
        raise TokMapError(f"{place}: is not the shard that the manifest names. {RESTORE}")
    return header
