"""JSON that is not laid out in lines: an array of rows, or objects that take several lines each. It is streamed.

Rows are parsed by `json`, one at a time, so that they read exactly as in JSONL: with NaN and with lone surrogates,
which the streaming parsers refuse or change.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokmap.errors import TokMapError
from tokmap.inputs.content import Content
from tokmap.inputs.file import FilePart
from tokmap.sources.batch import BATCH_SIZE, Batch, Origin
from tokmap.sources.collector import Collector
from tokmap.sources.records import text_of
from tokmap.sources.source import ReadOptions

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_LOOKAHEAD = 16  # characters within which a value that is cut off fails to parse


def read_json(part: FilePart, content: Content, options: ReadOptions) -> Iterator[Batch]:
    collector = Collector(options, Origin(part.file.name), part.file)

    def batches() -> Iterator[Batch]:
        for number, row in json_rows(content, collector):
            (collector.add_text if isinstance(row, str) else collector.add_row)(row, number)
            if collector.is_full():
                yield collector.take(content.progress())

    return collector.all_of(batches(), content.progress)


def json_rows(content: Content, collector: Collector) -> Iterator[tuple[int, Any]]:
    """Each row with its number."""
    for number, (row, spelled) in enumerate(_Values(content, collector.options).rows()):
        if collector.has_good_bytes(spelled, number):
            yield number, row


class _Values:
    """A reader of the JSON values in a file, which parses them one at a time from a moving window of text."""

    def __init__(self, content: Content, options: ReadOptions) -> None:
        self._name, self._limit = content.file.name, options.limit
        self._stream = text_of(content, options)
        self._parse = json.JSONDecoder().raw_decode
        self._text, self._at = "", 0
        self._lines = self._rows = 0  # before `_text`, and before `_at`

    def rows(self) -> Iterator[tuple[Any, str]]:
        """Each with its JSON text. Files that were joined with `cat` hold several arrays."""
        while first := self._peek():
            if first != "[":
                yield self._value()
                continue
            self._at += 1
            while self._peek() != "]":
                yield self._value()
                if self._peek() == ",":
                    self._at += 1
                elif self._peek() != "]":
                    raise self._fault("expected , or ]" if self._peek() else "the array has no end", self._at)
            self._at += 1

    def _peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def _value(self) -> tuple[Any, str]:
        while True:
            try:
                value, end = self._parse(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.pos + _LOOKAHEAD > len(self._text) or error.msg.startswith("Unterminated")
                if not (is_cut and self._read_on()):
                    raise self._fault(error.msg, error.pos) from None
            except (ValueError, RecursionError) as error:
                raise self._fault(str(error), self._at) from None
            else:
                start, self._at, self._rows = self._at, end, self._rows + 1
                return value, self._text[start:end]

    def _read_on(self) -> bool:
        held = len(self._text) - self._at
        if held > self._limit:
            raise TokMapError(
                f"{self._name}, row {self._rows + 1}: is longer than the limit of {self._limit:,} bytes. If the rows "
                "lie inside it, take them out with: jq -c '.NAME[]'. Otherwise raise max_doc_bytes."
            )
        if more := self._stream(max(BATCH_SIZE, held)):
            self._lines += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fault(self, cause: str, at: int) -> TokMapError:
        """It cannot be skipped, since there is no telling where the next row starts."""
        line = self._lines + self._text.count("\n", 0, at) + 1
        return TokMapError(
            f"{self._name}, line {line}: is not valid JSON after {self._rows:,} rows ({cause}). Fix it, or if it is "
            "truncated, fetch it again."
        )
