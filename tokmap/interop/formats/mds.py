"""Mosaic's MDS: an `index.json`, and shards of samples. A sample is its columns' sizes, then their bytes."""

import math
import sys
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Documents, Tokens, edges
from tokmap.errors import TokMapError
from tokmap.interop.convert_job import (
    ConvertJob,
    Dtype,
    Part,
    check_size,
    damaged,
    folder_of,
    ids_column,
    listed,
    mapped,
    read_json,
)
from tokmap.interop.formats.litdata import item_offsets

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A plain `ndarray` names its dtype in one byte: the number of bits, plus 1 if signed, plus 2 if a float.
_CODES = {bits + signed: np.dtype(f"<{'ui'[signed]}{bits // 8}") for bits in (8, 16, 32, 64) for signed in (0, 1)}
_NAMES = {dtype.name: dtype for dtype in _CODES.values()}
_BATCH_SAMPLES = 1024

_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _File(msgspec.Struct):
    basename: str
    bytes: _Size


class _Shard(msgspec.Struct):
    raw_data: _File
    samples: _Size
    column_names: list[str]
    column_encodings: list[str]
    column_sizes: list[_Size | None]
    compression: str | None = None


class _Index(msgspec.Struct):
    shards: list[_Shard]


class _Column:
    """Takes the ids out of a shard's samples."""

    def __init__(self, index: Path, shard: _Shard, job: ConvertJob) -> None:
        names, encodings, self._sizes = shard.column_names, shard.column_encodings, shard.column_sizes
        if not len(names) == len(encodings) == len(self._sizes):
            raise damaged(index, "its lists of column names, encodings and sizes differ in length")
        arrays = [name for name, kind in zip(names, encodings, strict=True) if kind.startswith(("ndarray", "bytes"))]
        name = ids_column(index, job, names, arrays)
        self._number = names.index(name)
        encoding = encodings[self._number]
        kind, *details = encoding.split(":")
        if kind not in ("ndarray", "bytes") or (details and details[0] not in _NAMES):
            raise TokMapError(
                f"{index}: the field {name!r} holds {encoding}, not integer ids. Name another with field= (--field)."
            )
        if kind == "bytes" and job.dtype is None:
            raise TokMapError(
                f"{index}: the field {name!r} holds bytes, whose dtype is recorded nowhere. "
                "Pass dtype= (--dtype); llm-foundry's are often int64."
            )
        self._dtype: Dtype | None = job.dtype if kind == "bytes" else _NAMES[details[0]] if details else None
        if job.dtype is not None and job.dtype.name != getattr(self._dtype, "name", None):
            raise TokMapError(f"{index}: the field {name!r} records its dtype ({encoding}). Leave dtype out.")
        self._has_shape = kind == "ndarray" and len(details) < 2

    def ids(self, sample: memoryview) -> Tokens:
        """Raises `ValueError` if the sample is malformed."""
        table = 4 * self._sizes.count(None)
        variable = iter(np.frombuffer(sample, "<u4", table // 4).tolist())
        sizes = [next(variable) if size is None else size for size in self._sizes]
        if table + sum(sizes) != len(sample):
            raise ValueError("its columns do not fill it")
        data, dtype = sample[table + sum(sizes[: self._number]) :][: sizes[self._number]], self._dtype
        if dtype is None:
            if not data or data[0] not in _CODES:
                raise ValueError("it holds floats, or no array")
            data, dtype = data[1:], _CODES[data[0]]
        if not self._has_shape:
            return np.frombuffer(data, dtype)
        rank, log_width = divmod(int.from_bytes(data[:1]), 4)
        shape = np.frombuffer(data, f"<u{1 << log_width}", rank, offset=1)
        ids: Tokens = np.frombuffer(data, dtype, offset=1 + shape.nbytes)
        if math.prod(shape.tolist()) != len(ids):
            raise ValueError(f"it has {len(ids):,} values and the shape {shape.tolist()}")
        return ids


def read(path: Path, job: ConvertJob) -> list[Part]:
    index = folder_of(path) / "index.json"
    shards = read_json(index, _Index).shards
    return [
        Part(each, partial(_chunks, each, shard, _Column(index, shard, job)), exact=True)
        for each, shard in listed(path, index, ((shard.raw_data.basename, shard) for shard in shards))
    ]


def _chunks(path: Path, shard: _Shard, column: _Column) -> Iterator[Documents]:
    data = _shard_bytes(path, shard)
    check_size(path, len(data), shard.raw_data.bytes, "index.json")
    offsets, view = item_offsets(path, data, shard.samples), data.data
    for first in range(0, shard.samples, _BATCH_SAMPLES):
        rows: list[Tokens] = []
        try:
            for start, stop in pairwise(offsets[first : first + _BATCH_SAMPLES + 1].tolist()):
                rows.append(column.ids(view[start:stop]))
        except ValueError as error:
            raise damaged(f"{path}, sample {first + len(rows):,}", f"not an array of ids ({error})") from error
        yield Documents(np.concatenate(rows, dtype=np.int64), edges([len(row) for row in rows]))


def _shard_bytes(path: Path, shard: _Shard) -> NDArray[np.uint8]:
    if shard.compression is None or path.exists():
        return mapped(path)
    if not shard.compression.startswith("zstd"):
        raise TokMapError(f"{path}: is compressed with {shard.compression}. Decompress it to this name first.")
    packed = path.with_name(f"{path.name}.zstd")
    try:
        data = zstd.ZstdDecompressor().decompress(mapped(packed).data, shard.raw_data.bytes + 1)
    except zstd.ZstdError as error:
        raise damaged(packed, f"cannot be decompressed ({error})") from error
    return np.frombuffer(data, np.uint8)
