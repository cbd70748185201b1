"""Finding each reply in a rendered conversation."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

from tokmap.conversation import BrokenRow, Message
from tokmap.encoders.chat.marks import BLOCK_END, BLOCK_START, Marked, is_markable, mark_messages, render_marked
from tokmap.encoders.chat.records import Span
from tokmap.encoders.chat.traits import Lead, TemplateTraits

_LONGEST_ENDING = 120  # characters of a stop token, with any other tokens and whitespace that follow it in a reply


class Turns:
    """A conversation's rendering, and where its messages lie in it. Raises `BrokenRow` if a reply cannot be found."""

    def __init__(
        self,
        traits: TemplateTraits,
        variables: dict[str, Any],
        messages: list[Message],
        text: str,
        sign: str,
        ending: str,
    ) -> None:
        """`text` is what the template printed, and `ending` is the stop token that is added to that, if any."""
        self._traits, self._variables, self._messages, self._sign = traits, variables, messages, sign
        _, self._places, self._marks = self._marked(text)
        self._text = text + ending
        self._places_of: dict[int, list[int]] = {}  # by mark; a message in parts has several
        for place, mark in zip(self._places, self._marks, strict=True):
            self._places_of.setdefault(mark, []).append(place)
        # Where the texts start and end that are not the assistant's.
        self._others = [
            place
            for place, mark in zip(self._places, self._marks, strict=True)
            if mark >= 0 and messages[mark >> 1]["role"] != "assistant"
        ]
        # For each of the assistant's messages, what the model writes of it, with its stop token.
        self.replies = self._find_replies()

    def _marked(self, text: str) -> Marked:
        """The places of the marks in `text`. The marks must change nothing else that the template prints."""
        for gently in (False, True):
            try:
                messages = mark_messages(self._messages, self._sign, gently)
                marked = render_marked(self._traits.template, self._variables, messages, self._sign)
            except BrokenRow:
                continue
            if marked.text == text:
                self._is_gentle = gently
                return marked
        raise BrokenRow("the chat template rewrites its texts, so their turns cannot be found")

    def spans_of(self, index: int) -> list[Span]:
        """Where a reply lies, or the text of any other message."""
        return self.replies.get(index) or [
            *zip(self._places_of.get(2 * index, ()), self.text_ends(index), strict=False)
        ]

    def text_ends(self, index: int) -> list[int]:
        """Where the text of a message ends, or that of each of its parts. Empty if it was not printed or not marked."""
        return self._places_of.get(2 * index + 1, [])

    def reply_text(self, index: int) -> str:
        """What the model writes of a reply."""
        return "".join([self._text[start:end] for start, end in self.replies[index]])

    def turn_text(self, index: int) -> str:
        """A reply, with all that lies between it and the messages on both sides."""
        start, end = self.replies[index][0][0], self.replies[index][-1][1]
        edges = [*self._others, *(edge for at, spans in self.replies.items() if at != index for edge in chain(*spans))]
        before = max((edge for edge in edges if edge <= start), default=0)
        return self._text[before : min((edge for edge in edges if edge >= end), default=None)]

    def has_stop(self, index: int, or_after: bool) -> bool:
        """Whether a reply ends in a stop token. With `or_after`, one before the next message's text counts too."""
        if self._traits.final_stop.search(self.reply_text(index)[-_LONGEST_ENDING:]):
            return True
        return or_after and self._stop_after(self.replies[index][-1][1]) is not None

    def _stop_after(self, end: int) -> int | None:
        """Where the first stop token after `end` ends, if it comes before any message's text does."""
        marks = zip(self._places, self._marks, strict=True)
        limit = min((place for place, mark in marks if place > end and mark >= 0), default=len(self._text))
        stop = self._traits.stop.search(self._text, end, limit)
        return stop.end() if stop else None

    def _find_replies(self) -> dict[int, list[Span]]:
        indices = [index for index, message in enumerate(self._messages) if message["role"] == "assistant"]
        replies = self._in_blocks(indices) if self._traits.template.has_generation_blocks else self._in_gaps(indices)
        others = self._others
        for index in indices:
            if not replies.get(index):
                raise _lost(index, "leaves it out of its generation blocks")
            for start, end in replies[index]:
                if bisect_right(others, start) < bisect_left(others, end):
                    raise _lost(index, "prints another message inside it")
        return replies

    def _in_blocks(self, indices: list[int]) -> dict[int, list[Span]]:
        """The replies by the template's generation blocks.

        A block belongs to the reply whose end mark is in it. One with no mark, such as a call's, belongs to the first
        reply from the latest marked message on. If that has a block, and an unmarked reply follows, it goes to that.
        """
        replies: dict[int, list[Span]] = {}
        start = depth = 0
        latest = owner = -1  # the latest message that had a mark, and the one that has a mark in this block
        for place, mark in zip(self._places, self._marks, strict=True):
            if mark == BLOCK_START:
                start, depth = start if depth else place, depth + 1
            elif mark != BLOCK_END:
                latest = max(latest, mark >> 1)
                owner = mark >> 1 if depth else -1
            elif not (depth := depth - 1) and place > start and indices:
                if owner not in indices:
                    following = indices[min(bisect_left(indices, latest), len(indices) - 1)]
                    is_next = following in replies and following + 1 in indices and not self.text_ends(following + 1)
                    owner = following + is_next
                replies.setdefault(owner, []).append((start, place))
                latest, owner = max(latest, owner), -1
        return {index: self._as_written(spans) for index, spans in replies.items()}

    def _as_written(self, blocks: list[Span]) -> list[Span]:
        """A reply's blocks as the model writes them: less any header, and with a stop that opens the next turn."""
        traits, text, (start, end) = self._traits, self._text, blocks[0]
        for header in traits.headers:
            at = text.find(header.certain, max(start + 1 - len(header.certain), 0), start + len(header.certain) + 2)
            # A block may open with a `<think>` that the prompt has too. That is the author's choice, and no header.
            is_inside = not text[start:at].strip() if at >= start else "assistant" in header.certain[start - at :]
            if at >= 0 and is_inside:
                blocks[0] = min(header.end(text, at) or start, end), end
                break
        start, end = blocks[-1]
        if traits.is_open_ended and (stop := self._stop_after(end)) and traits.stop.fullmatch(text[end:stop].lstrip()):
            blocks[-1] = start, stop
        return blocks

    def _in_gaps(self, indices: list[int]) -> dict[int, list[Span]]:
        """The replies by what lies between the other messages, from the end of a header to the end of a stop."""
        starts: dict[int, int] = {}
        for index in indices:
            starts[index] = self._start(index, max(starts.values(), default=0))
        replies, done = {}, 0
        for index, (start, following) in zip(indices, pairwise([*starts.values(), len(self._text)]), strict=True):
            at = bisect_right(self._others, start)
            limit = min([following, *self._others[at : at + 1]])
            spans = self._spans(index, max(start, done), limit)
            replies[index], done = spans, spans[-1][1]
        return replies

    def _start(self, index: int, earliest: int) -> int:
        """Where a reply starts: where the text after the message before it stops matching the generation prompt."""
        traits = self._traits
        if index and (ends := self.text_ends(index - 1)):
            before = self._messages[index - 1]
            if (start := self._after(traits.leads.get(before["role"], ()), ends[-1], before)) is not None:
                return start
        with suppress(BrokenRow):  # the probes do not cover this case, so probe with the conversation itself
            anchor, leads = traits.find_leads(self._messages[:index], self._variables, self._sign)
            if anchor is None or anchor in self._places_of:
                start = self._after(leads, 0 if anchor is None else self._places_of[anchor][-1], {})
                if start is not None and start >= earliest:
                    return start
        earlier = [places[-1] for mark, places in self._places_of.items() if mark < 2 * index]
        earliest = max([earliest, *earlier])
        limit = min((place for place in self._places if place > earliest), default=len(self._text))
        for header in traits.headers:
            if (at := self._text.find(header.certain, earliest, limit)) >= 0:
                return header.end(self._text, at) or at
        raise _lost(index, "does not open it as it opens other replies")

    def _after(self, leads: Iterable[Lead], at: int, before: Message) -> int | None:
        """Where one of these leads ends, if it starts at `at`, or after the whitespace that ends `before`."""
        for lead in leads:
            if (start := lead.end(self._text, at)) is not None:
                return start
        content = before.get("content")
        spaces = content[len(content.rstrip()) :] if isinstance(content, str) else ""
        return self._after(leads, at + len(spaces), {}) if spaces and self._text.startswith(spaces, at) else None

    def _spans(self, index: int, start: int, limit: int) -> list[Span]:
        """The spans of the reply that starts at `start`. `limit` is where the next message starts."""
        message, ends = self._messages[index], self.text_ends(index)
        end = max(ends[-1], start) if ends else None
        if "tool_calls" in message and self._traits.spellings.calls.sample:
            if end is None or end <= limit:
                return [(start, self._call_end(index, end or start, limit))]
            return [(start, self._call_end(index, start, limit)), self._after_results(index, end)]
        if end is None:
            if not self._is_gentle and "tool_calls" not in message and isinstance(message.get("content"), str):
                raise _lost(index, "leaves it out")
            return [(start, self._call_end(index, start, limit))]
        stop = self._traits.stop.search(self._text, end, limit)
        return [(start, stop.end() if stop else end)]

    def _call_end(self, index: int, start: int, limit: int) -> int:
        """Where a reply ends that no mark shows the end of: at the last stop before the next message."""
        traits, text = self._traits, self._text
        stops = [stop.end() for stop in traits.stop.finditer(text, start, limit)]
        if self._role(index + 1) not in (None, "assistant") and 2 * index + 2 not in self._places_of:
            # The next message has no marks, and later stops may be its own.
            stops = [first.end()] if (first := traits.call_stop.search(text, start, limit)) else stops[:1]
        if stops:
            return stops[-1]
        if self._role(index + 1) is None:
            return len(text.rstrip())
        raise _lost(index, "does not end it with a stop token")

    def _after_results(self, index: int, end: int) -> Span:
        """The span of the text that came with a call, which a few templates print only after the call's results."""
        content = self._messages[index]["content"]
        first = (content if isinstance(content, str) else next(filter(is_markable, content))["text"]).strip()
        first_end = self.text_ends(index)[0]
        if not self._text.endswith(first, 0, first_end):
            raise _lost(index, "moves its text")
        return first_end - len(first), self._stop_after(end) or end

    def _role(self, index: int) -> str | None:
        return self._messages[index]["role"] if index < len(self._messages) else None


def _lost(index: int, cause: str) -> BrokenRow:
    return BrokenRow(f"the reply in message {index + 1} cannot be found, since the chat template {cause}")
