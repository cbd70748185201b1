"""Tokenizers that a `tokenizer.json` describes, run by the `tokenizers` library."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
import tokenizers

from tokmap.arrays import Documents
from tokmap.encoders.bytelevel import unspell
from tokmap.encoders.tokenizer import Tokenizer


class JsonTokenizer(Tokenizer):
    kind = "tokenizers"

    def __init__(self, backend: tokenizers.Tokenizer, name: str, parse_special: bool) -> None:
        """Takes over `backend`, so give it a copy of the user's."""
        self.name = name
        self.parse_special = parse_special
        self._backend = backend
        backend.no_truncation()
        backend.no_padding()
        added = backend.get_added_tokens_decoder()
        self.specials = {token.content: index for index, token in added.items() if token.special}
        self._read_separators()
        backend.encode_special_tokens = not parse_special

    def _read_separators(self) -> None:
        """Note what the post-processor puts around a text. It is not applied again."""
        backend = self._backend
        if backend.post_processor is None:
            return
        sample = backend.encode("a", add_special_tokens=True)
        inside = [at for at, added in enumerate(sample.special_tokens_mask) if not added]
        if inside:
            self.first = sample.ids[: inside[0]]
            last = sample.ids[inside[-1] + 1 :]
            self.declared_eos = last[0] if len(last) == 1 else None

    def encode(self, texts: list[str]) -> Documents:
        return Documents.of([one.ids for one in self._encoder.encode_batch_fast(texts, add_special_tokens=False)])

    @cached_property
    def _encoder(self) -> tokenizers.Tokenizer:
        """Other models than BPE can match a special token's spelling by themselves, as T5's does `</s>`."""
        if self.parse_special or self.has_code or isinstance(self._backend.model, tokenizers.models.BPE):
            return self._backend
        model = self.spec()["model"]
        hidden = {token: f"\0 {token}" for token in self.specials if token != model.get("unk_token")}
        if isinstance(model["vocab"], dict):
            vocab: Any = {hidden.get(token, token): index for token, index in model["vocab"].items()}
        else:
            vocab = [(hidden.get(token, token), score) for token, score in model["vocab"]]
        twin = tokenizers.Tokenizer.from_buffer(self._saved)
        twin.model = tokenizers.Tokenizer.from_buffer(msgspec.json.encode({"model": model | {"vocab": vocab}})).model
        twin.encode_special_tokens = True
        return twin

    def decode(self, ids: list[int]) -> str:
        return str(self._backend.decode(ids, skip_special_tokens=False))

    def token_id(self, token: str) -> int | None:
        index: int | None = self._backend.token_to_id(token)
        return index

    def vocabulary(self) -> dict[int, bytes]:
        spec = self.spec()
        tokens = spec["model"]["vocab"]
        pairs = tokens.items() if isinstance(tokens, dict) else ((row[0], at) for at, row in enumerate(tokens))
        to_bytes = unspell if is_byte_level(spec) else str.encode
        vocabulary = {index: to_bytes(token) for token, index in pairs}
        return vocabulary | {token["id"]: token["content"].encode() for token in spec["added_tokens"]}

    def rules(self) -> Any:
        spec = self.spec()
        model = {key: value for key, value in spec["model"].items() if key not in ("vocab", "merges")}
        vocab = spec["model"]["vocab"]
        scores = [row[1] for row in vocab] if isinstance(vocab, list) else None
        settings = [spec["normalizer"], spec["pre_tokenizer"], spec["added_tokens"], model]
        return [_in_effect(settings), spec["model"].get("merges"), scores]

    def saved(self) -> bytes:
        return self._saved

    def spec(self) -> dict[str, Any]:
        return self._spec

    @cached_property
    def _saved(self) -> bytes:
        return str(self._backend.to_str()).encode()

    @cached_property
    def _spec(self) -> dict[str, Any]:
        return msgspec.json.decode(self._saved, type=dict[str, Any])


def draft_spec(data: bytes) -> dict[str, Any]:
    """What `spec` will most likely be for this file, in a fifth of the time: the library reads only its settings."""
    saved = msgspec.json.decode(data)
    model = saved["model"]
    hollow = saved | {"added_tokens": [], "model": model | {"vocab": {}, "merges": []}}
    spec = msgspec.json.decode(tokenizers.Tokenizer.from_buffer(msgspec.json.encode(hollow)).to_str())
    spec["model"] |= {"vocab": model["vocab"], "merges": model["merges"]}
    return {**spec, "added_tokens": saved["added_tokens"]}


def steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """The steps of a normalizer, pre-tokenizer or decoder, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for key in ("normalizers", "pretokenizers", "decoders"):
            for part in component.get(key, ()):
                yield from steps(part)
    elif component:
        yield component


def is_byte_level(spec: dict[str, Any]) -> bool:
    parts = ("normalizer", "pre_tokenizer", "decoder")
    return any(step["type"] == "ByteLevel" for part in parts for step in steps(spec[part]))


def _in_effect(value: Any) -> Any:
    """Settings without those that are off or idle, so that a library's new option changes no fingerprint."""
    if isinstance(value, dict):
        return {key: _in_effect(value[key]) for key in sorted(value) if value[key] and key != "trim_offsets"}
    return [_in_effect(item) for item in value] if isinstance(value, list) else value
