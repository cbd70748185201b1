"""llm.c and modded-nanogpt: 256 int32 that begin with magic, version and token count, then the ids."""

import struct
from pathlib import Path

import numpy as np

from tokmap.errors import TokMapError
from tokmap.inputs.token_formats import LLMC_CORPORA, LLMC_OTHERS
from tokmap.interop.convert_job import ConvertJob, Dtype, Folder, Part, check_size, damaged, flat_part, mapped
from tokmap.interop.export_job import ExportJob

SHARD_TOKENS = 100_000_000  # as llm.c's own scripts; the header could not count past 2**31
_HEADER = struct.Struct("<iii1012x")
_GPT2, _LLAMA3 = LLMC_CORPORA
_DTYPES: dict[tuple[int, int], Dtype] = {(_GPT2, 1): np.dtype("<u2"), (_LLAMA3, 7): np.dtype("<u4")}


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    return [_part(each) for each in folder.files]


def write(job: ExportJob) -> None:
    magic, version = next(key for key, dtype in _DTYPES.items() if dtype == job.dtype)
    for split in job.splits:
        tokens = range(split.tokens.num_tokens)
        for number, low in enumerate(tokens[::SHARD_TOKENS] or [0]):
            span = tokens[low : low + SHARD_TOKENS]
            with job.create(f"{split.stem}_{number:06}.bin") as file:
                file.write(_HEADER.pack(magic, version, len(span)))
                split.write_ids(file, job.dtype, span)


def _part(path: Path) -> Part:
    data = mapped(path)
    if len(data) < _HEADER.size:
        raise damaged(path, f"has {len(data):,} bytes, too few for an llm.c header")
    magic, version, count = _HEADER.unpack_from(data.data)
    if magic in LLMC_OTHERS:
        raise TokMapError(
            f"{path}: is llm.c's file of {LLMC_OTHERS[magic]} (magic {magic}), not a corpus. "
            "Give the token files alone."
        )
    dtype = _DTYPES.get((magic, version))
    if dtype is None:
        raise damaged(path, f"has magic {magic} and version {version}, which no llm.c corpus has")
    check_size(path, len(data), _HEADER.size + count * dtype.itemsize, f"its header, with {count:,} tokens,")
    return flat_part(path, data[_HEADER.size :].view(dtype))
