"""A view's columns: those stored beside its shards, and those that follow from its index."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError, UsageError, WrongType
from tokmap.format.columns import conform, no_columns
from tokmap.mapped.spans import groups
from tokmap.readers.view import FROM_THE_INDEX, CacheView
from tokmap.storage.columns import stored_schema
from tokmap.storage.refresh import ColumnWatch
from tokmap.where import parse_where
from tokmap.where.tables import columns_needed, passing

T = TypeVar("T")
Numbers = range | Int64s  # of documents in a view

_AT_ONCE = 1 << 20  # documents


def _numbers(documents: Numbers) -> Int64s:
    return np.arange(documents.start, documents.stop) if isinstance(documents, range) else documents


def _sources(view: CacheView, documents: Numbers) -> pa.Array:
    names = pa.array([stream.source for stream in view.base_streams], pa.string())
    return names.take(view.base_sources(view.in_base(_numbers(documents))))


def _lengths(view: CacheView, documents: Numbers) -> Int64s:
    if isinstance(documents, range):
        return np.diff(view.tokens.document_edges(documents.start, documents.stop))
    return view.tokens.starts_of(documents + 1) - view.tokens.starts_of(documents)


def _from_the_index(name: str, view: CacheView, documents: Numbers) -> pa.Array:
    if name == "_document":
        return pa.array(view.in_base(_numbers(documents)) + view.first_document)
    return _sources(view, documents) if name == "_source" else pa.array(_lengths(view, documents))


def _at_stored_width(common: pa.DataType, stored: pa.DataType) -> pa.DataType:
    """A column's type across the cache, but with its numbers as wide as one shard stores them."""
    if pa.types.is_struct(common) and pa.types.is_struct(stored):
        own = {field.name: field.type for field in stored}
        return pa.struct((one.name, _at_stored_width(one.type, own.get(one.name, one.type))) for one in common)
    return stored if pa.types.is_floating(stored) or pa.types.is_integer(stored) else common


class Columns:
    """Reads the columns of one view's documents, and tests conditions on them. It follows later `add_columns`."""

    def __init__(self, view: CacheView) -> None:
        self._view, self._watch = view, ColumnWatch(view.opened)

    @cached_property
    def schema(self) -> pa.Schema:
        """Every column's type across the whole cache, so that a condition means the same for all splits and sources."""
        stored = list(stored_schema(self._view.opened.store, self._view.opened.manifest.shards()))
        stored.sort(key=lambda field: field.name.startswith("_"))
        return pa.schema([*stored, *FROM_THE_INDEX.items()])

    def latest(self, work: Callable[[], T], patiently: bool = False) -> T:
        """Do some work on the columns as they are stored now, and again if they are replaced in the middle of it."""
        self._look(patiently)
        while True:
            try:
                return work()
            except TokMapError:
                if not self._look(patiently=False):
                    raise

    def _look(self, patiently: bool) -> bool:
        if has_changed := self._watch.look(patiently):
            vars(self).pop("schema", None)
        return has_changed

    def table(self, names: str | Sequence[str] | None) -> pa.Table:
        """These columns, or all, of all the documents."""
        names = list(names) if isinstance(names, Iterator) else names
        return self.latest(lambda: pa.concat_tables(self.read(piece, self.checked(names)) for piece in self.pieces()))

    def checked(self, names: str | Sequence[str] | None) -> list[str]:
        """The names that a user gave, each once. None stands for all, and one that is no column is an error."""
        names = self.schema.names if names is None else names
        wanted = list(names) if isinstance(names, Iterable) and not isinstance(names, str | bytes) else [names]
        for name in wanted:
            if not isinstance(name, str):
                raise WrongType(
                    f"A column is chosen by its name, not by {name!r}. Use: {', '.join(self.schema.names)}."
                )
            if name not in self.schema.names:
                raise UsageError(
                    f"{self._view.path}: no column {name!r}. Choose from: {', '.join(self.schema.names)}. "
                    "To store a field of the input, build with keep=."
                )
        return list(dict.fromkeys(wanted))

    def read(self, documents: Numbers, names: Sequence[str], at_stored_width: bool = False) -> pa.Table:
        """A row for each of these documents. Numbers have the cache's common type, unless `at_stored_width`."""
        schema = pa.schema([self.schema.field(name) for name in names if name not in FROM_THE_INDEX])
        table = self._view.tokens.columns(documents, schema.names) if schema else no_columns(0)
        if at_stored_width:
            schema = pa.schema(_at_stored_width(pa.struct(schema), pa.struct(table.schema)))
        table = conform(table, schema)
        columns = {
            name: _from_the_index(name, self._view, documents) if name in FROM_THE_INDEX else table[name]
            for name in names
        }
        return pa.table(columns) if columns else no_columns(len(documents))

    def pieces(self) -> list[range]:
        """All the documents, in pieces that are small enough to hold. There is one at least."""
        total = self._view.tokens.num_documents
        return [range(first, min(first + _AT_ONCE, total)) for first in range(0, max(total, 1), _AT_ONCE)]

    def rows(self, documents: Numbers) -> list[dict[str, Any]]:
        table = self.latest(lambda: self.read(documents, self.schema.names), patiently=True)
        rows: list[dict[str, Any]] = table.to_pylist()
        return rows

    def inputs_of(self, text: str) -> list[object]:
        """All that decides which of the view's documents meet a condition, as JSON values."""
        view, names = self._view, columns_needed(parse_where(text), self.schema)
        types = {name: str(self.schema.field(name).type) for name in names if name not in FROM_THE_INDEX}
        files = [shard.columns and shard.columns.hash for _, shard in view.tokens.shards] if types else []
        return ["where", text, types, files, [stream.source for stream in view.base_streams], view.first_document]

    def where(self, text: str) -> Iterator[Int64s]:
        """The documents that meet a condition, a piece at a time."""
        where = parse_where(text)
        names = columns_needed(where, self.schema)
        for piece in self.pieces():
            passed = np.empty(len(piece), bool)
            for rows, documents in self._by_stored_types(piece, names):
                table = self.read(documents, names, at_stored_width=True)
                passed[rows] = passing(where, table, partial(self._place, documents))
            yield np.flatnonzero(passed) + piece.start

    def _by_stored_types(self, piece: range, names: Sequence[str]) -> Iterator[tuple[Any, Numbers]]:
        """Groups of the documents whose shards store these columns alike: their places in the piece, and their numbers.

        A condition is tested on each group apart, since a float32 0.7 is less than 0.7 once it is a float64.
        """
        shards = [shard for _, shard in self._view.tokens.shards]
        types = [str([shard.columns and shard.columns.types.get(name) for name in names]) for shard in shards]
        if len(set(types)) < 2 or not piece:
            yield slice(None), piece
            return
        ends = edges([shard.documents for shard in shards])[1:]
        documents, kinds = _numbers(piece), np.unique(types, return_inverse=True)[1]
        for _, rows in groups(kinds[ends.searchsorted(self._view.in_base(documents), "right")]):
            yield rows, documents[rows]

    def _place(self, documents: Numbers, row: int) -> str:
        return f"{self._view.path}, document {documents[row]:,}"
