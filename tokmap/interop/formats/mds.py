"""Mosaic's MDS: an `index.json`, and shards of samples. A sample is its columns' sizes, then their bytes."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokmap.arrays import Documents, edges
from tokmap.errors import TokMapError
from tokmap.inputs.fields import name_among
from tokmap.interop.convert_job import (
    ConvertJob,
    Dtype,
    Folder,
    Part,
    check_size,
    damaged,
    listed,
    mapped,
    read_json,
)
from tokmap.interop.fields import Beside, Values, check_lengths, choose_fields, marked
from tokmap.interop.formats.litdata import item_offsets

# A plain `ndarray` names its dtype in one byte: the number of bits, plus 1 if signed, plus 2 if a float.
_CODES = {bits + signed: np.dtype(f"<{'ui'[signed]}{bits // 8}") for bits in (8, 16, 32, 64) for signed in (0, 1)}
_NAMES = {dtype.name: dtype for dtype in _CODES.values()}
_SCALARS = _NAMES | {name: np.dtype(name) for name in ("float16", "float32", "float64")} | {"int": np.dtype("<i8")}
_TEXTS: dict[str, Callable[[str], Any]] = {"str": str, "json": str, "str_int": int, "str_float": float}
_BATCH_SAMPLES = 1024
_CODECS = {"zstd": "zstd", "gz": "gzip", "bz2": "bz2", "br": "brotli", "snappy": "snappy"}  # pyarrow's, by suffix

_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _File(msgspec.Struct):
    """A shard's file name and size."""

    basename: str
    bytes: _Size


class _Shard(msgspec.Struct):
    """One shard's entry in `index.json`."""

    raw_data: _File
    samples: _Size
    column_names: list[str]
    column_encodings: list[str]
    column_sizes: list[_Size | None]
    compression: str | None = None


class _Index(msgspec.Struct):
    """A dataset's `index.json`."""

    shards: list[_Shard]


