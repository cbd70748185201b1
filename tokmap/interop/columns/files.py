"""Values from Parquet, Arrow, JSONL and CSV files, which are listed, opened and parsed as a build's inputs are."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokmap.errors import TokMapError, UsageError
from tokmap.inputs import sniff
from tokmap.inputs.arrow import NoEndMarker, table_in
from tokmap.inputs.content import Content
from tokmap.inputs.fields import name_among
from tokmap.inputs.file import COLUMNAR, FilePart, InputFile
from tokmap.inputs.listing import Request
from tokmap.inputs.opening import open_stored
from tokmap.inputs.select import select
from tokmap.inputs.token_folders import in_natural_order
from tokmap.interop.columns.cells import ONE_TYPE, as_given
from tokmap.interop.columns.csv_types import TextColumn
from tokmap.notes import note_texts
from tokmap.sources.batch import Origin
from tokmap.sources.collector import Collector
from tokmap.sources.delimited import csv_rows
from tokmap.sources.json_arrays import json_rows
from tokmap.sources.lines import jsonl_rows
from tokmap.sources.records import Records
from tokmap.sources.source import Source, read_options
from tokmap.writers.columns import ColumnMaker

_FORMATS = (*COLUMNAR, "jsonl", "csv")
_BYTES, _TABLE_ROWS, _TEXT_ROWS = 1 << 24, 1 << 17, 1 << 14  # at a time
_SAVE = "Save it as Parquet, or as JSONL or CSV in UTF-8, under a name that says so"


def read_files(paths: list[str], on: Sequence[str], texts: Sequence[str], notes: list[str]) -> Iterator[pa.Table]:
    """The rows of these files, folders and globs as tables of cells. The arguments are those of `read_values`."""
    files = _listed(paths, on, notes)
    columns: dict[str, TextColumn] = {}
    with tempfile.TemporaryFile() as spool:
        # A CSV's columns get their types from all of their cells, so its rows wait on disk until those are known.
        sizes = {
            file: [spool.write(_packed(table)) for table in _File(file, on).csv_tables(columns)]
            for file in files
            if file.format == "csv"
        }
        typed = {name: column for name, column in columns.items() if name not in (*on, *texts)}
        notes += filter(None, (column.doubt(name) for name, column in typed.items()))
        spool.seek(0)
        for file in files:
            if file not in sizes:
                yield from _File(file, on).tables()
            for size in sizes.get(file, ()):
                yield as_given(_with_types(pa.ipc.open_stream(spool.read(size)).read_all(), typed))


def _with_types(texts: pa.Table, columns: dict[str, TextColumn]) -> pa.Table:
    cells = zip(texts.column_names, texts.columns, strict=True)
    return pa.table({name: columns[name].typed(one) if name in columns else one for name, one in cells})


def _listed(paths: list[str], on: Sequence[str], notes: list[str]) -> list[InputFile]:
    request = Request(is_data=lambda file: file.format in _FORMATS)
    listing = select(paths, request)
    listing.check()
    if listing.missing:
        raise TokMapError(f"{listing.missing[0]}: no Parquet, JSONL or CSV file is there. Check the path.")
    notes += note_texts(listing.all_notes())
    if not on:
        _check_order(listing.files)
    return listing.files


def _check_order(files: list[InputFile]) -> None:
    """Refuse a folder or glob that lists part-10 before part-2."""
    for file, following in pairwise(files):
        one, other = (in_natural_order(Path(each.relative)) for each in (file, following))
        if following.reached_by != "name" and file.relative < following.relative and one > other:
            raise UsageError(
                f"{file.name} comes before {following.name} by its letters, and after it by its number. Without on=, "
                "the order decides which document gets each value, so list the files one by one, in their order."
            )


def _packed(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


class _Strict(Collector):
    """A collector that refuses every bad row. A build's own would suggest options that `add_columns` lacks."""

    def reject(self, number: int, reason: str, cause: str, remedy: str) -> None:
        raise TokMapError(f"{self.place(number)}: {cause}. {_SAVE if reason == 'bad bytes' else 'Fix that row'}.")


