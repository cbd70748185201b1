"""Tool calls, which datasets spell in several ways, put into a spelling that the template prints."""

import json
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import msgspec

from tokmap.conversation import BrokenRow, Message
from tokmap.encoders.chat.samples import ARGUMENT, CALL_ID, REPLY, RESULT, TOOL, USER

_AS_OBJECT = {"at": ARGUMENT}
_AS_TEXT = f'{{"at":   "{ARGUMENT}"}}'  # with spaces that only a template which prints the text itself has
_EMPTY_CONTENTS: tuple[Message, ...] = ({"content": ""}, {}, {"content": None})


class CallSpellings:
    """The spellings of a call that one template prints. A message keeps its own wherever that is one of them.

    Three things vary: whether the name and arguments are nested under "function", whether the arguments are an object
    or JSON text, and whether an empty content is "", absent or null. Every combination is tried once.
    """

    def __init__(self, render: Callable[[list[Message], dict[str, Any]], str]) -> None:
        """`render` takes messages and more variables, and gives "" where the template fails."""
        self.sample: Message | None = None  # a reply that calls `TOOL`, unless the template prints no calls
        self.variables: dict[str, Any] = {}  # with which it prints that
        self._nestings: set[bool] = set()
        self._argument_types: set[type] = set()
        prints_repr = False
        endings: dict[str, int] = {}  # for each kind of empty content that works, how much is printed after the call
        # With tools and a result if the template takes those, and otherwise without.
        for variables, later in product(({"tools": [TOOL]}, {}), ([RESULT, REPLY], [])):
            for is_nested, arguments, content in product((True, False), (_AS_OBJECT, _AS_TEXT), _EMPTY_CONTENTS):
                call = _nested({"id": CALL_ID, "name": "look", "arguments": arguments}, is_nested)
                reply = {"role": "assistant", "tool_calls": [call]} | content
                text = render([USER, reply, *later], variables)
                if (_AS_TEXT if arguments is _AS_TEXT else ARGUMENT) in text:
                    self.sample, self.variables = self.sample or reply, variables
                    self._nestings.add(is_nested)
                    self._argument_types.add(type(arguments))
                    endings.setdefault(str(content), len(text.rpartition(ARGUMENT)[2]))
                    prints_repr |= repr(_AS_OBJECT) in text
            if self.sample:
                break
        # Some templates close a reply only if it has a content, be that empty.
        shortest = endings.get(str(_EMPTY_CONTENTS[0]), 0)
        self._empty_contents = [one for one in _EMPTY_CONTENTS if endings.get(str(one), -1) >= shortest]
        if prints_repr and str in self._argument_types:  # it was written for text, and an object comes out as Python
            self._argument_types = {str}

    def respelled(self, message: Message) -> Message:
        """A message that has `tool_calls`, in the nearest spelling that the template prints."""
        message = message | {"tool_calls": [*map(self._call, message["tool_calls"])]}
        content = message.get("content")
        if content and not (isinstance(content, str) and content.isspace()):
            return message
        if ({} if content is None else {"content": ""}) in self._empty_contents:
            return message
        message.pop("content", None)
        return message | next(iter(self._empty_contents), {"content": content or ""})

    def _call(self, call: Message) -> Message:
        if len(self._nestings) == 1:
            call = _nested(call, *self._nestings)
        if str not in self._argument_types:
            return _with_arguments(call, _as_object)
        return call if dict in self._argument_types else _with_arguments(call, _as_text)


def with_tool_calls(message: Message) -> Message:
    """A message with its `function_call`, which is the older name for one call, among its `tool_calls`."""
    message = dict(message)
    function = _as_object(message.pop("function_call"))
    if not function or function == "null":
        return message
    if not isinstance(function, dict):
        raise BrokenRow(f"has the function_call {function!r:.40}, not a name with its arguments")
    calls = message.get("tool_calls", [])
    is_repeated = function in map(function_of, calls)
    return message | {"tool_calls": calls if is_repeated else [*calls, {"type": "function", "function": function}]}


def other_spellings(messages: list[Message]) -> Iterator[list[Message]]:
    """The messages with their calls spelled in other ways, to try in turn if the template fails on the first."""

    def respelled(message: Message, change: Callable[[Any], Any]) -> Message:
        calls = [
            _with_arguments(call, change) | {"type": call.get("type", "function")} for call in message["tool_calls"]
        ]
        return message | {"content": message.get("content") or "", "tool_calls": calls}

    if any("tool_calls" in message for message in messages):
        for change in (lambda arguments: arguments, _as_object, _as_text):
            yield [respelled(message, change) if "tool_calls" in message else message for message in messages]


def function_of(call: Message) -> Message:
    """The record in a call that holds its name and arguments."""
    function = call.get("function")
    return function if isinstance(function, dict) else call


def _nested(call: Message, is_nested: bool) -> Message:
    """The call with its name and arguments under "function", or else beside its id."""
    if is_nested and "function" not in call:
        function = {key: value for key, value in call.items() if key not in ("id", "type")}
        return {key: call[key] for key in call if key == "id"} | {"type": "function", "function": function}
    return call if is_nested else call | function_of(call)


def _with_arguments(call: Message, change: Callable[[Any], Any]) -> Message:
    """A copy of a call in which `change` was applied to the arguments, wherever they are."""
    if "arguments" in call:
        call = call | {"arguments": change(call["arguments"])}
    function = function_of(call)
    return call if function is call else call | {"function": _with_arguments(function, change)}


def _as_object(arguments: Any) -> Any:
    """Arguments that are the text of a JSON object as that object, and any others as they are."""
    if not isinstance(arguments, str):
        return arguments
    try:
        parsed = json.loads(arguments, parse_constant=msgspec.json.decode)  # which refuses NaN
    except ValueError:
        return arguments
    return parsed if isinstance(parsed, dict) else arguments


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
