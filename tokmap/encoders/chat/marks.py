"""Where each message lies in a rendering: marks are put into the messages, and taken out of the result again."""

import re
from itertools import accumulate
from typing import Any, NamedTuple

from tokmap.conversation import BrokenRow, Message
from tokmap.encoders.chat.sandbox import GENERATION_ENDS, Template

# A mark is a number between two private characters. Message `i` starts at mark `2 * i`, and ends at `2 * i + 1`.
BLOCK_START, BLOCK_END = -2, -1  # of `{% generation %}`

_IN_TAGS = re.compile(r"(<[^<>]*>)(.*)(<[^<>]*>)", re.DOTALL)


class Marked(NamedTuple):
    """A rendering without its marks, and where they were, in order."""

    text: str
    places: list[int]
    marks: list[int]


def unused_character(*texts: str) -> str:
    """A private character of Unicode that none of these texts holds."""
    for code in range(0xE000, 0xF900):
        if not any(chr(code) in text for text in texts):
            return chr(code)
    raise BrokenRow("holds every private character of Unicode, and one is needed to find its turns")


def mark_messages(messages: list[Message], sign: str, gently: bool = False) -> list[Message]:
    """The messages with marks around each text. They go inside its outer whitespace, which templates trim.

    A reply is marked at its end alone, since templates take its start apart to find the reasoning. They may also test
    for an empty text, or for one such as `<tool_response>...</tool_response>`: `gently` keeps those as they look.
    """
    marked = []
    for index, message in enumerate(messages):
        start = "" if message["role"] == "assistant" else f"{sign}{2 * index}{sign}"
        end, content = f"{sign}{2 * index + 1}{sign}", message.get("content")
        is_gentle = gently or ("tool_calls" in message and not content)
        if isinstance(content, str):
            message = message | {"content": _mark(content, start, end, is_gentle)}
        elif isinstance(content, list):
            parts = [
                part | {"text": _mark(part["text"], start, end, is_gentle)} if is_markable(part) else part
                for part in content
            ]
            message = message | {"content": parts}
        marked.append(message)
    return marked


def is_markable(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _mark(text: str, start: str, end: str, gently: bool) -> str:
    inner = text.strip()
    if gently and (not inner or (inner[-1] == ">" and not start)):
        return text
    if gently and start and (tags := _IN_TAGS.fullmatch(inner)):
        marked = tags[1] + _mark(tags[2], start, end, gently) + tags[3]
    else:
        marked = f"{start}{inner}{end}"
    if len(inner) == len(text):
        return marked
    before = len(text) - len(text.lstrip())
    return text[:before] + marked + text[before + len(inner) :]


def render_marked(template: Template, variables: dict[str, Any], messages: list[Message], sign: str) -> Marked:
    """Render messages that hold marks, and take the marks out of the result."""
    variables = variables | {"messages": messages}
    if template.has_generation_blocks:
        variables |= zip(GENERATION_ENDS, (f"{sign}{mark}{sign}" for mark in (BLOCK_START, BLOCK_END)), strict=True)
    text = template.render(variables)
    if "\\u" in text:  # a template that prints a list, or JSON in ASCII, spells the sign out
        spelled = re.escape(ascii(sign)[1:-1])
        text = re.sub(rf"{spelled}(\d+){spelled}", rf"{sign}\1{sign}", text)
    parts = text.split(sign)
    try:
        return Marked("".join(parts[::2]), [*accumulate(map(len, parts[:-1:2]))], [*map(int, parts[1::2])])
    except ValueError:
        raise BrokenRow("the chat template cuts its messages up, so their turns cannot be found") from None
