"""Pickles and `.pt` files of ids: rows of a fixed length, documents, one flat list, or an array."""

import re
import tempfile
import warnings
from array import array
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tokmap.arrays import Int64s, Tokens, edges
from tokmap.errors import TokMapError, os_errors, require
from tokmap.interop.convert_job import (
    ConvertJob,
    Part,
    corpus_in,
    files,
    ids_column,
    in_chunks,
    integers,
    mapped,
    printable,
)
from tokmap.interop.formats.intlists import stream_ints
from tokmap.interop.formats.unpickling import PickledArray, load_plain
from tokmap.mapped.mapping import map_file
from tokmap.storage.detect import ZIP_MAGIC, head

_CHUNKS_NAME = re.compile(r"(?P<split>train|val|eval|test)_(?P<corpus>.+)_seq[0-9]+")
_SHAPES = "a list of ids, a list of such lists, or an array of one or two dimensions"


class _Loaded(NamedTuple):
    ids: Tokens
    starts: Int64s

    def are_documents(self) -> bool:
        """Rows of one length, but for a shorter last one, are chunks of a stream instead."""
        lengths = np.diff(self.starts, append=len(self.ids))
        return len(lengths) > 1 and bool((lengths[:-1] != lengths[0]).any() or lengths[-1] > lengths[0])


def read(path: Path, job: ConvertJob) -> list[Part]:
    paths = [each for each in files(path, ".pkl", ".pickle", ".pt", ".pth", ".bin") if _is_pickle(each, path)]
    job.accounted_for |= set(paths)
    versions: dict[object, list[Path]] = {}  # of one corpus, at several seq_len
    for each in paths:
        named = _CHUNKS_NAME.fullmatch(each.stem)
        versions.setdefault(named.groups() if named else each, []).append(each)
    parts = [_fullest(candidates, job) for candidates in versions.values()]
    several = len({corpus_in(part.path) for part in parts}) > 1
    for part in parts:
        if named := _CHUNKS_NAME.fullmatch(part.path.stem):
            part.source = printable(named["corpus"]) or part.source
        elif several:
            part.source = corpus_in(part.path)
    return parts


def _is_pickle(file: Path, given: Path) -> bool:
    return file == given or (file.name != "meta.pkl" and (file.suffix != ".bin" or _is_zip(file)))


def _is_zip(path: Path) -> bool:
    with os_errors(path):
        return head(path, len(ZIP_MAGIC)) == ZIP_MAGIC


def _fullest(candidates: list[Path], job: ConvertJob) -> Part:
    path, rows = max(((each, _load(each, job)) for each in candidates), key=lambda pair: len(pair[1].ids))
    if others := [each.name for each in candidates if each != path]:
        job.notes.append(f"took {path.name}, with the most tokens ({len(rows.ids):,}), over {', '.join(others)}")
    if not rows.are_documents():
        return Part(path, lambda: in_chunks(rows.ids))
    job.notes.append(f"the rows of {path.name} differ in length, so each is taken as a document")
    return Part(path, lambda: in_chunks(rows.ids, rows.starts), exact=True)


def _load(path: Path, job: ConvertJob) -> _Loaded:
    """The ids go to a file that has no name: they need no memory, and a killed run leaves nothing behind."""
    is_torch = path.suffix in (".pt", ".pth") or _is_zip(path)
    with os_errors(job.scratch), tempfile.TemporaryFile(dir=job.scratch) as spool:
        if not is_torch and job.field is None and (starts := stream_ints(mapped(path), spool)) is not None:
            return _Loaded(_spooled(spool, "<i4"), starts)
        spool.seek(0)
        value = _chosen(path, _load_torch(path) if is_torch else load_plain(path), job)
        has_rows = isinstance(value, list | tuple) and len(value) > 0 and _is_row(value[0])
        lengths = []
        for number, row in enumerate(value if has_rows else [value]):
            ids = _ids(f"{path}, row {number:,}" if has_rows else path, row)
            for chunk in in_chunks(ids):
                spool.write(chunk.ids.astype("<i8").data)
            lengths.append(len(ids))
        return _Loaded(_spooled(spool, "<i8"), edges(lengths)[:-1])


def _spooled(spool: BinaryIO, dtype: str) -> Tokens:
    spool.flush()
    return map_file(spool, spool.tell()).view(dtype) if spool.tell() else np.empty(0, dtype)


def _load_torch(path: Path) -> Any:
    torch = require("torch", "torch")
    try:
        with warnings.catch_warnings(action="ignore"):  # they advise on torch.load, which the user did not call
            return torch.load(path, map_location="cpu", weights_only=True, mmap=_is_zip(path))
    except Exception as error:  # torch has no error of its own for a damaged file
        raise TokMapError(
            f"{path}: is damaged, or holds more than tensors and plain data ({type(error).__name__}), and "
            "tokmap runs no code from it. If you trust it, load it yourself and give the ids to "
            "TokMapWriter.add_docs."
        ) from error


def _chosen(path: Path, value: Any, job: ConvertJob) -> Any:
    """The value itself, or the entry of a dict that holds the ids."""
    if isinstance(value, dict):
        keys = [key for key in value if isinstance(key, str)]
        return value[ids_column(path, job, keys, [key for key in keys if _is_row(value[key])])]
    if job.field is not None:
        raise TokMapError(f"{path}: holds no dict, so it has no field {job.field!r}. Leave field out.")
    return value


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple | PickledArray) or getattr(value, "ndim", 0) > 0


def _ids(place: object, value: Any) -> Tokens:
    try:
        if isinstance(value, list | tuple):
            return np.frombuffer(array("q", value), np.int64)  # unlike numpy, it refuses floats and nested lists
        if not _is_row(value):
            raise TypeError(f"found {type(value).__name__}")
        ids: Tokens = value.array if isinstance(value, PickledArray) else value.numpy(force=True)
        if ids.ndim not in (1, 2):
            raise TypeError(f"found the shape {ids.shape}")
    except (TypeError, OverflowError, AttributeError, RuntimeError) as error:
        raise TokMapError(f"{place}: not integer ids ({error}). Give {_SHAPES}.") from error
    integers(place, ids.dtype)
    return ids.reshape(-1)
