"""A quick way to the replies of a plain conversation, which is nothing but roles and strings.

Most templates print the same text around any strings in the same roles. So the replies are found once, in a
conversation of stand-ins. If a row's rendering is that very frame around its own strings, then its replies lie in the
same places and nothing of it was dropped. Any other row is searched in full, which takes three times as long.

For example, the stand-ins give `Q: Probe0text A: Probe1text<end>`. The frame is "Q: ", " A: " and "<end>". Its trained
span starts after 1 string and 7 characters of the frame, and ends after 2 strings and all 12. With the strings "Hi" and
"Hello", that is from 2 + 7 to 7 + 12.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Self

from tokmap.conversation import Message
from tokmap.encoders.chat.records import Rendered, Span
from tokmap.encoders.chat.traits import Lead


class Frame:
    """What a template prints around the strings of some roles, and which of that is trained."""

    def __init__(self, pieces: list[str], edges: list[tuple[int, int]], openings: tuple[str, ...]) -> None:
        self._parts = [part for piece in pieces for part in (piece, "")][:-1]  # with a place for each string
        self._edges = edges  # each start and end of a span, as the strings and the frame's characters before it
        # If a reply starts with one of these, such as `<think>`, that is part of the prompt, and the frame is wrong.
        self._openings = openings

    @classmethod
    def of(
        cls, roles: Iterable[str], render: Callable[[list[Message]], Rendered | None], leads: list[Lead]
    ) -> Self | None:
        """The frame for these roles, or None if `render` does not give each string once and in order."""
        messages = [{"role": role, "content": f"Probe{at}text"} for at, role in enumerate(roles)]
        if (document := render(messages)) is None:
            return None
        pieces, rest = [], document.text
        for message in messages:
            piece, found, rest = rest.partition(message["content"])
            if not found or document.text.count(found) > 1:
                return None
            pieces.append(piece)
        lengths = [len(message["content"]) for message in messages]
        ends = [*accumulate(len(piece) + length for piece, length in zip(pieces, lengths, strict=True))]
        places = [(bisect_right(ends, place), place) for span in document.spans for place in span]
        openings = tuple({opening for piece in pieces for lead in leads for opening in lead.awaited(piece)})
        return cls([*pieces, rest], [(count, place - sum(lengths[:count])) for count, place in places], openings)

    def spans(self, text: str, messages: list[Message]) -> list[Span] | None:
        """The trained spans of `text`, if that is the frame around these messages, as they are or trimmed."""
        parts = self._parts.copy()
        parts[1::2] = strings = [message["content"] for message in messages]
        if "".join(parts) != text:
            parts[1::2] = strings = [*map(str.strip, strings)]
            if "".join(parts) != text:
                return None
        for message, string in zip(messages, strings, strict=True):
            if not string or string.isspace() or (string.startswith(self._openings) and message["role"] == "assistant"):
                return None
        before = [*accumulate(map(len, strings), initial=0)]
        places = [before[count] + place for count, place in self._edges]
        return [*zip(places[::2], places[1::2], strict=True)]
