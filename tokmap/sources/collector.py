"""From rows to documents: choosing the field, filtering, and dealing with bad rows. Every format uses it."""

from collections.abc import Callable, Mapping
from itertools import compress, count
from typing import Any

from tokmap.errors import TokMapError
from tokmap.sources.batch import Batch, Origin
from tokmap.sources.fields import ABSENT, look_up, names_in, no_field
from tokmap.sources.source import ReadOptions
from tokmap.sources.where import Unreadable, Where

SKIP = 'pass on_error="skip" (--on-error skip)'
_PATIENCE = 100_000  # rows after which a field that none has had is taken to be misnamed


class Collector:
    def __init__(self, options: ReadOptions, origin: Origin | Callable[[int], str]) -> None:
        self.options = options
        self.origin = origin if isinstance(origin, Origin) else Origin(origin(0).removesuffix(", row 1"))
        self.place = self.origin.place
        self._batch = Batch(origins=[(0, self.origin)])
        self._rows = 0
        self._first: tuple[int, list[str]] = (0, [])  # the first row's number and fields
        self._seen_text = False
        self._where = options.where
        self._unseen = list(options.where.columns) if isinstance(options.where, Where) else []

    def stored_as(self, schema: Any) -> None:
        """The rows come from a table of this Arrow schema."""
        if isinstance(self._where, Where):
            self._where = self._where.stored_as(schema)

    def take(self, progress: int = 0) -> Batch:
        """What has been collected since the last call."""
        batch, self._batch = self._batch, Batch(origins=[(0, self.origin)])
        batch.progress = progress
        return batch

    def add_row(self, row: Any, number: int) -> None:
        if not isinstance(row, dict | Mapping):
            self.reject(number, "broken", f"is {row!r:.40}, not a row with fields", "Mend it")
            return
        if not self._rows:
            self._first = number, names_in(row)
        self._rows += 1
        if self._rows == _PATIENCE:
            self.check_fields()
        where = self._where
        try:
            text = self._text_of(row)
            if self._unseen:
                self._unseen = [name for name in self._unseen if look_up(row, name) is ABSENT]
            passes = isinstance(where, Where) and where.passes(row)
        except LookupError as error:
            raise TokMapError(f"{self.place(number)}: {error}. Name it exactly.") from None
        except Unreadable as fault:
            self.reject(number, "broken", fault.cause, fault.remedy)
            return
        if not isinstance(where, Where):
            passes = where is None or bool(where(row))
        if passes:
            self._add(text, number)
        else:
            self._batch.skip("filtered")

    def add_text(self, text: Any, number: int) -> None:
        """Add a row that is nothing but its text."""
        if self.options.where is None:
            self._add(text, number)
        else:
            self.add_row({self.options.fields[0]: text}, number)

    def add_texts(self, texts: list[Any], first: int) -> None:
        options, batch = self.options, self._batch
        is_plain = options.where is None and not options.skip_blank and set(map(type, texts)) == {str}
        if not is_plain or 4 * max(map(len, texts)) > options.limit:
            for number, text in enumerate(texts, first):
                self.add_text(text, number)
        else:  # the usual case, without a step of Python for each text
            if "" in texts:
                empty = (at for at, text in enumerate(texts) if not text)
                batch.skips += [(len(batch.texts) + at - seen, "empty") for seen, at in enumerate(empty)]
            batch.texts += filter(None, texts)
            batch.numbers += compress(count(first), texts)

    def reject(self, number: int, reason: str, cause: str, remedy: str) -> None:
        if not self.options.skip_errors:
            raise TokMapError(f"{self.place(number)}: {cause}. {remedy}, or {SKIP}.")
        self._batch.skip(reason)

    def reject_long(self, number: int) -> None:
        self.reject(
            number,
            "too long",
            f"is longer than the limit of {self.options.limit:,} bytes",
            'Cut text files with docs="lines", "paragraphs" or a separator, raise max_doc_bytes',
        )

    def reject_bytes(self, number: int, error: UnicodeDecodeError) -> None:
        cause = f"is not valid {self.options.encoding or 'UTF-8'} (byte 0x{error.object[error.start]:02x})"
        self.reject(number, "bad bytes", cause, "Give the file's real encoding, such as --encoding cp1252 or utf-16")

    def check_fields(self, min_rows: int = 1) -> None:
        """Stop if no row so far had the field for the text, or the one that `where` tests."""
        if self._rows >= min_rows and not self.options.skip_errors:
            number, found = self._first
            if not self._seen_text:
                raise no_field(self.place(number), self.options.fields, found)
            if self._unseen:
                raise no_field(self.place(number), self._unseen[:1], found, "Fix the where test.")

    def _text_of(self, row: Mapping[Any, Any]) -> Any:
        text = None
        for field in self.options.fields:
            value = look_up(row, field)
            if value is not ABSENT:
                self._seen_text = True
                if value is not None and value != "":
                    return value
                text = value
        return text

    def _add(self, text: Any, number: int) -> None:
        limit = self.options.limit
        if text is None or text != text:  # pandas writes a missing text as NaN
            self._batch.skip("missing")
        elif not isinstance(text, str):
            self.reject(number, "broken", f"its text is {text!r:.40}, which is not a string", "Check the field")
        elif not text or (self.options.skip_blank and text.isspace()):
            self._batch.skip("empty")
        elif 4 * len(text) > limit and len(text.encode(errors="replace")) > limit:
            self.reject_long(number)
        else:
            self._batch.texts.append(text)
            self._batch.numbers.append(number)
