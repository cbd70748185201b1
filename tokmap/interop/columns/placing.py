"""Which row of the values each document gets: the one at its own position, or the one with its key."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import ShardEntry
from tokmap.interop.columns.cells import end_to_end
from tokmap.interop.columns.keys import KeyIndex, spelled
from tokmap.readers.choosing.columns import Columns
from tokmap.readers.choosing.matching import batches
from tokmap.readers.view import CacheView

_AT_ONCE = 1 << 20  # documents


class Placed(NamedTuple):
    """Values for some documents of one shard."""

    shard: ShardEntry
    first: int  # the number of the shard's first document among those of its split or source, for messages
    documents: Int64s  # within the shard, in order
    cells: pa.Table  # a row for each of them


class _InStoredOrder:
    """A view's documents as they lie in its shards. Only a view that is in another order is held in memory."""

    def __init__(self, view: CacheView) -> None:
        self._view, self.count = view, view.tokens.num_documents
        self.shards = [shard for _, shard in view.tokens.shards]
        self.bounds = edges([shard.documents for shard in self.shards])
        self.order: Int64s | None = None  # of the view's own numbers, if they are not in it
        firsts = range(0, self.count, _AT_ONCE) if view.is_chosen else ()
        if any((np.diff(self.in_base(at, min(at + _AT_ONCE + 1, self.count))) <= 0).any() for at in firsts):
            self.order = self.in_base(0, self.count).argsort(kind="stable")
        # How many come before each shard, followed by how many there are.
        self.before = [bisect_left(range(self.count), bound, key=self._one_in_base) for bound in self.bounds.tolist()]

    def own_numbers(self, first: int, stop: int) -> Int64s:
        return np.arange(first, stop) if self.order is None else self.order[first:stop]

    def in_base(self, first: int, stop: int) -> Int64s:
        return self._view.in_base(self.own_numbers(first, stop))

    def _one_in_base(self, place: int) -> int:
        return int(self.in_base(place, place + 1)[0])

    def placed(self, shard: int, cells: pa.Table, some: Int64s | slice = slice(None)) -> Placed:
        """`cells` are for `some` of its documents in the shard."""
        first = int(self.bounds[shard])
        documents = self.in_base(self.before[shard], self.before[shard + 1])[some] - first
        return Placed(self.shards[shard], first + self._view.first_document, documents, cells)


def by_position(view: CacheView, tables: Iterator[pa.Table]) -> Iterator[Placed]:
    stored = _InStoredOrder(view)
    rows = _Rows(tables, view)
    if stored.order is not None:
        numbers = stored.in_base(0, stored.count)
        if len(repeated := numbers[1:][numbers[1:] == numbers[:-1]]):
            raise UsageError(
                f"{view.path}: the view has document {repeated[0] + view.first_document:,} twice, so it would get two "
                "values. Use a view without repeats, or join with on=."
            )
        rows = _Rows(iter([rows.take(stored.count).take(stored.order)]), view)
    for shard, count in enumerate(np.diff(stored.before).tolist()):
        if count:
            yield stored.placed(shard, rows.take(count))
    rows.check_count()


class _Rows:
    """Hands out the rows of some tables, which must be as many as the view's documents."""

    def __init__(self, tables: Iterator[pa.Table], view: CacheView) -> None:
        self._tables, self._view = tables, view
        self._waiting: list[pa.Table] = []
        self._read = self._taken = 0

    def take(self, count: int) -> pa.Table:
        self._taken += count
        while self._read < self._taken and (table := next(self._tables, None)) is not None:
            self._waiting.append(table)
            self._read += len(table)
        if self._read < self._taken or self._taken == self._view.tokens.num_documents:
            self.check_count()
        *whole, last = self._waiting
        cut = len(last) - (self._read - self._taken)
        self._waiting = [last.slice(cut)] if cut < len(last) else []
        return end_to_end([*whole, last.slice(0, cut)])

    def check_count(self) -> None:
        view = self._view
        self._read += sum(map(len, self._tables))
        if self._read != view.tokens.num_documents:
            raise TokMapError(
                f"{view.path}: got {self._read:,} rows for the {view.tokens.num_documents:,} documents of "
                f"{'the view' if view.is_chosen else f'the split {view.split!r}'}, so nothing was stored. Give a row "
                "for each (a header or a blank line is none), pass the view that they are for, or join with on= (--on)."
            )


def by_key(views: Sequence[CacheView], on: Sequence[str], tables: list[pa.Table], notes: list[str]) -> Iterator[Placed]:
    """The keys of about as many documents as there are rows are held at a time."""
    place, schema = views[0].path, Columns(views[0]).schema
    if not tables:
        raise TokMapError("The values have no rows, so nothing was stored. Check them.")
    index = KeyIndex(tables, pa.schema([schema.field(name) for name in on]))
    cells = end_to_end([table.drop_columns(list(on)) for table in tables]).combine_chunks()
    is_used, missed, example = np.zeros(len(cells), bool), 0, ""
    for view in views:
        stored, columns = _InStoredOrder(view), Columns(view)
        before = stored.before
        for shards in batches(np.diff(before), max(len(cells), _AT_ONCE)):
            first, stop = before[shards.start], before[shards.stop]
            keys = columns.read(range(first, stop) if stored.order is None else stored.order[first:stop], on)
            found = index.rows_of(keys)
            if len(misses := np.flatnonzero(found < 0)):
                missed, example = missed + len(misses), example or spelled(keys, misses[0])
            for shard in range(shards.start, shards.stop):
                rows = found[before[shard] - first : before[shard + 1] - first]
                if len(some := np.flatnonzero(rows >= 0)):
                    is_used[rows[some]] = True
                    yield stored.placed(shard, cells.take(rows[some]), some)
    unused = np.flatnonzero(~is_used)
    if len(unused) == len(cells):
        raise TokMapError(
            f"{place}: no key of the values matches a document, so nothing was stored. The first row has "
            f"{spelled(index.keys, 0)}{example and f', and the first document {example}'}. Check on= (--on)."
        )
    if len(unused):
        first_unused = spelled(index.keys, unused[0])
        notes.append(f"{len(unused):,} of {len(cells):,} rows matched no document, such as {first_unused}")
    if missed:
        total = sum(view.tokens.num_documents for view in views)
        notes.append(f"{missed:,} of {total:,} documents matched no row and stay as they were, such as {example}")
