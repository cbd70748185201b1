"""Live tokenizers with code of their own. They run as they are, and a cache can keep only their vocabulary."""

import copy
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import msgspec
import tokenizers

from tokmap.arrays import Documents
from tokmap.encoders.backend import Backend
from tokmap.encoders.bytelevel import ALPHABET, spell, unspell
from tokmap.encoders.probes import PROBES
from tokmap.encoders.spec import separators
from tokmap.encoders.tokenizer import Spec, Tokenizer, Unverified, piece_bytes, well_formed


class CustomTokenizer(Tokenizer):
    """A tokenizer that runs a user's own Python code."""

    kind = "vocabulary"
    has_code = True

    def __init__(
        self,
        name: str,
        parse_special: bool,
        encode: Callable[[list[str], bool], Documents],  # takes `parse_special` too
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
        return self._encode([well_formed(text) for text in texts], self.parse_special)

    def decode(self, ids: list[int]) -> str:
        return self._decode(ids)

    def token_id(self, token: str) -> int | None:
        return self._tokens.get(token)

    def vocabulary(self) -> dict[int, bytes]:
        to_bytes = unspell if self._is_byte_level else str.encode
        ordinary = {index: to_bytes(token) for token, index in self._tokens.items()}
        return ordinary | {index: token.encode() for token, index in self.specials.items()}

    def token_bytes(self) -> dict[int, bytes]:
        if self._is_byte_level:
            return self.vocabulary()
        return {index: piece_bytes(data.decode()) for index, data in self.vocabulary().items()}

    @cached_property
    def _is_byte_level(self) -> bool:
        return sum(letter in self._tokens for letter in ALPHABET) > 200 and "▁" not in self._tokens

    def rules(self) -> Any:
        """Code cannot be hashed, so its behaviour on the probes stands in for it."""
        return self.encode(PROBES).ids.tolist()

    def saved(self) -> bytes:
        return msgspec.json.encode({index: spell(data) for index, data in sorted(self.vocabulary().items())})

    def spec(self) -> Spec:
        raise Unverified("the tokenizer has custom code")


def decode_by_vocabulary(saved: bytes) -> Callable[[list[int]], str]:
    """Joins each id's bytes: all that can be done without the tokenizer's code."""
    spelled = msgspec.json.decode(saved, type=dict[int, str])
    return lambda ids: unspell("".join(spelled.get(index, "") for index in ids)).decode(errors="replace")


def from_custom_components(live: tokenizers.Tokenizer, name: str, parse_special: bool) -> CustomTokenizer:
    """For a `tokenizers.Tokenizer` with a step written in Python, which can be neither saved nor copied."""
    added = live.get_added_tokens_decoder()

    @cache
    def backend(parse_special: bool) -> Backend:
        twin = tokenizers.Tokenizer(live.model)  # shares the steps, and has settings of its own
        for step in ("normalizer", "pre_tokenizer", "decoder"):
            if getattr(live, step) is not None:
                setattr(twin, step, getattr(live, step))
        twin.add_tokens([token for _, token in sorted(added.items())])
        return Backend(twin, parse_special)

    def encode(texts: list[str], parse_special: bool) -> Documents:
        return backend(parse_special).encode(texts)

    specials = {token.content: index for index, token in added.items() if token.special}
    tokens = live.get_vocab()
    custom = CustomTokenizer(name, parse_special, encode, backend(parse_special).decode, tokens, specials)
    custom.unknown = tokens.get(getattr(live.model, "unk_token", None) or "")
    if live.post_processor is not None:
        custom.first, custom.declared_eos = separators(msgspec.json.decode(live.post_processor.__getstate__()))
    return custom


def from_custom_class(given: Any, name: str, parse_special: bool) -> CustomTokenizer:
    """For a transformers tokenizer that is written in Python, or that a user has subclassed."""

    @cache
    def own_copy(parse_special: bool) -> Any:
        try:
            twin = copy.deepcopy(given)  # encoding changes its backend's truncation and padding
        except Exception:  # whatever it holds that cannot be copied
            twin = copy.copy(given)
        twin.split_special_tokens = not parse_special
        return twin

    def encode(texts: list[str], parse_special: bool) -> Documents:
        twin = own_copy(parse_special)
        return Documents.of([twin.encode(text, add_special_tokens=False, verbose=False) for text in texts])

    live = own_copy(parse_special)
    specials = dict(zip(live.all_special_tokens, live.all_special_ids, strict=True))
    custom = CustomTokenizer(name, parse_special, encode, live.decode, live.get_vocab(), specials)
    custom.unknown = None if live.unk_token is None else live.unk_token_id
    bare, dressed = live.encode("a", add_special_tokens=False), live.encode("a")
    custom.first = next((dressed[:at] for at in range(len(dressed)) if dressed[at:][: len(bare)] == bare), [])
    return custom
