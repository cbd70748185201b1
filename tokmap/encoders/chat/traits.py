"""How a template opens and ends a reply, learned by rendering small conversations with it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple

from tokmap.conversation import BrokenRow, Message
from tokmap.encoders.chat.marks import Marked, mark_messages, render_marked
from tokmap.encoders.chat.patterns import any_of
from tokmap.encoders.chat.samples import (
    ANSWER,
    ARGUMENT,
    INSTRUCTION,
    OUTCOME,
    QUESTION,
    REPLY,
    RESULT,
    SYSTEM,
    THOUGHT,
    USER,
)
from tokmap.encoders.chat.sandbox import Template
from tokmap.encoders.chat.spellings import REASONING_KEYS, Spellings

_REPLY_END, _RESULT_END = 3, 5  # the marks at the end of a sample's second and third message


class Lead(NamedTuple):
    """What the template prints between a message and the reply to it.

    Its start is always there. The rest of the generation prompt, such as `<think>`, is before some replies only.
    """

    certain: str
    further: list[str]  # that rest, as tokens, tags and words. As many of them as match belong to the lead.

    def end(self, text: str, at: int) -> int | None:
        """Where the reply starts, if this lead is at `at`."""
        if not text.startswith(self.certain, at):
            return None
        at += len(self.certain)
        for piece in self.further:
            if not text.startswith(piece, at):
                break
            at += len(piece)
        return at

    def awaited(self, before: str) -> Iterator[str]:
        """The piece that would go on with this lead, if the text `before` ends in an unfinished one."""
        for count, piece in enumerate(self.further):
            if before.endswith(self.certain + "".join(self.further[:count])):
                yield piece


class TemplateTraits:
    """What stands before and after a reply in one template's renderings.

    Raises `BrokenRow` if the template cannot render a question and its answer.
    """

    def __init__(self, template: Template, variables: dict[str, Any], added: frozenset[str], sign: str) -> None:
        """`added` are the tokenizer's added tokens, and `sign` is a character that the template does not print."""
        self.template, self._variables, self._added, self._sign = template, variables, added, sign
        any_added = any_of(added)
        self._piece = re.compile(rf"{any_added}|<[^<>\s]+>|\w+|.", re.DOTALL)
        self.spellings = Spellings(template, variables)
        if not self.spellings.takes_strings and not self.spellings.takes_parts:
            self._render([USER, REPLY])  # its own error says more, if it has one
            raise BrokenRow("it does not print the messages as they are")

        self.headers: list[Lead] = []  # what opens a reply, wherever it stands
        self.leads = {"user": self.find_leads([USER], variables, sign)[1]}  # by the role before the reply
        bare, prompt = (self._tail([USER], variables | {"add_generation_prompt": on}, sign)[1] for on in (False, True))
        closing = "".join(self._common(bare, prompt))  # it ends the user's turn, and the rest of a lead is the header
        self.headers = [
            Lead(lead.certain[len(closing) :], lead.further)
            for lead in self.leads["user"]
            if lead.certain[len(closing) :].strip()
        ]

        last, earlier = self._after_reply([]), self._after_reply([USER, REPLY])
        # Some end a reply only with the next message's first token, so that nothing ends the last one.
        self.is_open_ended = not self._tokens(last)
        self.has_stop = bool(self._tokens(earlier))
        # What such a template lacks after the last reply, and after a last reply that has calls.
        self.ending = self.call_ending = self._ending(last, earlier) if self.is_open_ended else ""
        stops = self._stops(last, earlier, has_prompt=bare != prompt)
        call_stops = self._probe_calls()
        self.stop = re.compile(any_of(stops | call_stops))
        self.call_stop = re.compile(any_of(call_stops or stops))
        self.final_stop = re.compile(rf"{self.stop.pattern}(?:\s|{any_added})*\Z")

    def find_leads(
        self, messages: list[Message], variables: dict[str, Any], sign: str
    ) -> tuple[int | None, list[Lead]]:
        """The last mark in these messages, and the leads that may stand between it and a reply, longest first.

        A lead is certain as far as the generation prompt agrees with a rendering that has the reply.
        """
        try:
            anchor, prompt = self._tail(messages, variables | {"add_generation_prompt": True}, sign)
            bare = self._tail(messages, variables, sign)[1]
        except BrokenRow:
            if messages:
                raise
            anchor, prompt, bare = None, "", ""  # many templates fail on no messages, as before an opening reply
        closing, leads = self._common(bare, prompt), []
        for history in dict.fromkeys(self._histories(messages, variables, sign, anchor, prompt != bare)):
            shared = self._common(prompt, history)
            has_prompt = prompt != bare and len(shared) >= len(closing)
            certain = "".join(shared) if has_prompt else history
            certain, whole = certain.rstrip(), prompt if has_prompt else history
            lead = Lead(certain, self._pieces(whole[len(certain) :]))
            leads.append(self._to_header(lead if has_prompt else None, history) or lead)
        return anchor, sorted(leads, key=lambda lead: -len(lead.certain))

    def _to_header(self, lead: Lead | None, history: str) -> Lead | None:
        """The lead up to the reply's header in `history`, unless `lead` reaches that already.

        The generation prompt lacks whatever is printed only along with the reply, such as the BOS and the default
        system text before an opening one.
        """
        for header in self.headers:
            if (at := history.rfind(header.certain)) >= 0:
                end = at + len(header.certain)
                return None if lead and len(lead.certain) >= end else Lead(history[:end], header.further)
        return None

    def tokens_before_texts(self) -> set[str]:
        """The added tokens that a message's text follows directly, with no space from the template."""
        calls, found = self.spellings.calls, set()
        for messages in ([USER, REPLY] * 2, [SYSTEM, USER, REPLY], [USER, calls.sample or REPLY, RESULT, REPLY]):
            with suppress(BrokenRow):
                text = self._render(messages, self._variables | calls.variables).text
                for before in re.split(f"{INSTRUCTION}|{QUESTION}|{ANSWER}|{OUTCOME}", text)[:-1]:
                    found.update(self._pieces(before)[-1:])
        return found & self._added

    def _histories(
        self, messages: list[Message], variables: dict[str, Any], sign: str, anchor: int | None, has_prompt: bool
    ) -> Iterator[str]:
        """What stands between the mark and the text of a reply, when that is the last one and when it is not.

        A generation prompt may close the reasoning at once, so with one a reply that has reasoning is tried too.
        """
        reasoned = [[REPLY | dict.fromkeys(REASONING_KEYS, THOUGHT)]] if has_prompt else []
        for later in ([REPLY], [REPLY, USER, REPLY], *reasoned):
            with suppress(BrokenRow, ValueError):  # the template refuses them, or leaves a message out
                marked = self._render([*messages, *later], variables, sign)
                end = marked.marks.index(2 * len(messages) + 1)
                start = 0 if anchor is None else marked.places[end - 1 - marked.marks[:end][::-1].index(anchor)]
                yield marked.text[start : marked.places[end] - len(ANSWER)].partition(THOUGHT)[0]

    def _tail(self, messages: list[Message], variables: dict[str, Any], sign: str) -> tuple[int | None, str]:
        """The last mark in a rendering, and the text after it."""
        marked = self._render(messages, variables, sign)
        return (marked.marks[-1], marked.text[marked.places[-1] :]) if marked.marks else (None, marked.text)

    def _after_reply(self, later: list[Message]) -> str:
        """The text between a reply and these later messages, or the end."""
        marked = self._render([USER, REPLY, *later])
        if _REPLY_END not in marked.marks:
            raise BrokenRow("it leaves out earlier replies")
        at = marked.marks.index(_REPLY_END)
        following = zip(marked.places[at + 1 :], marked.marks[at + 1 :], strict=True)
        ends = [place for place, mark in following if mark > _REPLY_END]
        return marked.text[marked.places[at] : ends[0] if ends else None]

    def _stops(self, last: str, earlier: str, has_prompt: bool) -> set[str]:
        """The tokens that end a reply, given what follows the last one and an earlier one.

        Where several tokens close both, the last of them is the stop.
        """
        shared = self._tokens("".join(self._common(last, earlier)))
        if shared and has_prompt:  # without a prompt of its own, it may have opened the next reply already
            return {shared[-1]}
        return {tokens[0] for tokens in map(self._tokens, (last, earlier)) if tokens}

    def _ending(self, last: str, earlier: str) -> str:
        """The stop that the last reply lacks: what follows only an earlier reply, as far as its first token."""
        rest = self._pieces(earlier)[len(self._common(last, earlier)) :]
        return "".join(rest[: next((at for at, piece in enumerate(rest, 1) if piece in self._added), 0)])

    def _probe_calls(self) -> set[str]:
        """Learns the lead after a tool's result and the ending of a call, and gives the tokens that end a call."""
        calls = self.spellings.calls
        if calls.sample is None:
            return set()
        messages, variables = [USER, calls.sample, RESULT], self._variables | calls.variables
        try:
            last, earlier = (self._render(some, variables).text for some in (messages[:2], [*messages, REPLY]))
            anchor, leads = self.find_leads(messages, variables, self._sign)
        except BrokenRow:  # it takes no results
            return set()
        self.leads["tool"] = leads if anchor == _RESULT_END else []
        has_result = OUTCOME in earlier
        last, earlier = (re.split(f"{OUTCOME}|{ANSWER}", text.partition(ARGUMENT)[2])[0] for text in (last, earlier))
        if self.is_open_ended or not self._tokens(last):
            self.call_ending = self._ending(last, earlier) if has_result else self.ending
            return {*self._tokens(self.call_ending)}
        shared = "".join(self._common(last, earlier))
        # The last turn of all may have a stop of its own.
        return {*self._tokens(shared)[-1:], *self._tokens(last[len(shared) :])[:1]}

    def _render(self, messages: list[Message], variables: dict[str, Any] | None = None, sign: str = "") -> Marked:
        sign = sign or self._sign
        marked = mark_messages(self.spellings.samples(messages), sign, gently=True)
        return render_marked(self.template, variables or self._variables, marked, sign)

    def _pieces(self, text: str) -> list[str]:
        return self._piece.findall(text)

    def _common(self, one: str, other: str) -> list[str]:
        """The pieces that both texts start with. A token, a tag or a word is never cut."""
        return list(commonprefix([self._pieces(one), self._pieces(other)]))  # noqa: RUF071 (lists, not paths)

    def _tokens(self, text: str) -> list[str]:
        return [piece for piece in self._pieces(text) if piece in self._added]
