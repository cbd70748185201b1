"""The rows of Parquet and Arrow files, as documents."""

from collections.abc import Iterator
from typing import Any

import pyarrow

from tokmap.errors import TokMapError
from tokmap.format.columns import plain
from tokmap.inputs.arrow import NoEndMarker, ParquetFile, table_in
from tokmap.inputs.arrow_values import python_values
from tokmap.inputs.content import Content
from tokmap.inputs.fields import ABSENT, Column, look_up, no_field
from tokmap.inputs.file import FilePart
from tokmap.sources.batch import BATCH_SIZE, Batch, Origin
from tokmap.sources.collector import CHAT_REMEDY, SKIP, Collector
from tokmap.sources.source import ReadOptions
from tokmap.sources.struct_nulls import without_struct_nulls
from tokmap.where import Where


def read_table(part: FilePart, content: Content, options: ReadOptions) -> Iterator[Batch]:
    collector = Collector(options, Origin(part.file.name), part.file)

    def batches() -> Iterator[Batch]:
        table = table_in(content, part.format)
        total = 0  # rows; only Parquet says how many
        if isinstance(table, ParquetFile):
            table.narrow(part.index, part.count)
            total = table.num_rows
        number = table.first_row
        try:
            for rows in table.batches(_columns(table.schema, part, options), BATCH_SIZE):
                _add(collector, rows, number)
                number += len(rows)
                yield collector.take(part.file.size * len(rows) // total if total else rows.nbytes)
        except NoEndMarker as fault:
            if not options.skip_errors:
                raise TokMapError(f"{fault}. Fetch it again, or to read those rows {SKIP}.") from None
            collector.note(f"{fault}. Those rows were read")

    return collector.all_of(batches())


def _add(collector: Collector, rows: Any, first: int) -> None:
    """Give the collector a record batch, whose first row has the number `first`."""
    options = collector.options
    collector.stored_as(rows.schema)
    try:
        columns = {name: python_values(rows[name]) for name in _needed(rows.schema, options)}
    except (ValueError, OverflowError, RecursionError, pyarrow.ArrowException) as error:
        if len(rows) > 1:  # find the row at fault
            _add(collector, rows.slice(0, len(rows) // 2), first)
            _add(collector, rows.slice(len(rows) // 2), first + len(rows) // 2)
        elif isinstance(error, UnicodeDecodeError):
            cause = f"holds a string that is not valid UTF-8 (byte 0x{error.object[error.start]:02x})"
            collector.reject(first, "bad bytes", cause, "Fix it")
        else:
            collector.reject(first, "broken", f"holds a value that is not valid for its type ({error})", "Fix it")
        return
    if not collector.needs_rows and len(options.fields) == 1 and "." not in options.fields[0]:
        collector.add_texts(next(iter(columns.values())), first)
        return
    kept = _kept(rows, options)
    # Earlier releases left JSON as text, and a chat's validation split is still chosen by what they made of that.
    unparsed = rows.select(list(columns)).to_pylist() if collector.json_places else None
    for at, values in enumerate(zip(*columns.values(), strict=True)):
        exact = {name: scalars[at] for name, scalars in kept.items()}
        as_released = without_struct_nulls(unparsed[at], {}) if unparsed else None
        collector.add_row(dict(zip(columns, values, strict=True)), first + at, exact, as_released)


def _kept(rows: Any, options: ReadOptions) -> dict[str, list[Any]]:
    """The values of the kept fields as Arrow scalars, which keep their exact types."""
    table = Column(rows.schema)
    found = {name: column.values_in(rows) for name in options.keep if (column := table.find(name)) is not None}
    return {name: list(plain(pyarrow.table({name: values}))[name]) for name, values in found.items()}


def _columns(schema: Any, part: FilePart, options: ReadOptions) -> list[str]:
    """The columns to read: those that make up a row, and those that are kept."""
    names = schema.names
    try:
        if not _holding(names, options.text_fields):
            remedy = "For conversations pass --chat (chat=True)." if "messages" in names else ""
            raise no_field(part.file.name, options.fields, names, CHAT_REMEDY if options.chat else remedy)
        return list(dict.fromkeys(_needed(schema, options) + _holding(names, options.keep)))
    except LookupError as error:
        raise TokMapError(f"{part.file.name}: {error}. Name it exactly.") from None


def _needed(schema: Any, options: ReadOptions) -> list[str]:
    """The columns that make up a row in Python: all of them only if a function is to see it."""
    if callable(options.where):
        return list(schema.names)
    tested = options.where.columns if isinstance(options.where, Where) else ()
    within_json = [name for name in options.keep if Column(schema).find(name) is None]
    return _holding(schema.names, (*(options.chat.columns if options.chat else options.fields), *tested, *within_json))


def _holding(names: list[str], fields: tuple[str, ...]) -> list[str]:
    """Those of a table's column `names` that hold these fields: `meta` for the field `meta.lang`."""
    row, columns = {name: name for name in names}, []
    for field in fields:
        found = [look_up(row, key) for key in (field, field.partition(".")[0])]
        columns += [name for name in found if name is not ABSENT][:1]
    return list(dict.fromkeys(columns))
