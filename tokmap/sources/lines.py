"""The formats that have a document or a row on each line, or between separators: plain text and JSONL."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from jiter import from_json

from tokmap.inputs.content import Content
from tokmap.inputs.fields import ABSENT
from tokmap.inputs.file import FilePart
from tokmap.inputs.sniff import is_full_of_nuls
from tokmap.sources.batch import Batch
from tokmap.sources.collector import Collector
from tokmap.sources.records import NEWLINE, Records, separator_of
from tokmap.sources.source import ReadOptions

_BLANK_LINES = re.compile(r"\n(?:[^\S\n]*\n)+")


def _read(
    part: FilePart, content: Content, options: ReadOptions, add: Callable[[Collector, Records, list[bytes]], None]
) -> Iterator[Batch]:
    records = Records(part, content, options)
    collector = Collector(options, records.origin, part.file)

    def batches() -> Iterator[Batch]:
        for some in records:
            if some is None:
                collector.reject_long(records.line)
            else:
                add(collector, records, some)
            yield collector.take(content.progress())

    # A few rows of a large file say nothing of its fields.
    return collector.all_of(batches(), content.progress, None if part.index else 1 if part.count == 1 else 1000)


def read_text(part: FilePart, content: Content, options: ReadOptions) -> Iterator[Batch]:
    by_line = separator_of("text", options) == NEWLINE

    def add(collector: Collector, records: Records, some: list[bytes]) -> None:
        if by_line and b"\0" not in b"".join(some):
            try:
                texts = [*map(bytes.decode, some)]
            except UnicodeDecodeError:
                pass  # the loop below finds the line
            else:
                collector.add_texts(texts if options.docs == "raw-lines" else [*map(str.strip, texts)], records.line)
                return
        line = records.line
        for record in some:
            try:
                _add_record(collector, record.decode(), line)
            except UnicodeDecodeError as error:
                collector.reject_bytes(line + record.count(NEWLINE, 0, error.start), error)
            line += records.lines_in(record)

    return _read(part, content, options, add)


def _add_record(collector: Collector, text: str, line: int) -> None:
    options = collector.options
    if is_full_of_nuls(text):
        line += text.count("\n", 0, text.index("\0"))
        collector.reject(
            line, "bad bytes", "is full of NUL bytes, as a crash or a failed copy leaves", "Fetch it again"
        )
    elif options.docs in ("files", "raw-lines") and not options.separator:
        collector.add_text(text, line)
    else:
        end = 0
        for piece in _BLANK_LINES.split(text) if options.docs == "paragraphs" else [text]:
            document = piece.strip()
            start = text.index(document, end)  # a document's line is that of its first word
            line += text.count("\n", end, start)
            if document or options.docs != "paragraphs":
                collector.add_text(document, line)
            line, end = line + document.count("\n"), start + len(document)


def read_jsonl(part: FilePart, content: Content, options: ReadOptions) -> Iterator[Batch]:
    def add(collector: Collector, records: Records, some: list[bytes]) -> None:
        for number, line in enumerate(some, records.line):
            try:
                row = from_json(line)
            except ValueError:
                row = _parse_leniently(line, number, collector)
            if row is not ABSENT:
                collector.add_row(row, number)

    return _read(part, content, options, add)


def jsonl_rows(records: Records, collector: Collector) -> Iterator[tuple[int, Any]]:
    """Each row with the number of its line. `read_jsonl` has the same loop inline, for speed."""
    for some in records:
        if some is None:
            collector.reject_long(records.line)
        for number, line in enumerate(some or (), records.line):
            try:
                yield number, from_json(line)
            except ValueError:
                if (row := _parse_leniently(line, number, collector)) is not ABSENT:
                    yield number, row


def _parse_leniently(line: bytes, number: int, collector: Collector) -> Any:
    """The standard parser is slower, but takes lone surrogates, which real files hold."""
    try:
        text = line.decode("utf-8-sig")  # files joined with `cat` have byte order marks inside
        if text.strip():
            return json.loads(text)
    except UnicodeDecodeError as error:
        collector.reject_bytes(number, error)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        cause = "it is full of NUL bytes" if is_full_of_nuls(text) else cause
        collector.reject(number, "broken", f"is not valid JSON ({cause})", "Put one whole object on each line")
    return ABSENT
