"""The check that every text of a conversation is in its rendering. It gives a note for each one that is not.

A short text may occur anywhere by chance. So a content counts as printed only if its mark is there too, and what else
a reply holds, such as its calls, is looked for within that reply alone.
"""

import html
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tokmap.conversation import (
    DROPPED_CALLS,
    DROPPED_KEY,
    DROPPED_MESSAGE,
    DROPPED_PART,
    DROPPED_REASONING,
    DROPPED_VARIABLE,
    OUTSIDE_BLOCKS,
    Message,
    named,
    text_key,
)
from tokmap.encoders.chat.calls import function_of
from tokmap.encoders.chat.flags import FLAGS
from tokmap.encoders.chat.marks import is_markable
from tokmap.encoders.chat.spellings import REASONING_KEYS, is_reasoning
from tokmap.encoders.chat.turns import Turns

_THINK_TAG = re.compile("</?think>")
# Two words, or a few letters of a script that has no spaces: Thai, Lao, Japanese or Chinese.
_WORDS = re.compile(r"[^\W\d]\S*\s+[^\W\d]|[\u0e00-\u0eff\u3040-\u9fff]{5}")
_CHECKED_KEYS = frozenset(["role", "name", "content", "tool_calls", *FLAGS])  # labels, or checked in their own way


def dropped_from(message: Message, index: int, text: str, turns: Turns | None, is_trained: bool) -> set[str]:
    """Notes on what the rendering `text` lacks of a message. Without `turns`, all of it is searched."""
    if turns is None:
        return {*_missing(message, text, None)}
    content, ends, spans = message.get("content"), turns.text_ends(index), turns.replies.get(index)
    start = spans[-1][0] if spans else 0
    if len(message) == 2 and type(content) is str and ends and text.endswith(content.strip(), start, ends[0]):
        return set()
    notes = {*_missing(message, turns.reply_text(index) if spans else text, ends)}
    if not (notes and spans):
        return notes
    unprinted = {*_missing(message, turns.turn_text(index), ends)}
    return unprinted | {OUTSIDE_BLOCKS} if is_trained and notes - unprinted else unprinted


def _missing(message: Message, window: str, ends: list[int] | None) -> Iterator[str]:
    """Notes on what `window` lacks of a message. `ends` are the places of its marks, if those are known."""
    role, content = message["role"], message.get("content")
    lost_message = named(DROPPED_MESSAGE, role)

    if isinstance(content, str):
        *thoughts, answer = _THINK_TAG.split(content) if role == "assistant" else [content]
        if not holds(window, thoughts):
            yield DROPPED_REASONING
        if not holds(window, [answer]) or (ends == [] and role != "assistant" and answer.strip()):
            yield lost_message
    elif isinstance(content, list) and all(isinstance(part, dict) and text_key(part) for part in content):
        thoughts = [part[text_key(part)] for part in content if is_reasoning(part)]
        if not holds(window, thoughts):
            yield DROPPED_REASONING
        parts = [part for part in content if not is_reasoning(part)]
        marked = sum(is_markable(part) and bool(part["text"].strip()) for part in parts if role != "assistant")
        if not holds(window, [part[text_key(part)] for part in parts]) or (ends is not None and len(ends) < marked):
            yield lost_message if ends == [] else DROPPED_PART
    elif not holds(window, _leaves(content)):
        yield lost_message

    functions = map(function_of, message.get("tool_calls", ()))
    if not holds(
        window, _leaves([[one[key] for key in one if key not in ("id", "type", "index")] for one in functions])
    ):
        yield DROPPED_CALLS
    for key, value in message.items():
        if key in REASONING_KEYS:
            if not holds(window, [value] if isinstance(value, str) else set(_prose(value))):
                yield DROPPED_REASONING
        elif key not in _CHECKED_KEYS and not holds(window, set(_prose(value))):
            yield named(DROPPED_KEY, key)


def dropped_variables(variables: dict[str, Any], text: str) -> Iterator[str]:
    """Notes on those of a row's own variables for the template whose text is not in the rendering."""
    for name, value in variables.items():
        if not holds(text, set(_prose(value))):
            yield named(DROPPED_VARIABLE, name)


def holds_tools(text: str, tools: list[Any]) -> bool:
    """Whether a rendering has every name and description in these tools. Templates print types in their own ways."""
    return holds(text, set(_described(tools)))


def holds(window: str, texts: Iterable[str]) -> bool:
    """Whether `window` has each of these texts, as often as it is given. Its escapes and whitespace may differ."""
    wanted = Counter(filter(None, map(str.strip, texts)))
    missing = [
        text for text, times in wanted.items() if not (text in window if times == 1 else window.count(text) >= times)
    ]
    if missing:
        window = _without_spaces(window)
    return all(sum(map(window.count, _escaped_forms(text))) >= wanted[text] for text in missing)


def _escaped_forms(text: str) -> set[str]:
    """A text as it is, and as JSON, Python or HTML would spell it, each without its whitespace."""
    quoted = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))
    forms = (text, *(one[1:-1] for one in quoted), html.escape(text), html.escape(text, quote=False))
    return {*map(_without_spaces, forms)}


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _leaves(value: Any) -> Iterator[str]:
    """The keys, strings and numbers in a JSON value. Templates spell true, false and null in several ways."""
    if isinstance(value, dict):
        yield from value
        yield from _leaves(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


def _prose(value: Any) -> Iterator[str]:
    """The strings in a JSON value that have several words. Any other is taken for a label, such as an id or a time."""
    return filter(_WORDS.search, _leaves(value))


def _described(value: Any) -> Iterator[str]:
    """The names and descriptions in tools, and the names of their parameters."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key in ("name", "description") and isinstance(item, str):
            yield item
        elif key == "properties" and isinstance(item, dict):
            yield from item
        yield from _described(item)
