"""From chat rows to texts, and the parts of each that are trained. It runs in the process that `process` starts."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError

from tokmap.conversation import (
    DROPPED_CALLS,
    DROPPED_REASONING,
    TYPED_SPECIAL,
    BrokenRow,
    Completion,
    Conversation,
    Message,
    from_text,
)
from tokmap.encoders.chat.marks import is_text_parts, unused_character
from tokmap.encoders.chat.patterns import any_of
from tokmap.encoders.chat.probe import Habits
from tokmap.encoders.chat.records import Rendered, Setup
from tokmap.encoders.chat.sandbox import Template
from tokmap.encoders.chat.turns import Span, Turns
from tokmap.errors import TokMapError

_REASONING = ("reasoning_content", "thinking", "reasoning")  # the names under which a message may have it
_MOST_ADDED, _MOST_GROWTH = 1 << 20, 32  # a rendering may have so many characters, and so many for each of its row


class Renderer:
    """Raises `TokMapError` for a template that no row could be rendered with."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        chat = setup.chat
        self._added = frozenset(token for token in setup.added if token.strip())
        self._printed = json.dumps([chat.templates, chat.options, setup.named_tokens], ensure_ascii=False)
        self._sign = unused_character(self._printed)
        self._special = re.compile(any_of(setup.unparsed))
        self._special_in_row = re.compile(any_of(json.dumps(one, ensure_ascii=False)[1:-1] for one in setup.unparsed))
        self._habits = lru_cache(64)(self._probe)
        if "default" in chat.templates:
            self._habits("default", None)

    def _probe(self, name: str, options: str | None) -> Habits:
        """`options` are a row's own, as JSON."""
        chat = self._setup.chat
        if name not in chat.templates:
            found = f"no default among its chat templates ({', '.join(chat.templates)})"
            raise TokMapError(
                f"{self._setup.tokenizer} has {found if chat.templates else 'no chat template'}. Use the tokenizer "
                "of a chat model, as a folder or by its hub name, or give chat_template= (--chat-template FILE)."
            )
        try:
            template = Template(chat.templates[name], self._setup.named_tokens | chat.options, chat.date)
            habits = Habits(template, json.loads(options or "{}"), self._added, self._sign)
        except TemplateSyntaxError as error:
            raise TokMapError(f"The chat template, line {error.lineno}: {error.message} Fix the template.") from None
        except (RecursionError, SyntaxError):  # from Python's compiler
            raise TokMapError("The chat template is nested too deeply to compile. Fix the template.") from None
        except BrokenRow as error:
            if options:
                raise
            raise TokMapError(
                f"The chat template cannot be used, not even for one question and its answer: {error}. Fix the "
                "template, or give the variables that it needs in chat_options= (--chat-options JSON)."
            ) from None
        if not template.has_generation_blocks and not habits.has_stop:
            raise TokMapError(
                f"The chat template ends a reply with none of the added tokens of {self._setup.tokenizer}, so the end "
                "of a reply cannot be found. Use the tokenizer that it was written for, or put {% generation %} and "
                "{% endgeneration %} around what the model writes."
            )
        return habits

    def render(self, row: str, train_on: str) -> list[Rendered]:
        """A row's documents: none if it has nothing to train. May raise `BrokenRow`."""
        chat = from_text(row)
        if isinstance(chat, Completion):
            text = chat.prompt + chat.completion
            start = 0 if train_on == "all" else len(chat.prompt)
            return [Rendered(text, [(start, len(text))], is_plain=True)] if start < len(text) else []

        sign = self._sign if self._sign not in row and "\\u" not in row else _unused(row, self._printed)
        escape = ""
        if self._special_in_row.search(row):
            escape = _unused(row, self._printed, sign)
            chat = self._escaped(chat, escape)
        has_own = chat.tools is not None and "tool_use" in self._setup.chat.templates
        habits = self._habits("tool_use" if has_own else "default", json.dumps(chat.options) if chat.options else None)
        variables = (chat.options or {}) | ({} if chat.tools is None else {"tools": chat.tools})
        messages = habits.adapted([_prepared(message, habits) for message in chat.messages])

        documents = []
        for count, trained in _documents(chat, train_on):
            document = _render(habits, variables, messages[:count], trained, sign)
            if len(document.text) > _MOST_ADDED + _MOST_GROWTH * len(row):
                raise BrokenRow(f"the chat template makes {len(document.text):,} characters of its {len(row):,}")
            documents.append(_unescaped(document, escape) if escape else document)
        return documents

    def _escaped(self, chat: Conversation, escape: str) -> Conversation:
        """With `escape` inside each special token, so that neither the template nor the tokenizer takes it for one."""

        def change(text: str) -> str:
            return self._special.sub(lambda token: token[0][0] + escape + token[0][1:], text)

        return Conversation(_mapped(change, chat.messages), _mapped(change, chat.tools), chat.options, chat.context)


