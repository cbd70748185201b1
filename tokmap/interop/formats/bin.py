"""Ids end to end with no header: nanoGPT's `train.bin`, llama2.c's shards, OLMo's `.npy`."""

import csv
import gzip
import zlib
from array import array
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError, os_errors
from tokmap.inputs.token_formats import format_of
from tokmap.interop.convert_job import (
    ConvertJob,
    Dtype,
    Folder,
    Part,
    check_size,
    damaged,
    flat_part,
    integers,
    mapped,
    read_json,
    rises,
)
from tokmap.interop.export_job import ExportJob
from tokmap.interop.formats import nanogpt

_WIDTHS = {width: np.dtype(name) for width, name in ((1, "<u1"), (2, "<u2"), (4, "<u4"), (8, "<i8"))}
_SAMPLE_BYTES = 1 << 16
_CONVINCING = 16  # ids whose upper halves are all zero; no text alternates with id 0 for that long


class Meta(msgspec.Struct):
    """What side files say of the vocabulary."""

    tokenizer: Any = None
    vocab_size: Annotated[int, msgspec.Meta(ge=1, le=2**32)] | None = None
    bos_id: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None = None
    eos_id: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None = None


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    paths = [each for each in folder.files if not folder.is_whole or format_of(each) != "npy"]
    if not paths:
        return []
    side = folder.path / "meta.json"
    meta = read_side_file(side, job) if side.is_file() else {}
    if (folder.path / nanogpt.META).is_file():
        nanogpt.read_meta(folder.path / nanogpt.META, job)
    edges = {each: _dolma_edges(each.with_suffix(".csv.gz")) for each in paths}
    dtype = _declared_dtype(side, meta.get("dtype"), job) or _counted_dtype(edges, job) or settle_dtype(paths, job)

    parts = []
    for each in paths:
        data, bounds = mapped(each), edges[each]
        if isinstance(count := meta.get(f"{each.stem}_tokens"), int):
            check_size(each, len(data), count * dtype.itemsize, f"{side.name}, with {count:,} {dtype.name} ids,")
        if bounds is not None:
            check_size(each, len(data), int(bounds[-1]) * dtype.itemsize, f"its .csv.gz, in {dtype.name},")
        parts.append(headerless_part(each, dtype, None if bounds is None else bounds[:-1]))
    return parts


def write(job: ExportJob) -> None:
    for split in job.splits:
        with job.create(f"{split.stem}.bin") as file:
            split.write_ids(file, job.dtype)
        if job.has_mask:
            with job.create(f"{split.stem}_mask.bin") as file:
                split.write_mask(file)
    nanogpt.write_meta(job)
    counts = {f"{split.stem}_tokens": split.tokens.num_tokens for split in job.splits}
    sources = list(dict.fromkeys(stream.source for split in job.splits for stream in split.streams))
    total = {"total_tokens": sum(counts.values())}
    job.write_json("meta.json", job.tokenizer | {"dtype": job.dtype.name} | total | counts | {"sources": sources})


def read_side_file(path: Path, job: ConvertJob) -> dict[str, Any]:
    """Note what a JSON side file says of the vocabulary, and return all of it."""
    meta = read_json(path, Meta)
    name = meta.tokenizer if isinstance(meta.tokenizer, str) else None
    job.declare(tokenizer=name, vocab_size=meta.vocab_size, bos=meta.bos_id, eos=meta.eos_id)
    return read_json(path, dict[str, Any])


def headerless_part(path: Path, dtype: Dtype, starts: Int64s | None = None) -> Part:
    data = mapped(path)
    if len(data) % dtype.itemsize:
        raise TokMapError(
            f"{path}: its {len(data):,} bytes are not a whole number of {dtype.name} ids. "
            "Check dtype= (--dtype), and that the file is complete."
        )
    return flat_part(path, data.view(dtype), starts)


def settle_dtype(paths: list[Path], job: ConvertJob) -> Dtype:
    """The user's dtype, or the one under which the first ids lie in a known vocabulary."""
    if job.dtype is not None:
        return job.dtype
    if vocab_size := job.vocab_size or job.declared.get("vocab_size"):
        roomy = [dtype for dtype in _WIDTHS.values() if np.iinfo(dtype).max >= vocab_size - 1]
        heads = [mapped(path)[:_SAMPLE_BYTES] for path in paths]
        fitting = [dtype for dtype in roomy if all(_fits(head, dtype, vocab_size) for head in heads)]
        # If none fits, the narrowest is tried, so that the error names the id that is out of range.
        dtype = fitting[-1] if fitting else roomy[0]
        # Wide ids read as narrow ones also fit, as themselves with zeros between.
        if len(fitting) < 2 or sum(np.count_nonzero(head.view(dtype)) for head in heads) >= _CONVINCING:
            job.notes.append(f"ids are read as {dtype.name}, which suits a vocabulary of {vocab_size:,}")
            return dtype
    data = mapped(paths[0])
    previews = "".join(
        f"\n  {dtype.name}: {data[: min(8, len(data) // width) * width].view(dtype).tolist()}"
        for width, dtype in _WIDTHS.items()
    )
    remedy = "dtype= (--dtype)" if vocab_size else "dtype= (--dtype), or the tokenizer= that made it"
    raise TokMapError(f"{paths[0]}: does not record its dtype. Pass {remedy}. Its first ids would be:{previews}")


def _fits(data: Any, dtype: Dtype, vocab_size: int) -> bool:
    return len(data) % dtype.itemsize == 0 and int(data.view(f"<u{dtype.itemsize}").max(initial=0)) < vocab_size


def _declared_dtype(side: Path, name: object, job: ConvertJob) -> Dtype | None:
    if name is None:
        return None
    if not isinstance(name, str) or name not in np.sctypeDict:
        job.notes.append(f"the dtype {name!r} in {side.name} is not a name of numpy's, and was not used")
        return None
    dtype = integers(side, np.dtype(name)).newbyteorder("<")
    if job.dtype is not None and job.dtype != dtype:
        raise TokMapError(f"{side}: says {dtype.name}, not {job.dtype.name}. Leave dtype out, or fix the file.")
    return dtype


def _counted_dtype(edges: dict[Path, Int64s | None], job: ConvertJob) -> Dtype | None:
    """A table of documents counts a file's tokens, and so tells their width."""
    for path, bounds in edges.items():
        if job.dtype is None and bounds is not None and bounds[-1]:
            return _WIDTHS.get(len(mapped(path)) // int(bounds[-1]))
    return None


def _dolma_edges(path: Path) -> Int64s | None:
    """Document edges from the table that Dolma writes beside a file: start, end, id, path, line."""
    if not path.is_file():
        return None
    edges = array("q", [0])
    with os_errors(path), gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        try:
            for start, end, *_ in csv.reader(file):
                if int(start) != edges[-1]:
                    raise ValueError(f"a document starts at {start}, but the last one ended at {edges[-1]}")
                edges.append(int(end))
        except (ValueError, OverflowError, EOFError, csv.Error, zlib.error, gzip.BadGzipFile) as error:
            raise damaged(f"{path}, row {len(edges):,}", f"not a table of documents ({error})") from error
    bounds = np.frombuffer(edges, np.int64)
    if not rises(bounds, 0, edges[-1]):
        raise damaged(path, "a document ends before it starts")
    return bounds
