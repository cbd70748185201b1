"""From rows to documents: choosing the field, filtering, and dealing with bad rows. Every format uses it."""

from collections.abc import Callable, Iterator, Mapping
from itertools import compress, count
from typing import Any

from tokmap.conversation import BrokenRow
from tokmap.errors import TokMapError
from tokmap.inputs.fields import ABSENT, look_up, names_in, no_field
from tokmap.inputs.file import InputFile, partition_values
from tokmap.sources.batch import BATCH_SIZE, DOCUMENT_COST, Batch, Origin
from tokmap.sources.chat import ChatFields
from tokmap.sources.source import ReadOptions
from tokmap.sources.struct_nulls import JsonPlaces, json_places, without_struct_nulls
from tokmap.where import Unreadable, Where

SKIP = 'pass on_error="skip" (--on-error skip)'
CHAT_REMEDY = (
    'A chat row has messages, "prompt" and "completion", or "instruction" and "output". For other names, pass '
    "--field NAME for its messages, or --field user=NAME --field assistant=NAME."
)
_PATIENCE = 100_000  # rows after which a field that none has had is taken to be misnamed
_SEPARATORS = ("<|endoftext|>", "<|end_of_text|>")  # corpora are published with these, whatever the tokenizer
_MANY = 10  # separators in one document
_LONG = 500_000  # characters from which a row's text is searched for them


