"""Putting new values into each shard's column file, in one commit."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmap.arguments import PathLike, flag, names
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.format.manifest import Manifest, ShardEntry
from tokmap.interop.columns.cells import in_one_type, values_of
from tokmap.interop.columns.placing import Placed, by_key, by_position
from tokmap.interop.columns.values import read_values
from tokmap.readers.cache import TokMap, view_of
from tokmap.readers.choosing.columns import Columns
from tokmap.readers.view import CacheView
from tokmap.storage.base import Store
from tokmap.storage.columns import one_of_each_type, read_columns, with_columns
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
        update = _Update(held.store, opened.store.place, overwrite)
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
    update: "_Update", views: list[CacheView], latest: Manifest, values: Any, keys: Sequence[str]
) -> list[str]:
    """Write the new column files and name them in `latest`. It returns notes on the values."""
    entries, columns, notes = _entries_now(views[0].opened, latest), Columns(views[0]), list[str]()
    columns.checked(keys)
    texts = [field.name for field in columns.schema if str(field.type).endswith("string")]
    tables = read_values(values, keys, texts, notes)
    for placed in by_key(views, keys, list(tables), notes) if keys else by_position(views[0], tables):
        shards, number = entries[id(placed.shard)]
        shards[number] = update.shard(shards[number], placed)
    update.check_types(latest)
    if changed := [name for name in update.changed if name in columns.schema.names]:
        warn(
            f"{views[0].path}: values of {', '.join(changed)} have changed, so a condition on that may now choose "
            "other documents, and a state that was saved under it would then be refused. A view that is open keeps "
            "its documents."
        )
    return notes


def _entries_now(opened: Opened, latest: Manifest) -> dict[int, tuple[list[ShardEntry], int]]:
    """For each entry of a shard in the open cache, by its `id`, its list in the latest manifest and its place there."""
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
    if isinstance(cache, TokMap):
        return [view_of(cache)]
    splits = opened.manifest.splits() if keys else ["train"]
    if "_document" in keys and len(splits) > 1:
        raise UsageError(
            f"{opened.store.place}: each split counts its _document from 0, and with on= a path stands for all splits. "
            'Pass one that is open, as tokmap.open(path, "train"), or join on other columns.'
        )
    return [CacheView(opened, split, None) for split in splits]


class _Update:
    """Writes the column files, and keeps count."""

    def __init__(self, store: Store, place: str, overwrite: bool) -> None:
        self._store, self._place, self._overwrite = store, place, overwrite
        self._counts = Counter[str]()  # of the documents that were given a value in each column
        self._types: dict[str, pa.DataType] = {}
        self.changed: dict[str, None] = {}  # the names, in order

    def shard(self, shard: ShardEntry, placed: Placed) -> ShardEntry:
        old = read_columns(self._store, shard)
        columns, is_changed = dict(zip(old.column_names, old.columns, strict=True)), False
        for name in placed.cells.column_names:
            cells, documents = placed.cells[name], placed.documents
            if cells.null_count:
                cells, documents = cells.drop_null(), documents[cells.is_valid().to_numpy()]
            if not len(documents):
                continue
            column = self._merged(name, columns.get(name), values_of(cells), placed._replace(documents=documents))
            self._counts[name] += len(documents)
            if name not in self._types or pa.types.is_null(self._types[name]):
                self._types[name] = column.type
            if name not in columns or not _are_same(column, columns[name]):
                columns[name], self.changed[name], is_changed = column, None, True
        return with_columns(self._store, shard, pa.table(columns)) if is_changed else shard

    def _merged(self, name: str, old: pa.ChunkedArray | None, new: pa.ChunkedArray, placed: Placed) -> pa.ChunkedArray:
        count, documents = placed.shard.documents, placed.documents
        if old is not None and not self._overwrite:
            self._refuse_loss(name, old.take(documents), new, placed)
        if len(documents) == count and (np.diff(documents) > 0).all():  # a view may have a document twice
            return new
        rows = np.arange(count)
        rows[documents] = count + np.arange(len(documents))
        if old is None or not old.filter(rows < count).drop_null():  # then the new values decide the type
            return new.take(pa.array(rows - count, mask=rows < count))
        old, new = in_one_type(name, [old, new], self._place)
        return pa.chunked_array([*old.chunks, *new.chunks]).take(rows)

    def _refuse_loss(self, name: str, old: pa.ChunkedArray, new: pa.ChunkedArray, placed: Placed) -> None:
        has_value = pc.invert(old.is_null(nan_is_null=True))
        old, new, documents = old.filter(has_value), new.filter(has_value), placed.documents[has_value.to_numpy()]
        if len(old) and not _are_same(old, new):
            at = bisect_left(range(len(old)), True, key=lambda last: not _are_same(old[: last + 1], new[: last + 1]))
            raise TokMapError(
                f"{self._place}: has a column {name!r} already, where document {placed.first + documents[at]:,} would "
                f"lose {old[at].as_py()!r:.60} for {new[at].as_py()!r:.60}. Nothing was stored. Pass overwrite=True "
                "(--overwrite) to replace its values, or choose another name."
            )

    def check_types(self, manifest: Manifest) -> None:
        """Shards that got no value keep their type, and the cache needs one that holds both."""
        tables = [
            read_columns(self._store, shard, [*self.changed], False) for shard in one_of_each_type(manifest.shards())
        ]
        for name in self.changed:
            in_one_type(name, [table[name] for table in tables if name in table.column_names], self._place)

    def notes(self) -> list[str]:
        return [
            f"{name} ({self._types[name]}) was given for {count:,} documents" for name, count in self._counts.items()
        ]


def _are_same(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    """Whether they hold the same values, in whichever types. NaN is a null here, as it is in a condition."""
    try:
        one, other = in_one_type("", [one, other], "")
    except TokMapError:
        return False
    is_null = one.is_null(nan_is_null=True)
    has_value = pc.invert(is_null)
    return bool(
        is_null.equals(other.is_null(nan_is_null=True)) and one.filter(has_value).equals(other.filter(has_value))
    )
