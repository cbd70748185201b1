"""CSV and TSV files: finding the header, and telling quotes that enclose a cell from quotes that are text."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from tokmap.errors import TokMapError
from tokmap.inputs.content import Content
from tokmap.inputs.fields import ABSENT, look_up, no_field
from tokmap.inputs.file import FilePart
from tokmap.inputs.sniff import is_full_of_nuls
from tokmap.sources.batch import Batch
from tokmap.sources.collector import CHAT_REMEDY, Collector
from tokmap.sources.records import Records
from tokmap.sources.source import ReadOptions

_DELIMITERS = ",;\t|"
_HEADER_LINES = 20  # a spreadsheet's export can have a title above its header
_CHOOSE = 'If its quotes are part of the text, pass quoting="none" (--quoting none), and otherwise quoting="standard"'
_QUOTED_CELL = re.compile(r'(?:^|(?<=\t))"((?:[^"]|"")*)"(?=\t|$)')


class _Header(NamedTuple):
    """Where a file's header row is, and what separates its cells."""

    line: int
    delimiter: str
    is_spaced: bool  # a space follows each delimiter


class _Lines:
    """The lines of a file. Those of the row being read are kept, and can be put back."""

    def __init__(self, records: Records) -> None:
        self._records, self._waiting = records, deque[str]()
        self._lists = iter(records)
        self.number = 0  # of the row's first line
        self.row: list[str] = []

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if not self._waiting:
            some = next(self._lists)
            if some is None:  # it cannot be skipped: there is no telling where its quotes end
                place = self._records.origin.place(self._records.line)
                raise TokMapError(f"{place}: is longer than max_doc_bytes. Raise that limit.")
            self._waiting.extend(line.decode(errors="surrogateescape") for line in some)
        self.row.append(self._waiting.popleft())
        return self.row[-1]

    def start_row(self, keeping: int | None = None) -> None:
        """With `keeping`, the row before ends after so many of its lines."""
        keeping = len(self.row) if keeping is None else keeping
        self._waiting.extendleft(reversed(self.row[keeping:]))
        self.number, self.row = self.number + keeping, []


def read_csv(part: FilePart, content: Content, options: ReadOptions) -> Iterator[Batch]:
    records = Records(part, content, options)
    collector = Collector(options, records.origin, part.file)

    def batches() -> Iterator[Batch]:
        for number, row in csv_rows(part, records, collector):
            collector.add_row(row, number)
            if collector.is_full():
                yield collector.take(content.progress())

    return collector.all_of(batches(), content.progress)


