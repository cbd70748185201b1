"""A filter on a whole Arrow table, with the answers that it gives row by row.

Where a column is of the kind that it is compared with, pyarrow does the comparing. Any other is judged by
`Comparison.holds`, once for each distinct value.
"""

import math
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as compute
from numpy.typing import NDArray
from pyarrow import types

from tokmap.errors import TokMapError, UsageError
from tokmap.inputs.arrow_values import is_json, python_values
from tokmap.inputs.fields import Column, names_in
from tokmap.where.conditions import NULL_TEXTS, Comparison, Condition, Not, Where
from tokmap.where.values import Unreadable, float_kind

_KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal", "in": "equal"}
_MICROSECONDS = pyarrow.timestamp("us")
_PLAIN_NUMBER = r"^-?[0-9]{1,15}(\.[0-9]+)?([eE][+-]?[0-9]+)?$"  # whole ones of this length are exact as floats
_UNKNOWN = pyarrow.scalar(None, pyarrow.bool_())


def columns_needed(where: Where, schema: Any) -> list[str]:
    """The top-level columns that it reads, as the schema spells them. An unknown one is an error."""
    return list(dict.fromkeys(column.path[0] for column in _resolved(where, schema).values()))


def passing(where: Where, table: Any, place: Callable[[int], str] = "row {}".format) -> NDArray[np.bool_]:
    """Whether each row of a table or record batch passes. `place` names a row, by its index, for an error."""
    columns = {name: column.values_in(table) for name, column in _resolved(where, table.schema).items()}
    faults: list[tuple[Comparison, Any]] = []
    truth = _truth(where.condition, columns, faults)
    for comparison, unreadable in faults:
        at = compute.index(compute.and_(unreadable, truth.is_null()), True).as_py()
        if at >= 0:
            try:
                comparison.holds(_python(columns[comparison.column].slice(at, 1))[0])
            except Unreadable as fault:
                raise TokMapError(f"{place(at)}: {fault.cause}. {fault.remedy}.") from None
    return np.asarray(truth.fill_null(False), np.bool_)


def _resolved(where: Where, schema: Any) -> dict[str, Column]:
    table, columns = Column(schema), {}
    for name in where.columns:
        try:
            column = table.find(name)
        except LookupError as error:
            raise UsageError(f"where: {error}. Name it exactly.") from None
        if column is None:
            raise UsageError(f'where: there is no column "{name}". The columns are: {", ".join(names_in(table))}.')
        columns[name] = column
    return columns


def _truth(condition: Condition, columns: dict[str, Any], faults: list[tuple[Comparison, Any]]) -> Any:
    """Booleans, with null for unknown. Adds the rows that a comparison could not read to `faults`."""
    if isinstance(condition, Comparison):
        truth, unreadable = _compared(condition, columns[condition.column])
        if unreadable is not None:
            faults.append((condition, unreadable))
        return truth
    if isinstance(condition, Not):
        return compute.invert(_truth(condition.operand, columns, faults))
    truths = (_truth(operand, columns, faults) for operand in condition.operands)
    return reduce(compute.or_kleene if condition.is_or else compute.and_kleene, truths)


def _compared(comparison: Comparison, values: Any) -> tuple[Any, Any]:
    """The truth for each value, and which values are unreadable, or None if none is."""
    if types.is_dictionary(values.type):
        chunks = getattr(values, "chunks", [values])
        return _expanded(comparison, [(chunk.dictionary, chunk.indices) for chunk in chunks], _compared)
    if is_json(values.type):
        return _one_by_one(comparison, values)
    values = _comparable(comparison, values)
    kind, is_null = values.type, values.is_null(nan_is_null=True)
    numbers, texts, dates = comparison.numbers(), comparison.texts, comparison.dates
    if types.is_null(kind) or not (numbers or texts or dates):
        if _is_text(kind) or _is_binary(kind):
            is_null = compute.or_(is_null, compute.is_in(values, pyarrow.array(NULL_TEXTS)))
        truth = is_null
    elif _is_text(kind) and not (numbers or dates):
        truth = _kernel(comparison.operator, values, texts)
        if not comparison.wants_text:
            is_null = compute.or_(is_null, compute.is_in(values, pyarrow.array(NULL_TEXTS)))
    elif types.is_floating(kind) and numbers and not comparison.digits:
        wanted = comparison.numbers(float_kind(kind))
        if comparison.operator == "in" and 0 in wanted:
            values = compute.add(values.cast("float64"), 0.0)  # is_in tells -0.0 from 0.0
        truth = _kernel(
            comparison.operator, values.cast("float32") if types.is_float16(values.type) else values, wanted
        )
    elif types.is_integer(kind) and numbers and not comparison.digits:
        truth = _compare_integers(comparison.operator, values, numbers)
    elif kind == _MICROSECONDS and dates:
        truth = _kernel(comparison.operator, values, dates)
    elif _is_text(kind) or _is_binary(kind) or _is_readable(comparison, values, is_null):
        values = values.cast("float32") if types.is_float16(kind) else values
        chunks = getattr(encoded := values.dictionary_encode(), "chunks", [encoded])
        shared = (
            [(chunks[-1].dictionary.cast(kind), pyarrow.chunked_array([c.indices for c in chunks]))] if chunks else []
        )
        return _expanded(comparison, shared, _one_by_one)
    else:
        return compute.if_else(is_null, comparison.has_null or _UNKNOWN, _UNKNOWN), compute.invert(is_null)
    return compute.if_else(is_null, comparison.has_null or _UNKNOWN, truth), None


