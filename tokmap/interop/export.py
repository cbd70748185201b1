"""`tokmap.export`: a cache into the files that another tool reads."""

from typing import Any

import numpy as np

from tokmap.arguments import PathLike, choice, flag, whole
from tokmap.errors import TokMapError, UsageError, os_errors
from tokmap.format.manifest import Manifest
from tokmap.format.shard import check_file
from tokmap.interop.atomic_folder import atomic_folder
from tokmap.interop.export_job import INT32_MAX, ExportJob, Split, file_stem
from tokmap.interop.formats.table import FORMATS, Writer, check_options, checked_dtype, local_path
from tokmap.mapped.tokens import ShardedTokens
from tokmap.readers.cache import TokMap, view_of
from tokmap.storage.opening import Opened, open_cache
from tokmap.writers.summary import StreamSummary, Summary

WRITERS = {name: each.writer for name, each in FORMATS.items() if each.writer}


def export(
    src: PathLike | TokMap,
    dst: PathLike,
    *,
    format: str,
    split: str | None = None,
    source: str | None = None,
    dtype: object = None,
    seq_len: int | None = None,
    offset: int | None = None,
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
            The sources of a split are joined in order.
        dtype: Of the ids written. By default the one they were converted from, if the format is the same;
            else the format's usual one for the vocabulary.
        seq_len: The length of a row, for npy. What is left over at the end of each source is counted.
        offset: What jtok adds to each id: 1 by default, for Julia.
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

    if isinstance(src, TokMap):
        view = view_of(src)
        cache, split, source = view.opened, split or view.split, source or view.source
    else:
        cache = open_cache(src)
    splits = _chosen(cache, split, source)
    stored = _usual_dtype(cache.manifest, format, writer) if asked is None else asked
    notes = [f"ids are stored as {stored.name}", *_losses(splits, format, writer, seq_len)]
    subfolders = {file_stem(stream.split) for stream in cache.manifest.streams}
    with atomic_folder(place, subfolders, flag("overwrite", overwrite), notes) as folder:
        _verify(splits)
        job = ExportJob(folder, splits, split is not None, stored, seq_len, offset, _tokenizer(cache.manifest))
        writer.write(job)
    return _summary(place, job, notes)


def _chosen(cache: Opened, split: str | None, source: str | None) -> list[Split]:
    manifest, place = cache.manifest, cache.store.place
    names = [each.split for each in manifest.streams if source in (None, each.source)]
    if split is None and not names:
        sources = ", ".join(dict.fromkeys(each.source for each in manifest.streams))
        cause = f"no source {source!r}. Choose one of: {sources}" if sources else "is empty. Add documents first"
        raise TokMapError(f"{place}: {cause}.")
    splits = []
    for name in dict.fromkeys(names) if split is None else [split]:
        streams = manifest.select(place, name, source)
        shards = [shard for stream in streams for shard in stream.shards]
        splits.append(Split(place, name, streams, ShardedTokens.of(cache.store, shards, manifest.tokenizer.dtype)))
    return splits


def _verify(splits: list[Split]) -> None:
    """No foreign format has checksums, so this is the last chance to notice damage."""
    for split in splits:
        for store, entry in split.tokens.shards:
            path = store.local(entry)
            with os_errors(path), path.open("rb") as file:
                check_file(file, path.stat().st_size, entry, f"{store.place}/{entry.name}")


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


def _losses(splits: list[Split], format: str, writer: Writer, seq_len: int) -> list[str]:
    """What the user might expect of the exported files, and will not get."""
    notes = []
    for split in splits:
        if len(split.streams) > 1:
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
