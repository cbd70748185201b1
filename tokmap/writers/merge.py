"""Joining caches without tokenizing again."""

import os
import shutil
from collections.abc import Iterable

from msgspec.structs import replace

from tokmap.arguments import PathLike
from tokmap.errors import UsageError, os_errors
from tokmap.format.manifest import FileEntry, Manifest, check_same_vocabulary
from tokmap.format.shard import check_file
from tokmap.storage.base import Store
from tokmap.storage.opening import Opened, open_cache, open_store
from tokmap.storage.transaction import transaction
from tokmap.writers.summary import Summary, summarise


def merge(src: Iterable[PathLike], dst: PathLike, *, overwrite: bool = False) -> Summary:
    """Join caches that share a vocabulary into a new one. Sources of one name are joined in the order given.

    >>> tokmap.merge(["data/wiki", "data/code"], "data/both").tokens
    4840
    """
    caches = [] if isinstance(src, str | os.PathLike) else [open_cache(path) for path in src]
    if not caches:
        raise UsageError("merge takes a list of caches, and then the cache to write.")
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
        for cache in caches:
            merged.metadata |= cache.manifest.metadata
            for stream in cache.manifest.streams:
                for shard in stream.shards:
                    _copy(cache, shard, held.store)
                merged.extend(
                    stream.split,
                    stream.source,
                    stream.shards,
                    boundaries=stream.boundaries,
                    row_length=stream.row_length,
                    skipped=stream.skipped,
                )
        held.commit(merged)
    return summarise(target.place, merged)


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
