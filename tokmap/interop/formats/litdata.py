"""litdata's token chunks: an `index.json`, and files of an item count, item offsets and ids end to end."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Documents, Int64s
from tokmap.errors import TokMapError
from tokmap.interop.convert_job import (
    ConvertJob,
    Dtype,
    Folder,
    Part,
    check_size,
    damaged,
    in_chunks,
    listed,
    mapped,
    read_json,
    rises,
)

# litdata numbers torch's and numpy's dtypes in two tables. These are their integer rows.
_TORCH = {11: "u1", 12: "i1", 13: "i2", 14: "i2", 15: "i4", 16: "i4", 17: "i8", 18: "i8", 20: "u2"}
_NUMPY = dict(enumerate(("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")))
_DTYPES = {
    f"no_header_{library}:{code}": np.dtype(f"<{name}")
    for library, table in (("tensor", _TORCH), ("numpy", _NUMPY))
    for code, name in table.items()
}


class _Entry(msgspec.Struct):
    """One chunk's entry in `index.json`."""

    filename: str
    chunk_size: int  # items
    dim: int | None = None  # tokens


class _Config(msgspec.Struct):
    """The settings in `index.json`, which say how items are stored."""

    data_format: list[str]
    item_loader: str = "TokensLoader"
    compression: Any = None
    encryption: Any = None


class _Index(msgspec.Struct):
    """A dataset's `index.json`."""

    chunks: list[_Entry]
    config: _Config


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    place = folder.path / "index.json"
    index = read_json(place, _Index)
    config = index.config
    if config.compression or config.encryption:
        raise TokMapError(f"{place}: its chunks are compressed or encrypted. Write them again with neither.")
    dtype = _DTYPES.get(",".join(config.data_format))
    if dtype is None or config.item_loader != "TokensLoader":
        raise TokMapError(
            f"{place}: its items are {', '.join(config.data_format)} for {config.item_loader}, not integer "
            "ids for TokensLoader. Read them with litdata, and give them to TokMapWriter.add_docs."
        )
    return [
        Part(each, partial(_chunks, each, entry, dtype), exact=True)
        for each, entry in listed(folder, place, ((entry.filename, entry) for entry in index.chunks))
    ]


def item_offsets(path: Path, data: NDArray[np.uint8], count: int) -> Int64s:
    """The table that starts a litdata chunk and an MDS shard: a count n, then n + 1 byte offsets."""
    end = 4 * (count + 2)
    if not 8 <= end <= len(data) or data[:4].view("<u4")[0] != count:
        raise damaged(path, f"does not hold the {count:,} items that index.json calls for")
    offsets = data[4:end].view("<u4").astype(np.int64)
    if offsets[0] < end or not rises(offsets, offsets[0], len(data)):
        raise damaged(path, "its item offsets do not run in order to the end of the file")
    return offsets


def _chunks(path: Path, entry: _Entry, dtype: Dtype) -> Iterator[Documents]:
    data = mapped(path)
    offsets = item_offsets(path, data, entry.chunk_size)
    first = 4 * (entry.chunk_size + 2)
    if entry.dim is not None:
        check_size(path, len(data), first + entry.dim * dtype.itemsize, f"index.json, with {entry.dim:,} tokens,")
    bounds, remainders = np.divmod(offsets - first, dtype.itemsize)
    if bounds[0] or remainders.any():
        raise damaged(path, f"its items are not whole {dtype.name} ids, end to end")
    return in_chunks(data[first:].view(dtype), bounds[:-1])
