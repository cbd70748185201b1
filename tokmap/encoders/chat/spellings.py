"""Messages in the spelling that a template prints: their roles, their content, their reasoning and their calls.

No template is known by name. Each is probed with small conversations, the first time that a row needs the answer.
"""

import json
import re
from functools import cache, cached_property
from typing import Any

from tokmap.conversation import RESULT_ROLES, BrokenRow, Message, text_key
from tokmap.encoders.chat.calls import CallSpellings, with_tool_calls
from tokmap.encoders.chat.samples import ANSWER, QUESTION, REPLY, RESULT, SYSTEM, USER
from tokmap.encoders.chat.sandbox import Template

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # the names under which a message may have it

_WORD = "Probetext"
_STRING, _PARTS, _OBJECT = (json.dumps(one) for one in (_WORD, [{"type": "text", "text": _WORD}], {"at": _WORD}))
_AS_A_RECORD = re.compile(r"""(text|thinking|value|content)['"]: ?['"]Probe""")  # the part itself was printed
_BEFORE = {"nothing": [], "system": [SYSTEM], "turns": [USER, REPLY]}  # what may come before an instruction


class Spellings:
    """Respells messages for one template. A message keeps its own spelling wherever the template prints that."""

    def __init__(self, template: Template, variables: dict[str, Any]) -> None:
        self._template, self._variables = template, variables
        self._prints, self._wants_parts = cache(self._probe), cache(self._choose_parts)
        self.takes_strings, self.takes_parts = (
            QUESTION in text and ANSWER in text and not _AS_A_RECORD.search(text)
            for text in map(self._rendered, ([USER, REPLY], [_with_parts(USER), _with_parts(REPLY)]))
        )

    @cached_property
    def _plain_roles(self) -> set[str]:
        return {role for role in ("system", "user", "assistant") if not self._wants_parts(role, False)}

    @cached_property
    def calls(self) -> CallSpellings:
        return CallSpellings(lambda messages, variables: self._rendered(self.samples(messages), variables))

    def samples(self, messages: list[Message]) -> list[Message]:
        """Sample messages with their contents as lists of parts, if the template takes no strings."""
        return messages if self.takes_strings else [*map(_with_parts, messages)]

    def respelled(self, messages: list[Message]) -> list[Message]:
        """A row's messages as the template gets them. May raise `BrokenRow`."""
        return [
            message if self.is_plain(message) else self._message(message, messages[:at])
            for at, message in enumerate(messages)
        ]

    def is_plain(self, message: Message) -> bool:
        """Whether it is the usual message, a common role with a string, which the template takes as it is."""
        return len(message) == 2 and type(message.get("content")) is str and message["role"] in self._plain_roles

    def _message(self, message: Message, earlier: list[Message]) -> Message:
        """One message as the template gets it. `earlier` are the messages before it."""
        message = message | {"role": self._role(message["role"], earlier)}
        if "function_call" in message:
            message = with_tool_calls(message)
        if "content" not in message and "tool_calls" not in message:
            message["content"] = ""
        if "content" in message:
            message = self._with_content(message)
        message = _with_reasoning_keys(message)
        if "tool_calls" in message:
            message = self.calls.respelled(message)
        if isinstance(message.get("content"), str) and self._wants_parts(message["role"], False):
            message = _with_parts(message)
        return message

    def _role(self, role: str, earlier: list[Message]) -> str:
        """This role if the template prints it after the `earlier` messages, and otherwise its commoner name."""
        if role == "developer":
            has_turns = any(message["role"] not in ("system", "developer") for message in earlier)
            before = "turns" if has_turns else "system" if earlier else "nothing"
            return role if self._prints(role, _STRING, before) or self._prints(role, _PARTS, before) else "system"
        if role in RESULT_ROLES:
            return role if self._prints(role, _STRING) or self._prints(role, _PARTS) else "tool"
        return role

    def _with_content(self, message: Message) -> Message:
        """A message whose parts, or whose result as an object, are in a form that the template prints."""
        role, content = message["role"], message["content"]
        if isinstance(content, str):
            return message
        if role in RESULT_ROLES and not (content and isinstance(content, list) and all(map(_is_text_part, content))):
            is_printed = self._prints(role, _OBJECT)
            return message if is_printed else message | {"content": json.dumps(content, ensure_ascii=False)}
        has_parts = bool(content) and self._wants_parts(role, True)
        parts, thoughts = [], []
        for given in content:
            part = {"type": "text", "text": given} if isinstance(given, str) else given
            key = str(text_key(part))
            sample = {name: value for name, value in part.items() if name == "type"} | {key: _WORD}
            if has_parts and self._prints(role, json.dumps([sample])):
                parts.append(part)
            elif is_reasoning(part) and role == "assistant":
                thoughts.append(part[key])
            else:
                parts.append({"type": "text", "text": part[key]})
        if thoughts:
            name = next((key for key in REASONING_KEYS if not message.get(key)), "thoughts")
            message = message | {name: "".join(thoughts)}
        return message | {"content": parts if has_parts and parts else "".join(part["text"] for part in parts)}

    def _choose_parts(self, role: str, has_parts: bool) -> bool:
        """Whether a content of this role is to be a list of parts, given whether it is one."""
        if (prints_parts := self._prints(role, _PARTS)) != self._prints(role, _STRING):
            return prints_parts
        return self.takes_parts if has_parts else not self.takes_strings

    def _probe(self, role: str, content: str, before: str = "nothing") -> bool:
        """Whether the template prints the text of such a message, in the place where one stands. `content` is JSON."""
        message, variables = {"role": role, "content": json.loads(content)}, {}
        earlier, later = _BEFORE[before], [USER, REPLY]
        if role == "user":
            later = [REPLY]
        elif role == "assistant":
            earlier, later = [USER], []
        elif role in RESULT_ROLES:
            message, variables = RESULT | message, self.calls.variables
            earlier, later = [USER, self.calls.sample or REPLY], [REPLY]
        text = self._rendered([*self.samples(earlier), message, *self.samples(later)], variables)
        return _WORD in text and not _AS_A_RECORD.search(text)

    def _rendered(self, messages: list[Message], variables: dict[str, Any] | None = None) -> str:
        try:
            return self._template.render(self._variables | (variables or {}) | {"messages": messages})
        except BrokenRow:
            return ""


def _with_reasoning_keys(message: Message) -> Message:
    """A message with its reasoning under every name, since each template reads only one or two of them."""
    if (reasoning := next(filter(None, map(message.get, REASONING_KEYS)), None)) is not None:
        return message | {key: message.get(key) or reasoning for key in REASONING_KEYS}
    if any(key in message for key in REASONING_KEYS):  # some templates tell an empty reasoning from none
        return dict.fromkeys(REASONING_KEYS[:2], "") | message
    return message


def is_reasoning(part: Message) -> bool:
    """Whether a part of a content is reasoning."""
    return text_key(part) == "thinking" or part.get("type") in ("thinking", "reasoning")


def _is_text_part(item: Any) -> bool:
    """Whether an item of a tool's result is a part, and not a record of the tool's own that has a text too."""
    return isinstance(item, dict) and bool(text_key(item)) and (item.get("type") == "text" or len(item) == 1)


def _with_parts(message: Message) -> Message:
    """A message whose string, if it has one, is a list of one part."""
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message
