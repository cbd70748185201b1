"""`add_columns` itself: the lock, the documents that the values are for, and the one commit."""

from collections.abc import Sequence
from typing import Any

from tokmap.arguments import PathLike, flag, names
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.format.manifest import Manifest, ShardEntry
from tokmap.interop.columns.placing import by_key, by_position
from tokmap.interop.columns.update import ColumnUpdate
from tokmap.interop.columns.values import read_values
from tokmap.readers.cache import TokMap, view_of
from tokmap.readers.choosing.columns import Columns
from tokmap.readers.view import CacheView
from tokmap.storage.opening import Opened, open_cache
from tokmap.storage.refresh import ColumnWatch, take_columns
from tokmap.storage.transaction import transaction
from tokmap.writers.summary import Summary, summarise


def add_columns(
    cache: PathLike | TokMap, values: Any, *, on: str | Sequence[str] | None = None, overwrite: bool = False
) -> Summary:
    """Store values for the documents of a cache, such as scores that were computed later. No token is rewritten.

    >>> summary = tokmap.add_columns("data/code", {"score": [number % 5 for number in range(200)]})
    >>> len(tokmap.open("data/code", where="score >= 4")), summary.notes
    (40, ('score (int64) was given for 200 documents',))

    Args:
        cache: A path, or an open cache or view.
        values: A dict of arrays, an Arrow or pandas table, an iterable of record batches, or Parquet, JSONL or CSV
            files: a path, a folder, a glob or a list of those. Without `on` there is a row for each document of
            `tokmap.open(cache)`, in order.
        on: The kept column, or columns such as ["_file", "_row"], by which rows are joined to documents. A path then
            stands for all its splits. A document that gets no value keeps what it had, or null.
        overwrite: Whether a value may replace another. Nulls can always be filled in.

    Saved states still load, the build stays up to date, and a cache that is open picks the columns up by itself.
    """
    keys, overwrite = names("on", on), flag("overwrite", overwrite)
    opened = view_of(cache).opened if isinstance(cache, TokMap) else open_cache(cache)
    with transaction(opened.store.location) as held:
        held.refuse_unfinished()
        latest = open_cache(opened.store.location)
        update = ColumnUpdate(held.store, opened.store.place, overwrite, is_join=bool(keys))
        try:
            notes = _write_files(update, _views(cache, opened, keys), latest.manifest, values, keys)
        except TokMapError as error:
            # S3 has no lock, and a commit removes the files that a slower writer needs.
            if open_cache(opened.store.location).digest == latest.digest:
                raise
            raise TokMapError(
                f"{opened.store.place}: another writer committed first, so nothing was stored. Run this again."
            ) from error
        held.commit(latest.manifest)
    ColumnWatch.commits += 1
    return summarise(opened.store.place, latest.manifest, reused=not update.changed, notes=update.notes() + notes)


def _write_files(
    update: ColumnUpdate, views: list[CacheView], latest: Manifest, values: Any, keys: Sequence[str]
) -> list[str]:
    """Write the new column files and name them in `latest`. It returns notes on the values."""
    entries = _entries_now(views[0].opened, latest)
    columns = Columns(views[0])
    columns.checked(keys)
    notes: list[str] = []
    texts = [field.name for field in columns.schema if str(field.type).endswith("string")]
    tables = read_values(values, keys, texts, notes)
    for placed in by_key(views, keys, list(tables), notes) if keys else by_position(views[0], tables):
        shards, number = entries[id(placed.shard)]
        shards[number] = update.write(shards[number], placed)
    update.check_types(latest)
    if changed := [name for name in update.changed if name in columns.schema.names]:
        warn(
            f"{views[0].path}: values of {', '.join(changed)} have changed, so a condition on that may now choose "
            "other documents, and a state that was saved under it would then be refused. A view that is open keeps "
            "its documents."
        )
    return notes


def _entries_now(opened: Opened, latest: Manifest) -> dict[int, tuple[list[ShardEntry], int]]:
    """Where each shard of the open cache is in the latest manifest: a stream's list of shards, and a place in that.

    The key is the `id` of its entry, since a merged cache may have several entries that are equal.
    """
    if not take_columns(opened, latest):
        raise TokMapError(
            f"{opened.store.place}: has other documents than when it was opened, so nothing was stored. Open it again."
        )
    lists = {(stream.split, stream.source): stream.shards for stream in latest.streams}
    return {
        id(shard): (lists[stream.split, stream.source], number)
        for stream in opened.manifest.streams
        for number, shard in enumerate(stream.shards)
    }


def _views(cache: PathLike | TokMap, opened: Opened, keys: Sequence[str]) -> list[CacheView]:
    """The documents that may get values: those of an open cache or view, or of a path's splits."""
    if isinstance(cache, TokMap):
        return [view_of(cache)]
    splits = opened.manifest.splits() if keys else ["train"]
    if "_document" in keys and len(splits) > 1:
        raise UsageError(
            f"{opened.store.place}: each split counts its _document from 0, and with on= a path stands for all splits. "
            'Pass one that is open, as tokmap.open(path, "train"), or join on other columns.'
        )
    return [CacheView(opened, split, None) for split in splits]
