"""The Parquet file beside a shard, which has a row for each document that starts in the shard."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.format.header import RESTORE

SUFFIX = ".columns.parquet"
_ROW_GROUP = 1 << 17


def pack_columns(table: pa.Table) -> bytes:
    """The bytes depend on the values alone, and not on the pieces that they came in."""
    output = pa.BufferOutputStream()
    numbered = ["_row"] if "_row" in table.column_names else []
    with pq.ParquetWriter(
        output,
        plain_schema(table.schema),
        compression="zstd",
        use_dictionary=[name for name in table.column_names if name not in numbered],
        column_encoding=dict.fromkeys(numbered, "DELTA_BINARY_PACKED"),
    ) as writer:
        for first in range(0, len(table), _ROW_GROUP):
            writer.write_table(plain(table.slice(first, _ROW_GROUP)).combine_chunks())
    return bytes(output.getvalue())


def parse_columns(
    data: bytes, documents: int, names: Sequence[str] | None, place: str, rows: bool, encoded: Sequence[str] = ()
) -> pa.Table:
    """Those of the named columns that the file has, which must be one at least. Without `rows`, just their types.

    The columns in `encoded` stay dictionaries, which hold a repeated value once.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=encoded)
        # Parquet takes a name with a dot for a path too, and may give the struct that it leads into.
        table = file.read(names, use_threads=False) if rows else file.schema_arrow.empty_table()
    except (pa.ArrowException, OSError) as error:
        raise TokMapError(f"{place}: not a valid Parquet file ({error}). {RESTORE}") from error
    if file.metadata.num_rows != documents:
        raise TokMapError(f"{place}: has {file.metadata.num_rows:,} rows for {documents:,} documents. {RESTORE}")
    return table if names is None else table.select([name for name in names if name in table.column_names])


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """One type for each kind of value, however an input happened to encode it."""
    return pa.schema((field.name, _plain_type(field.type)) for field in schema)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    return pa.string() if pa.types.is_string_view(kind) else kind


def plain(table: pa.Table) -> pa.Table:
    """The table with the types of `plain_schema`."""
    for at, field in enumerate(table.schema):
        # pyarrow cannot expand a dictionary of string views, which is how Polars writes a categorical.
        if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
            table = table.set_column(at, field.name, table[at].cast(pa.dictionary(field.type.index_type, pa.string())))
    return table.cast(plain_schema(table.schema))


def integers(values: Int64s) -> pa.Array:
    """From a buffer, since `pa.array` imports pandas, which takes longer than a small build."""
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values.astype(np.int64))])


def file_column(files: Sequence[str], counts: Int64s) -> pa.Array:
    """`_file`, for so many documents from each of these files."""
    names = [file.encode(errors="backslashreplace") for file in files]
    ends = np.cumsum([0, *map(len, names)], dtype=np.int32)
    dictionary = pa.StringArray.from_buffers(len(names), pa.py_buffer(ends), pa.py_buffer(b"".join(names)))
    return pa.DictionaryArray.from_arrays(integers(np.arange(len(names)).repeat(counts)), dictionary)


def no_columns(rows: int) -> pa.Table:
    """Stands for documents that have no stored columns."""
    return pa.table({"_row": pa.nulls(rows, pa.int64())}).select([])


def join_columns(tables: Sequence[pa.Table]) -> pa.Table:
    """The tables end to end. A column that one lacks is null there, and ints become floats beside floats."""
    if all(table.schema == tables[0].schema for table in tables) and tables[0].num_columns:
        return pa.concat_tables(tables)
    schema = common_schema(tables)
    if not schema:
        return no_columns(sum(map(len, tables)))
    return pa.concat_tables([conform(table, schema) for table in tables])


def common_schema(tables: Sequence[pa.Table]) -> pa.Schema:
    """The types that hold the values of all these tables, or an error that names the first row that has no place."""
    schema = pa.schema([])
    for number, table in enumerate(tables):
        for field in plain_schema(table.schema):
            try:
                schema = pa.unify_schemas([schema, pa.schema([field])], promote_options="permissive")
            except pa.ArrowException:
                here, there = (next(_origins(some, field.name), "a row") for some in ([table], tables[:number]))
                raise TokMapError(
                    f"{here}: the column {field.name!r} holds {field.type} here, and {schema.field(field.name).type} "
                    f"in {there}. Give it one type, or leave it out of keep."
                ) from None
    return schema


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = []
    for field in schema:
        column = table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
        try:
            columns.append(column.cast(field.type))
        except pa.ArrowException as error:
            raise TokMapError(
                f"{next(_origins([table], field.name), 'a row')}, or a row after it: the column {field.name!r} holds "
                f"{field.type} elsewhere, and this value has no exact equal in that type ({error}). Give it one type, "
                "or leave it out of keep."
            ) from None
    return pa.table(columns, schema=schema)


def _origins(tables: Sequence[pa.Table], name: str) -> Iterator[str]:
    """Where the first value of a column came from, in each table that knows."""
    for table in tables:
        with suppress(KeyError, IndexError):
            row = table.filter(table[name].is_valid()).slice(0, 1).to_pylist()[0]
            if row["_file"] is not None:
                yield f"{row['_file']}, row {row['_row']}"
