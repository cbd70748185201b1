"""`Source`: where documents come from, and how to read them."""

import codecs
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from tokmap.arguments import Size, choice, column_names, flag, gives_items, label, redact, size, weight
from tokmap.conversation import TRAIN_ON
from tokmap.errors import UsageError
from tokmap.sources.chat import MAPPINGS, ChatFields
from tokmap.sources.chat_shapes import MESSAGE_FIELDS
from tokmap.where import Where, parse_where

FORMATS = ("text", "jsonl", "csv", "parquet", "arrow", "wet")
_HUB_OPTIONS = ("config", "data_dir", "data_files", "revision")


@dataclass(frozen=True)
class ReadOptions:
    """The part of a `Source` that a worker needs to turn rows into documents."""

    fields: tuple[str, ...]
    where: Where | Callable[[Any], object] | None
    docs: str
    separator: str | None
    encoding: str | None  # None for UTF-8
    delimiter: str | None
    skip_blank: bool
    skip_errors: bool
    limit: int
    format: str | None  # only if the user gave it
    quoting: str | None
    split: str
    keep: tuple[str, ...]
    train_on: str | None  # None unless the rows are chats
    chat: ChatFields | None = None
    eos: str | None = None  # as the tokenizer spells it, to notice a text that is really many documents
    is_sample: bool = False  # then a message gives a byte, since counting the lines before it could take an hour

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields of which a table must have one."""
        return self.chat.marks if self.chat else self.fields


@dataclass(frozen=True)
class Source:
    """One input of `build`: files, a hub dataset, or anything iterable.

    >>> code = tokmap.Source("code/*.parquet", field="content", where="stars >= 5", share=0.2)
    >>> wiki = tokmap.Source(hub="wikimedia/wikipedia", config="20231101.en", share=0.8)

    Args:
        path: A file, glob, folder or URL, or a list of them. Or a live `datasets` dataset, or any other
            iterable of texts or rows. A list of str is taken for paths, so wrap texts in `iter()`.
        hub: A dataset to stream by name, with `config`, `hub_split`, `data_dir`, `data_files` and `revision`.
        format: "text", "jsonl", "csv", "parquet", "arrow" or "wet". By default, each file's extension decides.
            In a tar or zip archive, it is that of the members.
        docs: What a document is in a text file: "files", "lines" (stripped, blanks skipped), "raw-lines"
            (newlines and blank lines kept) or "paragraphs" (stripped).
        separator: Instead of `docs`: the text between documents, which are stripped.
        field: The field that holds the text, or a list of which each row gives the first that it has. With `chat`,
            it holds the messages, or is a mapping: `{"user": "question", "assistant": "answer"}`, with `system` if
            wanted, or `{"prompt": ..., "completion": ...}`.
        where: Keeps the rows that pass: a test such as "score >= 3 and lang in [en, de]", or a function of a row.
        skip_blank: Leave out texts that are only whitespace. Empty and missing ones always are.
        split: The split that the documents go into.
        share, max_tokens: Its part of the build's `max_tokens`, or a budget of its own.
        fallback: Used instead if this source fails before its first document.
        version: Vouches for an iterable or a `where` function: while it is the same, so are the documents.
            Without it such a source is never reused or resumed, and is read by the calling process alone.
        encoding: Of text, JSONL, CSV and WET files, and of a binary column.
        delimiter: Of a CSV file. By default, the one that its header shows.
        on_error: "skip" leaves out and counts rows that are broken or too long.
        max_doc_bytes: The longest document, or line of a file, that is taken.
        quoting: Of a CSV or TSV file: "none" if a quote is a character like any other, or "standard" if quotes
            enclose cells. By default they do, but a TSV that seems to have no quoting is refused.
        keep: Fields to store beside each document, for `TokMap.select` and `TokMap.columns`.
        chat: The rows are conversations, or prompts with completions. They are stored with a loss mask.
        train_on: With `chat`: "assistant" (every reply), "last" (the last reply), "all" (every token), or "each"
            (a document for each reply, trained on that reply).
    """

    path: Any = None
    _: KW_ONLY
    hub: str | None = None
    config: str | None = None
    hub_split: str = "train"
    data_dir: str | None = None
    data_files: str | Sequence[str] | None = None
    revision: str | None = None
    format: Literal["text", "jsonl", "csv", "parquet", "arrow", "wet"] | None = None
    docs: Literal["files", "lines", "raw-lines", "paragraphs"] = "files"
    separator: str | None = None
    field: str | Sequence[str] | Mapping[str, str] = "text"
    where: str | Callable[[Any], object] | None = None
    skip_blank: bool = False
    split: str = "train"
    share: float | None = None
    max_tokens: Size | None = None
    fallback: "Source | None" = None
    version: str | int | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    on_error: Literal["raise", "skip"] = "raise"
    max_doc_bytes: Size = 64_000_000
    quoting: Literal["standard", "none"] | None = None
    keep: str | Sequence[str] = ()
    chat: bool = False
    train_on: Literal["assistant", "last", "all", "each"] = "assistant"

    def __post_init__(self) -> None:
        self._check_origin()
        choice("format", self.format, (None, *FORMATS))
        label("split", self.split)
        if self.share is not None and not weight("share", self.share):
            raise UsageError("share must be above 0. To leave a source out, remove it.")
        if self.max_tokens is not None:
            size("max_tokens", self.max_tokens)
            if self.share is not None:
                raise UsageError("A source has a share or its own max_tokens, not both. Remove one.")
        if not isinstance(self.version, str | int | None):
            raise UsageError(f"version must be text or a whole number, not {self.version!r}.")
        if not isinstance(self.fallback, Source | None):
            raise UsageError(f"fallback must be a Source, not {self.fallback!r}.")
        read_options(self)

    def _check_origin(self) -> None:
        if (self.path is None) == (self.hub is None):
            raise UsageError("A Source takes either a path (or an iterable) or hub=. Give exactly one.")
        if self.hub is None:
            for name in (*_HUB_OPTIONS, "hub_split"):
                if getattr(self, name) != getattr(Source, name):
                    raise UsageError(f"{name} applies to a hub dataset. Give hub=, or leave it out.")
            if paths_of(self) is None and not gives_items(self.path):
                raise UsageError(
                    f"A Source cannot read a {type(self.path).__name__}. Give paths, or an iterable of texts "
                    "or rows, such as one split of a dataset or one column of a table."
                )
        elif not isinstance(self.hub, str | os.PathLike):
            raise UsageError(f"hub must be the name of a dataset, not {self.hub!r}.")
        for name in ("config", "hub_split", "data_dir", "revision"):
            if not isinstance(getattr(self, name), str | None):
                raise UsageError(f"{name} must be text, not {getattr(self, name)!r}.")


def paths_of(source: Source) -> list[str] | None:
    """None unless it reads files."""
    given = source.path if isinstance(source.path, list | tuple) else [source.path]
    if given and all(isinstance(path, str | os.PathLike) for path in given):
        return [os.fspath(path) for path in given]
    return None


def read_options(source: Source) -> ReadOptions:
    mapping = _mapping(source)
    fields: Sequence[Any] = source.field if isinstance(source.field, list | tuple) else [source.field]
    fields = [name for _, name in mapping] or fields
    if not fields or not all(isinstance(name, str) and name for name in fields):
        raise UsageError(f"field must be a name or a list of names, not {source.field!r}.")
    if not (source.where is None or isinstance(source.where, str) or callable(source.where)):
        raise UsageError(f"where must be a test such as 'score >= 3' or a function, not {source.where!r}.")
    choice("docs", source.docs, ("files", "lines", "raw-lines", "paragraphs"))
    if source.separator is not None and (source.docs != "files" or not _is_text(source.separator)):
        raise UsageError("separator must be some text, and takes the place of docs. Give one of the two.")
    if source.delimiter is not None and not (_is_text(source.delimiter) and _is_delimiter(source.delimiter)):
        raise UsageError(f"delimiter must be one character, such as ';', not {source.delimiter!r}.")
    try:
        "".encode(source.encoding)
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"encoding {source.encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from None
    choice("train_on", source.train_on, TRAIN_ON)
    if not flag("chat", source.chat) and source.train_on != "assistant":
        raise UsageError("train_on applies to chat rows. Give chat=True (--chat), or leave it out.")
    if source.chat and source.field == "text":
        fields = MESSAGE_FIELDS
    where, keep = (
        parse_where(source.where) if isinstance(source.where, str) else source.where,
        column_names(source.keep),
    )
    chosen_by = (*fields, *keep, *(where.columns if isinstance(where, Where) else ()))
    return ReadOptions(
        fields=tuple(fields),
        where=where,
        docs=source.docs,
        separator=source.separator,
        encoding=None if codecs.lookup(source.encoding).name in ("utf-8", "utf-8-sig") else source.encoding,
        delimiter=source.delimiter,
        skip_blank=flag("skip_blank", source.skip_blank),
        skip_errors=choice("on_error", source.on_error, ("raise", "skip")) == "skip",
        limit=size("max_doc_bytes", source.max_doc_bytes),
        format=source.format,
        quoting=choice("quoting", source.quoting, (None, "standard", "none")),
        split=source.split,
        keep=keep,
        train_on=source.train_on if source.chat else None,
        chat=ChatFields(tuple(fields), mapping, "label" in map(str.casefold, chosen_by)) if source.chat else None,
    )


def _mapping(source: Source) -> tuple[tuple[str, str], ...]:
    """The pairs of a `field` that is a mapping, in a fixed order. Empty for any other `field`."""
    if not isinstance(given := source.field, Mapping):
        return ()
    if source.chat is not True:
        raise UsageError("A field that is a mapping applies to chat rows. Give chat=True (--chat), or one name.")
    if (keys := next((keys for keys in MAPPINGS if set(keys) == set(given)), None)) is None:
        raise UsageError(
            f"field must map user and assistant (and perhaps system), or prompt and completion, not {list(given)}."
        )
    return tuple((key, given[key]) for key in keys)


def is_opaque(source: Source) -> bool:
    """Whether nothing can tell if it would give the same documents again."""
    is_live = source.hub is None and paths_of(source) is None
    return source.version is None and (is_live or callable(source.where))


def settings_of(source: Source) -> dict[str, Any]:
    """The arguments that are not at their defaults, as JSON values and without credentials."""
    settings: dict[str, Any] = {}
    for field in dataclasses.fields(source)[1:]:
        value = getattr(source, field.name)
        if value != field.default and (field.name != "keep" or value):
            settings[field.name] = _plain(field.name, value)
    if source.hub is None:
        paths = paths_of(source)
        settings["path"] = f"<{type(source.path).__name__}>" if paths is None else [*map(redact, paths[:100])]
    return settings


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, Source):
        return settings_of(value)
    if isinstance(value, Mapping) and name == "field":
        return dict(sorted(value.items()))
    if name == "keep":
        return list(column_names(value))
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if name in ("max_tokens", "max_doc_bytes"):
        return size(name, value)
    if name in ("hub", "data_files", "data_dir"):
        return redact(str(value))
    return "<function>" if callable(value) else float(value) if name == "share" else value


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _is_delimiter(text: str) -> bool:
    return len(text) == 1 and text not in '"\r\n'
