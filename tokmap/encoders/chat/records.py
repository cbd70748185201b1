"""What passes to and from the process that renders."""

from typing import Any

from msgspec import Struct

Span = tuple[int, int]  # a start and an end among the characters of a text


class ChatSettings(Struct, frozen=True):
    """All that decides a conversation's text, apart from the tokenizer. A recipe records it."""

    templates: dict[str, str]  # by name: "default", and perhaps "tool_use" for rows that have tools
    options: dict[str, Any]  # variables for the template
    date: str  # what the template's clock shows, such as "2025-01-31"


class Setup(Struct, frozen=True, omit_defaults=True):
    """The settings, with what rendering must know of the tokenizer."""

    chat: ChatSettings
    tokenizer: str  # its name
    named_tokens: dict[str, str]  # such as "eos_token", which templates print
    added: list[str]
    unparsed: list[str]  # the special tokens that stay text inside a message
    spaced: tuple[str, ...] = ()  # the special tokens after which the tokenizer puts a space of its own


class Rendered(Struct, array_like=True):
    """One document as text, before it is tokenized."""

    text: str
    spans: list[Span]  # the characters that are trained
    is_plain: bool = False  # no template was used, so it gets the cache's BOS and EOS
    typed: tuple[int, ...] = ()  # where special tokens start that are to stay text
    notes: tuple[str, ...] = ()  # on its row, if it is the first document of that


class Answer(Struct, array_like=True):
    """What the process that renders sends back for a `Request`."""

    rows: list[list[Rendered] | str]  # each row's documents, or why it is broken
    failure: str | None = None  # why the next row, and so any other, cannot be rendered


class Request(Struct, array_like=True):
    """A batch of rows for the process that renders."""

    setup: bytes  # a `Setup` as JSON, by which the process knows one that it has had before
    train_on: str
    rows: list[str]
    seconds: float  # of CPU time, for each row