class Collector:
    """Gathers the rows of one input into batches of texts. A format's reader hands it each row."""

    def __init__(self, options: ReadOptions, origin: Origin, file: InputFile | None = None) -> None:
        self.options, self.origin, self.place = options, origin, origin.place
        self._batch = Batch(origins=[(0, origin)])
        self._rows = self._size = 0
        self._first: tuple[int, list[str]] = (0, [])  # the first row's number and fields
        self._seen_text = self._has_noted_separator = False
        self.json_places: JsonPlaces | None = None  # set if the rows are chats from a table or a dataset
        self._where = options.where
        self._unseen = list(options.where.columns) if isinstance(options.where, Where) else []
        self._unkept = list(options.keep)
        self._unmapped = list(options.fields) if options.chat and options.chat.mapping else []
        self.needs_rows = options.where is not None or bool(options.keep or options.train_on)
        self._partition = partition_values(file.path) if file and self.needs_rows else {}

    def stored_as(self, schema: Any) -> None:
        """The rows come from a table of this Arrow schema."""
        if self.options.chat:
            self.json_places = json_places(schema)
        if isinstance(self._where, Where):
            self._where = self._where.stored_as(schema)

    def take(self, progress: int = 0) -> Batch:
        """What has been collected since the last call."""
        if self._batch.texts and not self._has_noted_separator and not self.options.train_on:
            self._notice_separators()
        batch, self._batch = self._batch, Batch(origins=[(0, self.origin)])
        batch.progress, self._size = progress, 0
        return batch

    def is_full(self) -> bool:
        """Whether the rows that were added one by one are worth a batch."""
        return self._size + DOCUMENT_COST * (len(self._batch.texts) + len(self._batch.skips)) >= BATCH_SIZE // 2

    def all_of(
        self, batches: Iterator[Batch], progress: Callable[[], int] = int, min_rows: int | None = 1
    ) -> Iterator[Batch]:
        """A reader's batches, and what it left uncollected at its end or at a fault.

        After `min_rows` rows, a field that none had is taken to be misnamed.
        """
        try:
            yield from batches
        except Exception:
            yield self.take()
            raise
        is_enough = min_rows is not None and self._rows >= min_rows
        if is_enough and self._unkept:
            self.note(f"{self.origin.name}: no row has {', '.join(map(repr, self._unkept))}, so keep stores nulls")
        if is_enough and self._unmapped:
            self.note(f"{self.origin.name}: no row has {', '.join(map(repr, self._unmapped))}, which field names")
        yield self.take(progress())
        if is_enough:
            self._check_fields()

    def add_row(self, row: Any, number: int, exact: Mapping[str, Any] | None = None, as_released: Any = None) -> None:
        """Add a row with fields.

        `exact` has a table's own values of the kept fields, whose types Python's would lose. `as_released` is for
        `ChatFields.read`.
        """
        if not isinstance(row, dict | Mapping):
            self.reject(number, "broken", f"is {row!r:.40}, not a row with fields", "Fix it")
            return
        if self._partition:
            row = {**self._partition, **row}
        if not self._rows:
            self._first = number, names_in(row)
        self._rows += 1
        if self._rows == _PATIENCE:
            self._check_fields()
        where, chat = self._where, self.options.chat
        try:
            text = None if chat else self._text_of(row)
            self._seen_text = self._seen_text or bool(chat and chat.are_in(row))
            if self._unmapped:
                self._unmapped = [name for name in self._unmapped if look_up(row, name) is ABSENT]
            if self._unseen:
                self._unseen = [name for name in self._unseen if look_up(row, name) is ABSENT]
            passes = isinstance(where, Where) and where.passes(row)
            kept = self._kept_of(row, exact or {}) if self.options.keep else None
        except LookupError as error:
            raise TokMapError(f"{self.place(number)}: {error}. Name it exactly.") from None
        except Unreadable as fault:
            self.reject(number, "broken", fault.cause, fault.remedy)
            return
        if not isinstance(where, Where):
            passes = where is None or bool(where(row))
        if not passes:
            self.skip("filtered")
        elif chat:
            self._add_chat(chat, row, as_released, number, kept)
        else:
            self._add(text, number, kept)

    def add_text(self, text: Any, number: int) -> None:
        """Add a row that is nothing but its text."""
        if not self.needs_rows:
            self._add(text, number)
        elif self.options.train_on and text is not None:
            raise TokMapError(f"{self.place(number)}: is plain text, and chat needs rows. Check the format.")
        else:
            self.add_row({self.options.fields[0]: text}, number)

    def add_texts(self, texts: list[Any], first: int) -> None:
        options, batch = self.options, self._batch
        is_plain = not self.needs_rows and not options.skip_blank and set(map(type, texts)) == {str}
        if not is_plain or 4 * max(map(len, texts)) > options.limit:
            for number, text in enumerate(texts, first):
                self.add_text(text, number)
        else:  # the usual case, without a step of Python for each text
            if "" in texts:
                empty = (at for at, text in enumerate(texts) if not text)
                batch.skips += [(len(batch.texts) + at - seen, "empty") for seen, at in enumerate(empty)]
            batch.texts += filter(None, texts)
            batch.numbers += compress(count(first), texts)

    def skip(self, reason: str) -> None:
        self._batch.skip(reason)

    def note(self, note: str) -> None:
        self._batch.notes.append(note)

    def has_good_bytes(self, text: str, number: int) -> bool:
        """Of a row that was decoded with its bad bytes as surrogates. If not, it is rejected."""
        try:
            if not text.isascii():
                text.encode(errors="surrogateescape").decode()
        except UnicodeDecodeError as error:
            self.reject_bytes(number, error)
            return False
        return True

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

    def _check_fields(self) -> None:
        """Stop if no row so far had the field for the text, or the one that `where` tests."""
        if not self.options.skip_errors:
            number, found = self._first
            if not self._seen_text:
                remedy = ""
                if self.options.train_on:
                    remedy = CHAT_REMEDY
                elif ChatFields().are_in(dict.fromkeys(found)):
                    remedy = "For conversations pass --chat (chat=True), and otherwise --field NAME."
                raise no_field(self.place(number), self._unmapped or self.options.fields, found, remedy)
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

    def _kept_of(self, row: Mapping[Any, Any], exact: Mapping[str, Any]) -> tuple[Any, ...]:
        values = {name: exact[name] if name in exact else look_up(row, name) for name in self.options.keep}
        if self._unkept:
            self._unkept = [name for name in self._unkept if values[name] is ABSENT]
        return tuple(None if value is ABSENT else value for value in values.values())

    def _add_chat(
        self, fields: ChatFields, row: Any, as_released: Any, number: int, kept: tuple[Any, ...] | None
    ) -> None:
        if self.json_places is not None:
            row = without_struct_nulls(row, self.json_places)
        try:
            chat = fields.read(row, as_released)
        except (BrokenRow, LookupError) as fault:
            self.reject(number, "broken", str(fault), "Fix the row")
            return
        if isinstance(chat, str):
            self.skip(chat)
            return
        self._add(chat.text, number, kept)
        if len(self._batch.texts) > len(self._batch.hashed):
            self._batch.hashed.append(chat.hashed)

    def _notice_separators(self) -> None:
        texts, shortest = self._batch.texts, _LONG if self.origin.counts else 0
        for at, text in enumerate(texts) if max(map(len, texts)) >= shortest else ():
            for mark in (
                dict.fromkeys((self.options.eos or _SEPARATORS[0], *_SEPARATORS)) if len(text) >= shortest else ()
            ):
                if (times := text.count(mark)) >= _MANY:
                    self._has_noted_separator = True
                    self.note(
                        f"{self._batch.place(at)}: is stored as one document, but spells out {mark} {times:,} times. "
                        f"To cut a text file there, pass separator={mark!r} (--separator)"
                    )
                    return

    def _add(self, text: Any, number: int, kept: tuple[Any, ...] | None = None) -> None:
        limit = self.options.limit
        if type(text) is bytes:
            try:
                text = text.decode(self.options.encoding or "utf-8")
            except UnicodeDecodeError as error:
                self.reject_bytes(number, error)
                return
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
            self._size += len(text)
            if kept is not None:
                self._batch.kept.append(kept)
