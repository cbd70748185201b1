"""A chat row on its way from `sources` to `encoders`, and the kinds of note that either may make about it.

It travels as one JSON text, so batches and size limits treat it like any other document.
"""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

TRAIN_ON = ("assistant", "last", "all", "each")
RESULT_ROLES = ("tool", "function", "ipython")  # of a message that holds what a call returned

# What the summary counts conversations for. A row's note is one of these kinds, then perhaps ": " and a name.
DROPPED_MESSAGE, DROPPED_PART, DROPPED_KEY = "dropped message", "dropped part", "dropped key"
DROPPED_CALLS, DROPPED_TOOLS, DROPPED_REASONING = "dropped calls", "dropped tools", "dropped reasoning"
DROPPED_VARIABLE = "dropped variable"
UNUSED_FIELD, BESIDE_STRINGS, MESSAGES_AS_TEXT = "unused field", "beside strings", "messages as text"
AFTER_LAST_REPLY, OUTSIDE_BLOCKS = "after last reply", "outside blocks"
ODD_FLAG, UNREAD_FLAG, ODD_LABEL = "odd flag", "unread flag", "odd label"
TYPED_SPECIAL, NO_STOP, NO_PROMPT, UNTRAINED = "typed special", "no stop", "no prompt", "untrained"
CHAT_NOTES = {
    DROPPED_MESSAGE: "had a message of the role {name} that the template drops, or drops some text of",
    DROPPED_PART: "had a part of a message that the template drops",
    DROPPED_KEY: "had text under a message's key {name}, which the template drops",
    DROPPED_CALLS: "had tool calls that the template drops",
    DROPPED_TOOLS: "had tools that the template drops, or drops some text of",
    DROPPED_REASONING: 'had reasoning that the template drops. For that of earlier turns, use train_on="each"',
    DROPPED_VARIABLE: "had text under {name} in chat_template_kwargs, which the template drops",
    UNUSED_FIELD: "had a field {name} that was dropped, since the conversation is in other fields and lacks its text",
    MESSAGES_AS_TEXT: (
        "had a prompt that is a string but looks like messages. It got no template, and was stored as it is. "
        "Store the prompt and the completion as lists, in JSONL or Parquet"
    ),
    BESIDE_STRINGS: (
        "had a field {name} that was dropped, since a prompt and a completion that are strings get no template. "
        "To use it, pass --field user=prompt --field assistant=completion, or give messages"
    ),
    AFTER_LAST_REPLY: 'had messages after the last trained reply, which train_on="each" drops',
    OUTSIDE_BLOCKS: "had some of a reply printed outside the template's generation blocks, and so not trained",
    ODD_FLAG: "had a message whose {name} is not a bool, 0 or 1. It was ignored",
    UNREAD_FLAG: "had a message with the flag {name}, which was ignored. To leave a reply untrained, give it weight 0",
    ODD_LABEL: "had a label that may mean false, but is no bool. It was ignored: choose the rows with where",
    TYPED_SPECIAL: "had a special token typed in a text, which stayed text. parse_special=True makes it the token",
    NO_STOP: "had a trained reply that does not end in a trained stop token, so the model does not learn to stop there",
    NO_PROMPT: "had only replies in the field {name}, and no prompt or messages to put before them",
    UNTRAINED: "had nothing to train, and so gave no document",
}

Message = dict[str, Any]


class BrokenRow(Exception):
    """This row cannot be used. The message says why, and reads on from the row's place."""


# The text of a row without notes chooses the validation split. So these names and their order are fixed, and a new
# field needs a default, which is left out.
class Conversation(msgspec.Struct, tag=True, omit_defaults=True):
    """Messages, and what else of their row goes to the chat template."""

    messages: list[Message]
    tools: list[Any] | None = None
    options: dict[str, Any] | None = None  # the row's own variables for the template
    context: int = 0  # so many messages came as the prompt, and their replies are not trained
    notes: tuple[str, ...] = ()


class Completion(msgspec.Struct, tag=True, omit_defaults=True):
    """Two plain strings, which are joined without a template."""

    prompt: str
    completion: str
    notes: tuple[str, ...] = ()


_decoder: msgspec.json.Decoder[Conversation | Completion] = msgspec.json.Decoder(Conversation | Completion)


def to_text(row: Conversation | Completion) -> str:
    """A row as JSON. Raises `BrokenRow` if it has a value that JSON cannot hold."""
    try:
        try:
            return msgspec.json.encode(row).decode()
        except UnicodeEncodeError:  # a lone surrogate becomes U+FFFD, as in any other text
            text = json.dumps(msgspec.to_builtins(row), ensure_ascii=False, separators=(",", ":"), allow_nan=False)
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    except (TypeError, ValueError, RecursionError) as error:
        raise BrokenRow(f"holds a value that JSON cannot ({error})") from None


def from_text(text: str) -> Conversation | Completion:
    return _decoder.decode(text)


def text_key(part: Mapping[str, Any]) -> str | None:
    """The key under which a part of a message's content has its text, or None if the part is not text."""
    keys = ("text", "thinking", "value", "content") if part.get("type") == "text" else ("text", "thinking")
    found = [key for key in keys if isinstance(part.get(key), str)]
    return max(found, key=lambda key: bool(part[key]), default=None)  # the first that is not empty, if there is one


def named(kind: str, name: str) -> str:
    """A note of this kind about one role, key or field."""
    return f"{kind}: {name:.60}"


def describe(note: str) -> str:
    """What a note says of the conversations that have it."""
    kind, _, name = note.partition(": ")
    return CHAT_NOTES[kind].format(name=repr(name))
