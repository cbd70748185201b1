"""Tables of cells, in which a cell that was not given differs from one that is null.

Each column is a struct of one field, `value`. For the column "a", the JSONL rows {"a": 1}, {"a": null} and {"b": 2}
become {"value": 1}, {"value": null} and null.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tokmap.arrays import Bools
from tokmap.errors import TokMapError
from tokmap.format.columns import plain

ONE_TYPE = "Give it one type"
_PANDAS_INDEX = "__index_level_"  # how pandas stores an index that has no name


def as_given(table: pa.Table, absent: dict[str, Bools] | None = None) -> pa.Table:
    """A plain table as cells. Every one is given, but for those that `absent` marks in each column."""
    masks = {name: pa.array(marks) for name, marks in (absent or {}).items()}
    table = table.select([name for name in table.column_names if not name.startswith(_PANDAS_INDEX)])
    columns = zip(table.column_names, plain(table).combine_chunks().columns, strict=True)
    return pa.table(
        {name: pa.StructArray.from_arrays(values.chunks, ["value"], mask=masks.get(name)) for name, values in columns}
    )


def values_of(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of cells as plain values, with null where nothing was given."""
    return pc.struct_field(cells, 0)


def in_one_type(name: str, columns: Sequence[pa.ChunkedArray], whose: str) -> list[pa.ChunkedArray]:
    """The parts of a column in the type that holds all their values exactly. `whose` names them, for an error."""
    kinds = list(dict.fromkeys(column.type for column in columns))
    try:
        common = pa.unify_schemas([pa.schema([(name, kind)]) for kind in kinds], promote_options="permissive")
        return [column.cast(common.field(0).type) for column in columns]
    except pa.ArrowException:
        raise TokMapError(
            f"{whose}: the column {name!r} would hold both {' and '.join(map(str, kinds))}, and no type holds all "
            f"those values. {ONE_TYPE}, or store the new ones under another name."
        ) from None


def end_to_end(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables of cells as one. A column that one of them lacks is not given there."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    joined = {}
    for name in dict.fromkeys(name for table in tables for name in table.column_names):
        nothing = pa.struct([("value", pa.null())])
        parts = [
            table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table), nothing)])
            for table in tables
        ]
        values = in_one_type(name, [*map(values_of, parts)], "The values")
        joined[name] = pa.chunked_array(
            pa.StructArray.from_arrays([one.combine_chunks()], ["value"], mask=part.is_null().combine_chunks())
            for one, part in zip(values, parts, strict=True)
        )
    return pa.table(joined)
