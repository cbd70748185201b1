"""Writing a shard's new column file, from its old columns and the values that were placed on its documents."""

from bisect import bisect_left
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.format.manifest import Manifest, ShardEntry
from tokmap.interop.columns.cells import in_one_type, values_of
from tokmap.interop.columns.placing import Placed
from tokmap.storage.base import Store
from tokmap.storage.columns import one_of_each_type, read_columns, with_columns


class ColumnUpdate:
    """Writes the column files of one `add_columns`, a shard at a time. `changed` names the columns that differ now."""

    def __init__(self, store: Store, place: str, overwrite: bool, is_join: bool) -> None:
        self._store, self._place, self._overwrite, self._is_join = store, place, overwrite, is_join
        self._counts = Counter[str]()  # of the documents that were given a value in each column
        self._types: dict[str, pa.DataType] = {}
        self.changed: list[str] = []

    def write(self, shard: ShardEntry, placed: Placed) -> ShardEntry:
        """Store a shard's columns with these values, and give its new entry. If nothing changes, that is the old."""
        old = read_columns(self._store, shard)
        columns, is_changed = dict(zip(old.column_names, old.columns, strict=True)), False
        for name in placed.cells.column_names:
            cells, documents = placed.cells[name], placed.documents
            if cells.null_count:
                cells, documents = cells.drop_null(), documents[cells.is_valid().to_numpy()]
            if not len(documents):
                continue
            before, values = columns.get(name), values_of(cells)
            if before is not None and not self._overwrite:
                self._refuse_loss(name, before.take(documents), values, placed.first + documents)
            column = self._merged(name, before, values, documents, shard.documents)
            self._counts[name] += len(documents)
            if name not in self._types or pa.types.is_null(self._types[name]):
                self._types[name] = column.type
            if before is None or not _are_same(column, before):
                columns[name], is_changed = column, True
                if name not in self.changed:
                    self.changed.append(name)
        return with_columns(self._store, shard, pa.table(columns)) if is_changed else shard

    def _merged(
        self, name: str, old: pa.ChunkedArray | None, new: pa.ChunkedArray, documents: Int64s, count: int
    ) -> pa.ChunkedArray:
        """A column for all `count` documents of a shard: the new values for these, and the old ones for the rest."""
        if len(documents) == count and (np.diff(documents) > 0).all():  # a view may have a document twice
            return new
        # Each document's row among the old values followed by the new. Of 4, with 1 and 3 new, they are 0, 4, 2, 5.
        rows = np.arange(count)
        rows[documents] = count + np.arange(len(documents))
        keeps_old = rows < count
        if old is None or not len(old.filter(keeps_old).drop_null()):  # then the new values alone decide the type
            return new.take(pa.array(rows - count, mask=keeps_old))
        old, new = in_one_type(name, [old, new], self._place)
        return pa.chunked_array([*old.chunks, *new.chunks]).take(rows)

    def _refuse_loss(self, name: str, old: pa.ChunkedArray, new: pa.ChunkedArray, documents: Int64s) -> None:
        """Raise if one of these documents has a value, and would get another."""
        has_value = pc.invert(old.is_null(nan_is_null=True))
        old, new, documents = old.filter(has_value), new.filter(has_value), documents[has_value.to_numpy()]
        if not len(old) or _are_same(old, new):
            return
        at = bisect_left(range(len(old)), True, key=lambda last: not _are_same(old[: last + 1], new[: last + 1]))
        # Overwriting the key of rows that are in another order would give every document the wrong row.
        join = "" if self._is_join else f"If {name!r} says which document a row is for, join by it with on= (--on). "
        raise TokMapError(
            f"{self._place}: has a column {name!r} already, where document {documents[at]:,} would lose "
            f"{old[at].as_py()!r:.60} for {new[at].as_py()!r:.60}. Nothing was stored. {join}To replace its values, "
            "pass overwrite=True (--overwrite); to keep them, choose another name."
        )

    def check_types(self, manifest: Manifest) -> None:
        """Raise unless each changed column has one type that holds the values of all shards exactly."""
        shards = list(manifest.shards())
        for name in self.changed:
            empty = [read_columns(self._store, shard, [name], rows=False) for shard in one_of_each_type(shards)]
            common = in_one_type(name, [table[name] for table in empty if table.num_columns], self._place)[0]
            for shard in shards:
                # A type may hold most values of another and not all, as a float holds no odd number above 2**53.
                if shard.columns and shard.columns.types.get(name, str(common.type)) != str(common.type):
                    in_one_type(name, [read_columns(self._store, shard, [name])[name], common], self._place)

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
    if not is_null.equals(other.is_null(nan_is_null=True)):
        return False
    has_value = pc.invert(is_null)
    return bool(one.filter(has_value).equals(other.filter(has_value)))