class _Samples:
    """Takes the wanted fields out of a shard's samples."""

    def __init__(self, index: Path, shard: _Shard, job: ConvertJob) -> None:
        names, self._sizes = shard.column_names, shard.column_sizes
        if not len(names) == len(shard.column_encodings) == len(self._sizes):
            raise damaged(index, "its lists of column names, encodings and sizes differ in length")
        self._names, encodings = names, dict(zip(names, shard.column_encodings, strict=True))
        arrays = [name for name, kind in encodings.items() if kind.startswith(("ndarray", "bytes"))]
        kept = {name: name_among(names, name, index) or "" for name in job.keep}
        self.fields = choose_fields(index, job, names, arrays, [*kept.values()])
        self.arrays = {name: _array_reader(index, name, encodings[name], job) for name in filter(None, self.fields)}
        ids = encodings[self.fields.ids]
        if job.dtype is not None and ids != "bytes" and ids.split(":")[1:2] != [job.dtype.name]:
            raise TokMapError(f"{index}: the field {self.fields.ids!r} records its dtype ({ids}). Leave dtype out.")
        if absent := [name for name in kept if not kept[name]]:
            raise TokMapError(f"{index}: no field {absent[0]!r} (found: {', '.join(names)}). Fix keep= (--keep).")
        self.kept = {name: (own, _value_reader(index, own, encodings[own])) for name, own in kept.items()}

    def cells(self, sample: memoryview) -> dict[str, memoryview]:
        """Like the readers of cells, it raises `ValueError` if the sample is malformed."""
        position = 4 * self._sizes.count(None)
        variable, cells = iter(np.frombuffer(sample, "<u4", position // 4).tolist()), {}
        for name, size in zip(self._names, self._sizes, strict=True):
            size = next(variable) if size is None else size
            cells[name] = sample[position : position + size]
            position += size
        if position != len(sample):
            raise ValueError("its columns do not fill it")
        return cells


def _array_reader(index: Path, name: str, encoding: str, job: ConvertJob) -> Callable[[memoryview], Values]:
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
    dtype = job.dtype if kind == "bytes" else _NAMES[details[0]] if details else None
    return partial(_array, dtype, kind == "ndarray" and len(details) < 2)


def _array(dtype: Dtype | None, has_shape: bool, data: memoryview) -> Values:
    if dtype is None:
        if not data or data[0] not in _CODES:
            raise ValueError("it holds floats, or no array")
        data, dtype = data[1:], _CODES[data[0]]
    if not has_shape:
        return np.frombuffer(data, dtype)
    rank, log_width = divmod(int.from_bytes(data[:1]), 4)
    shape = np.frombuffer(data, f"<u{1 << log_width}", rank, offset=1)
    values: Values = np.frombuffer(data, dtype, offset=1 + shape.nbytes)
    if math.prod(shape.tolist()) != len(values):
        raise ValueError(f"it has {len(values):,} values and the shape {shape.tolist()}")
    return values


def _value_reader(index: Path, name: str, encoding: str) -> Callable[[memoryview], Any]:
    if encoding in _SCALARS:
        return lambda data: np.frombuffer(data, _SCALARS[encoding]).reshape(())[()]
    if encoding in _TEXTS:
        return lambda data: _TEXTS[encoding](str(data, "utf-8"))
    raise TokMapError(f"{index}: the field {name!r} holds {encoding}, not a number or text. Leave it out of keep.")


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    index = folder.path / "index.json"
    shards = listed(folder, index, ((shard.raw_data.basename, shard) for shard in read_json(index, _Index).shards))
    job.accounted_for |= {_packed(each, shard) for each, shard in shards}
    return [
        Part(each, partial(_chunks, each, shard, _Samples(index, shard, job), job.notes), exact=True)
        for each, shard in shards
    ]


def _chunks(path: Path, shard: _Shard, samples: _Samples, notes: list[str]) -> Iterator[Documents]:
    data = _shard_bytes(path, shard)
    check_size(path, len(data), shard.raw_data.bytes, "index.json")
    offsets, view = item_offsets(path, data, shard.samples), data.data
    for first in range(0, shard.samples, _BATCH_SAMPLES):
        arrays: dict[str, list[Values]] = {name: [] for name in samples.arrays}
        kept: dict[str, list[Any]] = {name: [] for name in samples.kept}
        bounds = offsets[first : first + _BATCH_SAMPLES + 1].tolist()
        for number, (start, stop) in enumerate(pairwise(bounds), first + 1):
            try:
                cells = samples.cells(view[start:stop])
                for name, rows in arrays.items():
                    rows.append(samples.arrays[name](cells[name]))
                for name, (column, read_value) in samples.kept.items():
                    kept[name].append(read_value(cells[column]))
            except ValueError as error:
                raise damaged(f"{path}, row {number:,}", f"not an array of ids ({error})") from error
        lengths = {name: np.array([len(row) for row in rows]) for name, rows in arrays.items()}
        joined = {name: Beside(name, np.concatenate(rows, dtype=np.int64)) for name, rows in arrays.items()}
        ids, mask, attention = samples.fields
        for name in arrays:
            check_lengths(path, name, lengths[name], lengths[ids], first)
        chunk = Documents(joined[ids].values, edges(lengths[ids]), None, pa.table(kept) if kept else None)
        yield from marked(iter([chunk]), path, joined.get(mask or ""), joined.get(attention or ""), notes, first)


def _packed(path: Path, shard: _Shard) -> Path:
    """The index names a compression as `zstd` or `zstd:7`."""
    suffix = (shard.compression or "").partition(":")[0]
    return path.with_name(f"{path.name}.{suffix}") if suffix in _CODECS else path


def _shard_bytes(path: Path, shard: _Shard) -> NDArray[np.uint8]:
    if shard.compression is None or path.exists():
        return mapped(path)
    if (packed := _packed(path, shard)) == path:
        raise TokMapError(f"{path}: is compressed with {shard.compression}. Decompress it to this name first.")
    codec, data = _CODECS[packed.suffix[1:]], pa.py_buffer(mapped(packed))
    try:
        if codec == "snappy":  # it has no stream
            return np.frombuffer(pa.decompress(data, shard.raw_data.bytes, codec), np.uint8)
        return np.frombuffer(pa.CompressedInputStream(data, codec).read_buffer(shard.raw_data.bytes + 1), np.uint8)
    except (pa.ArrowException, OSError) as error:
        raise damaged(packed, f"cannot be decompressed ({error})") from error
