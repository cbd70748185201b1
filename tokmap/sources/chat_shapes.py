"""The shapes of chat rows: messages, a prompt with a completion, Alpaca's fields, and replies that follow a prompt."""

import re
from collections.abc import Mapping
from typing import Any, TypeGuard

import numpy as np
from msgspec.structs import replace

from tokmap.conversation import NO_PROMPT, BrokenRow, Completion, Conversation, Message, named
from tokmap.inputs.fields import ABSENT, look_up
from tokmap.sources.messages import is_nan, messages_in, parsed, text_of

MESSAGE_FIELDS = ("messages", "conversations")
_LIKE_MESSAGES = re.compile(r"""\s*[\[{].*?['"](role|from)['"]\s*:""", re.DOTALL)

Row = Mapping[Any, Any]
Chat = Conversation | Completion


def any_shape(row: Row, fields: tuple[str, ...]) -> tuple[Chat | None, Chat | None]:
    """A row's chat, twice: as `first_shape` reads it, which may be None, and as it is to be rendered.

    The two differ for an Alpaca row, and for a field that holds only the replies to the row's prompt.
    """
    try:
        field, found = first_shape(row, fields)
    except BrokenRow:
        field = next((field for field in fields if value_of(row, field) is not None), "")
        if not field or field in MESSAGE_FIELDS or not _is_reply_text(reply := value_of(row, field)):
            raise
        if (chat := _after_prompt(row, field, reply)) is None:
            raise BrokenRow(
                f"its {field} is one text, not messages, and it has no prompt. To name the field that has the "
                f"question, pass --field user=NAME --field assistant={field}"
            ) from None
        return None, chat
    if not field and not has_text(found) and fields == MESSAGE_FIELDS:
        output = value_of(row, "output")
        if output is not None and (asked := _alpaca_prompt(row)) is not None:
            return None, in_turns([*asked, output])
    if field and isinstance(found, Conversation) and _are_replies(found.messages):
        alone = found if field in MESSAGE_FIELDS else replace(found, notes=(named(NO_PROMPT, field),))
        return found, _after_prompt(row, field, found.messages) or alone
    return found, found


def first_shape(row: Row, fields: tuple[str, ...]) -> tuple[str, Chat | None]:
    """A row's chat in the shapes that every release reads, with the name of the field that held its messages.

    Those are the first of `fields` that has messages, or else a prompt with a completion, for which the name is "".
    The result is hashed for the validation split, and so must not change for a row that it accepts.
    """
    empty = None
    for field in fields:
        if (value := value_of(row, field)) is not None:
            if messages := messages_in(value, field):
                return field, Conversation(messages)
            empty = Conversation([])
    prompt, completion = value_of(row, "prompt"), value_of(row, "completion")
    return "", empty if prompt is None or completion is None else continued(prompt, completion)


def has_text(chat: Chat | None) -> TypeGuard[Chat]:
    """Whether there is a chat, with a message or some text."""
    return bool(chat and (chat.messages if isinstance(chat, Conversation) else chat.prompt or chat.completion))


def continued(prompt: Any, completion: Any) -> Chat:
    """The chat of a prompt, which is not trained, and its completion. Each is a string or messages."""
    if isinstance(prompt, str) and isinstance(completion, str):
        return Completion(prompt, completion)
    before = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else messages_in(prompt, "prompt")
    if isinstance(completion, str):
        completion = [{"role": "assistant", "content": completion}]
    return Conversation(before + messages_in(completion, "completion"), context=len(before))


def _after_prompt(row: Row, field: str, replies: str | list[Message]) -> Chat | None:
    """The replies in `field`, after the row's prompt, messages or instruction. None if it has none of those."""
    prompt = value_of(row, "prompt")
    for other in MESSAGE_FIELDS if isinstance(prompt, str | None) else ():  # they hold more than a string does
        messages = [] if other == field.casefold() else messages_in(value_of(row, other), other)
        candidates = (replies, value_of(row, "chosen"), value_of(row, "rejected"))
        if messages and any(ends_in(Conversation(messages), reply) for reply in candidates):
            messages = messages[:-1]  # they end in one of the row's replies, whose place these take
        if messages:
            return continued(messages, replies)
    if prompt is None and (asked := _alpaca_prompt(row)) is not None:
        prompt = in_turns(asked).messages
    return None if prompt is None or prompt == "" else continued(prompt, replies)


def _alpaca_prompt(row: Row) -> list[Any] | None:
    """The texts of an Alpaca row's history, and then its question. None if it has no instruction."""
    instruction, given, history = (value_of(row, name) for name in ("instruction", "input", "history"))
    if instruction is None:
        return None
    if not isinstance(instruction, str) or not isinstance(given, str | None):
        raise BrokenRow(f"its instruction and input are {instruction!r:.40} and {given!r:.40}, and must be text")
    history = parsed(history, "history")
    pairs = [] if history is None else history.tolist() if isinstance(history, np.ndarray) else history
    if not isinstance(pairs, list) or not all(isinstance(p, list | tuple | np.ndarray) and len(p) == 2 for p in pairs):
        raise BrokenRow(f"its history is {history!r:.60}, not a list of [instruction, output] pairs")
    question = "\n\n".join(text for text in (instruction, given) if text and not text.isspace())
    return [*(text for pair in pairs for text in pair), question]


def in_turns(contents: list[Any]) -> Conversation:
    """A conversation in which the user and the assistant take turns. It has no messages if all the texts are empty."""
    if all(isinstance(content, str) and not content for content in contents):
        return Conversation([])
    turns = [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(contents)]
    return Conversation(messages_in(turns, "messages"))


def _are_replies(messages: list[Message]) -> bool:
    """Whether these are only replies, and perhaps the results of their calls."""
    return messages[0]["role"] == "assistant" and not any(one["role"] in ("user", "system") for one in messages)


def _is_reply_text(value: Any) -> bool:
    """Whether a value is a plain text, and not messages as text."""
    return isinstance(value, str) and not _LIKE_MESSAGES.match(value)


def ends_in(chat: Chat, reply: Any) -> bool:
    """Whether a chat's last reply is this one, which is a text or the last of some messages."""

    def last(replies: Any) -> object:
        replies = [{"role": "assistant", "content": replies}] if _is_reply_text(replies) else replies
        messages = messages_in(replies, "chosen")
        return [(one["role"], text_of(one).strip(), one.get("tool_calls")) for one in messages[-1:]]

    return last(chat.messages if isinstance(chat, Conversation) else chat.completion) == last(reply)


def value_of(row: Row, field: str) -> Any:
    """A row's field, or None if it is absent or has no value."""
    value = look_up(row, field)
    return None if value is ABSENT or is_nan(value) else value
