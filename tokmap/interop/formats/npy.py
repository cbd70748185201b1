"""numpy's `.npy`: one run of ids, or rows of shape `(blocks, seq_len)`, with or without a `manifest.json`."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy_format

from tokmap.arrays import Documents, Tokens
from tokmap.errors import TokMapError
from tokmap.inputs.token_formats import NPY_MAGIC
from tokmap.interop.convert_job import (
    CHUNK_TOKENS,
    NO_STARTS,
    ConvertJob,
    Folder,
    Part,
    check_size,
    damaged,
    in_chunks,
    integers,
    mapped,
)
from tokmap.interop.export_job import ExportJob, Split
from tokmap.interop.formats.bin import read_side_file

SHARD_TOKENS = 100_000_000


class _Shard(msgspec.Struct):
    """One file's entry in `manifest.json`."""

    path: str
    tokens: int | None = None


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    manifest = folder.path / "manifest.json"
    counts = _listed_shards(manifest, job) if manifest.is_file() else {}
    parts = []
    for each in list(counts) if counts and folder.is_whole else folder.files:
        ids = map_array(each)
        integers(each, ids.dtype)
        if counts.get(each) not in (None, ids.size):
            raise damaged(each, f"has {ids.size:,} tokens, but {manifest.name} calls for {counts[each]:,}")
        row_length = ids.shape[1] if ids.ndim == 2 and ids.shape[1] else None
        parts.append(Part(each, partial(_chunks, ids), row_length=row_length, dtype=ids.dtype))
    return parts


def write(job: ExportJob) -> None:
    manifest: dict[str, Any] = job.tokenizer | {"dtype": job.dtype.name, "seq_len": job.seq_len}
    leftovers: Counter[str] = Counter()
    for split in job.splits:
        # Trainers that read this layout call the validation set "eval".
        is_eval = split.name == "val" and all(other.name != "eval" for other in job.splits)
        stem = "eval" if is_eval else split.stem
        blocks = {stream.source: stream.tokens // job.seq_len for stream in split.streams}
        for stream in split.streams:
            job.leftovers[split.name, stream.source] = stream.tokens % job.seq_len
            leftovers[stream.source] += stream.tokens % job.seq_len
        manifest |= {
            f"{stem}_blocks": sum(blocks.values()),
            f"{stem}_tokens": sum(blocks.values()) * job.seq_len,
            f"{stem}_blocks_by_category": blocks,
            f"{stem}_shards": [
                _write_shard(job, split, f"{stem}_{n:05}.npy", span)
                for n, span in enumerate(_spans(split, job.seq_len))
            ],
        }
    if all(stream.tokens < job.seq_len for split in job.splits for stream in split.streams):
        raise TokMapError(f"{job.splits[0].place}: no source has {job.seq_len:,} tokens. Choose a shorter seq_len.")
    job.write_json("manifest.json", manifest | {"leftover_tokens_by_category": leftovers})


def _spans(split: Split, seq_len: int) -> Iterator[range]:
    """The tokens of each shard: whole rows, all from one source."""
    start, step = 0, max(SHARD_TOKENS // seq_len, 1) * seq_len
    for stream in split.streams:
        stop = start + stream.tokens // seq_len * seq_len
        yield from (range(low, min(low + step, stop)) for low in range(start, stop, step))
        start += stream.tokens


def _write_shard(job: ExportJob, split: Split, name: str, span: range) -> dict[str, Any]:
    blocks = len(span) // job.seq_len
    with job.create(name) as file:
        header = {"descr": job.dtype.str, "fortran_order": False, "shape": (blocks, job.seq_len)}
        npy_format.write_array_header_1_0(file, header)
        split.write_ids(file, job.dtype, span)
    return {"path": name, "blocks": blocks, "tokens": len(span)}


def _listed_shards(manifest: Path, job: ConvertJob) -> dict[Path, int | None]:
    lists = [value for key, value in read_side_file(manifest, job).items() if key.endswith("_shards")]
    try:
        shards = msgspec.convert([value for value in lists if isinstance(value, list)], list[list[_Shard | str]])
    except msgspec.ValidationError as error:
        raise damaged(manifest, f"its lists of shards are malformed ({error})") from error
    counts = {}
    for shard in (_Shard(each) if isinstance(each, str) else each for some in shards for each in some):
        # The paths are those of the machine that wrote them, with either kind of slash.
        name = PureWindowsPath(shard.path).name
        if not name.isprintable():
            raise damaged(manifest, f"lists {name!r}, which is not a file's name")
        counts[manifest.parent / name] = shard.tokens
    return counts


def map_array(path: Path) -> Tokens:
    data = mapped(path)
    header = io.BytesIO(data[: 1 << 16].tobytes())
    if not header.getvalue().startswith(NPY_MAGIC):
        raise TokMapError(f"{path}: has no npy header. If it holds bare ids, as OLMo's do, pass format='bin'.")
    try:
        is_first = npy_format.read_magic(header) == (1, 0)
        parse = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = parse(header)
    except Exception as error:  # the header is Python source, and fails in all the ways that source can
        raise damaged(path, f"its npy header is malformed ({error})") from error
    if dtype.kind not in "bf":  # a mask's
        integers(path, dtype)
    if len(shape) not in (1, 2) or not all(0 <= int(length) < 2**48 for length in shape):
        raise TokMapError(f"{path}: has the shape {shape}. Save ids as (tokens,) or (blocks, seq_len).")
    check_size(path, len(data), header.tell() + math.prod(shape) * dtype.itemsize, f"its shape {shape}")
    return data[header.tell() :].view(dtype).reshape([*map(int, shape)], order="F" if fortran else "C")


def _chunks(ids: Tokens) -> Iterator[Documents]:
    if ids.size:
        rows = max(CHUNK_TOKENS // ids[0].size, 1)
        for low in range(0, len(ids), rows):  # flattening a column-major array copies it, so a little at a time
            some = ids[low : low + rows]
            yield from in_chunks(
                some.reshape(-1), np.arange(0, some.size, ids.shape[1]) if ids.ndim == 2 else NO_STARTS
            )
