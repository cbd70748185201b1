"""Joining caches without tokenizing again."""

import os
import shutil
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from tokmap.arguments import PathLike
from tokmap.arrays import edges
from tokmap.errors import TokMapError, UsageError, os_errors
from tokmap.format.manifest import FileEntry, Manifest, ShardEntry, Stream, check_same_vocabulary, escaped
from tokmap.format.provenance import MergedInput
from tokmap.format.shard import check_file
from tokmap.readers.cache import TokMap, view_of
from tokmap.readers.view import CacheView
from tokmap.storage.base import Store
from tokmap.storage.opening import Opened, open_cache, open_store, require_intact
from tokmap.storage.refresh import refreshed
from tokmap.storage.sink import SHARD_TOKENS, Sink
from tokmap.storage.transaction import transaction
from tokmap.writers.summary import Summary, summarise


def merge(src: Iterable[PathLike | TokMap], dst: PathLike, *, overwrite: bool = False) -> Summary:
    """Join caches that share a vocabulary into a new one. Sources of one name are joined in the order given.

    >>> tokmap.merge(["data/wiki", "data/code"], "data/both").tokens
    4840

    A path gives all its splits. An open `TokMap` gives what it holds, so this is how a view is written out.
    The new cache starts at version 1, and records its inputs, their recipes and any condition, for `tokmap.info`.
    """
    given = [] if isinstance(src, str | os.PathLike | TokMap) else list(src)
    if not given:
        raise UsageError("merge takes a list of caches, and then the cache to write.")
    views = [view_of(each) if isinstance(each, TokMap) else None for each in given]
    caches = [refreshed(view_of(each).opened) if isinstance(each, TokMap) else open_cache(each) for each in given]
    target = open_store(dst)
    if any(os.path.realpath(cache.store.location) == os.path.realpath(target.location) for cache in caches):
        raise UsageError(f"{target.place}: is one of the inputs, which are never changed. Choose a new path.")
    check_same_vocabulary({cache.store.place: cache.manifest.tokenizer for cache in caches})

    with transaction(dst) as held:
        if not overwrite:
            held.refuse_existing("Pass overwrite=True (--overwrite) to replace it.")
        lead = next((cache for cache in caches if cache.manifest.tokenizer_file), caches[0])
        merged = Manifest(tokenizer=lead.manifest.tokenizer, tokenizer_file=lead.manifest.tokenizer_file)
        if merged.tokenizer_file:
            _copy(lead, merged.tokenizer_file, held.store)
        if len({cache.manifest.tokenizer.encoder_fingerprint for cache in caches}) > 1:
            # No one encoder made all of it, so no text can be appended.
            merged.tokenizer = replace(merged.tokenizer, encoder_fingerprint=None)
        for cache, view in zip(caches, views, strict=True):
            merged.metadata |= cache.manifest.metadata
            if view and view.is_partial:
                streams = _written_out(view, held.store)
            else:
                streams = _copied(cache, view.streams if view else cache.manifest.streams, held.store)
            for stream, shards in streams:
                merged.extend(
                    stream.split,
                    stream.source,
                    shards,
                    boundaries=stream.boundaries,
                    row_length=stream.row_length,
                    skipped=stream.skipped,
                )
        if any(views) and not any(stream.documents for stream in merged.streams):
            raise TokMapError(f"{target.place}: no document was chosen, so nothing was written. Check the condition.")
        merged.merged = _provenance(caches, views)
        held.commit(merged)
    return summarise(target.place, merged)


def _provenance(caches: list[Opened], views: list[CacheView | None]) -> list[MergedInput]:
    """A record of each input. One that is given again is counted, or merges of merges would grow without bound."""
    records: dict[bytes, MergedInput] = {}
    for cache, view in zip(caches, views, strict=True):
        manifest = cache.manifest
        streams = view.streams if view else manifest.streams
        record = MergedInput(
            path=escaped(cache.store.place),
            version=manifest.last_version,
            documents=sum(stream.documents for stream in streams),
            tokens=sum(stream.tokens for stream in streams),
            split=view.split if view else None,
            source=view.source if view else None,
            chosen=escaped(list(view.choices) or ["some documents"]) if view and view.is_chosen else [],
            chosen_from=_shard_hashes(view) if view and view.is_partial else {},
            recipe=manifest.build.recipe if manifest.build else None,
            merged=manifest.merged or [],
        )
        if (earlier := records.setdefault(msgspec.json.encode(record), record)) is not record:
            earlier.times += 1
    return list(records.values())


def _shard_hashes(view: CacheView) -> dict[str, list[str]]:
    """By source, the shards that a view was chosen from. A run that reads both can then be warned of repeats."""
    return {stream.source: [shard.hash for shard in stream.shards] for stream in view.base_streams}


def _copied(cache: Opened, streams: list[Stream], target: Store) -> Iterator[tuple[Stream, list[ShardEntry]]]:
    """Each whole stream with its shards, once their files are copied as they are."""
    for stream in streams:
        for file in (file for shard in stream.shards for file in shard.files()):
            _copy(cache, file, target)
        yield stream, stream.shards


def _written_out(view: CacheView, target: Store) -> Iterator[tuple[Stream, list[ShardEntry]]]:
    """Each stream of a view, with the new shards that its documents are written to."""
    require_intact(view.tokens.shards)  # or damage would get checksums of its own
    firsts = edges([stream.documents for stream in view.streams]).tolist()
    with Sink(target, view.tokenizer, SHARD_TOKENS) as sink:
        for number, stream in enumerate(view.streams if view.tokens.num_documents else ()):
            start, stop = view.bounds[number : number + 2].tolist()
            for documents in view.tokens.chunks(start, stop, documents=range(*firsts[number : number + 2])):
                sink.write(documents)
            yield stream, sink.finish()


def _copy(cache: Opened, entry: FileEntry, target: Store) -> None:
    staged = target.stage()
    try:
        with cache.store.open(entry) as (file, size), os_errors(target.place), staged.open("x+b") as copy:
            shutil.copyfileobj(file, copy, 1 << 22)
            copy.seek(0)
            check_file(copy, size, entry, f"{cache.store.place}/{entry.name}")
        target.put(staged, entry.name)
    finally:
        with os_errors(target.place):
            staged.unlink(missing_ok=True)
