"""The values that `add_columns` takes, as tables of rows in order."""

import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmap.arguments import BUILT_IN_COLUMNS, gives_items
from tokmap.errors import TokMapError, UsageError, WrongType, warn
from tokmap.interop.columns.cells import ONE_TYPE, as_given
from tokmap.writers.columns import ColumnMaker

_AT_ONCE = 1 << 18  # rows


def read_values(given: Any, on: Sequence[str], texts: Sequence[str], notes: list[str]) -> Iterator[pa.Table]:
    """What the user gave, as tables of cells, none of them empty.

    `on` are the columns to join by. `texts` are those that the cache stores as text, which a CSV's then are too.
    """
    paths = [given] if isinstance(given, str | os.PathLike) else given
    if isinstance(paths, list | tuple) and paths and all(isinstance(path, str | os.PathLike) for path in paths):
        from tokmap.interop.columns.files import read_files

        tables = read_files([*map(os.fspath, paths)], on, texts, notes)
    else:
        tables = (as_given(_checked(table, on)) for table in _tables(given, on) if len(table))
    for table in tables:
        if taken := [name for name in table.column_names if name in BUILT_IN_COLUMNS and name not in on]:
            raise UsageError(f"{taken[0]!r} is a built-in column. Rename it, leave it out, or join by it with on=.")
        if set(table.column_names) <= set(on):
            raise UsageError(f"The values have no column to store, only {', '.join(on)}. Add one.")
        yield table


def _checked(table: pa.Table, on: Sequence[str]) -> pa.Table:
    names = table.column_names
    if repeated := [name for name in names if names.count(name) > 1 or not name]:
        raise UsageError(f"Each column of the values needs a name of its own, and {repeated[0]!r} is none. Rename it.")
    if lacking := [key for key in on if key not in names]:
        raise UsageError(f"The values have no column {lacking[0]!r} to join on. They have: {', '.join(names)}.")
    return table


def _tables(given: Any, on: Sequence[str], may_nest: bool = True) -> Iterator[pa.Table]:
    """Plain tables from one dict, frame or Arrow stream, or from an iterable of those."""
    if isinstance(given, Mapping):
        yield from _of_arrays(given, on)
    elif hasattr(given, "reset_index") and hasattr(given, "columns"):  # pandas
        keys = [name for name in given.index.names if name in on and name not in given.columns]
        frame = given.reset_index(keys) if keys else given
        if not frame.columns.is_unique:
            raise UsageError("Two columns of the values have one name. Rename one.")
        yield from _of_arrays({name: frame[name] for name in frame.columns}, on)
    elif hasattr(given, "__arrow_c_stream__") and hasattr(given, "schema"):  # Arrow's own, Polars and the like
        for batch in pa.RecordBatchReader.from_stream(given):
            yield from (pa.table(batch.slice(at, _AT_ONCE)) for at in range(0, len(batch), _AT_ONCE))
    elif may_nest and isinstance(given, Iterable) and not isinstance(given, bytes):
        for item in given:
            yield from _tables(item, on, may_nest=False)
    else:
        raise WrongType(
            'The values must be a dict of arrays such as {"score": scores}, a table, record batches, or files, '
            f"not {'' if may_nest else 'items such as '}{reprlib.repr(given)}."
        )


def _of_arrays(given: Mapping[Any, Any], on: Sequence[str]) -> Iterator[pa.Table]:
    if not on and any(map(_is_reordered, given.values())):
        warn(
            "The pandas index of the values is out of order, as after a sort or a shuffle. Without on=, the index is "
            "ignored, and row i goes to document i. If the index numbers the documents, call sort_index() first."
        )
    arrays = {name: _sliceable(name, values) for name, values in given.items()}
    if not arrays:
        raise UsageError('The values have no column. Pass one such as {"score": scores}.')
    if len(lengths := {*map(len, arrays.values())}) > 1:
        counts = ", ".join(f"{name} has {len(values):,}" for name, values in arrays.items())
        raise UsageError(f"The columns of the values differ in length: {counts}. Give each a value for every row.")
    for at in range(0, min(lengths), _AT_ONCE):
        yield pa.table({name: _array(name, values[at : at + _AT_ONCE], at) for name, values in arrays.items()})


def _is_reordered(values: Any) -> bool:
    """Whether this is a pandas column whose index has the numbers from 0 on, but not in order."""
    if not hasattr(values, "iloc") or values.index.dtype.kind not in "iu" or values.index.is_monotonic_increasing:
        return False
    return bool(values.index.min() == 0 and values.index.max() == len(values) - 1)


def _sliceable(name: Any, values: Any) -> Any:
    """One column as something that has a length and can be sliced, copied only where it must be."""
    if not isinstance(name, str):
        raise WrongType(f"A column's name must be text, not {name!r}.")
    if not gives_items(values) or isinstance(values, set | frozenset) or getattr(values, "ndim", 1) == 0:
        raise WrongType(
            f"The column {name!r} must be an array with a value for each row, not {reprlib.repr(values)}. "
            "If you have a dict for each row, pass pyarrow.Table.from_pylist(rows)."
        )
    if hasattr(values, "detach"):
        return _from_tensor(values)
    # pandas, whose NaN is a null. Through numpy, its whole numbers would become floats beside one.
    if hasattr(values, "isna"):
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            return values.tolist()  # to name the row at fault
    if isinstance(values, np.ndarray | pa.Array | pa.ChunkedArray | list | tuple):
        return values
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    return np.asarray(values) if hasattr(values, "__array__") or isinstance(values, range) else list(values)


def _from_tensor(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4  # numpy has no bfloat16
    return (tensor.float() if is_narrow else tensor).numpy()


def _array(name: str, values: Any, first: int) -> Any:
    """A slice of a column as an Arrow array. `first` is its first row, for an error."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim > 1:
        if values.ndim > 2 or values.shape[1] < 2:
            raise UsageError(
                f"The column {name!r} has the shape {values.shape[1:]} in each row. Give it one value, or one list of "
                "several, for each: squeeze or reshape it."
            )
        starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
        return pa.ListArray.from_arrays(starts, _array(name, np.ravel(values), first))
    if isinstance(values, np.ndarray) and values.dtype != object:
        try:
            return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))
        except pa.ArrowException as error:
            raise TokMapError(f"The column {name!r} cannot be stored ({error}). Give it another type.") from None
    # A loop over a model's batches leaves a list of tensors.
    rows = [(_from_tensor(value)[()] if hasattr(value, "detach") else value,) for value in values]
    return ColumnMaker([name], ONE_TYPE).of_rows(rows, lambda at: f"Row {first + at:,} of the values")[name]
