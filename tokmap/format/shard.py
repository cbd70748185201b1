"""One `.tokmap` file: writing it, mapping it, and checking its every byte."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest, xxh3_128_digest, xxh3_128_hexdigest

from tokmap.errors import TokMapError, os_errors
from tokmap.format.arrays import Int64s, Tokens
from tokmap.format.flushing import Flusher
from tokmap.format.header import ALIGNMENT, BYTES, CHUNK, INT64, RESTORE, SIZE, UINT64, Header, Section, parse_header
from tokmap.format.manifest import FileEntry, ShardEntry, TokenizerInfo
from tokmap.format.mapping import map_file


class ShardWriter:
    """Streams tokens into `path`. The header is written last, once the counts are known."""

    def __init__(self, path: Path, tokenizer: TokenizerInfo, flush_early: bool) -> None:
        self.path = path
        self.tokens = self.documents = 0
        self._tokenizer = tokenizer
        self._starts = bytearray()
        self._checksums: list[int] = []
        self._chunk = xxh3_64()
        self._offset = SIZE
        self._file = path.open("xb")
        self._file.seek(SIZE)
        self._flusher = Flusher(self._file.fileno())
        self._flush_early = flush_early

    def write(self, tokens: Tokens, starts: Int64s) -> None:
        """Add tokens, among which documents start at `starts`."""
        self._starts += (starts + self.tokens).astype("<i8").data
        self._append(np.ascontiguousarray(tokens).data.cast("B"))
        self.tokens += len(tokens)
        self.documents += len(starts)
        if self._flush_early:
            self._flusher.keep_up(self._offset)

    def finish(self) -> ShardEntry:
        width = self._tokenizer.dtype.itemsize
        sections = {"tokens": Section(width, SIZE, self.tokens * width)}
        metadata = msgspec.msgpack.encode(self._tokenizer)
        for name, dtype, data in (("documents", INT64, self._starts), ("metadata", BYTES, metadata)):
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
        with self._file:
            self._flusher.wait()
            self._file.write(checksums)
            self._file.seek(0)
            self._file.write(header.pack())
        digest = xxh3_128_hexdigest(header.pack())
        return ShardEntry(f"{digest}.tokmap", length, digest, self.tokens, self.documents)

    def discard(self) -> None:
        with suppress(OSError):
            self._flusher.wait()
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            self.path.unlink()

    def _align(self) -> None:
        self._append(memoryview(bytes(-self._offset % ALIGNMENT)))

    def _append(self, data: "memoryview[Any]") -> None:
        self._file.write(data)
        while data:
            room = CHUNK - (self._offset - SIZE) % CHUNK
            part, data = data[:room], data[room:]
            self._chunk.update(part)
            self._offset += len(part)
            if len(part) == room:
                self._checksums.append(self._chunk.intdigest())
                self._chunk.reset()


def map_shard(path: Path, entry: ShardEntry, dtype: np.dtype[Any]) -> tuple[Tokens, Int64s]:
    """A shard's tokens and document starts, once its header and length have proved to be the expected."""
    with os_errors(path), path.open("rb", buffering=0) as file:
        header = _read_header(file, os.fstat(file.fileno()).st_size, entry, path)
        if header.width != dtype.itemsize:
            raise TokMapError(f"{path}: does not hold {dtype.name}, as the manifest says. {RESTORE}")
        data = map_file(file, header.length)
    tokens, starts = header.sections["tokens"], header.sections["documents"]
    return data[tokens.offset : tokens.end].view(dtype), data[starts.offset : starts.end].view("<i8")


def check_file(file: BinaryIO, size: int, entry: FileEntry, place: object) -> None:
    """Read all of a shard or side file, and raise unless it is exactly what the manifest names."""
    if not isinstance(entry, ShardEntry):
        if size != entry.size or xxh3_128_hexdigest(file.read()) != entry.hash:
            raise TokMapError(f"{place}: damaged (its checksum does not match). {RESTORE}")
        return
    header = _read_header(file, size, entry, place)
    table = header.sections["checksums"]
    file.seek(table.offset)
    checksums = file.read(table.length)
    if xxh3_128_digest(checksums) != header.digest:
        raise TokMapError(f"{place}: its table of checksums is damaged. {RESTORE}")
    file.seek(SIZE)
    buffer = memoryview(bytearray(CHUNK))
    for index, expected in enumerate(np.frombuffer(checksums, "<u8").tolist()):
        start = SIZE + index * CHUNK
        chunk = buffer[: table.offset - start]
        file.readinto(chunk)  # type: ignore[attr-defined]
        if xxh3_64_intdigest(chunk) != expected:
            raise TokMapError(
                f"{place}: damaged between bytes {start:,} and {start + len(chunk):,} "
                f"(the checksum does not match). {RESTORE}"
            )


def _read_header(file: BinaryIO, size: int, entry: ShardEntry, place: object) -> Header:
    data = file.read(SIZE)
    header = parse_header(data, place)
    if size != header.length:
        fault = "truncated" if size < header.length else "too long"
        raise TokMapError(f"{place}: {fault}: it has {size:,} bytes, not {header.length:,}. {RESTORE}")
    found = (xxh3_128_hexdigest(data), header.length, header.tokens, header.documents)
    if found != (entry.hash, entry.size, entry.tokens, entry.documents):
        raise TokMapError(f"{place}: is not the shard that the manifest names. {RESTORE}")
    return header
