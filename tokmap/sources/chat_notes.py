"""Notes on the fields of a chat row that did not reach its conversation, or that may have been misread.

None of them changes the row. What the template then drops is counted in `encoders/chat/dropped.py`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tokmap.conversation import (
    BESIDE_STRINGS,
    MESSAGES_AS_TEXT,
    ODD_LABEL,
    UNUSED_FIELD,
    BrokenRow,
    Completion,
    Conversation,
    named,
)
from tokmap.sources.chat_shapes import Chat, Row
from tokmap.sources.messages import messages_in, parsed, text_of

# The fields that hold a conversation's text in one shape of row or another.
TEXT_FIELDS = ("prompt", "completion", "instruction", "input", "output", "history", "chosen")
_PRINTED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*['"](role|content|from|value)['"]\s*:.*\}\s*\]\s*""", re.DOTALL)


def notes_on(chat: Chat, beside: Row) -> Iterator[str]:
    """The notes on a row. `beside` has its known fields that are not null, and `chat` is what was made of it."""
    if "label" in beside and str(beside["label"]).strip().casefold() in ("false", "0", "0.0"):
        yield ODD_LABEL
    if isinstance(chat, Completion):
        texts = [chat.prompt, chat.completion]
        yield from _on_completion(chat, beside)
    else:
        texts = [text_of(message) for message in chat.messages]
        yield from _on_conversation(chat, beside, texts)
    for name in (*TEXT_FIELDS, "conversations"):
        if name in beside and not _is_among(beside[name], texts):
            yield named(UNUSED_FIELD, name)


def _on_completion(chat: Completion, beside: Row) -> Iterator[str]:
    for name in ("system", "tools", "functions"):
        if _is_given(beside.get(name)):
            yield named(BESIDE_STRINGS, name)
    if _PRINTED_MESSAGES.fullmatch(chat.prompt):
        yield MESSAGES_AS_TEXT


def _on_conversation(chat: Conversation, beside: Row, texts: list[str]) -> Iterator[str]:
    system = beside.get("system")
    if _is_given(system) and not (isinstance(system, str) and _is_among(system, texts)):
        yield named(UNUSED_FIELD, "system")
    if _is_given(beside.get("functions")) and not chat.tools:
        yield named(UNUSED_FIELD, "functions")


def _is_among(value: Any, texts: list[str]) -> bool:
    """Whether all the text that a field holds is within these texts."""

    def is_found(wanted: str) -> bool:
        return any(wanted.strip() in text for text in texts)

    if isinstance(value, str) and is_found(value):
        return True
    with suppress(BrokenRow):
        return all(is_found(text_of(message)) for message in messages_in(value, "field"))
    with suppress(BrokenRow):
        if isinstance(stored := parsed(value, "field"), list):  # a history may be stored as JSON
            value = stored
    return all(map(is_found, _strings(value)))


def _strings(value: Any) -> Iterator[str]:
    """A string, or the strings in nested lists. A number or a bool is a label, and gives none."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | np.ndarray):
        for item in value:
            yield from _strings(item)


def _is_given(value: Any) -> bool:
    return value is not None and str(value).strip() not in ("", "null", "[]")
