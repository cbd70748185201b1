"""A chat row on its way from `sources` to `encoders`.

It travels as one JSON text, so batches, size limits and the hashes that choose a validation split treat it like any
other document.
"""

import json
from typing import Any

import msgspec

TRAIN_ON = ("assistant", "last", "all", "each")

# What the summary counts conversations for.
TYPED_SPECIAL, DROPPED_REASONING, DROPPED_CALLS = "typed special", "dropped reasoning", "dropped calls"
UNTRAINED = "untrained"
CHAT_NOTES = {
    TYPED_SPECIAL: "had a special token typed in a message, which stayed text. parse_special=True makes it the token",
    DROPPED_REASONING: 'had reasoning that the template drops. For that of earlier turns, use train_on="each"',
    DROPPED_CALLS: "had tool calls that the template drops",
    UNTRAINED: "had nothing to train, and were left out",
}

Message = dict[str, Any]


class BrokenRow(Exception):
    """This row cannot be used. The message says why, and reads on from the row's place."""


class Conversation(msgspec.Struct, tag=True, omit_defaults=True):
    messages: list[Message]
    tools: list[Any] | None = None
    options: dict[str, Any] | None = None  # the row's own variables for the template
    context: int = 0  # so many messages came as the prompt, and their replies are not trained


class Completion(msgspec.Struct, tag=True):
    """Two plain strings, which are joined without a template."""

    prompt: str
    completion: str


_decoder: msgspec.json.Decoder[Conversation | Completion] = msgspec.json.Decoder(Conversation | Completion)


def to_text(row: Conversation | Completion) -> str:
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
