"""From chat rows to texts, and the parts of each that are trained. It runs in the process that `process` starts."""

import json
import re
from collections.abc import Iterator
from functools import cache, lru_cache

from jinja2 import TemplateSyntaxError
from msgspec.structs import replace

from tokmap.conversation import (
    AFTER_LAST_REPLY,
    TYPED_SPECIAL,
    BrokenRow,
    Completion,
    Conversation,
    Message,
    from_text,
    to_text,
)
from tokmap.encoders.chat.document import DocumentMaker, Trained
from tokmap.encoders.chat.dropped import dropped_variables
from tokmap.encoders.chat.edits import TypedSpecials, space_after, unescaped, without_spaces
from tokmap.encoders.chat.flags import ignored_flags, is_trained
from tokmap.encoders.chat.marks import unused_character
from tokmap.encoders.chat.records import Rendered, Setup
from tokmap.encoders.chat.sandbox import Template
from tokmap.encoders.chat.spellings import Spellings
from tokmap.encoders.chat.traits import TemplateTraits
from tokmap.errors import TokMapError

_MOST_ADDED, _MOST_GROWTH = 1 << 20, 32  # a rendering may have 2**20 characters, and 32 times its row's length more


class Renderer:
    """Renders rows under one `Setup`. Raises `TokMapError` for a template that no row could be rendered with."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        chat = setup.chat
        self._added = frozenset(token for token in setup.added if token.strip())
        self._printed = json.dumps([chat.templates, chat.options, setup.named_tokens], ensure_ascii=False)
        self._sign = unused_character(self._printed)
        self._specials = TypedSpecials(setup.unparsed)
        self._template = cache(
            lambda name: Template(chat.templates[name], setup.named_tokens | chat.options, chat.date)
        )
        self._maker = lru_cache(64)(self._probe)
        self._space = lru_cache(64)(lambda traits: space_after({*setup.spaced} - traits.tokens_before_texts()))
        if "default" in chat.templates:
            self._maker("default", None)

    def _probe(self, name: str, options: str | None) -> DocumentMaker:
        """Probe the template of this name, under a row's own `options`, which are JSON."""
        chat, variables = self._setup.chat, json.loads(options or "{}")
        if name not in chat.templates:
            found = f"no default among its chat templates ({', '.join(chat.templates)})"
            raise TokMapError(
                f"{self._setup.tokenizer} has {found if chat.templates else 'no chat template'}. Use the tokenizer "
                "of a chat model, as a folder or by its hub name, or give chat_template= (--chat-template FILE)."
            )
        try:
            traits = TemplateTraits(self._template(name), variables, self._added, self._sign)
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
        if not traits.template.has_generation_blocks and not traits.has_stop:
            raise TokMapError(
                f"The chat template ends a reply with none of the added tokens of {self._setup.tokenizer}, so the end "
                "of a reply cannot be found. Use the tokenizer that it was written for, or put {% generation %} and "
                "{% endgeneration %} around what the model writes."
            )
        return DocumentMaker(traits, variables, self._sign)

    def render(self, row: str, train_on: str) -> list[Rendered]:
        """A row's documents, the first of them with the row's notes. May raise `BrokenRow`.

        A row that has nothing to train gives none.
        """
        chat = from_text(row)
        notes = set(chat.notes)
        if isinstance(chat, Completion):
            text = chat.prompt + chat.completion
            documents = [Rendered(text, [(0 if train_on == "all" else len(chat.prompt), len(text))], is_plain=True)]
            if self._specials.are_in(row):
                notes.add(TYPED_SPECIAL)
        else:
            documents = self._conversation(chat, row, train_on, notes)
        documents = [one for one in documents if any(start < end for start, end in one.spans)]
        if documents and notes:
            documents[0].notes = tuple(sorted(notes))
        return documents

    def _conversation(self, chat: Conversation, row: str, train_on: str, notes: set[str]) -> list[Rendered]:
        """The documents of a conversation, whose JSON is `row`. What it loses is added to `notes`."""
        has_own = chat.tools is not None and "tool_use" in self._setup.chat.templates
        maker = self._maker("tool_use" if has_own else "default", json.dumps(chat.options) if chat.options else None)
        traits, messages, tools = maker.traits, chat.messages, chat.tools
        is_plain = all(map(traits.spellings.is_plain, messages))
        if not is_plain:
            notes.update(note for message in messages for note in ignored_flags(message, traits.template.names))
            messages, row = _respelled(chat, traits.spellings)
        escape = ""  # the character that keeps a typed special token from being parsed
        if self._specials.are_in(row):
            escape = _unused(row, self._printed, self._sign_for(row))
            messages, tools = self._specials.escaped([messages, tools], escape)

        documents, checked = [], 0
        for count, trained in _documents(messages, chat.context, train_on):
            document = maker.plain(messages[:count], trained) if is_plain and tools is None else None
            document = document or maker.searched(messages[:count], tools, trained, self._sign_for(row), checked)
            if len(document.text) > _MOST_ADDED + _MOST_GROWTH * len(row):
                raise BrokenRow(f"the chat template makes {len(document.text):,} characters of its {len(row):,}")
            notes.update(document.notes)
            document.notes = ()
            if self._setup.spaced:
                document = without_spaces(document, self._space(traits))
            if escape:
                document = unescaped(document, escape)
            if document.typed:
                notes.add(TYPED_SPECIAL)
            documents.append(document)
            checked = count
        if checked < len(messages):
            notes.add(AFTER_LAST_REPLY)
        if chat.options and documents:
            notes.update(dropped_variables(chat.options, documents[-1].text))
        return documents

    def _sign_for(self, row: str) -> str:
        """A character for marks, which neither the row nor the template has."""
        return self._sign if self._sign not in row and "\\u" not in row else _unused(row, self._printed)


def _respelled(chat: Conversation, spellings: Spellings) -> tuple[list[Message], str]:
    """A conversation's messages as the template gets them, and its JSON with those.

    The JSON is made anew, since parsing a call's arguments brings out the characters that their text had escaped.
    """
    messages = spellings.respelled(chat.messages)
    row = to_text(replace(chat, messages=messages))
    if "\ufffd" in row:  # `to_text` may have put it in place of a lone surrogate, which the messages still have
        messages = json.loads(row)["messages"]
    return messages, row


def _unused(*texts: str) -> str:
    """A private character that is neither in these texts nor spelled out in the first of them."""
    spelled = re.findall(r"\\u([ef][0-9a-f]{3})", texts[0])
    return unused_character(*texts, "".join(chr(int(code, 16)) for code in spelled))


def _documents(messages: list[Message], context: int, train_on: str) -> Iterator[tuple[int, Trained]]:
    """For each document, how many messages it has, and which replies it trains."""
    if train_on == "all":
        yield len(messages), None
        return
    replies = [at for at in range(context, len(messages)) if messages[at]["role"] == "assistant"]
    trained = [at for at in (replies[-1:] if train_on == "last" else replies) if is_trained(messages[at])]
    if train_on == "each":
        yield from ((at + 1, (at,)) for at in trained)
    elif trained:
        yield len(messages), tuple(trained)
