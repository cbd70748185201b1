"""The messages of a chat row, checked, and with ShareGPT's names and JSON text turned into plain records.

What comes out is hashed for the validation split. So a row that is accepted must keep its result: spellings that a
template needs are made later, in `encoders/chat/spellings.py`.
"""

import json
from collections.abc import Mapping
from typing import Any

from tokmap.conversation import RESULT_ROLES, BrokenRow, Message, text_key

_ROLES = frozenset(["system", "developer", "user", "assistant", *RESULT_ROLES])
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


def messages_in(value: Any, field: str) -> list[Message]:
    """The messages that a field holds: a list, one message, or the JSON of either. May raise `BrokenRow`."""
    if type(value) is not list:
        if isinstance(value, Mapping) and value and all(isinstance(column, list) for column in value.values()):
            # How `datasets` stores a `Sequence` of records.
            if len({*map(len, value.values())}) > 1:
                raise BrokenRow(f"its {field} are lists of different lengths")
            value = [dict(zip(value, values, strict=True)) for values in zip(*value.values(), strict=True)]
        value = records_in(value, field) or []
    return [one if _is_plain(one) else _message(one, number) for number, one in enumerate(value, 1)]


def _is_plain(message: Any) -> bool:
    """Whether it is the usual message, which needs nothing done."""
    return (
        type(message) is dict
        and len(message) == 2
        and type(message.get("content")) is str
        and message.get("role") in ("user", "assistant", "system")
    )


def _message(given: Any, number: int) -> Message:
    what = f"message {number}"
    given = parsed(given, what)
    if not isinstance(given, Mapping):
        raise BrokenRow(f"{what} is {given!r:.40}, not a role with its content")
    message = {key: value for key, value in given.items() if value is not None and not is_nan(value)}
    for theirs, ours in (("from", "role"), ("value", "content")):  # ShareGPT's names
        if theirs in message and ours not in message:
            message[ours] = message.pop(theirs)
    if "role" not in message:
        raise BrokenRow(f'{what} has no "role" or "from" (found: {", ".join(map(str, given)):.200})')

    role = str(message["role"]).strip().lower()
    if role == "function_call":  # ShareGPT keeps a call as JSON, in a message of its own
        calls = records_in(message.get("content"), f"calls in {what}") or []
        message |= {"content": "", "tool_calls": [{"type": "function", "function": call} for call in calls]}
        role = "assistant"
    role = _OTHER_NAMES.get(role, role)
    if role not in _ROLES:
        raise BrokenRow(f"{what} has the role {message['role']!r:.40}, not system, user, assistant or tool")
    message["role"] = role

    if "tool_calls" in message:
        calls = records_in(message.pop("tool_calls"), f"tool_calls in {what}") or []
        if calls:  # templates take the key alone to mean that there is a call
            message["tool_calls"] = calls
    if message.get("weight", 1) not in (0, 1):
        raise BrokenRow(f"{what} has the weight {message['weight']!r:.40}, and a mask holds only 0 or 1")
    _check_content(message, what)
    return message


def _check_content(message: Message, what: str) -> None:
    content = message.get("content")
    if content is None:
        if "tool_calls" not in message and not message.get("function_call"):
            raise BrokenRow(f'{what} has no "content" or "value" (found: {", ".join(map(str, message)):.200})')
    elif not isinstance(content, str) and message["role"] not in RESULT_ROLES:
        if not isinstance(content, list):
            raise BrokenRow(f"{what} has the content {content!r:.40}, which is not text")
        for part in content:
            if not isinstance(part, str) and not (isinstance(part, Mapping) and text_key(part)):
                raise BrokenRow(f'{what} has a part with no string under the key "text": {part!r:.60}')


def text_of(message: Message) -> str:
    """The content of a checked message as one string, for comparing."""
    content = message.get("content", "")
    if isinstance(content, list) and message["role"] not in RESULT_ROLES:
        return "".join(part if isinstance(part, str) else part[text_key(part)] for part in content)
    return str(content)


def records_in(value: Any, what: str) -> list[Any] | None:
    """The list of records that a value holds. Where their keys vary, datasets keep it, or each record, as JSON text."""
    value = parsed(value, what)
    if value is None or is_nan(value):
        return None
    if hasattr(value, "tolist"):  # a row from pandas
        value = value.tolist()
    if isinstance(value, Mapping):
        return [value]
    records = [parsed(record, what) for record in value] if isinstance(value, list | tuple) else None
    if records is None or not all(isinstance(record, Mapping) for record in records):
        raise BrokenRow(f"expected a list of records as its {what}, and found {value!r:.40}")
    return records


def parsed(value: Any, what: str) -> Any:
    """A value, or what it is the JSON of if it is text."""
    if not isinstance(value, str):
        return None if is_nan(value) else value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError):
        raise BrokenRow(f"expected records or their JSON as its {what}, and found the text {value!r:.40}") from None


def is_nan(value: Any) -> bool:
    """Whether a value is NaN, which is how pandas writes a missing one."""
    return isinstance(value, float) and value != value
