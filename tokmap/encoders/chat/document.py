"""One document of a conversation: its text, its trained spans, and notes on what it lacks."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from tokmap.conversation import DROPPED_TOOLS, NO_STOP, BrokenRow, Message
from tokmap.encoders.chat.calls import other_spellings
from tokmap.encoders.chat.dropped import dropped_from, holds_tools
from tokmap.encoders.chat.flags import is_trained
from tokmap.encoders.chat.frames import Frame
from tokmap.encoders.chat.records import Rendered, Span
from tokmap.encoders.chat.traits import TemplateTraits
from tokmap.encoders.chat.turns import Turns

Trained = tuple[int, ...] | None  # the replies that a document trains, by index. None stands for all its text.


class DocumentMaker:
    """Makes documents with one template, under one set of a row's own variables."""

    def __init__(self, traits: TemplateTraits, variables: dict[str, Any], sign: str) -> None:
        """`sign` is a character that the template does not print."""
        self.traits, self._variables, self._sign = traits, variables, sign
        self._frame = lru_cache(256)(self._find_frame)

    def plain(self, messages: list[Message], trained: Trained) -> Rendered | None:
        """The document of messages that are only roles and strings, if it fits their frame. It has no notes."""
        if (frame := self._frame(tuple([message["role"] for message in messages]), trained)) is None:
            return None
        text = self.traits.template.render(self._variables | {"messages": messages}) + self._ending(messages, trained)
        spans = frame.spans(text, messages)
        return None if spans is None else Rendered(text, spans)

    def _find_frame(self, roles: tuple[str, ...], trained: Trained) -> Frame | None:
        def render(messages: list[Message]) -> Rendered | None:
            with suppress(BrokenRow):
                document = self.searched(messages, None, trained, self._sign)
                return None if document.notes else document
            return None

        # A block's ends may depend on a content in ways that the rendered text does not show.
        if self.traits.template.has_generation_blocks:
            return None
        leads = [lead for some in (*self.traits.leads.values(), self.traits.headers) for lead in some]
        return Frame.of(roles, render, leads)

    def searched(
        self, messages: list[Message], tools: list[Any] | None, trained: Trained, sign: str, checked: int = 0
    ) -> Rendered:
        """The document of any messages, with their replies found by marks. May raise `BrokenRow`.

        `sign` is a character that is not in its text. The first `checked` messages were in an earlier document of the
        same row, and get no notes.
        """
        traits, variables = self.traits, self._variables if tools is None else self._variables | {"tools": tools}
        messages, text = self._accepted(variables, messages)
        ending, trains_all = self._ending(messages, trained), trained is None
        left_out = [at for at, message in enumerate(messages) if not is_trained(message)] if trains_all else []
        try:
            turns = Turns(traits, variables, messages, text, sign, ending)
        except BrokenRow:
            if left_out or not trains_all:
                raise
            turns = None  # every token is trained, wherever the replies lie
        text += ending

        if turns is None:
            spans, has_stops = [(0, len(text))], traits.has_stop
        elif trained is None:
            spans = _all_but([span for at in left_out for span in turns.spans_of(at)], len(text))
            has_stops = all(turns.has_stop(at, or_after=True) for at in turns.replies if at not in left_out)
        else:
            spans = [span for at in trained for span in turns.replies[at]]
            has_stops = all(turns.has_stop(at, or_after=False) for at in trained)
        notes = set() if has_stops else {NO_STOP}
        for at in range(checked, len(messages)):
            notes |= dropped_from(messages[at], at, text, turns, at in (trained or ()))
        if tools and not ("tools" in traits.template.names and holds_tools(text, tools)):
            notes.add(DROPPED_TOOLS)
        return Rendered(text, spans, notes=tuple(notes))

    def _ending(self, messages: list[Message], trained: Trained) -> str:
        """The stop token that is added after a last reply that is trained, if the template prints none there."""
        last = messages[-1]
        ending = self.traits.call_ending if "tool_calls" in last else self.traits.ending
        if not ending or last["role"] != "assistant":
            return ""
        return ending if (is_trained(last) if trained is None else len(messages) - 1 in trained) else ""

    def _accepted(self, variables: dict[str, Any], messages: list[Message]) -> tuple[list[Message], str]:
        """The messages in a spelling that the template does not fail on, and their rendering."""
        template = self.traits.template
        try:
            return messages, template.render(variables | {"messages": messages})
        except BrokenRow:
            for other in other_spellings(messages):
                with suppress(BrokenRow):
                    return other, template.render(variables | {"messages": other})
            raise


def _all_but(spans: list[Span], length: int) -> list[Span]:
    """The spans that cover the rest of a text of this length."""
    ends = [0, *(place for span in sorted(spans) for place in span), length]
    return [(start, end) for start, end in zip(ends[::2], ends[1::2], strict=True) if start < end]
