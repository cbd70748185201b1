"""Finding the row of the values that has a document's key."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.interop.columns.cells import values_of

_SPARSE = 4  # whole numbers that span up to so many times their count are looked up in a plain array


def shown_key(keys: pa.Table, row: int) -> str:
    """One row's key, for a message."""
    return ", ".join(f"{name} {keys[name][row].as_py()!r:.200}" for name in keys.column_names)


class _Codes:
    """A small number for each distinct value of a column. `own` has those of its rows, which are all below `count`."""

    def __init__(self, values: pa.ChunkedArray) -> None:
        self._distinct, self._lowest = None, 0
        if pa.types.is_signed_integer(values.type) and values.null_count < len(values):
            self._lowest, highest = pc.min_max(values).as_py().values()
            self.count = highest - self._lowest + 1
            if self.count <= _SPARSE * len(values):
                self.own = self.of(values)
                return
        encoded = values.dictionary_encode()
        self._distinct = encoded.chunks[-1].dictionary
        self.count = len(self._distinct)
        self.own = _numbers(pa.chunked_array([chunk.indices for chunk in encoded.chunks]))

    def of(self, values: pa.ChunkedArray) -> Int64s:
        """The codes of other values. It is -1 for null, and may be for a value that the column lacks."""
        if self._distinct is not None:
            return _numbers(pc.index_in(values, self._distinct))
        numbers = _numbers(values)
        is_known = (numbers >= self._lowest) & (numbers <= self._lowest + self.count - 1) & values.is_valid().to_numpy()
        return np.where(is_known, numbers - self._lowest, -1)


def _numbers(values: pa.ChunkedArray) -> Int64s:
    numbers: Int64s = values.fill_null(-1).to_numpy().astype(np.int64, copy=False)
    return numbers


class KeyIndex:
    """Gives the row of the values that has a key. A key that two rows have is an error.

    A key of several columns gets its code one column at a time. The files (a, a, b) have the codes (0, 0, 1), and the
    rows (7, 9, 7) have (0, 2, 0) of 3. Those pair up as 3 * file + row = (0, 2, 3), which are coded in their turn.
    """

    def __init__(self, tables: Sequence[pa.Table], stored: pa.Schema) -> None:
        """Takes the tables of cells, and the types that the columns of the key have in the cache."""
        parts = ([_as_stored(values_of(table[field.name]), field) for field in stored] for table in tables)
        self.keys = pa.concat_tables(pa.table(columns, stored.names) for columns in parts)
        self._columns = [*map(_Codes, self.keys.columns)]
        self._pairs: list[_Codes] = []
        codes = self._columns[0]
        for column in self._columns[1:]:
            self._pairs.append(codes := _Codes(_paired(codes.own, column.own, column.count)))
        self._rows = np.full(codes.count + 1, -1)  # the last is for the code -1
        rows = np.flatnonzero(codes.own >= 0)
        self._rows[codes.own[rows]] = rows
        if len(displaced := rows[self._rows[codes.own[rows]] != rows]):
            first, second = np.flatnonzero(codes.own == codes.own[displaced[0]])[:2].tolist()
            raise TokMapError(
                f"The key {shown_key(self.keys, first)} is given twice, in rows {first + 1:,} and {second + 1:,} of "
                "the values, so nothing was stored. Keep one row for each key, or join on more columns."
            )

    def rows_of(self, keys: pa.Table) -> Int64s:
        """For each of these keys its row, or -1."""
        codes = self._columns[0].of(_plain(keys.column(0)))
        for values, column, pairs in zip(keys.columns[1:], self._columns[1:], self._pairs, strict=True):
            codes = pairs.of(_paired(codes, column.of(_plain(values)), column.count))
        return self._rows[codes]


def _paired(first: Int64s, second: Int64s, count: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(first * count + second, mask=(first < 0) | (second < 0))])


def _plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Keys as they are compared: in a wide type, and with null for NaN."""
    if pa.types.is_floating(values.type):
        return pc.if_else(values.is_null(nan_is_null=True), None, values)
    return values.cast(_wide(values.type))


def _wide(kind: pa.DataType) -> pa.DataType:
    """The type in which keys are compared. It holds a number beyond the cache's, and texts of over 2 GB."""
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    return pa.large_string() if pa.types.is_string(kind) else kind


def _as_stored(values: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """The values' keys in the cache's type. A CSV gives every key as text, and pandas may give floats for integers."""
    if pa.types.is_nested(field.type) or pa.types.is_null(field.type):
        raise TokMapError(f"The column {field.name!r} holds {field.type}, which cannot be a key. Join on another.")
    if pa.types.is_string(values.type) and not str(field.type).endswith(("string", "binary")):
        values = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.equal(values, ""), None, values)
        if pa.types.is_integer(field.type):
            values = pc.replace_substring_regex(values, r"^\+|\.0*$", "")
    if pa.types.is_floating(values.type) and not pa.types.is_floating(field.type):
        values = _plain(values)
        _refuse_rounded(values, field.name)
    try:
        return _plain(values.cast(_wide(field.type)))
    except pa.ArrowException as error:
        raise TokMapError(
            f"The key {field.name!r} is {field.type} in the cache, and one in the values is not ({error}). Correct it, "
            "or check on= (--on)."
        ) from None


def _refuse_rounded(keys: pa.ChunkedArray, name: str) -> None:
    """A float that is too large to hold every whole number may have become another document's key."""
    exact_below = 2 ** (np.finfo(keys.type.to_pandas_dtype()).nmant + 1)
    if (pc.max(pc.abs(keys.cast(pa.float64()))).as_py() or 0) >= exact_below:
        raise TokMapError(
            f"The key {name!r} is a float in the values, and is too large to be exact as one, so nothing was stored. "
            'Give it as integers or text: in pandas, read it with dtype="Int64".'
        )
