"""Leaving out the nulls that an Arrow struct adds: it gives each of its records the keys of all the others."""

from collections.abc import Mapping
from typing import Any, Literal

# Where JSON is within a value: all of it (True), or under some of its keys. Lists are passed through. The nulls in JSON
# are the row's own, and stay.
JsonPlaces = Literal[True] | dict[str, "JsonPlaces"]

_DATASET_MODULES = ("datasets.arrow_dataset", "datasets.iterable_dataset")  # known by name, since it is optional


def without_struct_nulls(value: Any, json: JsonPlaces) -> Any:
    """A value from a table, without the keys of its structs that are null."""
    if json is True:
        return value
    if isinstance(value, Mapping):
        return {
            key: item if type(item) is str else without_struct_nulls(item, json.get(key, {}))
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        if value and type(value[0]) is tuple:  # Arrow gives a map as its pairs
            return without_struct_nulls(dict(value), json)
        return [without_struct_nulls(item, json) for item in value]
    return value


def json_places(kind: Any) -> JsonPlaces:
    """Where an Arrow schema or type has JSON."""
    import pyarrow

    if isinstance(kind, pyarrow.JsonType):
        return True
    if isinstance(kind, pyarrow.Schema | pyarrow.StructType):
        return {field.name: places for field in kind if (places := json_places(field.type))}
    return json_places(kind.value_type) if hasattr(kind, "value_type") else {}


def dataset_json_places(rows: object) -> JsonPlaces | None:
    """`json_places` of a `datasets` dataset, whose rows come from a table. None for any other rows."""
    if not any(kind.__module__ in _DATASET_MODULES for kind in type(rows).__mro__):
        return None
    features = getattr(rows, "features", None)  # a streamed one may not know them
    return json_places(features.arrow_schema) if hasattr(features, "arrow_schema") and features else {}
