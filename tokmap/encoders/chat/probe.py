"""What a template's habits are, learned by rendering small conversations with it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple

from tokmap.conversation import BrokenRow, Message
from tokmap.encoders.chat.marks import Marked, mark_messages, render_marked
from tokmap.encoders.chat.patterns import any_of
from tokmap.encoders.chat.sandbox import Template

_USER, _REPLY = {"role": "user", "content": "Question"}, {"role": "assistant", "content": "Answer"}
_CALL_ID = "abcde1234"  # Mistral's templates want nine characters
_ARGUMENT = "Argument"
_TOOL = {
    "type": "function",
    "function": {
        "name": "look",
        "description": "Looks.",
        "parameters": {"type": "object", "properties": {"at": {"type": "string", "description": "What."}}},
    },
}
_RESULT = {"role": "tool", "name": "look", "tool_call_id": _CALL_ID, "content": "Result"}


class Lead(NamedTuple):
    """What the template prints between a message and the reply to it."""

    certain: str  # always there
    further: list[str]  # more of the generation prompt, such as `<think>`, in the pieces that match or do not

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


class Habits:
    """Raises `BrokenRow` if the template cannot render a question and its answer."""

    def __init__(self, template: Template, variables: dict[str, Any], added: frozenset[str], sign: str) -> None:
        """`added` are the tokenizer's added tokens, and `sign` is a character that the template does not print."""
        self.template, self._variables, self._added, self._sign = template, variables, added, sign
        self._piece = re.compile(rf"{any_of(added)}|<[^<>\s]+>|\w+|.", re.DOTALL)
        self.takes_strings, self.takes_parts = self._shows(as_parts=False), self._shows(as_parts=True)
        if not self.takes_strings and not self.takes_parts:
            self._render([_USER, _REPLY])  # its own error says more, if it has one
            raise BrokenRow("it does not print the messages as they are")

        self.leads = {"user": self.find_leads([_USER], variables, sign)[1]}  # by the role before the reply
        bare, prompt = (self._tail([_USER], variables | {"add_generation_prompt": on}, sign)[1] for on in (False, True))
        closing = "".join(self._common(bare, prompt))
        # What opens a reply, wherever it stands.
        self.headers = [
            Lead(lead.certain[len(closing) :], lead.further)
            for lead in self.leads["user"]
            if lead.certain[len(closing) :].strip()
        ]

        last, earlier = self._after_reply([]), self._after_reply([_USER, _REPLY])
        # Some end a reply with the next message's first token, so that nothing ends the last one.
        self.is_open_ended = not self._tokens(last)
        stops = self._stops(last, earlier, has_prompt=bare != prompt)
        self.has_stop = bool(self._tokens(earlier))
        call_stops = self._probe_calls()
        self.shows_calls = call_stops is not None
        self.stop = re.compile(any_of(stops | (call_stops or set())))
        self.call_stop = re.compile(any_of(call_stops or stops))

    def adapted(self, messages: list[Message]) -> list[Message]:
        """With each content as a string or as a list of parts, if the template takes only the other."""
        return messages if self.takes_strings else [*map(_with_parts, messages)]

    def find_leads(
        self, messages: list[Message], variables: dict[str, Any], sign: str
    ) -> tuple[int | None, list[Lead]]:
        """The last mark in these messages, and what may stand between it and a reply to them."""
        anchor, prompt = self._tail(messages, variables | {"add_generation_prompt": True}, sign)
        bare = self._tail(messages, variables, sign)[1]
        closing, leads = self._common(bare, prompt), []
        for history in self._histories(messages, variables, sign, anchor):
            shared = self._common(prompt, history)
            has_prompt = prompt != bare and len(shared) >= len(closing)
            certain = "".join(shared) if has_prompt else history
            certain, whole = certain.rstrip(), prompt if has_prompt else history
            leads.append(Lead(certain, self._pieces(whole[len(certain) :])))
        return anchor, sorted(leads, key=lambda lead: -len(lead.certain))

    def _histories(
        self, messages: list[Message], variables: dict[str, Any], sign: str, anchor: int | None
    ) -> Iterator[str]:
        """What stands between the mark and a reply, when that is the last one and when it is not."""
        for later in ([], [_USER, _REPLY]):
            with suppress(BrokenRow, ValueError):  # the template refuses them, or leaves a message out
                marked = self._render([*messages, _REPLY, *later], variables, sign)
                end = marked.marks.index(2 * len(messages) + 1)
                start = 0 if anchor is None else marked.places[end - 1 - marked.marks[:end][::-1].index(anchor)]
                yield marked.text[start : marked.places[end] - len(_REPLY["content"])]

    def _tail(self, messages: list[Message], variables: dict[str, Any], sign: str) -> tuple[int | None, str]:
        marked = self._render(messages, variables, sign)
        return (marked.marks[-1], marked.text[marked.places[-1] :]) if marked.marks else (None, marked.text)

    def _after_reply(self, later: list[Message]) -> str:
        marked = self._render([_USER, _REPLY, *later])
        if 3 not in marked.marks:
            raise BrokenRow("it leaves out earlier replies")
        at = marked.marks.index(3)
        return marked.text[marked.places[at] : [*marked.places, None][at + 1]]

    def _stops(self, last: str, earlier: str, has_prompt: bool) -> set[str]:
        """Given what follows the last reply and an earlier one. Where several tokens close both, the last one stops."""
        shared = self._tokens("".join(self._common(last, earlier)))
        if shared and has_prompt:  # without a prompt of its own, it may have opened the next reply already
            return {shared[-1]}
        return {tokens[0] for tokens in map(self._tokens, (last, earlier)) if tokens}

    def _probe_calls(self) -> set[str] | None:
        """Learns the lead after a tool's result, and gives the stops of a call. None if it prints no calls."""
        variables = self._variables | {"tools": [_TOOL]}
        for arguments in ({"at": _ARGUMENT}, json.dumps({"at": _ARGUMENT})):
            call = {"id": _CALL_ID, "type": "function", "function": {"name": "look", "arguments": arguments}}
            for content in ({"content": ""}, {}):
                messages: list[Any] = [_USER, {"role": "assistant", "tool_calls": [call]} | content, _RESULT]
                with suppress(BrokenRow):
                    last, earlier = (self._render(some, variables).text for some in (messages[:2], [*messages, _REPLY]))
                    if _ARGUMENT in earlier:
                        anchor, leads = self.find_leads(messages, variables, self._sign)
                        self.leads["tool"] = leads if anchor == 5 else []
                        last, earlier = (text.partition(_ARGUMENT)[2] for text in (last, earlier))
                        return self._call_stops(last, earlier.partition("Result")[0].partition("Answer")[0])
        return None

    def _call_stops(self, last: str, earlier: str) -> set[str]:
        shared = "".join(self._common(last, earlier))
        last, earlier = last[len(shared) :], earlier[len(shared) :]
        if self.is_open_ended:
            return {*self._tokens(earlier)[:1]}
        if self._tokens(last):  # the last turn of all has a stop of its own
            return {*self._tokens(shared)[-1:], *self._tokens(last)[:1]}
        return {*self._tokens(shared)[-1:]}

    def _shows(self, as_parts: bool) -> bool:
        """Whether it prints both texts, and not the list that holds them."""
        messages = [*map(_with_parts, [_USER, _REPLY])] if as_parts else [_USER, _REPLY]
        try:
            text = self.template.render(self._variables | {"messages": messages})
        except BrokenRow:
            return False
        return "Question" in text and "Answer" in text and not re.search("""text['"]: ?['"](Question|Answer)""", text)

    def _render(self, messages: list[Message], variables: dict[str, Any] | None = None, sign: str = "") -> Marked:
        sign = sign or self._sign
        marked = mark_messages(self.adapted(messages), sign, gently=True)
        return render_marked(self.template, variables or self._variables, marked, sign)

    def _pieces(self, text: str) -> list[str]:
        return self._piece.findall(text)

    def _common(self, one: str, other: str) -> list[str]:
        """The pieces that both start with. A token, a tag or a word is never cut."""
        return list(commonprefix([self._pieces(one), self._pieces(other)]))  # noqa: RUF071 (lists, not paths)

    def _tokens(self, text: str) -> list[str]:
        return [piece for piece in self._pieces(text) if piece in self._added]


def _with_parts(message: Message) -> Message:
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message
