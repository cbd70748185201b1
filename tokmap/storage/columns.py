"""A shard's columns in a store: putting them, reading them back, and their types across a cache."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
from msgspec.structs import astuple, replace

from tokmap.errors import TokMapError
from tokmap.format.columns import SUFFIX, common_schema, no_columns, pack_columns, parse_columns, plain_schema
from tokmap.format.manifest import ColumnsFile, ShardEntry
from tokmap.storage.base import Store


def with_columns(store: Store, shard: ShardEntry, table: pa.Table) -> ShardEntry:
    """Store a row for each document that starts in a shard, and give the entry that names the file."""
    assert len(table) == shard.documents
    if not (len(table) and table.num_columns):
        return replace(shard, columns=None)
    try:
        data = _packed(table)
    except (pa.ArrowException, TokMapError):
        # pyarrow writes a null among lists of a fixed size, such as embeddings, and then cannot read it.
        try:
            table = table.cast(pa.schema(_with_plain_lists(pa.struct(table.schema))))
            data = _packed(table)
        except (pa.ArrowException, TokMapError) as error:
            raise TokMapError(
                f"{store.place}: Parquet cannot hold one of the columns ({error.__cause__ or error}). "
                "Give it another type, or leave it out."
            ) from error
    types = {field.name: str(field.type) for field in plain_schema(table.schema)}
    return replace(shard, columns=ColumnsFile(*astuple(store.attach(data, SUFFIX)), types))  # type: ignore[call-arg]


def _packed(table: pa.Table) -> bytes:
    """The bytes of a column file, once all columns but those of single values have been read back from them."""
    data = pack_columns(table)
    if nested := [field.name for field in table.schema if getattr(field.type, "storage_type", field.type).num_fields]:
        parse_columns(data, len(table), nested, "", rows=True)
    return data


def _with_plain_lists(kind: pa.DataType) -> pa.DataType:
    """The same type, but with lists of any length for those of a fixed size."""
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _with_plain_lists(field.type)) for field in kind)
    if pa.types.is_fixed_size_list(kind) or pa.types.is_list(kind):
        return pa.list_(_with_plain_lists(kind.value_type))
    return kind


def read_columns(
    store: Store, shard: ShardEntry, names: Sequence[str] | None = None, rows: bool = True, encoded: Sequence[str] = ()
) -> pa.Table:
    """A row for each document that starts in a shard, with those of the named columns that it has."""
    file = shard.columns
    if file is None or (names is not None and file.types.keys().isdisjoint(names)):
        return no_columns(shard.documents)
    data, place = store.attachment(file), f"{store.place}/{file.name}"
    return parse_columns(data, shard.documents, names, place, rows, encoded)


def stored_schema(store: Store, shards: Iterable[ShardEntry]) -> pa.Schema:
    """Every stored column of these shards, in the type that holds all its values. A clash is an error."""
    shards = one_of_each_type(shards)
    try:
        return common_schema([read_columns(store, shard, rows=False) for shard in shards])
    except TokMapError:  # again with the rows, so that the error can name one
        return common_schema([read_columns(store, shard) for shard in shards])


def one_of_each_type(shards: Iterable[ShardEntry]) -> list[ShardEntry]:
    """The first shard with each set of column types, so that thousands of shards need only a few reads."""
    firsts: dict[object, ShardEntry] = {}
    for shard in shards:
        if shard.columns:
            firsts.setdefault(tuple(shard.columns.types.items()), shard)
    return list(firsts.values())
