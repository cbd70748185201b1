"""Which row of the values each document gets: the one at its own position, or the one with its key."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import ShardEntry
from tokmap.interop.columns.cells import end_to_end
from tokmap.interop.columns.keys import KeyIndex, shown_key
from tokmap.readers.choosing.columns import Columns
from tokmap.readers.view import CacheView
from tokmap.threads import in_order, thread_count

_AT_ONCE = 1 << 20  # documents


class Placed(NamedTuple):
    """Values for some documents of one shard."""

    shard: ShardEntry
    first: int  # the number of the shard's first document among those of its split or source, for messages
    documents: Int64s  # within the shard, in order
    cells: pa.Table  # a row for each of them


class _InStoredOrder:
    """A view's documents in the order in which its shards store them. A *place* counts them in that order.

    A view of documents 7, 2 and 3, over two shards of five, has them at the places 2, 0 and 1.

    Attributes:
        order: The view's own number at each place, here (1, 2, 0). None if it is in order, which takes no memory.
        before: How many come before each shard, followed by how many there are: (0, 2, 3).
        bounds: The first document of each shard in the view's base, followed by their number: (0, 5, 10).
    """

    def __init__(self, view: CacheView) -> None:
        self._view, self.count = view, view.tokens.num_documents
        self.shards = [shard for _, shard in view.tokens.shards]
        self.bounds = edges([shard.documents for shard in self.shards])
        self.order: Int64s | None = None
        firsts = range(0, self.count, _AT_ONCE) if view.is_chosen else ()
        if any((np.diff(self.in_base(at, min(at + _AT_ONCE + 1, self.count))) <= 0).any() for at in firsts):
            self.order = self.in_base(0, self.count).argsort(kind="stable")
        self.before = [bisect_left(range(self.count), bound, key=self._one_in_base) for bound in self.bounds.tolist()]

    def in_base(self, first: int, stop: int) -> Int64s:
        """The documents at these places, by their numbers in the view's base."""
        return self._view.in_base(np.arange(first, stop) if self.order is None else self.order[first:stop])

    def _one_in_base(self, place: int) -> int:
        return int(self.in_base(place, place + 1)[0])

    def placed(self, shard: int, cells: pa.Table, some: Int64s | slice = slice(None)) -> Placed:
        """Put these cells on the view's documents in one shard, or on `some` of them."""
        first = int(self.bounds[shard])
        documents = self.in_base(self.before[shard], self.before[shard + 1])[some] - first
        return Placed(self.shards[shard], first + self._view.first_document, documents, cells)


def by_position(view: CacheView, tables: Iterator[pa.Table]) -> Iterator[Placed]:
    """Give row `i` to the view's document `i`. One shard's rows are held at a time, if the view is in order."""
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
        """The next rows. Once the tables or the documents run out, it checks that both do."""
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
    """Give each document the row that has its key. Misses on either side are counted in `notes`."""
    if not tables:
        raise TokMapError("The values have no rows, so nothing was stored. Check them.")
    schema = Columns(views[0]).schema
    join = _Join(tables, pa.schema([schema.field(name) for name in on]))
    for view in views:
        yield from join.place(view)
    notes += join.finish(views[0].path)


class _Join:
    """The rows of the values with an index of their keys, and a count of what has matched so far."""

    def __init__(self, tables: list[pa.Table], keys: pa.Schema) -> None:
        self._on, self._index = keys.names, KeyIndex(tables, keys)
        self._cells = end_to_end([table.drop_columns(self._on) for table in tables]).combine_chunks()
        self._is_used = np.zeros(len(self._cells), bool)
        self._seen = self._matched = self._missed = 0  # documents
        self._first_miss = ""  # its key

    def place(self, view: CacheView) -> Iterator[Placed]:
        """The rows for a view's documents. The next shards are looked up on threads, while the caller writes one."""
        stored = _InStoredOrder(view)
        self._seen += stored.count
        for shard, keys, rows in in_order(self._looked_up, self._keys(view, stored), thread_count()):
            if len(misses := np.flatnonzero(rows < 0)):
                self._missed += len(misses)
                self._first_miss = self._first_miss or shown_key(keys, misses[0])
            if len(some := np.flatnonzero(rows >= 0)):
                self._is_used[rows[some]] = True
                placed = stored.placed(shard, self._cells.take(rows[some]), some)
                self._matched += 1 + int(np.count_nonzero(np.diff(placed.documents)))  # a view may have one twice
                yield placed

    def _keys(self, view: CacheView, stored: _InStoredOrder) -> Iterator[tuple[int, pa.Table]]:
        """Each shard in which the view has documents, with their keys."""
        columns = Columns(view)
        for shard, (first, stop) in enumerate(pairwise(stored.before)):
            if first < stop:
                documents = range(first, stop) if stored.order is None else stored.order[first:stop]
                yield shard, columns.read(documents, self._on)

    def _looked_up(self, shard_keys: tuple[int, pa.Table]) -> tuple[int, pa.Table, Int64s]:
        shard, keys = shard_keys
        return shard, keys, self._index.rows_of(keys)

    def finish(self, place: str) -> list[str]:
        """Notes on all that did not match one to one. It raises if nothing matched at all."""
        unused, keys, notes = np.flatnonzero(~self._is_used), self._index.keys, []
        used = len(keys) - len(unused)
        if not used:
            document = f", and the first document {self._first_miss}" if self._first_miss else ""
            raise TokMapError(
                f"{place}: no key of the values matches a document, so nothing was stored. The first row has "
                f"{shown_key(keys, 0)}{document}. Check on= (--on)."
            )
        if len(unused):
            notes.append(
                f"{len(unused):,} of {len(keys):,} rows matched no document, such as {shown_key(keys, unused[0])}"
            )
        if self._missed:
            notes.append(
                f"{self._missed:,} of {self._seen:,} documents matched no row and stay as they were, "
                f"such as {self._first_miss}"
            )
        if self._matched > used:
            notes.append(
                f"{used:,} rows went to {self._matched:,} documents, since some documents share a key. If each "
                "source counts its keys anew, join on _source too"
            )
        return notes
