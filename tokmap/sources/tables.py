"""The columnar formats: Parquet and Arrow."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from tokmap.errors import TokMapError
from tokmap.sources.batch import BATCH_SIZE, Batch, Origin
from tokmap.sources.collector import Collector
from tokmap.sources.fields import ABSENT, look_up, no_field
from tokmap.sources.files import decompressed, open_stored
from tokmap.sources.records import FilePart
from tokmap.sources.source import ReadOptions
from tokmap.sources.where import Where

_MOST_ROWS = 8192  # in a batch, however small the sizes in the metadata make them look


def read_table(part: FilePart, options: ReadOptions) -> Iterator[Batch]:
    collector = Collector(options, Origin(part.file.name))
    slices = _parquet_slices if part.format == "parquet" else _arrow_slices
    with open_stored(part.file) as stored:
        try:
            for number, (schema, rows), progress in _guarded(slices(stored, part, options), part):
                collector.stored_as(schema)
                if options.where is None and len(options.fields) == 1 and "." not in options.fields[0]:
                    collector.add_texts(next(iter(rows.values())), number)
                else:
                    for at, values in enumerate(zip(*rows.values(), strict=True), number):
                        collector.add_row(dict(zip(rows, values, strict=True)), at)
                yield collector.take(progress)
        except TokMapError:
            yield collector.take()  # the rows before the fault
            raise
    collector.check_fields()


Slices = Iterator[tuple[int, Any, int]]  # the number of the first row, the rows, and the bytes they stand for


def _guarded(slices: Slices, part: FilePart) -> Slices:
    try:
        for number, rows, progress in slices:
            yield number, (rows.schema, rows.to_pydict()), progress
    except (pyarrow.ArrowException, OSError, EOFError, MemoryError, UnicodeDecodeError) as error:
        raise TokMapError(
            f"{part.file.name}: cannot be read as {part.format} ({error}). If it is truncated, fetch it again."
        ) from error


def _parquet_slices(stored: BinaryIO, part: FilePart, options: ReadOptions) -> Slices:
    # Unbuffered, a whole row group is read at once, and those can be gigabytes.
    file = pyarrow.parquet.ParquetFile(stored, pre_buffer=False, buffer_size=1 << 20)
    columns = _columns(file.schema_arrow.names, part, options)
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    first, stop = (len(groups) * index // part.count for index in (part.index, part.index + 1))
    number = sum(group.num_rows for group in groups[:first])
    for index in range(first, stop):
        count = _rows_per_batch(groups[index].num_rows, groups[index].total_byte_size)
        for rows in file.iter_batches(count, row_groups=[index], columns=columns, use_threads=False):
            yield number, rows, part.file.size * len(rows) // file.metadata.num_rows
            number += len(rows)


def _arrow_slices(stored: BinaryIO, part: FilePart, options: ReadOptions) -> Slices:
    stream = decompressed(stored, part.file.compression)
    magic = stream.read(6)
    is_file = magic == b"ARROW1"
    if not is_file and not magic.startswith(b"\xff" * 4):  # pyarrow would take these bytes for a length
        raise pyarrow.ArrowInvalid(f"it starts with {magic!r}")
    stream.seek(0)
    reader = (pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream)(stream)
    columns = _columns(reader.schema.names, part, options)
    number = 0
    for whole in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        count = _rows_per_batch(len(whole), whole.nbytes)
        for start in range(0, len(whole), count):
            rows = whole.slice(start, count)
            yield number + start, rows.select(columns), rows.nbytes
        number += len(whole)


def _rows_per_batch(rows: int, size: int) -> int:
    return min(max(BATCH_SIZE * rows // max(size, 1), 1), _MOST_ROWS)


def _columns(names: list[str], part: FilePart, options: ReadOptions) -> list[str]:
    """Only those that are needed, unless a function is to see the row."""

    def holding(field: str) -> list[str]:
        try:
            found = [look_up({name: name for name in names}, key) for key in (field, field.partition(".")[0])]
        except LookupError as error:
            raise TokMapError(f"{part.file.name}: {error}. Name it exactly.") from None
        return [name for name in found if name is not ABSENT][:1]

    columns = [name for field in options.fields for name in holding(field)]
    if not columns:
        raise no_field(part.file.name, options.fields, names)
    if isinstance(options.where, Where):
        columns += [name for field in options.where.columns for name in holding(field)]
    return names if callable(options.where) else list(dict.fromkeys(columns))
