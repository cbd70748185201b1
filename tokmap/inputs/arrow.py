"""Opening Parquet and Arrow files, for `build`, `convert` and `add_columns` alike.

pyarrow trusts a file: a wrong offset crashes the process, and a stream that is cut between two batches seems whole.
So every batch is checked before it is handed out, and a file must end as its format says.
"""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokmap.errors import TokMapError
from tokmap.inputs.arrow_values import check_buffers, decoded_size
from tokmap.inputs.content import Content, seekable

_PARQUET_MAGIC, _FILE_MAGIC = b"PAR1", b"ARROW1"  # each starts and ends a file
_MESSAGE_MAGIC = b"\xff" * 4  # starts each message of a stream
_END_MARKER_SIZE = 8
_LONGEST_FOOTER = 1 << 24  # bytes, with any indexes before it
_MOST_ROWS = 8192  # in a batch, however small the sizes in the metadata make them look
_FEW_ROWS = 128  # in a batch that is large enough at that


class NoEndMarker(TokMapError):
    """An Arrow stream stops after a whole batch, so the rows before that are sound. The message has no remedy."""


def table_in(content: Content, format: str) -> "TableFile":
    """The "parquet" or "arrow" file that an input holds, once it is decompressed."""
    has_footer = format == "parquet" or content.head.startswith(_FILE_MAGIC)  # only Arrow's stream format has none
    return open_table(content.file.name, format, content.head, seekable(content) if has_footer else content)


def open_table(name: str, format: str, head: bytes, stream: Any) -> "TableFile":
    """A "parquet" or "arrow" file that starts with `head`, from a stream at its first byte. `name` is for messages."""
    return ParquetFile(name, stream) if format == "parquet" else ArrowFile(name, head, stream)


class TableFile(ABC):
    """An open file of rows. It is read once, and any fault is a `TokMapError` that names it."""

    name: str
    format: str
    schema: Any
    first_row = 0  # the number of the first row that `batches` gives

    def batches(self, columns: list[str], size: int, most_rows: int = _MOST_ROWS) -> Iterator[Any]:
        """Record batches of these columns. Each has about `size` bytes at most, unless it is a single row."""
        with _errors(self.name, self.format):
            for batch in self._read(columns, size, most_rows):
                check_buffers(batch)
                count = min(_rows_in(size, len(batch), decoded_size(batch)), most_rows)
                yield from (batch.slice(start, count) for start in range(0, len(batch), count))

    @abstractmethod
    def _read(self, columns: list[str], size: int, most_rows: int) -> Iterator[Any]:
        """Unchecked batches, which may be larger."""


class ArrowFile(TableFile):
    """An Arrow file, in the stream format that `datasets` writes or in the file format that most other tools do."""

    format = "arrow"

    def __init__(self, name: str, head: bytes, stream: Any) -> None:
        with _errors(name, self.format):
            if not head.startswith((_FILE_MAGIC, _MESSAGE_MAGIC)):  # pyarrow would take it for a length
                raise ValueError(f"it starts with {head[:6]!r}")
            self.name, self._stream = name, stream
            self._reader = (pa.ipc.open_file if head.startswith(_FILE_MAGIC) else pa.ipc.open_stream)(stream)
            self.schema = _readable(self._reader.schema)

    def _read(self, columns: list[str], size: int, most_rows: int) -> Iterator[Any]:
        if isinstance(self._reader, pa.ipc.RecordBatchFileReader):
            yield from (self._reader.get_batch(at).select(columns) for at in range(self._reader.num_record_batches))
            _check_not_joined(self._stream, self._stream.tell(), _FILE_MAGIC)
            return
        rows, end = 0, self._stream.tell()
        for batch in self._reader:
            rows, end = rows + len(batch), self._stream.tell()
            yield batch.select(columns)
        has_marker = self._stream.tell() - end == _END_MARKER_SIZE
        if self._stream.read(1):
            raise ValueError(f"its stream ends after {rows:,} rows, and more bytes follow, as when files are joined")
        if not has_marker:
            raise NoEndMarker(
                f"{self.name}: does not end as an Arrow stream does. It has no end marker after its {rows:,} rows, "
                "so it is cut short, or its writer was never closed"
            )


