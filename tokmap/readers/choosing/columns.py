"""A view's columns: those stored beside its shards, and those that follow from its index."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tokmap.arrays import Int64s
from tokmap.errors import UsageError
from tokmap.format.columns import conform, no_columns
from tokmap.readers.view import FROM_THE_INDEX, CacheView
from tokmap.storage.columns import stored_schema
from tokmap.where import parse_where
from tokmap.where.tables import columns_needed, passing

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


class Columns:
    def __init__(self, view: CacheView) -> None:
        self._view = view
        # Those of the whole cache, so that a condition means the same for every split and source.
        stored = list(stored_schema(view.opened.store, view.opened.manifest.shards()))
        stored.sort(key=lambda field: field.name.startswith("_"))
        self.schema = pa.schema([*stored, *FROM_THE_INDEX.items()])

    def checked(self, names: str | Sequence[str] | None) -> list[str]:
        wanted = self.schema.names if names is None else [names] if isinstance(names, str) else list(names)
        for name in wanted:
            if name not in self.schema.names:
                raise UsageError(
                    f"{self._view.path}: no column {name!r}. Choose from: {', '.join(self.schema.names)}. "
                    "To store a field of the input, build with keep=."
                )
        return list(dict.fromkeys(wanted))

    def read(self, documents: Numbers, names: Sequence[str]) -> pa.Table:
        stored = pa.schema([self.schema.field(name) for name in names if name not in FROM_THE_INDEX])
        table = conform(self._view.tokens.columns(documents, stored.names), stored) if stored else {}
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
        rows: list[dict[str, Any]] = self.read(documents, self.schema.names).to_pylist()
        return rows

    def where(self, text: str) -> Iterator[Int64s]:
        """The documents that meet a condition, a piece at a time."""
        where = parse_where(text)
        names = columns_needed(where, self.schema)
        for piece in self.pieces():
            place = partial(self._place, piece.start)
            yield np.flatnonzero(passing(where, self.read(piece, names), place)) + piece.start

    def _place(self, first: int, row: int) -> str:
        return f"{self._view.path}, document {first + row:,}"
