"""Finding each reply in a rendered conversation."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tokmap.conversation import BrokenRow, Message
from tokmap.encoders.chat.marks import BLOCK_END, BLOCK_START, Marked, mark_messages, render_marked
from tokmap.encoders.chat.probe import Habits, Lead

Span = tuple[int, int]  # of characters


class Turns:
    """A conversation's rendering, and where its messages lie in it. Raises `BrokenRow` sooner than guess."""

    def __init__(
        self, habits: Habits, variables: dict[str, Any], messages: list[Message], text: str, sign: str
    ) -> None:
        self._habits, self._variables, self._messages, self._text, self._sign = habits, variables, messages, text, sign
        _, self._places, self._marks = self._marked()
        self._last = {mark: at for at, mark in enumerate(self._marks)}  # a message in parts has several
        # Where the texts start and end that are not the assistant's.
        self._others = [
            place
            for place, mark in zip(self._places, self._marks, strict=True)
            if mark >= 0 and messages[mark >> 1]["role"] != "assistant"
        ]

    def _marked(self) -> Marked:
        for gently in (False, True):
            try:
                messages = mark_messages(self._messages, self._sign, gently)
                marked = render_marked(self._habits.template, self._variables, messages, self._sign)
            except BrokenRow:
                continue
            if marked.text == self._text:
                self._is_gentle = gently
                return marked
        raise BrokenRow("the chat template rewrites its texts, so their turns cannot be found")

    def text_of(self, index: int) -> list[Span]:
        """Where the text of a message that is not the assistant's lies."""
        starts, ends = (
            [place for place, mark in zip(self._places, self._marks, strict=True) if mark == wanted]
            for wanted in (2 * index, 2 * index + 1)
        )
        return [*zip(starts, ends, strict=False)]

    def replies(self) -> dict[int, list[Span]]:
        """For each of the assistant's messages, what the model writes of it, with its stop token."""
        indices = [index for index, message in enumerate(self._messages) if message["role"] == "assistant"]
        replies = self._in_blocks(indices) if self._habits.template.has_generation_blocks else self._in_gaps(indices)
        others = self._others
        for index in indices:
            if not replies.get(index):
                raise _lost(index, "leaves it out of its generation blocks")
            for start, end in replies[index]:
                if bisect_right(others, start) < bisect_left(others, end):
                    raise _lost(index, "prints another message inside it")
        return replies

    def _in_blocks(self, indices: list[int]) -> dict[int, list[Span]]:
        """A block belongs to the reply that ends in it, or else to the one that its place allows."""
        replies: dict[int, list[Span]] = {}
        start = depth = 0
        latest = owner = -1  # of the messages seen so far
        for place, mark in zip(self._places, self._marks, strict=True):
            if mark == BLOCK_START:
                start, depth = start if depth else place, depth + 1
            elif mark != BLOCK_END:
                latest = max(latest, mark >> 1)
                owner = mark >> 1 if depth else -1
            elif not (depth := depth - 1) and place > start and indices:
                if owner not in indices:
                    following = indices[min(bisect_left(indices, latest), len(indices) - 1)]
                    is_next = following in replies and following + 1 in indices and 2 * following + 3 not in self._last
                    owner = following + is_next
                replies.setdefault(owner, []).append((start, place))
                latest, owner = max(latest, owner), -1
        return replies

    def _in_gaps(self, indices: list[int]) -> dict[int, list[Span]]:
        starts: dict[int, int] = {}
        for index in indices:
            starts[index] = self._start(index, max(starts.values(), default=0))
        replies, done = {}, 0
        for index in indices:
            start = starts[index]
            at = bisect_right(self._others, start)
            limit = min(self._others[at : at + 1] or [len(self._text)])
            limit = min(limit, starts.get(index + 1, limit))
            spans = self._spans(index, max(start, done), limit)
            replies[index], done = spans, spans[-1][1]
        return replies

    def _start(self, index: int, earliest: int) -> int:
        """Where the text after the message before stops matching the generation prompt."""
        habits, before = self._habits, self._last.get(2 * index - 1)
        if before is not None:
            start = self._after(habits.leads.get(self._messages[index - 1]["role"], ()), self._places[before])
            if start is not None:
                return start
        with suppress(BrokenRow):  # the probes do not cover this case, so probe with the conversation itself
            anchor, leads = habits.find_leads(self._messages[:index], self._variables, self._sign)
            if anchor is None or anchor in self._last:
                start = self._after(leads, 0 if anchor is None else self._places[self._last[anchor]])
                if start is not None and start >= earliest:
                    return start
        earlier = [self._places[at] for mark, at in self._last.items() if mark < 2 * index]
        earliest = max([earliest, *earlier])
        limit = min((place for place in self._places if place > earliest), default=len(self._text))
        for header in habits.headers:
            if (at := self._text.find(header.certain, earliest, limit)) >= 0:
                return header.end(self._text, at) or at
        raise _lost(index, "does not open it as it opens other replies")

    def _after(self, leads: Iterable[Lead], at: int) -> int | None:
        for lead in leads:
            if (start := lead.end(self._text, at)) is not None:
                return start
        return None

    def _spans(self, index: int, start: int, limit: int) -> list[Span]:
        """`limit` is where the next message starts."""
        message, own = self._messages[index], self._last.get(2 * index + 1)
        end = None if own is None else max(self._places[own], start)
        if "tool_calls" in message and self._habits.shows_calls:
            if end is None or end <= limit:
                return [(start, self._call_end(index, end or start, limit))]
            return [(start, self._call_end(index, start, limit)), self._after_results(index, end)]
        if end is None:
            if not self._is_gentle and "tool_calls" not in message and isinstance(message.get("content"), str):
                raise _lost(index, "leaves it out")
            return [(start, self._call_end(index, start, limit))]
        if stop := self._habits.stop.search(self._text, end, limit):
            return [(start, stop.end())]
        if self._habits.is_open_ended or self._role(index + 1) == "assistant":
            return [(start, end)]
        raise _lost(index, "does not end it with a stop token")

    def _call_end(self, index: int, start: int, limit: int) -> int:
        """No mark shows where the reply's own text ends, so it runs to the last stop before the next message."""
        habits, text = self._habits, self._text
        stops = [stop.end() for stop in habits.stop.finditer(text, start, limit)]
        if self._role(index + 1) not in (None, "assistant") and 2 * index + 2 not in self._last:
            # The next message has no marks, and later stops may be its own.
            stops = [first.end()] if (first := habits.call_stop.search(text, start, limit)) else stops[:1]
        if stops:
            return stops[-1]
        if habits.is_open_ended and self._role(index + 1) is None:
            return len(text.rstrip())
        raise _lost(index, "does not end it with a stop token")

    def _after_results(self, index: int, end: int) -> Span:
        """A few templates print a call, then its results, and only then the text that came with the call."""
        content = self._messages[index]["content"]
        if not isinstance(content, str) or not self._text.endswith(content.strip(), 0, end):
            raise _lost(index, "moves its text")
        limit = min((place for place in self._places if place > end), default=len(self._text))
        stop = self._habits.stop.search(self._text, end, limit)
        return end - len(content.strip()), stop.end() if stop else end

    def _role(self, index: int) -> str | None:
        return self._messages[index]["role"] if index < len(self._messages) else None


def _lost(index: int, cause: str) -> BrokenRow:
    return BrokenRow(f"the reply in message {index + 1} cannot be found, since the chat template {cause}")
