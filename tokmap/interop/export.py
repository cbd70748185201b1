"""`tokmap.export`: a cache into the files that another tool reads."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokmap.arguments import PathLike, choice, flag, whole
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import Manifest
from tokmap.interop.atomic_folder import atomic_folder
from tokmap.interop.export_job import INT32_MAX, ExportJob, Split, file_stem
from tokmap.interop.formats.table import FORMATS, Writer, check_options, checked_dtype, local_path
from tokmap.readers.cache import TokMap, view_of
from tokmap.readers.cache import open as open_tokmap
from tokmap.readers.view import CacheView
from tokmap.storage.opening import Opened, open_cache, require_intact
from tokmap.storage.refresh import refreshed
from tokmap.writers.summary import StreamSummary, Summary

WRITERS = {name: each.writer for name, each in FORMATS.items() if each.writer}


class Filtered(NamedTuple):
    """A cache with a condition on all its splits, which is what --where asks for."""

    path: PathLike
    where: str


def export(
    src: PathLike | TokMap | Filtered,
    dst: PathLike,
    *,
    format: str,
    split: str | None = None,
    source: str | None = None,
    dtype: object = None,
    seq_len: int | None = None,
    offset: int | None = None,
    mask: bool = True,
    overwrite: bool = False,
) -> Summary:
    """Write a cache's tokens into the folder `dst`, which appears whole or not at all.

    >>> tokmap.export("data/wiki", "for-megatron", format="megatron").tokens
    2420
    >>> import os
    >>> sorted(os.listdir("for-megatron"))
    ['train.bin', 'train.idx', 'val.bin', 'val.idx']

    Args:
        format: bin, npy, jtok, llmc, megatron, datatrove, hf or parquet.
        split, source: Which to export: by default all, or those that an open `TokMap` was opened for.
            The sources of a split are joined in order. A view gives only its own documents.
        dtype: Of the ids written. By default the one they were converted from, if the format is the same;
            else the format's usual one for the vocabulary.
        seq_len: The length of a row, for npy. What is left over at the end of each source is counted.
        offset: What jtok adds to each id: 1 by default, for Julia.
        mask: Whether to write the cache's loss mask, if it has one: as `labels` for hf and parquet, and as
            `train_mask.bin` for bin. The other formats have no place for it, and need `mask=False`.
        overwrite: Replace the files of an earlier export in `dst`. Other files in it are kept.
    """
    writer = WRITERS[choice("format", format, WRITERS)]
    place = local_path("dst", dst)
    check_options(format, writer.options, seq_len=seq_len, offset=offset)
    if seq_len is None and "seq_len" in writer.options:
        raise UsageError(f"The {format} format stores rows of one length. Give it with seq_len= (--seq-len).")
    seq_len = 1 if seq_len is None else whole("seq_len", seq_len)
    offset = 1 if offset is None else whole("offset", offset, 0)
    if offset > INT32_MAX:
        raise UsageError(f"offset must fit int32, and {offset:,} does not.")
    asked = None if dtype is None else checked_dtype(dtype, writer.dtypes)

    views = _chosen(src, split, source)
    cache, splits = views[0].opened, [*map(Split, views)]
    if any(view.is_chosen for view in views) and not any(view.tokens.num_documents for view in views):
        raise TokMapError(f"{views[0].path}: no document was chosen, so nothing was written. Check the condition.")
    stored = _usual_dtype(cache.manifest, format, writer) if asked is None else asked
    notes = [f"ids are stored as {stored.name}", *_losses(splits, format, writer, seq_len)]
    has_mask = _wants_mask(splits, flag("mask", mask), format, notes)
    subfolders = {*writer.subfolders, *(file_stem(stream.split) for stream in cache.manifest.streams)}
    with atomic_folder(place, subfolders, flag("overwrite", overwrite), notes) as folder:
        # No foreign format has checksums, so this is the last chance to notice damage.
        require_intact(shard for each in splits for shard in each.tokens.shards)
        job = ExportJob(
            folder=folder,
            splits=splits,
            one_split=split is not None or isinstance(src, TokMap),
            dtype=stored,
            seq_len=seq_len,
            offset=offset,
            tokenizer=_tokenizer(cache.manifest),
            tokenizer_json=_tokenizer_json(cache),
            destination=Path(place).expanduser().resolve(),
            has_mask=has_mask,
            notes=notes,
        )
        writer.write(job)
    return _summary(place, job, notes)


def _chosen(src: PathLike | TokMap | Filtered, split: str | None, source: str | None) -> list[CacheView]:
    if isinstance(src, Filtered):
        return [view_of(TokMap(view).select(src.where)) for view in _chosen(src.path, split, source)]
    if isinstance(src, TokMap):
        view = view_of(src)
        refreshed(view.opened)
        if view.is_chosen:
            return [view_of(open_tokmap(src, split, source))]
        return [CacheView(view.opened, split or view.split, source or view.source)]
    cache = open_cache(src)
    streams = cache.manifest.streams
    names = [each.split for each in streams if source in (None, each.source)]
    if split is None and not names:
        sources = ", ".join(dict.fromkeys(each.source for each in streams))
        cause = f"no source {source!r}. Choose one of: {sources}" if sources else "is empty. Add documents first"
        raise TokMapError(f"{cache.store.place}: {cause}.")
    return [CacheView(cache, name, source) for name in (dict.fromkeys(names) if split is None else [split])]


def _origin(manifest: Manifest) -> dict[str, Any]:
    origin = manifest.metadata.get("converted")
    return origin if isinstance(origin, dict) else {}


def _usual_dtype(manifest: Manifest, format: str, writer: Writer) -> np.dtype[Any]:
    origin = _origin(manifest)
    if origin.get("format") == format and origin.get("dtype") in writer.dtypes:
        return checked_dtype(origin["dtype"])
    roomy = (name for name in writer.dtypes if np.iinfo(name).max >= manifest.tokenizer.vocab_size - 1)
    return checked_dtype(next(roomy, writer.dtypes[0]))


def _tokenizer(manifest: Manifest) -> dict[str, Any]:
    info = manifest.tokenizer
    name = info.name or _origin(manifest).get("tokenizer")
    return {"tokenizer": name, "vocab_size": info.vocab_size, "bos_id": info.bos, "eos_id": info.eos}


def _tokenizer_json(cache: Opened) -> bytes | None:
    file = cache.manifest.tokenizer_file
    return cache.store.attachment(file) if file and file.kind == "tokenizers" else None


def _wants_mask(splits: list[Split], wanted: bool, format: str, notes: list[str]) -> bool:
    masked = [split for split in splits if split.tokens.has_mask]
    if masked and not wanted:
        notes.append("the loss mask was left out, so every token of these files would be trained on")
    elif masked and not WRITERS[format].keeps_mask:
        keeping = ", ".join(name for name, writer in WRITERS.items() if writer.keeps_mask)
        raise TokMapError(
            f"{masked[0].place}: has a loss mask, and the {format} format has no place for one. Choose one of "
            f"{keeping}, or pass mask=False (--no-mask) to export the ids alone."
        )
    return bool(masked) and wanted


def _losses(splits: list[Split], format: str, writer: Writer, seq_len: int) -> list[str]:
    """What the user might expect of the exported files, and will not get."""
    notes = []
    stored = (shard.columns for split in splits for _, shard in split.tokens.shards)
    if kept := sorted({name for file in stored if file for name in file.types} - {"_file", "_row"}):
        notes.append(f"these columns are not exported: {', '.join(kept)}")
    for split in splits:
        if not split.tokens.num_documents:
            notes.append(f"{split.name} has no documents")
        elif len(split.streams) > 1:
            notes.append(f"{split.name} joins the sources {', '.join(each.source for each in split.streams)}")
        for stream in split.streams:
            name = f"{split.name}/{stream.source}"
            if writer.keeps_documents and stream.boundaries == "none":
                notes.append(f"{name} has no known boundaries, so each of its inputs is one {format} document")
            if stream.row_length and stream.row_length % seq_len:
                notes.append(f"{name} came in rows of {stream.row_length}, which rows of {seq_len} cut across")
    return notes


def _summary(place: str, job: ExportJob, notes: list[str]) -> Summary:
    streams = []
    for stream in (stream for split in job.splits for stream in split.streams):
        left = job.leftovers.get((stream.split, stream.source), 0)
        skipped = {"leftover tokens": left} if left else {}
        streams.append(StreamSummary(stream.split, stream.source, stream.documents, stream.tokens - left, skipped))
    documents, tokens = sum(each.documents for each in streams), sum(each.tokens for each in streams)
    return Summary(place, documents, tokens, tuple(streams), notes=tuple(notes))
