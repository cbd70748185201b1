"""Pickles and `.pt` files of ids: rows of a fixed length, documents, one flat list, or an array."""

import re
import tempfile
import warnings
import zipfile
from array import array
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tokmap.arrays import Int64s, Tokens, edges
from tokmap.errors import TokMapError, os_errors, require
from tokmap.inputs.archives import ZIP_MAGIC, check_zip_index
from tokmap.inputs.token_formats import head
from tokmap.interop.convert_job import (
    NO_STARTS,
    ConvertJob,
    Folder,
    Part,
    corpus_in,
    in_chunks,
    integers,
    mapped,
    printable,
)
from tokmap.interop.fields import Beside, check_lengths, choose_fields, marked
from tokmap.interop.formats.intlists import stream_ints
from tokmap.interop.formats.unpickling import PickledArray, load_plain
from tokmap.mapped.mapping import map_file

_CHUNKS_NAME = re.compile(r"(?P<split>train|val|eval|test)_(?P<corpus>.+)_seq[0-9]+")
_SHAPES = "a list of ids, a list of such lists, or an array of one or two dimensions"


class _Loaded(NamedTuple):
    """A file's ids end to end, where its rows start among them, and any masks that lie beside them."""

    ids: Tokens
    starts: Int64s
    mask: Beside | None = None
    attention: Beside | None = None  # if it marks any padding

    @property
    def lengths(self) -> Int64s:
        return np.diff(self.starts, append=len(self.ids))

    def are_documents(self) -> bool:
        """Rows of one length, but for a shorter last one, are chunks of a stream instead."""
        lengths = self.lengths
        return len(lengths) > 1 and bool((lengths[:-1] != lengths[0]).any() or lengths[-1] > lengths[0])


def read(folder: Folder, job: ConvertJob) -> list[Part]:
    paths = [each for each in folder.files if not folder.is_whole or each.suffix != ".bin" or _is_zip(each)]
    job.accounted_for |= set(paths)
    versions: dict[object, list[Path]] = {}  # of one corpus, at several seq_len
    for each in paths:
        named = _CHUNKS_NAME.fullmatch(each.stem)
        versions.setdefault(named.groups() if named else each, []).append(each)
    parts = [part for each in versions.values() for part in _without_copies(each, job)]
    several = len({corpus_in(part.path) for part in parts}) > 1
    for part in parts:
        if named := _CHUNKS_NAME.fullmatch(part.path.stem):
            part.source = printable(named["corpus"]) or part.source
        elif several:
            part.source = corpus_in(part.path)
    return parts


def _is_zip(path: Path) -> bool:
    with os_errors(path):
        return head(path, len(ZIP_MAGIC)) == ZIP_MAGIC


def _without_copies(versions: list[Path], job: ConvertJob) -> list[Part]:
    """The parts of one corpus at several seq_len. A file is left out only if all its ids open a fuller one."""
    kept: dict[Path, _Loaded] = {}
    for path, rows in sorted(((each, _load(each, job)) for each in versions), key=lambda pair: -len(pair[1].ids)):
        if fuller := next((other for other in kept if _starts_with(kept[other].ids, rows.ids)), None):
            count = len(kept[fuller].ids)
            job.notes.append(
                f"took {fuller.name}, with the most tokens ({count:,}), over {path.name}, a copy of its start"
            )
        else:
            kept[path] = rows
    if len(kept) > 1:
        names = ", ".join(path.name for path in kept)
        job.notes.append(f"all read, though only their seq_len differs by name: {names}. A glob can choose one")
    return [_part(path, kept[path], job) for path in versions if path in kept]


def _starts_with(ids: Tokens, start: Tokens) -> bool:
    pairs = zip(in_chunks(ids[: len(start)]), in_chunks(start), strict=True)
    return all(np.array_equal(one.ids, other.ids) for one, other in pairs)