def csv_rows(
    part: FilePart, records: Records, collector: Collector, is_table: bool = False
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with the number of its line. If it `is_table`, every column is wanted, and no field must be there."""
    options, lines = collector.options, _Lines(records)
    csv.field_size_limit(max(csv.field_size_limit(), min(2 * options.limit, 2**31 - 1)))
    head = list(islice(lines, _HEADER_LINES))
    if "".join(head).strip():
        header = _find_header(head, part, options, is_table)
        lines.start_row(keeping=header.line)
        yield from ((lines.number, row) for row in _rows(lines, header, collector))


def _rows(lines: _Lines, header: _Header, collector: Collector) -> Iterator[dict[str, str]]:
    options, delimiter = collector.options, header.delimiter
    reader = _reader(lines, delimiter, options, skipinitialspace=header.is_spaced, strict=True)
    try:
        names = next(reader)
    except csv.Error as error:
        raise TokMapError(f"{collector.place(header.line)}: the header is not valid CSV ({error}). Fix it.") from None
    # Many programs write a TSV with no quoting at all, and nothing in the file says so.
    doubt = _Doubt(collector, lines) if delimiter == "\t" and options.quoting is None else None
    while True:
        lines.start_row()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if doubt:
                raise doubt.refusal("has a quote that does not enclose a cell") from None
            cause = f"is not valid CSV with the delimiter {delimiter!r} ({error})"
            collector.reject(lines.number, "broken", cause, 'Check its quotes and the delimiter, try quoting="none"')
            lines.start_row(keeping=1)  # a stray quote must not take the rows after it along
            continue
        spelled = "".join(lines.row)
        if doubt and '"' in spelled:
            doubt.check(spelled, len(names))
        if not any(map(str.strip, cells)) or not collector.has_good_bytes(spelled, lines.number):
            continue
        if is_full_of_nuls(spelled):
            collector.reject(lines.number, "bad bytes", "is full of NUL bytes", "Fetch the file again")
        elif again := _header_again(cells, names):
            names = again
            collector.skip("header")
        elif any(cells[len(names) :]) or any(names[len(cells) :]):
            cause = f"has {len(cells)} cells, but the header has {len(names)} with the delimiter {delimiter!r}"
            remedy = "give the right delimiter" if names[1:] else "give a delimiter that it lacks, such as ';'"
            collector.reject(lines.number, "broken", cause, f"Quote the text, {remedy}")
        else:
            yield dict(zip(names, cells, strict=False))


def _header_again(cells: list[str], names: list[str]) -> list[str] | None:
    """Files that were joined with `cat` repeat the header, with its byte order mark and perhaps in another order."""
    first = cells[0].removeprefix("\ufeff").strip('"') if cells[0].startswith("\ufeff") else cells[0]
    if first not in names or (len(names) == 1 and first is cells[0]):  # one column may well hold its own name
        return None
    return [first, *cells[1:]] if sorted([first, *cells[1:]]) == sorted(names) else None


class _Doubt:
    """Watches a TSV that is read with quoting for signs that it was written without."""

    def __init__(self, collector: Collector, lines: _Lines) -> None:
        self._collector, self._lines = collector, lines
        self._quotes_all = '"' in lines.row[0]
        self._has_enclosed = self._has_bare = False
        self._noted: set[str] = set()

    def check(self, spelled: str, width: int) -> None:
        lines = self._lines.row
        if len(lines) > 1 and width > 1 and all(line.count("\t") == width - 1 for line in lines if line.strip()):
            # Rows have their ids and numbers in the same columns.
            shapes = {tuple(map(_is_key, line.split("\t"))) for line in lines if line.strip()}
            if len(shapes) == 1 and (any(*shapes) or len(lines) > 2):
                raise self.refusal(f"has a quote that would join {len(lines):,} lines, each of which looks like a row")
            self._note("a quote joined lines that could each be a row")
        enclosed = _QUOTED_CELL.findall(spelled)
        self._has_enclosed |= bool(enclosed)
        self._has_bare |= '"' in _QUOTED_CELL.sub("", spelled)
        if self._has_enclosed and self._has_bare:
            raise self.refusal("by here, quotes have both enclosed a cell and stood bare inside one")
        if not self._quotes_all and any(cell and not re.search('["\t\n]', cell) for cell in enclosed):
            self._note("the quotes around a cell were dropped")

    def _note(self, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            self._collector.note(
                f"{self._collector.place(self._lines.number)}: {what}, and perhaps later too. {_CHOOSE}"
            )

    def refusal(self, cause: str) -> TokMapError:
        return TokMapError(f"{self._collector.place(self._lines.number)}: {cause}. {_CHOOSE}.")


def _is_key(cell: str) -> bool:
    return re.fullmatch(r"\S*\d\S*\n?", cell[:100]) is not None


def _reader(lines: Any, delimiter: str, options: ReadOptions, **dialect: Any) -> Iterator[list[str]]:
    if options.quoting == "none":
        dialect["quoting"] = csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, **dialect)


def _find_header(head: list[str], part: FilePart, options: ReadOptions, is_table: bool) -> _Header:
    """The first line that names the field and has only titles above it. Failing that, a table's first line."""
    delimiters = options.delimiter or ("\t" if "tsv" in part.file.extensions else ",") + _DELIMITERS
    wanted = options.text_fields
    above: list[tuple[list[str], bool]] = []  # every reading of the earlier lines, and whether it is spaced
    first = None
    for number, line in enumerate(head):
        try:
            readings = {one: next(_reader([line], one, options, skipinitialspace=True), []) for one in delimiters}
            spaced = {one: line.count(f"{one} ") == len(readings[one]) - 1 > 0 for one in delimiters}
            for delimiter, names in readings.items():
                named = [field for field in wanted if look_up(dict.fromkeys(names), field) is not ABSENT]
                width = sum(map(bool, names))
                # A title is narrower, or is prose with commas in it. Otherwise this is a row that holds the word.
                if named and all(len(cells) < width or (is_so and not spaced[delimiter]) for cells, is_so in above):
                    _check_distinct(names, names if is_table else named)
                    return _Header(number, delimiter, spaced[delimiter])
            widest = max(readings, key=lambda one: len(readings[one]))
            if is_table and not first and any(map(str.strip, readings[widest])):
                _check_distinct(readings[widest], readings[widest])
                first = _Header(number, widest, spaced[widest])
        except (csv.Error, LookupError) as error:
            raise TokMapError(f"{part.file.name}, line {number + 1}: {error}. Fix the header.") from None
        above += [([*filter(None, names)], spaced[one]) for one, names in readings.items()]
    if first:
        return first
    if re.search("[\udc80-\udcff]", head[0]):
        raise TokMapError(f"{part.file.name}, line 1: is not UTF-8. Give its encoding, such as --encoding cp1252.")
    found = max((cells for cells, _ in above), key=len)
    raise no_field(f"{part.file.name}, line 1", wanted, found, CHAT_REMEDY if options.chat else "")


def _check_distinct(names: list[str], wanted: list[str]) -> None:
    if repeated := [name for name in wanted if name and names.count(name) > 1]:
        raise LookupError(f"two columns are called {repeated[0]!r}")
