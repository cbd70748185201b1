"""Cutting a text file, or one part of it, into records: lines, or whatever lies between separators."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tokmap.errors import TokMapError
from tokmap.inputs.content import Content
from tokmap.inputs.file import FilePart
from tokmap.inputs.opening import open_stored
from tokmap.sources.batch import BATCH_SIZE, Origin
from tokmap.sources.source import ReadOptions

NEWLINE, BLANK_LINE = b"\n", b"\n\n"
_AS_STORED = {NEWLINE: rb"\n", BLANK_LINE: rb"\n\r?\n"}


def separator_of(format: str, options: ReadOptions) -> bytes | None:
    """What ends a record. None if the whole file is one."""
    if format != "text" or options.docs in ("lines", "raw-lines"):
        return NEWLINE
    if options.separator:
        return _unix(options.separator.encode(errors="replace"))
    return BLANK_LINE if options.docs == "paragraphs" else None


def can_start_anywhere(separator: bytes | None) -> bool:
    """Whether a separator that is found in the middle of a file is sure to end a record."""
    if separator is None or separator in _AS_STORED:
        return separator is not None
    overlaps_itself = any(separator.startswith(separator[at:]) for at in range(1, len(separator)))
    return NEWLINE not in separator and not overlaps_itself


def text_of(content: Content, options: ReadOptions) -> Callable[[int], str]:
    """A function that reads so many characters. A bad byte becomes a surrogate, to be reported with its row."""
    binary: Any = content
    stream = io.TextIOWrapper(binary, options.encoding or "utf-8", errors="surrogateescape", newline="")

    def read(size: int) -> str:
        try:
            return stream.read(size)
        except UnicodeError as error:
            raise TokMapError(
                f"{content.file.name}: cannot be read{content.place} ({error}). Check the encoding."
            ) from error

    return read


class Records:
    """The records of a part, in UTF-8 with Unix line ends. Lines keep their newline; other separators go."""

    def __init__(self, part: FilePart, content: Content, options: ReadOptions) -> None:
        self._part, self._content, self._options = part, content, options
        self._separator = separator_of(part.format, options)
        self.line = 0  # of the first record in the list that was yielded last, counted within the part
        self.origin = Origin(
            part.file.name,
            "line" if self._separator else None,
            partial(lines_before, part, options) if part.index else None,
        )

    def __iter__(self) -> Iterator[list[bytes] | None]:
        """Lists of records. None stands for one that passed the limit, as soon as it does."""
        separator, limit = self._separator, self._options.limit
        pending, dropping = b"", False
        for chunk in self._chunks():
            if separator == NEWLINE:
                records = io.BytesIO(chunk).readlines()  # several times faster than split on long lines
                records[0] = pending + records[0]
                pending = b"" if chunk.endswith(NEWLINE) else records.pop()
            else:
                *records, pending = (pending + chunk).split(separator) if separator else [pending + chunk]
            if dropping and records:
                self._count(records[:1])
                records, dropping = records[1:], False
            if records:
                yield records
                self._count(records)
            if len(pending) > limit + len(separator or b""):
                if not dropping:
                    yield None
                if separator is None:
                    return
                kept = pending[len(pending) + 1 - len(separator) :]  # may be the start of a separator
                self.line += pending.count(NEWLINE) - kept.count(NEWLINE)
                pending, dropping = kept, True
        self.origin.length = self.line + pending.count(NEWLINE)
        if not dropping and (pending or separator is None):
            yield [pending]

    def lines_in(self, record: bytes) -> int:
        """How far the record and its separator advance the line number."""
        if self._separator == NEWLINE:
            return 1
        return record.count(NEWLINE) + (self._separator or b"").count(NEWLINE)

    def _count(self, records: list[bytes]) -> None:
        self.line += len(records) if self._separator == NEWLINE else sum(map(self.lines_in, records))

    def _chunks(self) -> Iterator[bytes]:
        """Never empty, and never cut inside a CRLF."""
        held, is_start = b"", self._part.index == 0
        for chunk in self._utf8():
            chunk = held + (chunk.removeprefix(codecs.BOM_UTF8) if is_start else chunk)
            chunk, held, is_start = (chunk[:-1], b"\r", False) if chunk.endswith(b"\r") else (chunk, b"", False)
            if chunk:
                yield _unix(chunk)
        if held:
            yield NEWLINE

    def _utf8(self) -> Iterator[bytes]:
        part, content = self._part, self._content
        end, is_cut = None, True
        if part.count > 1:
            start, _ = self.edge(part.index)
            end, is_cut = self.edge(part.index + 1)
            content.start_at(start)
            if self._options.is_sample and part.index:
                self.origin.name, self.origin.lines_before = f"{part.file.name} from byte {start:,}", None
        read_text = text_of(content, self._options) if self._options.encoding else None
        while True:
            content.place = f" at or after line {self.line + 1}"
            size = BATCH_SIZE if end is None else max(min(BATCH_SIZE, end - content.tell()), 0)
            if not (chunk := read_text(size).encode(errors="surrogatepass") if read_text else content.read(size)):
                break
            yield chunk
        if not is_cut:  # usually a record has been refused by now, with its line
            raise TokMapError(
                f"{part.file.name}: no document ends within the limit of {self._options.limit:,} bytes "
                f"before byte {end:,}. Check docs and separator, or raise max_doc_bytes."
            )

    def edge(self, index: int) -> tuple[int, bool]:
        """Where a part starts, which is after the first separator from its even share on, and whether it does."""
        file, count = self._part.file, self._part.count
        if index in (0, count) or self._separator is None:
            return file.size if index else 0, True
        pattern = re.compile(_AS_STORED.get(self._separator) or re.escape(self._separator))
        first = position = file.size * index // count
        window = 1 << 16
        while position < file.size:
            self._content.seek(position)
            if match := pattern.search(self._content.read(window + len(self._separator) + 1)):
                return position + match.end(), True
            position += window
            # Scanning on would cost every part the whole file, only for the first part to refuse it.
            if position - first > self._options.limit + BATCH_SIZE and not self._options.skip_errors:
                return position, False
        return file.size, True


def _unix(data: bytes) -> bytes:
    return data.replace(b"\r\n", NEWLINE).replace(b"\r", NEWLINE) if b"\r" in data else data


def lines_before(part: FilePart, options: ReadOptions) -> int:
    """It reads the file up to the part."""
    with open_stored(part.file) as stored:
        start, _ = Records(part, Content(part.file, stored), options).edge(part.index)
        stored.seek(0)
        return sum(stored.read(min(BATCH_SIZE, start - at)).count(NEWLINE) for at in range(0, start, BATCH_SIZE))
