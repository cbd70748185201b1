"""From a chat row, in any of the shapes that datasets have, to a conversation or a prompt with its completion."""

from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tokmap.conversation import (
    BESIDE_STRINGS,
    ODD_LABEL,
    UNTRAINED,
    UNUSED_FIELD,
    BrokenRow,
    Completion,
    named,
    to_text,
)
from tokmap.inputs.fields import ABSENT, look_up
from tokmap.sources.chat_shapes import (
    MESSAGE_FIELDS,
    Chat,
    Row,
    any_shape,
    continued,
    ends_in,
    first_shape,
    has_text,
    in_turns,
    value_of,
)
from tokmap.sources.messages import is_nan, parsed, records_in, text_of

MAPPINGS = (("user", "assistant"), ("system", "user", "assistant"), ("prompt", "completion"))  # the keys of `field`
_PAIRS = (("prompt", "completion"), ("instruction", "output"), ("chosen", "rejected"))  # each makes a chat row too
# The fields that count beside any shape: those that earlier releases read too, and all.
_RELEASED_BESIDE = ("system", "tools", "chat_template_kwargs")
_TEXTS = ("system", "prompt", "completion", "instruction", "input", "output")  # each is noted if the chat lacks it
_BESIDE = frozenset([*_RELEASED_BESIDE, *_TEXTS, "functions", "label", "chosen", "rejected"])
_INSTRUCTING = ("system", "developer")


class ChatRow(NamedTuple):
    """A chat row as JSON, twice. The two are the same for most rows."""

    text: str  # what is rendered
    hashed: str  # what chooses its validation split, and so lacks all that earlier releases did not read of the row


@dataclass(frozen=True)
class ChatFields:
    """The fields in which a source's rows hold their chats."""

    messages: tuple[str, ...] = MESSAGE_FIELDS  # each row gives the first of these that it has
    mapping: tuple[tuple[str, str], ...] = ()  # or else one of `MAPPINGS`, with a field for each key
    names_label: bool = False  # `where`, `keep` or the mapping does, so the user has decided what a label means

    @property
    def marks(self) -> tuple[str, ...]:
        """The fields of which any one shows that a table may hold chats."""
        return self.messages if self.mapping else (*self.messages, *(first for first, _ in _PAIRS))

    @property
    def columns(self) -> tuple[str, ...]:
        """All the fields that may be read."""
        return (*self.messages, *MESSAGE_FIELDS, "history", *sorted(_BESIDE))

    def are_in(self, row: Row) -> bool:
        """Whether a row has the fields of a chat, be they empty."""
        if self.mapping:
            return all(look_up(row, field) is not ABSENT for key, field in self.mapping if key != "system")
        shapes = (*zip(self.messages), *_PAIRS)
        return any(all(look_up(row, field) is not ABSENT for field in shape) for shape in shapes)

    def read(self, row: Row, as_released: Row | None = None) -> ChatRow | str:
        """A row's chat, or why the row is skipped. May raise `BrokenRow` or `LookupError`.

        `as_released` is the row as earlier releases got it from its table or dataset, if that differs.
        """
        beside = self._beside(row)
        if "label" in beside and isinstance(beside["label"], bool | np.bool_) and not beside["label"]:
            return UNTRAINED
        released, chat = (None, self._mapped(row, beside)) if self.mapping else any_shape(row, self.messages)
        if "chosen" in beside and "rejected" in beside:
            self._check_preference(chat, beside)
        if not has_text(chat):
            return "missing" if chat is None else "empty"
        if not beside and released is chat and as_released is None:  # the usual row
            return ChatRow(text := to_text(chat), text)
        chat = hashed = _with_fields(chat, beside)
        with suppress(BrokenRow):  # then earlier releases refused the row, and it has no split to keep
            if as_released is not None and not self.mapping:
                row, released = as_released, first_shape(as_released, self.messages)[1]
            if has_text(released):
                hashed = _with_fields(released, {name: row.get(name) for name in _RELEASED_BESIDE})
        notes = (*chat.notes, *_notes(chat, beside))
        return ChatRow(to_text(replace(chat, notes=notes)), to_text(hashed))

    def _beside(self, row: Row) -> dict[str, Any]:
        """The values of those fields of a row that count beside any shape. Their names may be in any letter case."""
        beside = {}
        for key, value in row.items():
            name = key.strip().casefold() if type(key) is str else None
            if name in _BESIDE and (name == key or name not in row) and value is not None and not is_nan(value):
                beside[name] = value
        if self.names_label:
            beside.pop("label", None)
        return beside

    def _mapped(self, row: Row, beside: dict[str, Any]) -> Chat | None:
        values = {key: value_of(row, field) for key, field in self.mapping}
        if "system" in values:
            beside["system"] = values.pop("system")
        if any(value is None for value in values.values()):
            return None
        if "prompt" in values:
            return continued(values["prompt"], values["completion"])
        return in_turns([values["user"], values["assistant"]])

    def _check_preference(self, chat: Chat | None, beside: dict[str, Any]) -> None:
        """Refuse a row with a chosen and a rejected reply, unless it is clear which is to be trained."""
        are_replies = all(isinstance(beside[name], Sized) and len(beside[name]) for name in ("chosen", "rejected"))
        is_named = any(field.partition(".")[0].casefold() in ("chosen", "rejected") for field in self.messages)
        if not are_replies or is_named or (chat and ends_in(chat, beside["chosen"])):
            return
        raise BrokenRow(
            'has a "chosen" and a "rejected" reply, and no messages that end in the chosen one. To train that, pass '
            'field="chosen" (--field chosen)'
        )


def _with_fields(chat: Chat, beside: Row) -> Chat:
    """A conversation with its row's system text, tools and variables for the template."""
    if isinstance(chat, Completion):
        return chat
    chat, system = replace(chat), beside.get("system")
    if system and isinstance(system, str) and chat.messages[0]["role"] not in _INSTRUCTING:
        chat.messages = [{"role": "system", "content": system}, *chat.messages]
        chat.context += bool(chat.context)
    chat.tools = records_in(beside.get("tools"), "tools")
    if not chat.tools and (functions := records_in(beside.get("functions"), "functions")):  # their older name
        chat.tools = [{"type": "function", "function": function} for function in functions]
    if options := parsed(beside.get("chat_template_kwargs"), "chat_template_kwargs"):
        if not isinstance(options, Mapping):
            raise BrokenRow(f"its chat_template_kwargs are {options!r:.40}, not names with values")
        chat.options = dict(options)
    return chat


def _notes(chat: Chat, beside: Row) -> Iterator[str]:
    """Notes on the fields of a row that its chat lacks, and on a label that may be false."""
    if "label" in beside and str(beside["label"]).strip().casefold() in ("false", "0", "0.0"):
        yield ODD_LABEL
    if isinstance(chat, Completion):
        texts, names = [chat.prompt, chat.completion], _TEXTS[1:]
        yield from (
            named(BESIDE_STRINGS, one) for one in ("system", "tools", "functions") if _is_given(beside.get(one))
        )
    else:
        texts, names = [*map(text_of, chat.messages)], _TEXTS
    for name in names:
        if isinstance(value := beside.get(name), str):
            is_lost = not any(value.strip() in text for text in texts)
        else:  # the others may be messages, or labels
            is_lost = name == "system" and _is_given(value)
        if is_lost:
            yield named(UNUSED_FIELD, name)


def _is_given(value: Any) -> bool:
    return value is not None and str(value).strip() not in ("", "null", "[]")
