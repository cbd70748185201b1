"""A finished index on disk: a folder with a file for each array, and a header that holds their checksums."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from tokmap.arrays import Int64s
from tokmap.mapped import mapping
from tokmap.mapped.indexes.writer import IndexWriter
from tokmap.mapped.shard_maps import make_room_for_a_map

Facts = dict[str, Any]  # what an index knows beside its arrays, as JSON values
Make = Callable[[IndexWriter], Facts]  # writes the arrays of an index, and gives its facts

_CHUNK_BITS = 13  # a checksum covers 2**13 values, which is what one page fault maps
_HEADER = "header"


class _ArrayEntry(msgspec.Struct):
    """What the header says about one array."""

    dtype: str
    length: int
    checksums: bytes  # a uint64 for each chunk


class _Header(msgspec.Struct):
    """The header file of a folder. On disk it is a checksum of 8 bytes, followed by this as MessagePack."""

    name: str
    unique_id: str  # random, so that an index which was made again can be told from the damaged one
    facts: Facts
    arrays: dict[str, _ArrayEntry]


class MappedArray:
    """One array of a folder. Each of its chunks is compared with its checksum when it is first needed."""

    def __init__(self, path: Path, entry: _ArrayEntry) -> None:
        dtype = np.dtype(entry.dtype)
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size != entry.length * dtype.itemsize:
                raise ValueError(f"{path} has the wrong size")
            make_room_for_a_map()
            self.values: NDArray[Any] = mapping.map_file(file, size).view(dtype) if size else np.empty(0, dtype)
        self._checksums = np.frombuffer(entry.checksums, "<u8")
        self._is_checked = np.zeros(len(self._checksums), bool)
        self.is_all_checked = not size

    def is_intact_at(self, places: Int64s | slice) -> bool:
        """Whether all the chunks that hold these places match their checksums."""
        if isinstance(places, slice):
            first, stop, _ = places.indices(len(self.values))
            chunks = np.arange(first >> _CHUNK_BITS, -(-stop >> _CHUNK_BITS))
        else:
            chunks = places >> _CHUNK_BITS
        is_checked = self._is_checked[chunks]
        if is_checked.all():
            return True
        for chunk in np.unique(chunks[~is_checked]).tolist():
            if _checksum(self.values, chunk) != int(self._checksums[chunk]):
                return False
            self._is_checked[chunk] = True
        self.is_all_checked = bool(self._is_checked.all())
        return True


class IndexFolder:
    """An index's folder, opened: its facts, and its arrays mapped into memory."""

    def __init__(self, path: Path) -> None:
        """Raises an `OSError` or a `ValueError` unless the folder holds a whole index of its own name."""
        data = (path / _HEADER).read_bytes()
        if xxh3_64_digest(data[8:]) != data[:8]:
            raise ValueError(f"{path} has a damaged header")
        header = msgspec.msgpack.decode(data[8:], type=_Header)
        if header.name != path.name:
            raise ValueError(f"{path} holds another index")
        self.unique_id, self.facts = header.unique_id, header.facts
        self.arrays = {name: MappedArray(path / name, entry) for name, entry in header.arrays.items()}


def write_folder(path: Path, make: Make, subject: str) -> IndexFolder:
    """Make an index, and put it in the place of whatever is at `path`. The caller holds the lock on that name.

    Nothing is synced to disk. What a power cut leaves of an index fails its checksums, and is made again.
    """
    if path.exists():  # not deleted, since on NFS that would kill the processes of other machines which map it
        damaged = path.with_name(f"{path.name}.damaged")
        shutil.rmtree(damaged, ignore_errors=True)
        path.rename(damaged)
    unique_id = uuid.uuid4().hex
    partial = path.with_name(f"{path.name}.{unique_id}.partial")
    try:
        partial.mkdir()
        with ExitStack() as files:
            writer = IndexWriter(lambda name: files.enter_context((partial / name).open("x+b")), subject)
            facts = make(writer)
            arrays = {name: _entry(writer, name) for name in writer.files}
        data = msgspec.msgpack.encode(_Header(path.name, unique_id, facts, arrays))
        (partial / _HEADER).write_bytes(xxh3_64_digest(data) + data)
        partial.rename(path)
    finally:
        # Others were left by processes that were killed. They go last because, where a file system's locks do not
        # reach across machines, another machine may still be writing one.
        for unfinished in path.parent.glob(f"{path.name}.*.partial"):
            shutil.rmtree(unfinished, ignore_errors=True)
    return IndexFolder(path)


def _entry(writer: IndexWriter, name: str) -> _ArrayEntry:
    """Read a finished array back, and describe it for the header."""
    length, checksums = 0, []
    for piece in writer.pieces(name):  # each is a whole number of chunks, apart from the last
        length += len(piece)
        checksums += [_checksum(piece, chunk) for chunk in range(-(-len(piece) >> _CHUNK_BITS))]
    return _ArrayEntry(writer.dtypes[name].str, length, np.array(checksums, "<u8").tobytes())


def _checksum(values: NDArray[Any], chunk: int) -> int:
    return xxh3_64_intdigest(values[chunk << _CHUNK_BITS : (chunk + 1) << _CHUNK_BITS].data)
