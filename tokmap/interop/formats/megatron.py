"""Megatron's, GPT-NeoX's and fairseq's indexed dataset: bare ids in a `.bin`, described by an `.idx`.

The index holds a header, each sequence's length (int32), each sequence's byte offset (int64), and the
sequence at which each document starts (int64). fairseq's has no documents, and no count of them.
Pythia's has a count but no documents, and its sequences are training samples.
"""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from tokmap.arrays import Documents, Int64s, Tokens, edges
from tokmap.errors import TokMapError
from tokmap.inputs.token_formats import MEGATRON_MAGIC, megatron_index
from tokmap.interop.convert_job import (
    ConvertJob,
    Folder,
    Part,
    check_size,
    corpus_in,
    damaged,
    in_chunks,
    mapped,
    rises,
)
from tokmap.interop.export_job import INT32_MAX, ExportJob

CODES = {"uint16": 8, "int32": 4, "int64": 5, "uint8": 1, "int8": 2, "int16": 3}
_DTYPES = {code: name for name, code in CODES.items()} | {9: "uint32", 10: "uint64"}  # the last are fairseq's
_FLOAT_CODES = (6, 7)
_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype, sequences
_COUNT = struct.Struct("<Q")  # documents plus one
_CHECKED = 1 << 20  # sequences at a time; Pythia has 146 million


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    indexes = [*dict.fromkeys(map(megatron_index, folder.files))]
    parts = [_part(index, job) for index in indexes]
    if len({corpus_in(index) for index in indexes}) > 1:
        for part in parts:
            part.source = corpus_in(part.path)
    return parts


def write(job: ExportJob) -> None:
    for split in job.splits:
        count = split.tokens.num_documents
        with job.create(f"{split.stem}.idx") as file:
            file.write(_HEADER.pack(MEGATRON_MAGIC, 1, CODES[job.dtype.name], count) + _COUNT.pack(count + 1))
            for bounds in split.document_edges(longest=INT32_MAX):
                file.write(np.diff(bounds).astype("<i4").data)
            for bounds in split.document_edges():
                file.write((bounds[:-1] * job.dtype.itemsize).astype("<i8").data)
            for low in range(0, count + 1, 1 << 20):
                file.write(np.arange(low, min(low + (1 << 20), count + 1), dtype="<i8").data)
        with job.create(f"{split.stem}.bin") as file:
            split.write_ids(file, job.dtype)


def _part(index: Path, job: ConvertJob) -> Part:
    table = mapped(index)
    if len(table) < _HEADER.size or table[:9].tobytes() != MEGATRON_MAGIC:
        raise damaged(index, "does not start with Megatron's MMIDIDX header")
    _, version, code, count = _HEADER.unpack_from(table.data)
    if code in _FLOAT_CODES:
        raise TokMapError(f"{index}: describes float data (dtype code {code}), not token ids. Give a file of ids.")
    if version != 1 or code not in _DTYPES:
        raise damaged(index, f"has version {version} and dtype code {code}, which no known writer uses")
    dtype = np.dtype(_DTYPES[code]).newbyteorder("<")

    body, documents, has_samples = table[_HEADER.size :], None, False
    if len(body) != 12 * count:  # not fairseq's
        entries = int.from_bytes(body[: _COUNT.size].tobytes(), "little")
        size = _HEADER.size + _COUNT.size + 12 * count + 8 * entries
        if len(table) != size + count:  # a multimodal index ends in one more byte for each sequence
            check_size(index, len(table), size, f"its header, with {count:,} sequences,")
        body = body[_COUNT.size :]
        documents = body[12 * count :][: 8 * entries].view("<i8")
        if entries < 2 and count and not documents.any():
            documents, has_samples = None, True
        elif not rises(documents, 0, count):
            raise damaged(index, f"its documents do not run in order over its {count:,} sequences")
    lengths, offsets = body[: 4 * count].view("<i4"), body[4 * count : 12 * count].view("<i8")
    size = 0
    for low in range(0, count, _CHECKED):
        some = lengths[low : low + _CHECKED]
        bounds = size + edges(some) * dtype.itemsize
        if some.min() < 0 or not np.array_equal(offsets[low : low + _CHECKED], bounds[:-1]):
            raise damaged(index, "its sequences do not lie end to end")
        size = int(bounds[-1])

    path = index.with_suffix(".bin")
    files = _pieces(path)
    job.accounted_for |= {index, *files}
    data = [mapped(file) for file in files]
    check_size(path, sum(map(len, data)), size, index.name)
    if any(len(piece) % dtype.itemsize for piece in data):
        raise TokMapError(f"{files[0]}: is cut in the middle of an id. Join the pieces into {path.name} first.")
    pieces = [piece.view(dtype) for piece in data]
    if has_samples and lengths.min() == lengths.max() > 0:
        return Part(path, partial(_rows, pieces, int(lengths[0])), row_length=int(lengths[0]), dtype=dtype)
    starts = edges(lengths)[slice(-1) if documents is None else documents[:-1]]
    return Part(path, partial(_documents, pieces, starts), exact=True, dtype=dtype)


def _pieces(path: Path) -> list[Path]:
    """Pythia's `document.bin` is published as `document-00000-of-00020.bin` and so on."""
    if path.exists():
        return [path]
    beside = sorted(each for each in path.parent.iterdir() if each.suffix == ".bin")
    return [each for each in beside if megatron_index(each) == path.with_suffix(".idx")] or [path]


def _documents(pieces: list[Tokens], starts: Int64s) -> Iterator[Documents]:
    bounds = edges([len(piece) for piece in pieces])
    cuts = [*starts.searchsorted(bounds[:-1]), len(starts)]
    for piece, position, (first, stop) in zip(pieces, bounds, pairwise(cuts), strict=False):
        yield from in_chunks(piece, starts[first:stop] - position)


def _rows(pieces: list[Tokens], length: int) -> Iterator[Documents]:
    position = 0
    for chunk in (chunk for piece in pieces for chunk in in_chunks(piece)):
        yield Documents.starting_at(chunk.ids, np.arange(-position % length, len(chunk.ids), length))
        position += len(chunk.ids)