def _unused(*texts: str) -> str:
    """A private character that is neither in these texts nor spelled out in them."""
    spelled = re.findall(r"\\u([ef][0-9a-f]{3})", texts[0])
    return unused_character(*texts, "".join(chr(int(code, 16)) for code in spelled))


def _mapped(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {change(key): _mapped(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _unescaped(document: Rendered, escape: str) -> Rendered:
    text = document.text
    found = [match.span() for match in re.finditer(f"{escape}|{re.escape(ascii(escape)[1:-1])}", text)]

    def moved(place: int) -> int:
        return place - sum(end - start for start, end in found if start < place)

    kept = zip([0, *(end for _, end in found)], [*(start for start, _ in found), len(text)], strict=True)
    parts, typed = [text[start:end] for start, end in kept], []
    length = 0
    for part in parts[:-1]:
        length += len(part)
        typed.append(length - 1)
    spans = [(moved(start), moved(end)) for start, end in document.spans]
    notes = document.notes + (TYPED_SPECIAL,) * bool(typed)
    return Rendered("".join(parts), spans, typed=tuple(typed), notes=notes)


def _prepared(message: Message, habits: Habits) -> Message:
    """As transformers hands it to a template, and with a content of the kind that this one takes."""
    content = message.get("content")
    if isinstance(content, list) and not habits.takes_parts and content and is_text_parts(content):
        message = message | {"content": "".join(part["text"] for part in content)}
    if len(message) > 2 and (reasoning := _reasoning(message)) is not None:
        message = {"thinking": reasoning} | message | {"reasoning_content": reasoning}
    return message


def _reasoning(message: Message) -> Any:
    return next((message[name] for name in _REASONING if name in message), None)


def _documents(chat: Conversation, train_on: str) -> Iterator[tuple[int, list[int] | None]]:
    """For each document, how many messages it has, and which replies it trains. None stands for all the text."""
    messages = chat.messages
    if train_on == "all":
        yield len(messages), None
        return
    replies = [at for at in range(chat.context, len(messages)) if messages[at]["role"] == "assistant"]
    trained = [at for at in (replies[-1:] if train_on == "last" else replies) if messages[at].get("weight", 1)]
    if train_on == "each":
        yield from ((at + 1, [at]) for at in trained)
    elif trained:
        yield len(messages), trained


def _render(
    habits: Habits, variables: dict[str, Any], messages: list[Message], trained: list[int] | None, sign: str
) -> Rendered:
    messages, text = _accepted(habits.template, variables, messages)
    if trained is not None:
        replies = Turns(habits, variables, messages, text, sign).replies()
        spans = [span for index in trained for span in replies[index]]
    elif left_out := [index for index, message in enumerate(messages) if not message.get("weight", 1)]:
        turns = Turns(habits, variables, messages, text, sign)
        replies = turns.replies()
        spans = _all_but([span for at in left_out for span in replies.get(at) or turns.text_of(at)], len(text))
    else:
        spans = [(0, len(text))]
    notes: tuple[str, ...] = ()
    for message in messages if trained is None else (messages[index] for index in trained):
        if "tool_calls" in message and not habits.shows_calls:
            notes += (DROPPED_CALLS,)
        if _lacks_reasoning(text, message):
            notes += (DROPPED_REASONING,)
    return Rendered(text, spans, notes=notes)


def _accepted(template: Template, variables: dict[str, Any], messages: list[Message]) -> tuple[list[Message], str]:
    """Calls are stored in two ways, and some templates fail on one. Then they are given the other."""
    try:
        return messages, template.render(variables | {"messages": messages})
    except BrokenRow:
        if any("tool_calls" in message for message in messages):
            for arguments in (lambda given: given, _other_form):
                with suppress(BrokenRow, ValueError):
                    changed = [_with_calls(message, arguments) for message in messages]
                    return changed, template.render(variables | {"messages": changed})
        raise


def _with_calls(message: Message, change: Callable[[Any], Any]) -> Message:
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        function = call.get("function")
        if isinstance(function, dict) and "arguments" in function:
            call = call | {"function": function | {"arguments": change(function["arguments"])}}
        calls.append(call)
    return message | {"content": message.get("content", ""), "tool_calls": calls}


def _other_form(arguments: Any) -> Any:
    return json.loads(arguments) if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _all_but(spans: list[Span], length: int) -> list[Span]:
    ends = [0, *(place for span in sorted(spans) for place in span), length]
    return [(start, end) for start, end in zip(ends[::2], ends[1::2], strict=True) if start < end]


def _lacks_reasoning(text: str, message: Message) -> bool:
    reasoning, content = message.get("reasoning_content"), message.get("content")
    if not reasoning and isinstance(content, str) and "</think>" in content and message["role"] == "assistant":
        reasoning = content.partition("</think>")[0].rpartition("<think>")[2]
    return isinstance(reasoning, str) and reasoning.strip() not in text
