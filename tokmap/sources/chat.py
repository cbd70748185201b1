"""From a chat row, in any of the shapes that datasets have, to a conversation or a prompt with its completion."""

from collections.abc import Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokmap.conversation import UNTRAINED, BrokenRow, Completion, to_text
from tokmap.inputs.fields import ABSENT, look_up
from tokmap.sources.chat_notes import TEXT_FIELDS, notes_on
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
from tokmap.sources.messages import is_nan, parsed, records_in

MAPPINGS = (("user", "assistant"), ("system", "user", "assistant"), ("prompt", "completion"))  # the keys of `field`
_PAIRS = (("prompt", "completion"), ("instruction", "output"), ("chosen", "rejected"))  # each makes a chat row too
_RELEASED_BESIDE = ("system", "tools", "chat_template_kwargs")  # what earlier releases read beside the messages
_BESIDE = frozenset([*_RELEASED_BESIDE, *TEXT_FIELDS, "functions", "label", "rejected"])  # looked at in any shape
_INSTRUCTING = ("system", "developer")


class ChatRow(NamedTuple):
    """A chat row as two JSON texts: one to render, and one whose hash chooses its validation split.

    They are the same for most rows. A row must stay in its split, so `hashed` is what earlier releases read of it.
    """

    text: str
    hashed: str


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
        return (*self.messages, *MESSAGE_FIELDS, *sorted(_BESIDE))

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
        if beside.get("label") is False:
            return UNTRAINED
        released, chat = (None, self._mapped(row, beside)) if self.mapping else any_shape(row, self.messages)
        if _is_reply(beside.get("chosen")) and _is_reply(beside.get("rejected")):
            self._check_preference(chat, beside.pop("chosen"))
        if not has_text(chat):
            return "missing" if chat is None else "empty"
        if not beside and released is chat and as_released is None:  # the usual row
            return ChatRow(text := to_text(chat), text)
        chat = _with_fields(chat, beside)
        hashed = self._hashed(row, as_released, released) or chat
        return ChatRow(to_text(replace(chat, notes=(*chat.notes, *notes_on(chat, beside)))), to_text(hashed))

    def _hashed(self, row: Row, as_released: Row | None, released: Chat | None) -> Chat | None:
        """The chat that earlier releases made of a row. None if they refused it, so that it has no split to keep."""
        with suppress(BrokenRow):
            if as_released is not None and not self.mapping:
                row, released = as_released, first_shape(as_released, self.messages)[1]
            if has_text(released):
                return _with_fields(released, {name: row.get(name) for name in _RELEASED_BESIDE})
        return None

    def _beside(self, row: Row) -> dict[str, Any]:
        """The values of those fields of a row that count beside any shape. Their names may be in any letter case."""
        beside = {}
        for key, value in row.items():
            name = key.strip().casefold() if type(key) is str else None
            if name in _BESIDE and (name == key or name not in row) and value is not None and not is_nan(value):
                beside[name] = value
        if self.names_label:
            beside.pop("label", None)
        elif getattr(beside.get("label"), "shape", None) == ():  # a scalar of numpy or torch
            beside["label"] = beside["label"].item()
        if "conversations" in row and "messages" in row and self.messages == MESSAGE_FIELDS:
            beside["conversations"] = row["conversations"]  # the messages come first, and may lack its text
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

    def _check_preference(self, chat: Chat | None, chosen: Any) -> None:
        """Refuse a row with a chosen and a rejected reply, unless it is clear which is to be trained."""
        is_named = any(field.partition(".")[0].casefold() in ("chosen", "rejected") for field in self.messages)
        if is_named or (chat and ends_in(chat, chosen)):
            return
        raise BrokenRow(
            'has a "chosen" and a "rejected" reply, and no messages that end in the chosen one. To train that, build '
            'with field="chosen" (--field chosen)'
        )


def _is_reply(value: Any) -> bool:
    """Whether the value of `chosen` or `rejected` is a text or messages, and not a count or a flag."""
    return isinstance(value, Sized) and len(value) > 0


def _with_fields(chat: Chat, beside: Row) -> Chat:
    """A conversation with its row's system text, tools and variables for the template."""
    if isinstance(chat, Completion):
        return chat
    chat, system = replace(chat), beside.get("system")
    if system and isinstance(system, str) and chat.messages[0]["role"] not in _INSTRUCTING:
        chat.messages = [{"role": "system", "content": system}, *chat.messages]
        chat.context += bool(chat.context)
    chat.tools = records_in(beside.get("tools"), "tools")
    if not chat.tools and "functions" in beside:
        chat.tools = _functions_as_tools(beside["functions"]) or chat.tools
    if options := parsed(beside.get("chat_template_kwargs"), "chat_template_kwargs"):
        if not isinstance(options, Mapping):
            raise BrokenRow(f"its chat_template_kwargs are {options!r:.40}, not names with values")
        chat.options = dict(options)
    return chat


def _functions_as_tools(value: Any) -> list[Any] | None:
    """The tools in a row's `functions`, which is their older name. None if that field holds anything else."""
    with suppress(BrokenRow):
        functions = records_in(value, "functions")
        if functions and all("name" in function or "function" in function for function in functions):
            return [one if "function" in one else {"type": "function", "function": one} for one in functions]
    return None