def _comparable(comparison: Comparison, values: Any) -> Any:
    """As the type that pyarrow can compare, if that changes no answer."""
    kind = values.type
    if types.is_string_view(kind) or types.is_binary_view(kind):
        values = values.cast("large_string" if types.is_string_view(kind) else "large_binary")
    elif types.is_boolean(kind) and not comparison.digits:
        return values.cast("uint8") if comparison.numbers() else values
    elif types.is_timestamp(kind) or types.is_date(kind):
        return _in_microseconds(values)
    if not _is_text(values.type) or comparison.texts or bool(comparison.numbers()) == bool(comparison.dates):
        return values
    spelled = compute.if_else(compute.equal(values, ""), None, values)
    if comparison.numbers():
        is_exact = comparison.numbers() == comparison.numbers(float)
        is_plain = is_exact and compute.all(compute.match_substring_regex(spelled, _PLAIN_NUMBER)).as_py()
        return spelled.cast("float64") if is_plain else values
    for zone in (None, "UTC"):
        try:
            return spelled.cast(pyarrow.timestamp("us", zone)).cast(_MICROSECONDS)
        except pyarrow.ArrowInvalid:
            continue
    return values


def _in_microseconds(values: Any) -> Any:
    """In UTC, as it is stored."""
    if types.is_timestamp(values.type) and values.type.unit == "ns":
        values = compute.floor_temporal(values.cast(pyarrow.timestamp("ns")), unit="microsecond")
    return values.cast(_MICROSECONDS)


def _kernel(operator: str, values: Any, wanted: Collection[Any]) -> Any:
    typed = pyarrow.array(list(wanted), values.type)
    return (
        compute.call_function(_KERNELS[operator], [values, *typed]) if len(typed) == 1 else compute.is_in(values, typed)
    )


def _compare_integers(operator: str, values: Any, numbers: Collection[float]) -> Any:
    """Against whole numbers of the column's own type, since large ones are not exact as floats."""
    limits = np.iinfo(f"{'i' if types.is_signed_integer(values.type) else 'u'}{values.type.bit_width // 8}")
    if operator == "in":
        return _kernel("in", values, {int(n) for n in numbers if limits.min <= n <= limits.max and n == int(n)})
    (number,) = numbers
    if not limits.min <= number <= limits.max:
        return pyarrow.scalar((number > 0) == operator.startswith("<"))
    return _kernel(operator, values, [math.ceil(number) if operator in ("<", ">=") else math.floor(number)])


def _is_readable(comparison: Comparison, values: Any, is_null: Any) -> bool:
    """For a column that is not text, one value speaks for all."""
    at = compute.index(is_null, False).as_py()
    return at >= 0 and not _one_by_one(comparison, values.slice(at, 1))[1][0].as_py()


def _one_by_one(comparison: Comparison, values: Any) -> tuple[Any, Any]:
    truths, unreadable = [], np.zeros(len(values), np.bool_)
    for at, value in enumerate(_python(values)):
        try:
            truths.append(comparison.holds(value))
        except Unreadable:
            truths.append(None)
            unreadable[at] = True
    return pyarrow.array(truths, pyarrow.bool_()), pyarrow.array(unreadable)


def _expanded(
    comparison: Comparison, chunks: list[tuple[Any, Any]], compare: Callable[[Comparison, Any], tuple[Any, Any]]
) -> tuple[Any, Any]:
    """From the answers for each dictionary, those for the rows that index it."""
    truths: list[Any] = []
    faults: list[Any] = []
    for dictionary, indices in chunks:
        truth, unreadable = compare(comparison, dictionary)
        truth = compute.take(truth, indices)
        truth = compute.or_kleene(indices.is_null(), truth) if comparison.has_null else truth
        none = pyarrow.repeat(False, len(indices))
        unreadable = none if unreadable is None else compute.take(unreadable, indices).fill_null(False)
        truths += getattr(truth, "chunks", [truth])
        faults += getattr(unreadable, "chunks", [unreadable])
    return pyarrow.chunked_array(truths, pyarrow.bool_()), pyarrow.chunked_array(faults, pyarrow.bool_())


def _python(values: Any) -> list[Any]:
    kind = float_kind(values.type)
    return [kind(value) if kind and value is not None else value for value in python_values(values)]


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind))


def _is_binary(kind: Any) -> bool:
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind))
