"""What a user says about chat templates, checked and made ready for the process that renders."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from tokmap.encoders.chat.records import ChatSettings, Setup
from tokmap.encoders.tokenizer import Tokenizer
from tokmap.errors import TokMapError, UsageError, os_errors, require

_RESERVED = ("messages", "add_generation_prompt", "tokenize")


def chat_settings(tokenizer: Tokenizer, template: object, options: object, date: str) -> ChatSettings:
    """A user's template and options, checked. `template` is a text, a file, or the name of one of the tokenizer's."""
    require("jinja2", "chat")
    if not isinstance(options, Mapping | None) or any(name in (options or {}) for name in _RESERVED):
        raise UsageError(
            f"chat_options must give variables of the template, such as {{'enable_thinking': False}}, other than "
            f"{', '.join(_RESERVED)}. It is {options!r:.80}."
        )
    try:
        variables = json.loads(json.dumps(dict(options or {}), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(f"chat_options must hold JSON values, since the recipe records them: {error}.") from None
    templates = tokenizer.chat_templates if template is None else {"default": _template(tokenizer, template)}
    return ChatSettings(
        {name: templates[name] for name in ("default", "tool_use") if name in templates}, variables, date
    )


def _template(tokenizer: Tokenizer, given: object) -> str:
    if isinstance(given, str) and ("{{" in given or "{%" in given):
        return given
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"chat_template must be a Jinja template or its file, not {given!r:.80}.")
    if isinstance(given, str) and not os.path.exists(given) and given in tokenizer.chat_templates:
        return tokenizer.chat_templates[given]
    try:
        with os_errors(os.fspath(given)):
            text = Path(given).read_text("utf-8-sig")
        return str(json.loads(text)["chat_template"] + "") if os.fspath(given).endswith(".json") else text
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(
            f"{given}: holds no chat template ({error!r}). Give a Jinja file in UTF-8, or JSON with a chat_template."
        ) from None


def setup_of(chat: ChatSettings, tokenizer: Tokenizer) -> bytes:
    """A `Setup` as JSON, which is how the process that renders gets it."""
    named = (
        set() if tokenizer.knows_named_tokens else set(re.findall(r"\b\w+_token\b", "".join(chat.templates.values())))
    )
    if unknown := sorted(named - chat.options.keys()):
        raise TokMapError(
            f"The chat template uses {', '.join(unknown)}, which the cache did not keep. "
            f"Give the tokenizer itself ({tokenizer.name}), with tokenizer= (--tokenizer)."
        )
    unparsed = [] if tokenizer.parse_special else sorted(token for token in tokenizer.specials if len(token) > 1)
    spaced = tuple(sorted(tokenizer.specials)) if tokenizer.spaces_after_specials else ()
    return msgspec.json.encode(
        Setup(chat, tokenizer.name, dict(tokenizer.named_tokens), sorted(tokenizer.added), unparsed, spaced)
    )
