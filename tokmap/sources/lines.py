"""The formats that are made of lines: plain text, JSONL and CSV."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from jiter import from_json

from tokmap.errors import TokMapError
from tokmap.sources.batch import BATCH_SIZE, DOCUMENT_COST, Batch
from tokmap.sources.collector import Collector
from tokmap.sources.fields import ABSENT, look_up, no_field
from tokmap.sources.records import NEWLINE, FilePart, Records, separator_of
from tokmap.sources.source import ReadOptions

_BLANK_LINES = re.compile(r"\n(?:[^\S\n]*\n)+")
_DELIMITERS = ",;\t|"
_HEADER_LINES = 20  # a spreadsheet's export can have a title above its header


def _read(
    part: FilePart, options: ReadOptions, add: Callable[[Collector, Records, list[bytes]], None]
) -> Iterator[Batch]:
    records = Records(part, options)
    collector = Collector(options, records.origin)
    try:
        for some in records:
            if some is None:
                collector.reject_long(records.line)
            else:
                add(collector, records, some)
            yield collector.take(records.progress())
    except TokMapError:
        yield collector.take()  # the rows before the fault
        raise
    if part.index == 0:
        collector.check_fields(min_rows=1 if part.count == 1 else 1000)


def read_text(part: FilePart, options: ReadOptions) -> Iterator[Batch]:
    by_line = separator_of("text", options) == NEWLINE

    def documents(record: bytes) -> list[str]:
        text = record.decode()
        if options.docs == "paragraphs":
            return [*filter(None, map(str.strip, _BLANK_LINES.split(text)))]
        return [text.strip() if options.docs == "lines" or options.separator else text]

    def add(collector: Collector, records: Records, some: list[bytes]) -> None:
        if by_line:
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
                collector.add_texts(documents(record), line)
            except UnicodeDecodeError as error:
                collector.reject_bytes(line + record.count(NEWLINE, 0, error.start), error)
            line += records.lines_in(record)

    return _read(part, options, add)


def read_jsonl(part: FilePart, options: ReadOptions) -> Iterator[Batch]:
    def add(collector: Collector, records: Records, some: list[bytes]) -> None:
        for number, line in enumerate(some, records.line):
            try:
                row = from_json(line)
            except ValueError:
                row = _parse_leniently(line, number, collector)
            if type(row) is list or (row is ABSENT and line.strip() == b"["):
                _refuse_array(part, number, collector)
            if row is not ABSENT:
                collector.add_row(row, number)

    return _read(part, options, add)


def _parse_leniently(line: bytes, number: int, collector: Collector) -> Any:
    """The standard parser is slower, but takes lone surrogates, which real files hold."""
    try:
        text = line.decode("utf-8-sig")  # files joined with `cat` have byte order marks inside
        if text.strip() and (number or text.strip() != "["):
            return json.loads(text)
    except UnicodeDecodeError as error:
        collector.reject_bytes(number, error)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        collector.reject(number, "broken", f"is not valid JSON ({cause})", "Put one whole object on each line")
    return ABSENT


def _refuse_array(part: FilePart, number: int, collector: Collector) -> None:
    if number == 0 and part.index == 0:
        raise TokMapError(
            f"{collector.place(0)}: holds a JSON array, not one object on each line. "
            "Convert it with: jq -c '.[]' in.json > out.jsonl"
        )


def read_csv(part: FilePart, options: ReadOptions) -> Iterator[Batch]:
    records = Records(part, options)
    collector = Collector(options, records.origin)
    csv.field_size_limit(max(csv.field_size_limit(), min(2 * options.limit, 2**31 - 1)))
    lines = _decoded_lines(records)
    head = [line for _, line in zip(range(_HEADER_LINES), lines, strict=False)]
    if not "".join(head).strip():
        return
    skipped, delimiter, is_spaced = _find_header(head, part, options)
    rows = csv.reader(chain(head[skipped:], lines), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    size = 0
    try:
        names = next(rows)
        while True:
            number = skipped + rows.line_num
            try:
                cells = next(rows)
            except StopIteration:
                break
            except csv.Error as error:
                cause = f"is not valid CSV with the delimiter {delimiter!r} ({error})"
                collector.reject(number, "broken", cause, "Check its quotes and the delimiter")
                continue
            _add_cells(collector, names, cells, number, delimiter)
            size += sum(map(len, cells)) + DOCUMENT_COST
            if size >= BATCH_SIZE:
                yield collector.take(records.progress())
                size = 0
    except csv.Error as error:
        raise TokMapError(f"{records.origin.place(skipped)}: the header is not valid CSV ({error}). Mend it.") from None
    except TokMapError:
        yield collector.take()
        raise
    yield collector.take(records.progress())
    collector.check_fields()


def _decoded_lines(records: Records) -> Iterator[str]:
    for some in records:
        if some is None:  # it cannot be skipped: there is no telling where its quotes end
            raise TokMapError(f"{records.origin.place(records.line)}: is longer than max_doc_bytes. Raise that limit.")
        for line in some:
            yield line.decode(errors="surrogateescape")  # bad bytes are judged a row at a time


def _add_cells(collector: Collector, names: list[str], cells: list[str], number: int, delimiter: str) -> None:
    if not any(map(str.strip, cells)):  # a blank line, or a spreadsheet's empty row
        return
    try:
        for cell in cells:
            if not cell.isascii():
                cell.encode(errors="surrogateescape").decode()
    except UnicodeDecodeError as error:
        collector.reject_bytes(number, error)
        return
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        cause = f"has {len(cells)} cells, but the header has {len(names)} with the delimiter {delimiter!r}"
        collector.reject(number, "broken", cause, "Quote the text, or give the right delimiter")
    else:
        collector.add_row(dict(zip(names, cells, strict=False)), number)


def _find_header(head: list[str], part: FilePart, options: ReadOptions) -> tuple[int, str, bool]:
    """The line that names the field, the delimiter with which it does, and whether a space follows each."""
    delimiters = options.delimiter or ("\t" if "tsv" in part.file.extensions else ",") + _DELIMITERS
    widest: list[str] = []
    for number, line in enumerate(head):
        place = f"{part.file.name}, line {number + 1}"
        try:
            readings = {one: next(csv.reader([line], delimiter=one, skipinitialspace=True), []) for one in delimiters}
            for delimiter, names in readings.items():
                named = [field for field in options.fields if look_up(dict.fromkeys(names), field) is not ABSENT]
                # Only a narrower line can be a title. After a wider one, this is a row that holds the word.
                if named and sum(map(bool, names)) > len(widest):
                    if any(names.count(field) > 1 for field in named):
                        raise LookupError(f"two columns are called {named[0]!r}")
                    return number, delimiter, line.count(f"{delimiter} ") == len(names) - 1 > 0
        except (csv.Error, LookupError) as error:
            raise TokMapError(f"{place}: {error}. Mend the header.") from None
        widest = max(widest, *([*filter(None, names)] for names in readings.values()), key=len)
    if re.search("[\udc80-\udcff]", head[0]):
        raise TokMapError(f"{part.file.name}, line 1: is not UTF-8. Give its encoding, such as --encoding utf-16.")
    raise no_field(f"{part.file.name}, line 1", options.fields, widest)
