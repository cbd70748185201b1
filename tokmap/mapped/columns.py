"""The stored columns of shards that are laid end to end, addressed by document."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokmap.arrays import Int64s
from tokmap.format.columns import join_columns, no_columns
from tokmap.mapped.shard_maps import StoredShards
from tokmap.mapped.spans import cut_spans, groups
from tokmap.storage.columns import read_columns


class ShardColumns:
    """Reads rows of the shards' column files by document number."""

    def __init__(self, shards: StoredShards, bounds: Int64s) -> None:
        """`bounds` says at which document each shard starts."""
        self._shards, self._bounds = shards, bounds
        self._latest: tuple[object, pa.Table] = (None, None)  # so that reading row after row parses a file once

    def read(self, documents: range | Int64s, names: Sequence[str] | None) -> pa.Table:
        if not len(documents):
            return no_columns(0)
        if isinstance(documents, range):
            pieces = cut_spans(self._bounds, *np.array([[documents.start], [len(documents)], [0]]))
            parts = zip(pieces.parts.tolist(), pieces.starts.tolist(), pieces.lengths.tolist(), strict=True)
            return join_columns([self._table(number, names).slice(first, count) for number, first, count in parts])
        numbers = self._bounds[1:].searchsorted(documents, "right")
        table = join_columns(
            [
                _take(self._table(number, names), documents[some] - self._bounds[number])
                for number, some in groups(numbers)
            ]
        )
        is_in_order = (numbers[1:] >= numbers[:-1]).all()
        return table if is_in_order else _take(table, numbers.argsort(kind="stable").argsort())

    def _table(self, number: int, names: Sequence[str] | None) -> pa.Table:
        key, latest = (number, self._shards[number][1].columns, None if names is None else tuple(names)), self._latest
        if latest[0] != key:
            latest = self._latest = key, read_columns(*self._shards[number], names)
        return latest[1]


def _take(table: pa.Table, rows: Int64s) -> pa.Table:
    return table.take(rows) if table.num_columns else no_columns(len(rows))
