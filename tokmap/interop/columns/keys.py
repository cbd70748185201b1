"""Finding the row of the values that has a document's key.

Keys are looked up by their hashes, in a sorted array, and then compared whole. On ten million URLs that is twice as
quick as Arrow's `index_in`. Arrow's join would give every pair of documents and rows that repeat a key, which may be
more than memory holds, before the repeat could be refused.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmap.arrays import Bools, Int64s, hash_spans
from tokmap.errors import TokMapError
from tokmap.interop.columns.cells import values_of
from tokmap.order.hashing import Keys, scramble

_AT_ONCE = 1 << 15  # keys, which stay in the processor's cache while they are hashed


def shown_key(keys: pa.Table, row: int) -> str:
    """One row's key, for a message."""
    return ", ".join(f"{name} {keys[name][row].as_py()!r:.200}" for name in keys.column_names)


class KeyIndex:
    """Gives the row of the values that has a key. A key that two rows have is an error, and a null matches nothing."""

    def __init__(self, tables: Sequence[pa.Table], stored: pa.Schema) -> None:
        """Takes the tables of cells, and the types that the columns of the key have in the cache."""
        parts = ([_as_stored(values_of(table[field.name]), field) for field in stored] for table in tables)
        self.keys = pa.concat_tables(pa.table(columns, stored.names) for columns in parts).combine_chunks()
        self._columns = [*map(_comparable, self.keys.columns)]
        # Each entry is a hash with its row in the low bits, since a sort takes a sixth of the time of an argsort.
        self._row_bits = np.uint64(2 ** len(self.keys).bit_length() - 1)
        entries = (_hashes(self._columns) & ~self._row_bits) | np.arange(len(self.keys), dtype=np.uint64)
        self._entries = np.sort(entries[_have_no_null(self._columns)])
        self._crowded = self._crowded_rows()

    def _crowded_rows(self) -> dict[tuple[Any, ...], int]:
        """The few rows that share what is left of their hash with another, by their whole keys."""
        firsts = np.flatnonzero((self._entries[1:] ^ self._entries[:-1]) <= self._row_bits)
        rows = np.unique(self._entries[np.append(firsts, firsts + 1)] & self._row_bits).astype(np.int64)
        crowded: dict[tuple[Any, ...], int] = {}
        for row, key in _whole_keys(self._columns, rows):
            if crowded.setdefault(key, row) != row:
                raise TokMapError(
                    f"The key {shown_key(self.keys, row)} is given twice, in rows {crowded[key] + 1:,} and {row + 1:,} "
                    "of the values, so nothing was stored. Keep one row for each key, or join on more columns."
                )
        return crowded

    def rows_of(self, keys: pa.Table) -> Int64s:
        """For each of these keys of the cache, its row or -1."""
        rows = np.full(len(keys), -1)
        if not len(self._entries):
            return rows
        columns = [_comparable(_plain(column)) for column in keys.columns]
        hashes = _hashes(columns) & ~self._row_bits
        order = hashes.argsort()  # a search for keys in order keeps to memory that it has just read
        entries = np.empty_like(hashes)
        entries[order] = self._entries.take(self._entries.searchsorted(hashes[order]), mode="clip")
        has_hash = ((entries ^ hashes) <= self._row_bits) & _have_no_null(columns)
        rows[has_hash] = entries[has_hash] & self._row_bits
        is_same, candidates = has_hash.copy(), pa.array(rows, mask=~has_hash)
        for theirs, ours in zip(columns, self._columns, strict=True):
            is_same &= pc.equal(theirs, ours.take(candidates)).fill_null(False).to_numpy(zero_copy_only=False)
        for at, key in _whole_keys(columns, np.flatnonzero(has_hash & ~is_same)):
            rows[at] = self._crowded.get(key, -1)
        return rows


def _have_no_null(columns: Sequence[pa.Array]) -> Bools:
    valid: Bools = np.all([column.is_valid().to_numpy(zero_copy_only=False) for column in columns], axis=0)
    return valid


def _whole_keys(columns: Sequence[pa.Array], rows: Int64s) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each of these rows, with its key as Python values."""
    for first in range(0, len(rows), _AT_ONCE):
        some = rows[first : first + _AT_ONCE]
        keys = zip(*(column.take(some).to_pylist() for column in columns), strict=True)
        yield from zip(some.tolist(), keys, strict=True)


def _comparable(keys: pa.ChunkedArray) -> pa.Array:
    """One array of integers or of bytes, in which equal keys are equal."""
    array = keys.chunk(0) if keys.num_chunks == 1 else keys.combine_chunks()
    array = getattr(array, "storage", array)  # of an extension type, such as UUID
    if pa.types.is_integer(array.type):
        return array
    return (array if "binary" in str(array.type) else array.cast(pa.large_string())).cast(pa.large_binary())


def _hashes(columns: Sequence[pa.Array]) -> Keys:
    """A hash of each row of `_comparable` columns."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for first in range(0, len(hashes), _AT_ONCE):
        some = hashes[first : first + _AT_ONCE]
        for column in columns:
            keys = column.slice(first, _AT_ONCE)
            is_number = pa.types.is_integer(keys.type)
            some += keys.fill_null(0).to_numpy().view(np.uint64) if is_number else _byte_hashes(keys)
            scramble(some)
    return hashes


def _byte_hashes(keys: pa.Array) -> Keys:
    """A hash of each value of a `large_binary` array."""
    _, offsets, data = keys.buffers()
    bounds = np.frombuffer(offsets, np.int64)[keys.offset : keys.offset + len(keys) + 1]
    used = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    return hash_spans(used, bounds[:-1] - bounds[0], np.diff(bounds))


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
