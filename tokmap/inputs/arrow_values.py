"""The values in Arrow columns: checking their buffers, sizing them, and turning them into Python's."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyarrow import types

_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary(), pa.string_view(): pa.binary_view()}


class JsonObject(dict[str, Any]):
    """An object that was stored as JSON. Unlike a struct's, its keys and nulls are all its own."""


def check_buffers(batch: Any) -> None:
    """Raise `ArrowInvalid` unless every offset and index in a record batch stays within its buffers.

    Whether a text is UTF-8, or a date is one, is a matter of its row. Here such values may be any bytes.
    """
    batch.validate()
    for column in batch.columns:
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            column.view(_as_bytes(column.type)).validate(full=True)


def _as_bytes(kind: Any) -> Any:
    """The type with the same buffers, in which any value is valid."""
    if isinstance(kind, pa.BaseExtensionType):
        return _as_bytes(kind.storage_type)
    if types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _as_bytes(kind.value_type))
    if types.is_date(kind) or types.is_time(kind) or types.is_decimal(kind):
        return pa.binary(kind.byte_width)
    if types.is_struct(kind):
        return pa.struct([(str(at), _as_bytes(field.type)) for at, field in enumerate(kind)])
    if types.is_map(kind):
        return pa.map_(_as_bytes(kind.key_type), _as_bytes(kind.item_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(_as_bytes(kind.value_type), kind.list_size)
    if types.is_list(kind) or types.is_large_list(kind):
        return (pa.list_ if types.is_list(kind) else pa.large_list)(_as_bytes(kind.value_type))
    return _AS_BYTES.get(kind, kind)


def decoded_size(batch: Any) -> int:
    """At most so many bytes, since each row of a dictionary column is taken to hold its longest value."""
    size: int = batch.nbytes
    for column in batch.columns:
        if types.is_dictionary(column.type) and str(column.type.value_type).endswith(("string", "binary")):
            from pyarrow import compute

            size += len(batch) * (compute.max(compute.binary_length(column.dictionary)).as_py() or 0) - column.nbytes
    return size


def is_json(kind: Any) -> bool:
    return isinstance(kind, pa.JsonType)


def python_values(column: Any) -> list[Any]:
    """A column as a list, with whatever has Arrow's JSON type parsed, at any depth.

    `datasets` gives that type to a field whose values differ in type or in keys.
    """
    values: list[Any] = column.to_pylist()
    parse = json_parser(column.type)
    return [*map(parse, values)] if parse else values


def json_parser(kind: Any) -> Callable[[Any], Any] | None:
    """What parses the JSON within one Python value of this type. None if the type holds no JSON."""
    if is_json(kind):
        return lambda text: None if text is None else json.loads(text, object_hook=JsonObject)
    if isinstance(kind, pa.BaseExtensionType):
        return json_parser(kind.storage_type)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return json_parser(kind.value_type)
    if types.is_struct(kind) and (
        fields := {field.name: parse for field in kind if (parse := json_parser(field.type))}
    ):
        return lambda row: row and row | {name: parse(row[name]) for name, parse in fields.items()}
    if types.is_map(kind):
        item = json_parser(kind.item_type)
        return item and (lambda pairs: pairs and [(key, item(value)) for key, value in pairs])
    if hasattr(kind, "value_type") and (element := json_parser(kind.value_type)):  # every kind of list
        return lambda values: values and [*map(element, values)]
    return None
