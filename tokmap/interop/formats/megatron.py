"""Megatron's, GPT-NeoX's and fairseq's indexed dataset: bare ids in a `.bin`, described by an `.idx`.

The index holds a header, each sequence's length (int32), each sequence's byte offset (int64), and the
sequence at which each document starts (int64). fairseq's has no documents, and no count of them.
"""

import struct
from pathlib import Path

import numpy as np

from tokmap.arrays import edges
from tokmap.errors import TokMapError
from tokmap.interop.convert_job import ConvertJob, Part, check_size, corpus_in, damaged, files, flat_part, mapped, rises
from tokmap.interop.export_job import INT32_MAX, ExportJob
from tokmap.storage.detect import MEGATRON_MAGIC

CODES = {"uint16": 8, "int32": 4, "int64": 5, "uint8": 1, "int8": 2, "int16": 3}
_DTYPES = {code: name for name, code in CODES.items()} | {9: "uint32", 10: "uint64"}  # the last are fairseq's
_FLOAT_CODES = (6, 7)
_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype, sequences
_COUNT = struct.Struct("<Q")  # documents plus one


def read(path: Path, job: ConvertJob) -> list[Part]:
    indexes = [each.with_suffix(".idx") for each in files(path, ".idx")]
    job.accounted_for |= set(indexes)
    parts = [_part(index) for index in indexes]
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


def _part(index: Path) -> Part:
    table = mapped(index)
    if len(table) < _HEADER.size or table[:9].tobytes() != MEGATRON_MAGIC:
        raise damaged(index, "does not start with Megatron's MMIDIDX header")
    _, version, code, count = _HEADER.unpack_from(table.data)
    if code in _FLOAT_CODES:
        raise TokMapError(f"{index}: describes float data (dtype code {code}), not token ids. Give a file of ids.")
    if version != 1 or code not in _DTYPES:
        raise damaged(index, f"has version {version} and dtype code {code}, which no known writer uses")
    dtype = np.dtype(_DTYPES[code]).newbyteorder("<")

    body, documents = table[_HEADER.size :], None
    if len(body) != 12 * count:  # not fairseq's
        entries = int.from_bytes(body[: _COUNT.size].tobytes(), "little")
        size = _HEADER.size + _COUNT.size + 12 * count + 8 * entries
        if len(table) != size + count:  # a multimodal index ends in one more byte for each sequence
            check_size(index, len(table), size, f"its header, with {count:,} sequences,")
        body = body[_COUNT.size :]
        documents = body[12 * count :][: 8 * entries].view("<i8")
        if not rises(documents, 0, count):
            raise damaged(index, f"its documents do not run in order over its {count:,} sequences")
    lengths, offsets = body[: 4 * count].view("<i4"), body[4 * count : 12 * count].view("<i8")
    bounds = edges(lengths)
    if lengths.min(initial=0) < 0 or not np.array_equal(offsets, bounds[:-1] * dtype.itemsize):
        raise damaged(index, "its sequences do not lie end to end")

    path = index.with_suffix(".bin")
    data = mapped(path)
    check_size(path, len(data), int(bounds[-1]) * dtype.itemsize, index.name)
    return flat_part(path, data.view(dtype), bounds[:-1] if documents is None else bounds[documents[:-1]])