def _part(path: Path, rows: _Loaded, job: ConvertJob) -> Part:
    if rows.are_documents():
        job.notes.append(f"the rows of {path.name} differ in length, so each is taken as a document")
    exact = rows.are_documents() or (rows.attention is not None and len(rows.starts) > 0)
    starts = rows.starts if exact or len(rows.starts) > 1 else NO_STARTS
    return Part(path, lambda: marked(in_chunks(rows.ids, starts), path, rows.mask, rows.attention, job.notes), exact)


def _load(path: Path, job: ConvertJob) -> _Loaded:
    """The ids go to a file that has no name: they need no memory, and a killed run leaves nothing behind."""
    is_torch, asked = path.suffix in (".pt", ".pth") or _is_zip(path), job.field or job.mask
    with os_errors(job.scratch), tempfile.TemporaryFile(dir=job.scratch) as spool:
        if not is_torch and asked is None and (starts := stream_ints(mapped(path), spool)) is not None:
            return _Loaded(_spooled(spool, "<i4"), starts)
    value = _load_torch(path) if is_torch else load_plain(path)
    if not isinstance(value, dict):
        if asked is not None:
            raise TokMapError(f"{path}: holds no dict, so it has no field {asked!r}. Leave field and mask out.")
        return _flattened(path, value, job)
    keys = [key for key in value if isinstance(key, str)]
    fields = choose_fields(path, job, keys, [key for key in keys if _is_row(value[key])])
    rows = _flattened(path, value[fields.ids], job)

    def beside(name: str | None) -> Beside | None:
        if name is None:
            return None
        other = _flattened(f"{path}, {name!r}", value[name], job, are_ids=False)
        if len(other.starts) == len(rows.starts):
            check_lengths(path, name, other.lengths, rows.lengths, 0)
        return Beside(name, other.ids)

    attention = beside(fields.attention)
    return rows._replace(mask=beside(fields.mask), attention=None if not attention or attention[1].all() else attention)


def _flattened(place: object, value: Any, job: ConvertJob, are_ids: bool = True) -> _Loaded:
    has_rows = isinstance(value, list | tuple) and len(value) > 0 and _is_row(value[0])
    lengths = []
    with os_errors(job.scratch), tempfile.TemporaryFile(dir=job.scratch) as spool:
        for number, row in enumerate(value if has_rows else [value], 1):
            ids = _array(f"{place}, row {number:,}" if has_rows else place, row, are_ids)
            for chunk in in_chunks(ids.reshape(-1)):
                spool.write(chunk.ids.astype("<i8").data)
            lengths += [ids.shape[1]] * len(ids) if ids.ndim == 2 and ids.size and not has_rows else [ids.size]
        return _Loaded(_spooled(spool, "<i8"), edges(lengths)[:-1])


def _spooled(spool: BinaryIO, dtype: str) -> Tokens:
    spool.flush()
    return map_file(spool, spool.tell()).view(dtype) if spool.tell() else np.empty(0, dtype)


def _load_torch(path: Path) -> Any:
    torch = require("torch", "torch")
    try:
        if _is_zip(path):
            with zipfile.ZipFile(path) as archive:
                check_zip_index(archive.infolist(), ZIP_MAGIC)
        with warnings.catch_warnings(action="ignore"):  # they advise on torch.load, which the user did not call
            return torch.load(path, map_location="cpu", weights_only=True, mmap=_is_zip(path))
    except Exception as error:  # torch has no error of its own for a damaged file
        raise TokMapError(
            f"{path}: is damaged, or holds more than tensors and plain data ({type(error).__name__}), and "
            "tokmap runs no code from it. If you trust it, load it yourself and give the ids to "
            "TokMapWriter.add_docs."
        ) from error


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple | PickledArray) or getattr(value, "ndim", 0) > 0


def _array(place: object, value: Any, are_ids: bool) -> Tokens:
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
    if are_ids or not ((ids == 0) | (ids == 1)).all():
        integers(place, ids.dtype)
    return ids
