"""JTOK: a 16-byte header, then each id plus an offset as int32, so that Julia can index with it from 1."""

import struct
from collections.abc import Iterator
from functools import partial

import numpy as np

from tokmap.arrays import Documents, Tokens
from tokmap.inputs.token_formats import JTOK_MAGIC
from tokmap.interop.convert_job import ConvertJob, Folder, Part, check_size, damaged, in_chunks, mapped
from tokmap.interop.export_job import ExportJob

_HEADER = struct.Struct("<4sQi")  # magic, tokens, offset


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    parts = []
    for each in folder.files:
        data = mapped(each)
        if len(data) < _HEADER.size or data[:4].tobytes() != JTOK_MAGIC:
            raise damaged(each, "does not start with a JTOK header")
        _, count, offset = _HEADER.unpack_from(data.data)
        check_size(each, len(data), _HEADER.size + 4 * count, f"its header, with {count:,} tokens,")
        job.notes.append(f"the offset of {offset} was taken off every id")
        parts.append(Part(each, partial(_chunks, data[_HEADER.size :].view("<i4"), offset)))
    return parts


def write(job: ExportJob) -> None:
    for split in job.splits:
        with job.create(f"{split.stem}.bin") as file:
            file.write(_HEADER.pack(JTOK_MAGIC, split.tokens.num_tokens, job.offset))
            split.write_ids(file, job.dtype, offset=job.offset)


def _chunks(values: Tokens, offset: int) -> Iterator[Documents]:
    for chunk in in_chunks(values):  # in int32, a bad value could wrap into range
        yield Documents(np.subtract(chunk.ids, offset, dtype=np.int64), chunk.edges)
