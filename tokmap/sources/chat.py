"""From a chat row, in any of the shapes that datasets have, to a conversation or a prompt with its completion."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tokmap.conversation import BrokenRow, Completion, Conversation, Message, to_text
from tokmap.inputs.fields import ABSENT, look_up

MESSAGE_FIELDS = ("messages", "conversations")
OTHER_FIELDS = ("prompt", "completion", "system", "tools", "chat_template_kwargs")

_ROLES = frozenset(["system", "developer", "user", "assistant", "tool", "function", "ipython"])
_OTHER_NAMES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function_response": "tool",
}


def has_chat(row: Mapping[Any, Any], fields: Sequence[str] = MESSAGE_FIELDS) -> bool:
    """Whether the row has the fields of a chat, be they empty."""
    return any(look_up(row, field) is not ABSENT for field in fields) or all(
        look_up(row, field) is not ABSENT for field in ("prompt", "completion")
    )


def chat_text(row: Mapping[Any, Any], fields: Sequence[str] = MESSAGE_FIELDS, from_table: bool = False) -> str | None:
    """The row as `ChatEncoder` takes it: None if it holds no chat, and "" for an empty one. May raise `BrokenRow`.

    A table gives each record the keys of all the others, as nulls. With `from_table`, those are left out.
    """
    if from_table:
        row = _without_nulls(row)
    chat = _chat_of(row, fields)
    if chat is None:
        return None
    if isinstance(chat, Completion):
        return to_text(chat) if chat.prompt or chat.completion else ""
    if not chat.messages:
        return ""
    system = row.get("system")
    if system and isinstance(system, str) and chat.messages[0]["role"] not in ("system", "developer"):
        chat.messages.insert(0, {"role": "system", "content": system})
        chat.context += bool(chat.context)
    if (tools := row.get("tools")) is not None:
        chat.tools = _records(tools, "tools")
    if options := _parsed(row.get("chat_template_kwargs"), "chat_template_kwargs"):
        if not isinstance(options, Mapping):
            raise BrokenRow(f"its chat_template_kwargs are {options!r:.40}, not names with values")
        chat.options = dict(options)
    return to_text(chat)


def _chat_of(row: Mapping[Any, Any], fields: Sequence[str]) -> Conversation | Completion | None:
    empty = None
    for field in fields:
        if (value := _value(row, field)) is not None:
            if messages := _messages(value, field):
                return Conversation(messages)
            empty = Conversation([])
    prompt, completion = _value(row, "prompt"), _value(row, "completion")
    if prompt is None or completion is None:
        return empty
    if isinstance(prompt, str) and isinstance(completion, str):
        return Completion(prompt, completion)
    before = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else _messages(prompt, "prompt")
    if isinstance(completion, str):
        completion = [{"role": "assistant", "content": completion}]
    return Conversation(before + _messages(completion, "completion"), context=len(before))


def _value(row: Mapping[Any, Any], field: str) -> Any:
    value = look_up(row, field)
    return None if value is ABSENT or _is_nan(value) else value


def _is_nan(value: Any) -> bool:
    """pandas writes a missing value so."""
    return isinstance(value, float) and value != value


def _messages(value: Any, field: str) -> list[Message]:
    if type(value) is not list:
        if isinstance(value, Mapping) and value and all(isinstance(column, list) for column in value.values()):
            # How `datasets` stores a `Sequence` of records.
            if len({*map(len, value.values())}) > 1:
                raise BrokenRow(f"its {field} are lists of different lengths")
            value = [dict(zip(value, values, strict=True)) for values in zip(*value.values(), strict=True)]
        value = _records(value, field) or []
    return [one if _is_plain(one) else _message(one, number) for number, one in enumerate(value, 1)]


def _is_plain(message: Any) -> bool:
    """The usual message, which needs nothing done."""
    return (
        type(message) is dict
        and len(message) == 2
        and type(message.get("content")) is str
        and message.get("role") in ("user", "assistant", "system")
    )


def _message(given: Any, number: int) -> Message:
    what = f"message {number}"
    given = _parsed(given, what)
    if not isinstance(given, Mapping):
        raise BrokenRow(f"{what} is {given!r:.40}, not a role with its content")
    message = {key: value for key, value in given.items() if value is not None and not _is_nan(value)}
    for theirs, ours in (("from", "role"), ("value", "content")):  # ShareGPT's names
        if theirs in message and ours not in message:
            message[ours] = message.pop(theirs)
    if "role" not in message:
        raise BrokenRow(f'{what} has no "role" or "from" (found: {", ".join(map(str, given)):.200})')

    role = str(message["role"]).strip().lower()
    if role == "function_call":  # ShareGPT keeps a call as JSON, in a message of its own
        calls = _records(message.get("content"), f"calls in {what}") or []
        message |= {"content": "", "tool_calls": [{"type": "function", "function": call} for call in calls]}
        role = "assistant"
    role = _OTHER_NAMES.get(role, role)
    if role not in _ROLES:
        raise BrokenRow(f"{what} has the role {message['role']!r:.40}, not system, user, assistant or tool")
    message["role"] = role

    if "tool_calls" in message:
        calls = _records(message.pop("tool_calls"), f"tool_calls in {what}") or []
        if calls:  # templates take the key alone to mean that there is a call
            message["tool_calls"] = calls
    if message.get("weight", 1) not in (0, 1):
        raise BrokenRow(f"{what} has the weight {message['weight']!r:.40}, and a mask holds only 0 or 1")
    _check_content(message, what)
    return message


def _check_content(message: Message, what: str) -> None:
    content = message.get("content")
    if content is None:
        if "tool_calls" not in message:
            raise BrokenRow(f'{what} has no "content" or "value" (found: {", ".join(map(str, message)):.200})')
    elif not isinstance(content, str) and message["role"] not in ("tool", "function", "ipython"):
        if not isinstance(content, list):
            raise BrokenRow(f"{what} has the content {content!r:.40}, which is not text")
        for part in content:
            if not isinstance(part, Mapping) or not isinstance(part.get("text", part.get("thinking")), str):
                raise BrokenRow(f"{what} has a part that is not text: {part!r:.40}")


def _records(value: Any, what: str) -> list[Any] | None:
    """A list of records. Where their keys vary, datasets keep the list, or each record, as JSON text."""
    value = _parsed(value, what)
    if value is None or _is_nan(value):
        return None
    if hasattr(value, "tolist"):  # a row from pandas
        value = value.tolist()
    if isinstance(value, Mapping):
        return [value]
    records = [_parsed(record, what) for record in value] if isinstance(value, list | tuple) else None
    if records is None or not all(isinstance(record, Mapping) for record in records):
        raise BrokenRow(f"expected a list of records as its {what}, and found {value!r:.40}")
    return records


def _parsed(value: Any, what: str) -> Any:
    if not isinstance(value, str):
        return None if _is_nan(value) else value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError):
        raise BrokenRow(f"expected records or their JSON as its {what}, and found the text {value!r:.40}") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: item if type(item) is str else _without_nulls(item) for key, item in value.items() if item is not None
        }
    if isinstance(value, list):
        if value and type(value[0]) is tuple:  # Arrow gives a map as its pairs
            return _without_nulls(dict(value))
        return [_without_nulls(item) for item in value]
    return value
