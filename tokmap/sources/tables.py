"""The columnar formats: Parquet and Arrow."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.parquet

from tokmap.errors import TokMapError
from tokmap.format.columns import plain
from tokmap.inputs.fields import ABSENT, Column, look_up, no_field
from tokmap.sources.archives import seekable
from tokmap.sources.batch import BATCH_SIZE, Batch, Origin
from tokmap.sources.collector import Collector
from tokmap.sources.files import Content, FilePart
from tokmap.sources.source import ReadOptions
from tokmap.where import Where

_MOST_ROWS = 8192  # in a batch, however small the sizes in the metadata make them look
_FEW_ROWS = 128  # in a batch that is large enough at that

Slices = Iterator[tuple[int, Any, int]]  # the number of the first row, the rows, and the bytes they stand for


def read_table(part: FilePart, content: Content, options: ReadOptions) -> Iterator[Batch]:
    collector = Collector(options, Origin(part.file.name), part.file)
    slices = _parquet_slices if part.format == "parquet" else _arrow_slices

    def batches() -> Iterator[Batch]:
        for number, rows, progress in _guarded(slices(content, part, options), part):
            count = _rows_per_batch(len(rows), _decoded_size(rows))
            for start in range(0, len(rows), count):
                some = rows.slice(start, count)
                _add(collector, some, number + start)
                yield collector.take(progress * len(some) // len(rows))

    return collector.all_of(batches())


def _add(collector: Collector, rows: Any, first: int) -> None:
    options = collector.options
    collector.stored_as(rows.schema)
    try:
        columns = {name: rows[name].to_pylist() for name in _needed(rows.schema.names, options)}
    except UnicodeDecodeError as error:
        if len(rows) == 1:
            cause = f"holds a string that is not valid UTF-8 (byte 0x{error.object[error.start]:02x})"
            collector.reject(first, "bad bytes", cause, "Fix it")
        else:
            _add(collector, rows.slice(0, len(rows) // 2), first)
            _add(collector, rows.slice(len(rows) // 2), first + len(rows) // 2)
        return
    if not collector.needs_rows and len(options.fields) == 1 and "." not in options.fields[0]:
        collector.add_texts(next(iter(columns.values())), first)
        return
    kept = _kept(rows, options)
    for at, values in enumerate(zip(*columns.values(), strict=True)):
        exact = {name: scalars[at] for name, scalars in kept.items()}
        collector.add_row(dict(zip(columns, values, strict=True)), first + at, exact)


def _kept(rows: Any, options: ReadOptions) -> dict[str, list[Any]]:
    table = Column(rows.schema)
    found = {name: column.values_in(rows) for name in options.keep if (column := table.find(name)) is not None}
    return {name: list(plain(pyarrow.table({name: values}))[name]) for name, values in found.items()}


def _guarded(slices: Slices, part: FilePart) -> Slices:
    try:
        yield from slices
    except (pyarrow.ArrowException, OSError, EOFError, MemoryError, UnicodeDecodeError) as error:
        raise TokMapError(
            f"{part.file.name}: cannot be read as {part.format} ({error}). If it is truncated, fetch it again."
        ) from error


def _parquet_slices(content: Content, part: FilePart, options: ReadOptions) -> Slices:
    stream = seekable(content)
    # Unbuffered, a whole row group is read at once, and those can be gigabytes.
    reading = {"pre_buffer": False, "buffer_size": 1 << 20, "page_checksum_verification": True}
    file = pyarrow.parquet.ParquetFile(stream, **reading)
    columns = _columns(file.schema_arrow.names, part, options)
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    first, stop = (len(groups) * index // part.count for index in (part.index, part.index + 1))
    number = sum(group.num_rows for group in groups[:first])
    for index in range(first, stop):
        count = _rows_per_batch(groups[index].num_rows, groups[index].total_byte_size)
        # The size is as encoded, and a dictionary holds a text once however many rows repeat it.
        if coded := _with_dictionary(groups[index], columns):
            if count < 16 * _FEW_ROWS:
                count = min(count, _FEW_ROWS)
            else:
                probe = pyarrow.parquet.ParquetFile(stream, metadata=file.metadata, read_dictionary=coded, **reading)
                for row in probe.iter_batches(1, row_groups=[index], columns=coded, use_threads=False):
                    count = min(count, _rows_per_batch(4, _decoded_size(row)))
                    break
        for rows in file.iter_batches(count, row_groups=[index], columns=columns, use_threads=False):
            yield number, rows, part.file.size * len(rows) // file.metadata.num_rows
            number += len(rows)


def _with_dictionary(group: Any, columns: list[str]) -> list[str]:
    """Those that hold text or bytes, and have a dictionary in this row group."""
    chunks = map(group.column, range(group.num_columns))
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in columns and chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    ]


def _arrow_slices(content: Content, part: FilePart, options: ReadOptions) -> Slices:
    if content.head.startswith(b"ARROW1"):
        reader = pyarrow.ipc.open_file(seekable(content))
        batches = map(reader.get_batch, range(reader.num_record_batches))
    elif content.head.startswith(b"\xff" * 4):
        batches = reader = pyarrow.ipc.open_stream(io.BufferedReader(content))
    else:  # pyarrow would take these bytes for a length
        raise pyarrow.ArrowInvalid(f"it starts with {content.head[:6]!r}")
    columns = _columns(reader.schema.names, part, options)
    number = 0
    for rows in batches:
        yield number, rows.select(columns), rows.nbytes
        number += len(rows)


def _rows_per_batch(rows: int, size: int) -> int:
    return min(max(BATCH_SIZE * rows // max(size, 1), 1), _MOST_ROWS)


def _decoded_size(rows: Any) -> int:
    """At most, since each row of a dictionary column is taken to hold its longest value."""
    size: int = rows.nbytes
    for column in rows.columns:
        if pyarrow.types.is_dictionary(column.type) and str(column.type.value_type).endswith(("string", "binary")):
            from pyarrow import compute

            size += len(rows) * (compute.max(compute.binary_length(column.dictionary)).as_py() or 0) - column.nbytes
    return size


def _columns(names: list[str], part: FilePart, options: ReadOptions) -> list[str]:
    """Those to read."""
    try:
        if not _holding(names, options.text_fields):
            remedy = "For conversations pass --chat (chat=True)." if "messages" in names else ""
            raise no_field(part.file.name, options.fields, names, remedy)
        return list(dict.fromkeys(_needed(names, options) + _holding(names, options.keep)))
    except LookupError as error:
        raise TokMapError(f"{part.file.name}: {error}. Name it exactly.") from None


def _needed(names: list[str], options: ReadOptions) -> list[str]:
    """Those that make up a row in Python: all of them only if a function is to see it."""
    if callable(options.where):
        return names
    return _holding(names, (*options.text_fields, *(options.where.columns if isinstance(options.where, Where) else ())))


def _holding(names: list[str], fields: tuple[str, ...]) -> list[str]:
    row, columns = {name: name for name in names}, []
    for field in fields:
        found = [look_up(row, key) for key in (field, field.partition(".")[0])]
        columns += [name for name in found if name is not ABSENT][:1]
    return list(dict.fromkeys(columns))
