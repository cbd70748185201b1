"""The columns that a writer stores beside documents: where each came from, and the fields that are kept."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from tokmap.encoders.tokenizer import well_formed
from tokmap.errors import TokMapError
from tokmap.format.columns import file_column, integers, plain_schema
from tokmap.format.manifest import ShardEntry
from tokmap.sources.batch import Batch
from tokmap.storage.base import Store
from tokmap.storage.columns import read_columns, with_columns

_ONE_TYPE = "Give it one type, or leave it out of keep"
_FAULTS = (pa.ArrowException, OverflowError, TypeError, ValueError)


class ColumnMaker:
    """Makes a table of columns for each batch of rows.

    It remembers the types so far, so that a clash is reported at the row that brings it.
    """

    def __init__(self, keep: Sequence[str], remedy: str = _ONE_TYPE) -> None:
        self._types, self._remedy = dict.fromkeys(keep, pa.null()), remedy

    def of_batch(self, batch: Batch, count: int) -> pa.Table:
        """The columns of a batch's first `count` texts, with `_file` and `_row`.

        A part that starts in the middle of a file cannot know its row numbers. Those are negative until `renumbered`.
        """
        firsts = np.minimum([at for at, _ in batch.origins], count).astype(np.int64)
        runs = np.diff(firsts, append=count)
        signs = np.array([-1 if origin.lines_before else 1 for _, origin in batch.origins], np.int64).repeat(runs)
        files = file_column([origin.name for _, origin in batch.origins], runs)
        rows = integers((np.array(batch.numbers[:count], np.int64) + 1) * signs)
        kept = self._kept(batch.kept[:count], batch.place)
        return pa.Table.from_arrays([*kept.values(), files, rows], names=[*kept, "_file", "_row"])

    def of_rows(self, rows: Sequence[tuple[Any, ...]], place: Callable[[int], str]) -> pa.Table:
        return pa.table(self._kept(rows, place))

    def _kept(self, rows: Sequence[tuple[Any, ...]], place: Callable[[int], str]) -> dict[str, Any]:
        return {name: self._column(name, [row[at] for row in rows], place) for at, name in enumerate(self._types)}

    def _column(self, name: str, values: list[Any], place: Callable[[int], str]) -> Any:
        try:
            column = _array(values, self._types[name])
        except _FAULTS:
            good, bad = 0, len(values)  # lengths of a beginning that has a type, and of one that has none
            while bad - good > 1:
                try:
                    _array(values[: (good + bad) // 2], self._types[name])
                    good = (good + bad) // 2
                except _FAULTS:
                    bad = (good + bad) // 2
            before = _array(values[:good], self._types[name]).type
            others = "no column can hold" if before == pa.null() else f"is not like the {before} of earlier rows"
            raise TokMapError(
                f"{place(good)}: the column {name!r} holds {values[good]!r:.60}, which {others}. {self._remedy}."
            ) from None
        self._types[name] = column.type
        return column


def _array(values: list[Any], earlier: Any) -> Any:
    """The values as a column, in a type that holds the `earlier` type too. Arrow's scalars bring their own."""
    arrays: list[Any] = []
    for kind, run in groupby(values, lambda value: value.type if isinstance(value, pa.Scalar) else None):
        some = list(run)
        arrays.append(_inferred(some) if kind is None else pa.array(some, kind))
    schemas = [pa.schema([("value", kind)]) for kind in (earlier, *(array.type for array in arrays))]
    common = pa.unify_schemas([*map(plain_schema, schemas)], promote_options="permissive").field(0).type
    return pa.chunked_array([array.cast(common) for array in arrays], common)


def _inferred(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if {bool, float} <= kinds or {str, bytes} <= kinds:  # Arrow would turn the one into the other
        raise TypeError(kinds)
    try:
        array = pa.array(values)
        return pa.array([*map(_storable, values)]) if "struct<>" in str(array.type) else array
    except UnicodeEncodeError:
        return pa.array([*map(_storable, values)])
    except OverflowError:  # such as a hash of 64 bits
        return pa.array(values, pa.uint64())


def _storable(value: Any) -> Any:
    """A value without what Parquet cannot hold: lone surrogates, and objects that have no fields."""
    if isinstance(value, Mapping):
        return {key: _storable(item) for key, item in value.items()} or None
    if isinstance(value, list):
        return [*map(_storable, value)]
    return well_formed(value) if isinstance(value, str) else value


def renumbered(store: Store, shard: ShardEntry, lines_before: int) -> ShardEntry:
    """The shard with its negative rows counted from the start of their file."""
    table = read_columns(store, shard, encoded=["_file"])
    if "_row" not in table.column_names:
        return shard
    column = table["_row"].combine_chunks()
    rows = np.frombuffer(column.buffers()[1], np.int64)[column.offset :][: len(column)]
    numbers = integers(np.where(rows < 0, lines_before - rows, rows))
    return with_columns(store, shard, table.set_column(table.column_names.index("_row"), "_row", numbers))
