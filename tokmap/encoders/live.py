"""Tokenizers given as objects of their own libraries. They are left unchanged."""

import os
from pathlib import Path
from typing import Any

import tokenizers

from tokmap.encoders.backend import IS_V1
from tokmap.encoders.custom import from_custom_class, from_custom_components
from tokmap.encoders.huggingface import JsonTokenizer
from tokmap.encoders.sentencepiece import SentencePieceTokenizer
from tokmap.encoders.spec import read_spec
from tokmap.encoders.tiktoken import TiktokenTokenizer
from tokmap.encoders.tokenizer import Tokenizer
from tokmap.errors import TokMapError, UsageError

FORMS = (
    "a tokenizer.json, a tokenizer.model, a tekken.json, a ranks file, a transformers folder, a hub name, "
    "'tiktoken:NAME', a cache, or a live tokenizer"
)


def from_live(live: Any, parse_special: bool) -> Tokenizer:
    if hasattr(live, "_mergeable_ranks"):
        return TiktokenTokenizer.of(live, parse_special)
    if hasattr(live, "serialized_model_proto"):
        return SentencePieceTokenizer.of(live, parse_special)
    if hasattr(live, "all_special_ids"):
        return _from_transformers(live, parse_special)
    # The classes in `tokenizers.implementations` wrap one, and their `to_str` fails on steps written in Python.
    backend = getattr(live, "_tokenizer", live)
    if isinstance(backend, tokenizers.Tokenizer | getattr(tokenizers, "CompiledTokenizer", tokenizers.Tokenizer)):
        return from_backend(backend, "tokenizers.Tokenizer", parse_special)
    raise UsageError(f"tokenizer must be {FORMS}, not {type(live).__name__}.")


def from_backend(live: Any, name: str, parse_special: bool) -> Tokenizer:
    try:
        # A compiled tokenizer of 1.x gives its JSON only for pickling.
        data = live.to_str().encode() if hasattr(live, "to_str") else live.__reduce__()[1][0]
    except Exception:  # the library raises nothing narrower for a step that it cannot save
        return from_custom_components(live, name, parse_special)
    try:
        spec = read_spec(data)
        if IS_V1:  # it numbers added tokens only when it compiles, and lists other ids until then
            spec["added_tokens"] = [token | {"id": None} for token in spec["added_tokens"]]
        return JsonTokenizer(spec, name, parse_special)
    except ValueError as error:
        raise TokMapError(f"{name}: cannot be used ({error}). Give the tokenizer.json that it came from.") from error


def _from_transformers(live: Any, parse_special: bool) -> Tokenizer:
    name = live.name_or_path or type(live).__name__
    name = Path(name).resolve().name if os.path.exists(name) else name
    if type(live).__module__.startswith("transformers.") and hasattr(live, "backend_tokenizer"):
        tokenizer = from_backend(live.backend_tokenizer, name, parse_special)
    else:
        tokenizer = from_custom_class(live, name, parse_special)
    if live.eos_token is not None:
        tokenizer.declared_eos = live.eos_token_id
    tokenizer.named_tokens = {key: token for key, token in live.special_tokens_map.items() if isinstance(token, str)}
    template = getattr(live, "chat_template", None) or {}
    tokenizer.chat_templates = {"default": template} if isinstance(template, str) else dict(template)
    return tokenizer