class ParquetFile(TableFile):
    """A Parquet file, or after `narrow` some of its row groups."""

    format = "parquet"

    def __init__(self, name: str, stream: Any) -> None:
        with _errors(name, self.format):
            self.name, self._stream = name, stream
            self._metadata: Any = None  # the footer, which is parsed only at the first opening
            self._file = self._opened()
            self._metadata, self.schema = self._file.metadata, _readable(self._file.schema_arrow)
            self.num_rows: int = self._metadata.num_rows
            self._counts = [self._metadata.row_group(at).num_rows for at in range(self._metadata.num_row_groups)]
            if sum(self._counts) != self.num_rows or min(self._counts, default=0) < 0:
                raise ValueError(f"its row groups have {sum(self._counts):,} rows, not {self.num_rows:,}")
            self.row_groups = range(len(self._counts))

    def int96_columns(self) -> list[str]:
        """The dotted paths of the columns that hold Spark's old kind of timestamp."""
        return [leaf.path for leaf in self._metadata.schema if leaf.physical_type == "INT96"]

    def narrow(self, index: int, count: int) -> None:
        """Read only part `index` of `count` about equal runs of row groups."""
        self.row_groups = range(*(len(self._counts) * at // count for at in (index, index + 1)))
        self.first_row = sum(self._counts[: self.row_groups.start])

    def _opened(self, unit: str = "us", **options: Any) -> Any:
        return pq.ParquetFile(
            self._stream,
            metadata=self._metadata,
            pre_buffer=False,
            buffer_size=1 << 20,  # unbuffered, a whole row group is read at once, and those can be gigabytes
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
            coerce_int96_timestamp_unit=unit,
            **options,
        )

    def _read(self, columns: list[str], size: int, most_rows: int) -> Iterator[Any]:
        int96 = [path for path in self.int96_columns() if _is_in(path, columns)]
        last = max((group for group, count in enumerate(self._counts) if count), default=None)
        for group in self.row_groups:
            file = self._opened("ns") if int96 and self._needs_nanoseconds(group, int96) else self._file
            count, rows = min(self._rows_at_once(group, columns, size), most_rows), 0
            for batch in file.iter_batches(count, row_groups=[group], columns=columns, use_threads=False):
                rows += len(batch)
                yield batch
            if rows != self._counts[group]:
                raise ValueError(f"a row group has {rows:,} rows, and its footer says {self._counts[group]:,}")
            if group == last:
                _check_not_joined(self._stream, self._end_of(group, columns), _PARQUET_MAGIC)

    def _needs_nanoseconds(self, group: int, paths: list[str]) -> bool:
        """Whether these INT96 timestamps have nanoseconds, and can keep them.

        Arrow's nanoseconds wrap round outside the years 1677 to 2262. Its microseconds hold every date.
        """
        coarse, fine = (self._opened(unit).read_row_group(group, paths, use_threads=False) for unit in ("us", "ns"))
        try:
            return not coarse.cast(fine.schema).equals(fine)
        except pa.ArrowInvalid:
            return False

    def _rows_at_once(self, group: int, columns: list[str], size: int) -> int:
        """How many rows of a row group take about `size` bytes once they are decoded."""
        described = self._file.metadata.row_group(group)
        count = min(_rows_in(size, described.num_rows, described.total_byte_size), _MOST_ROWS)
        # That size is as encoded, and a dictionary holds a text once however many rows repeat it.
        texts = [
            leaf.path for leaf in self._metadata.schema if leaf.path in columns and leaf.physical_type == "BYTE_ARRAY"
        ]
        if not texts:
            return count
        if count < 16 * _FEW_ROWS:
            return min(count, _FEW_ROWS)
        # Some encodings cannot be read as a dictionary. Real damage is met again when the rows are read.
        with suppress(pa.ArrowException, OSError):
            probe = self._opened(read_dictionary=texts)
            for row in probe.iter_batches(1, row_groups=[group], columns=texts, use_threads=False):
                return min(count, _rows_in(size, 4, decoded_size(row)))
        return count

    def _end_of(self, group: int, columns: list[str]) -> int:
        """Where these columns of a row group end in the file. They must have been read already.

        If a column's entry in the footer is damaged, reading it is an error, but asking for it aborts the process.
        """
        described = self._metadata.row_group(group)
        chunks = [described.column(at) for at, leaf in enumerate(self._metadata.schema) if _is_in(leaf.path, columns)]
        ends = [(one.dictionary_page_offset or one.data_page_offset) + one.total_compressed_size for one in chunks]
        return max([0, *ends])


def _is_in(path: str, columns: list[str]) -> bool:
    """Whether the dotted path of a Parquet leaf is that of one of the columns, or lies inside one."""
    return any(f"{path}.".startswith(f"{name}.") for name in columns)


def _check_not_joined(stream: Any, end: int, magic: bytes) -> None:
    """Refuse files that were joined with `cat`, given the `end` of the last rows that were read.

    pyarrow would follow the last file's footer into the first file. If the two are laid out alike, that gives the first
    file's rows and no error. The sign is the `magic` that ends one file, followed by the one that starts the last.
    A sound file seldom has as many bytes past `end` as before it, and then nothing is read.
    """
    latest = stream.seek(0, io.SEEK_END) - end  # where the last file would start, if it had no footer
    earliest = max(end, latest - _LONGEST_FOOTER)
    if earliest < latest:
        stream.seek(earliest)
        if 2 * magic in stream.read(latest - earliest):
            raise ValueError("it is several files end to end, as when they are joined")


def _rows_in(size: int, rows: int, their_size: int) -> int:
    """How many rows fit in `size` bytes, if `rows` of them take `their_size`. At least one."""
    return max(size * rows // max(their_size, 1), 1)


def _readable(fields: Any) -> Any:
    """A schema, once its names have proved to be UTF-8. pyarrow decodes them only when they are used."""
    for field in fields:
        field.name.encode()
        _readable(map(field.type.field, range(field.type.num_fields)))
    return fields


@contextmanager
def _errors(name: str, format: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, MemoryError, OverflowError, ValueError, KeyError) as error:
        raise TokMapError(
            f"{name}: cannot be read as {format} ({str(error).strip()}). If it is cut or damaged, fetch it again."
        ) from error