class _File:
    """Reads one file of values."""

    def __init__(self, file: InputFile, on: Sequence[str]) -> None:
        self._file, self._on = file, on
        self._options = replace(read_options(Source(file.path)), fields=tuple(on), quoting="standard")
        self._collector = _Strict(self._options, Origin(file.name, "line"))

    def tables(self) -> Iterator[pa.Table]:
        """The cells of a Parquet, Arrow or JSON file, whose values have types of their own."""
        with open_stored(self._file) as stored:
            content = self._content(stored)
            yield from self._columnar(content) if self._file.format in COLUMNAR else self._json_tables(content)

    def csv_tables(self, columns: dict[str, TextColumn]) -> Iterator[pa.Table]:
        """The rows of a CSV as tables of text. Each column is shown to its entry in `columns`."""
        with open_stored(self._file) as stored:
            part = FilePart(self._file, "csv")
            rows = csv_rows(part, Records(part, self._content(stored), self._options), self._collector, is_table=True)
            while some := list(islice(rows, _TEXT_ROWS)):
                # pandas writes its index under no name, and spreadsheets leave such columns at the end.
                cells = {name.strip(): [row.get(name) for _, row in some] for name in some[0][1] if name.strip()}
                table = self._with_keys(pa.table({name: pa.array(one, pa.string()) for name, one in cells.items()}))
                for name in table.column_names:
                    columns.setdefault(name, TextColumn()).see(table[name], lambda at: self._place(some[at][0]))
                yield table

    def _place(self, number: int) -> str:
        return self._collector.place(number)

    def _content(self, stored: Any) -> Content:
        content, format = Content(self._file, stored), self._file.format
        if format not in _FORMATS:
            raise TokMapError(f"{self._file.name}: is not named as a file of values is. {_SAVE}.")
        sniff.check_stored(content, format)
        content.decompress()
        if format not in COLUMNAR and (fault := sniff.why_not_text(content.head, None, None)):
            raise TokMapError(f"{self._file.name}: {fault.partition('. ')[0]}. {_SAVE}.")
        return content

    def _columnar(self, content: Content) -> Iterator[pa.Table]:
        table = table_in(content, str(self._file.format))
        if len(set(table.schema.names)) < len(table.schema.names):
            raise TokMapError(f"{self._file.name}: two of its columns have one name. Rename one.")
        try:
            for batch in table.batches(table.schema.names, _BYTES, _TABLE_ROWS):
                if len(batch):
                    yield as_given(self._with_keys(pa.table(batch)))
        except NoEndMarker as fault:
            raise TokMapError(f"{fault}. Fetch or write it again.") from None

    def _json_tables(self, content: Content) -> Iterator[pa.Table]:
        if sniff.is_json_document(content.head, None):
            self._collector = _Strict(self._options, Origin(self._file.name))
            rows = json_rows(content, self._collector)
        else:
            rows = jsonl_rows(Records(FilePart(self._file, "jsonl"), content, self._options), self._collector)
        while some := list(islice(rows, _TEXT_ROWS)):
            for number, row in some:
                if not isinstance(row, dict) or not row:
                    self._collector.reject(number, "broken", f"is {row!r:.40}, not a row with fields", "")
            names = list({name: None for _, row in some for name in row})
            values = [tuple(map(row.get, names)) for _, row in some]
            table = self._with_keys(ColumnMaker(names, ONE_TYPE).of_rows(values, lambda at: self._place(some[at][0])))
            renamed = zip(table.column_names, names, strict=True)
            yield as_given(table, {new: np.array([old not in row for _, row in some]) for new, old in renamed})

    def _with_keys(self, table: pa.Table) -> pa.Table:
        """The table with the columns to join on named as in the cache, whatever their case in the file."""
        names = table.column_names
        for key in self._on:
            if (name := name_among(names, key, self._file.name)) is None:
                raise TokMapError(f"{self._file.name}: no column {key!r} to join on. It has: {', '.join(names):.1000}.")
            names[names.index(name)] = key
        return table.rename_columns(names)
