"""Live tokenizers with code of their own. They run as they are, and a cache can keep only their vocabulary."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
import tokenizers

from tokmap.arrays import Documents
from tokmap.encoders.bytelevel import ALPHABET, spell, unspell
from tokmap.encoders.huggingface import JsonTokenizer
from tokmap.encoders.probes import PROBES
from tokmap.encoders.tokenizer import Tokenizer, Unverified, well_formed


class CustomTokenizer(Tokenizer):
    kind = "vocabulary"
    has_code = True

    def __init__(
        self,
        name: str,
        parse_special: bool,
        encode: Callable[[list[str]], Documents],
        decode: Callable[[list[int]], str],
        tokens: dict[str, int],
        specials: dict[str, int],
    ) -> None:
        self.name = name
        self.parse_special = parse_special
        self.specials = specials
        self._encode = encode
        self._decode = decode
        self._tokens = tokens

    def encode(self, texts: list[str]) -> Documents:
        return self._encode([well_formed(text) for text in texts])

    def decode(self, ids: list[int]) -> str:
        return self._decode(ids)

    def token_id(self, token: str) -> int | None:
        return self._tokens.get(token)

    def vocabulary(self) -> dict[int, bytes]:
        to_bytes = unspell if self._is_byte_level else str.encode
        ordinary = {index: to_bytes(token) for token, index in self._tokens.items()}
        return ordinary | {index: token.encode() for token, index in self.specials.items()}

    @cached_property
    def _is_byte_level(self) -> bool:
        return sum(letter in self._tokens for letter in ALPHABET) > 200 and "▁" not in self._tokens

    def rules(self) -> Any:
        """Code cannot be hashed, so its behaviour on the probes stands in for it."""
        return self.encode(PROBES).ids.tolist()

    def saved(self) -> bytes:
        return msgspec.json.encode({index: spell(data) for index, data in sorted(self.vocabulary().items())})

    def spec(self) -> dict[str, Any]:
        raise Unverified("the tokenizer has custom code")


def decode_by_vocabulary(saved: bytes) -> Callable[[list[int]], str]:
    """Joins each id's bytes: all that can be done without the tokenizer's code."""
    spelled = msgspec.json.decode(saved, type=dict[int, str])
    return lambda ids: unspell("".join(spelled.get(index, "") for index in ids)).decode(errors="replace")


def from_custom_components(live: tokenizers.Tokenizer, name: str, parse_special: bool) -> CustomTokenizer:
    """For a `tokenizers.Tokenizer` with a step written in Python, which can be neither saved nor copied."""
    twin = tokenizers.Tokenizer(live.model)  # shares the steps, and has settings of its own
    for step in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        if getattr(live, step) is not None:
            setattr(twin, step, getattr(live, step))
    twin.add_tokens([token for _, token in sorted(live.get_added_tokens_decoder().items())])
    inner = JsonTokenizer(twin, name, parse_special)
    inner.has_code = True
    custom = CustomTokenizer(name, parse_special, inner.encode, inner.decode, twin.get_vocab(), inner.specials)
    custom.first, custom.declared_eos = inner.first, inner.declared_eos
    return custom


def from_custom_class(live: Any, name: str, parse_special: bool) -> CustomTokenizer:
    """For a transformers tokenizer that is written in Python, or that a user has subclassed."""
    try:
        live = copy.deepcopy(live)  # encoding changes its backend's truncation and padding
    except Exception:  # whatever it holds that cannot be copied
        live = copy.copy(live)
    live.split_special_tokens = not parse_special

    def encode(texts: list[str]) -> Documents:
        return Documents.of([live.encode(text, add_special_tokens=False, verbose=False) for text in texts])

    specials = dict(zip(live.all_special_tokens, live.all_special_ids, strict=True))
    custom = CustomTokenizer(name, parse_special, encode, live.decode, live.get_vocab(), specials)
    bare, dressed = live.encode("a", add_special_tokens=False), live.encode("a")
    custom.first = next((dressed[:at] for at in range(len(dressed)) if dressed[at:][: len(bare)] == bare), [])
    return custom
