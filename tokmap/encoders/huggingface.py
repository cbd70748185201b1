"""Tokenizers that a `tokenizer.json` describes, run by the `tokenizers` library."""

import copy
import re
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from tokmap.arrays import Documents
from tokmap.encoders.backend import IS_V1, VERSION, Backend
from tokmap.encoders.bytelevel import ALPHABET, BYTE_TOKENS, unspell
from tokmap.encoders.spec import (
    drops_spaces,
    is_byte_level,
    merges_json,
    numbered,
    read_spec,
    score_of,
    separators,
    space_mark,
    steps,
    token_ids,
)
from tokmap.encoders.tokenizer import ANY_BYTE, LibraryError, Spec, Tokenizer, VersionDependent, piece_bytes
from tokmap.encoders.unicode import changed_characters
from tokmap.errors import TokMapError

_NOT_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


class JsonTokenizer(Tokenizer):
    """A tokenizer that is described by a `tokenizer.json`."""

    kind = "tokenizers"

    def __init__(self, spec: Any, name: str, parse_special: bool) -> None:
        """Takes what `read_spec` gives. The library loads it only when it is needed."""
        spec = spec if isinstance(spec, dict) else read_spec(spec.to_str().encode())
        self.name = name
        self.parse_special = parse_special
        model = spec["model"]
        self._spec: Spec = spec | {"added_tokens": numbered(spec["added_tokens"], model)}
        self._ids = token_ids(model)
        self._backends: dict[bool, Backend] = {}  # by `parse_special`
        self._hashed_dropout: float | None = None
        self.specials = {token["content"]: token["id"] for token in self._spec["added_tokens"] if token["special"]}
        self.first, self.declared_eos = separators(spec["post_processor"])
        self.unknown = model.get("unk_id", self._ids.get(model.get("unk_token")))
        self.notes = self._renumbered(spec["added_tokens"])
        if model.get("dropout"):
            self._spec["model"] = model | {"dropout": None}
            self.notes += [
                f"{name} has a dropout of {model['dropout']:g}, which is switched off: a cache fixes the ids"
            ]
            self.earlier = [lambda: self._hashing_dropout(model["dropout"])]

    def _renumbered(self, claimed: list[dict[str, Any]]) -> list[str]:
        ids = self.added
        moved = {t["content"]: t["id"] for t in claimed if t["id"] not in (None, ids.get(t["content"], t["id"]))}
        if not moved:
            return []
        content, more = next(iter(moved)), f" ({len(moved):,} tokens move like this)" if len(moved) > 1 else ""
        return [
            f"{self.name} lists {content!r} as id {moved[content]}, but the tokenizers library gives it "
            f"{ids[content]}, and so does this cache{more}. To keep an id, put its token in the model's vocabulary"
        ]

    def _hashing_dropout(self, dropout: float) -> Tokenizer:
        twin = copy.copy(self)
        twin._hashed_dropout = dropout  # noqa: SLF001
        return twin

    @cached_property
    def added(self) -> dict[str, int]:
        return {token["content"]: token["id"] for token in self._spec["added_tokens"]}

    def load(self) -> None:
        self._backend(self.parse_special)

    def _backend(self, parse_special: bool) -> Backend:
        if parse_special not in self._backends:
            hides = not parse_special and self._spec["model"]["type"] != "BPE"
            spec = self._hiding_specials() if hides else self._spec
            if self._omits_unknown:
                spec = spec | {"model": spec["model"] | {"unk_token": None}}
            try:
                backend = Backend.of(spec, parse_special)
            except LibraryError as error:
                raise TokMapError(
                    f"{self.name}: tokenizers {VERSION} cannot load it ({error}). Save the tokenizer again, or "
                    "install the release of tokenizers that made it."
                ) from error
            for content, index in self.added.items():
                if backend.token_id(content) != index and not (hides and content in self.specials):
                    raise TokMapError(
                        f"{self.name}: tokenizers {VERSION} gives {content!r} the id {backend.token_id(content)}, and "
                        f"other releases give it {index}. Install 0.23 or later, or put it in the model's vocabulary."
                    )
            self._backends[parse_special] = backend
        return self._backends[parse_special]

    @cached_property
    def _omits_unknown(self) -> bool:
        """1.x loads no BPE whose unknown token has no id. 0.x fails only on text that needs it, as `encode` does."""
        model = self._spec["model"]
        return IS_V1 and model["type"] == "BPE" and model["unk_token"] is not None and self.unknown is None

    def _hiding_specials(self) -> Spec:
        """Other models than BPE can match a special token's spelling by themselves, as T5's does `</s>`."""
        model = self._spec["model"]
        known = [token for token in self.specials if token in self._ids and token != model.get("unk_token")]
        hidden = {token: f"\0 {token}" for token in known}
        if isinstance(model["vocab"], dict):
            vocab: Any = {hidden.get(token, token): index for token, index in model["vocab"].items()}
        else:
            vocab = [(hidden.get(token, token), score) for token, score in model["vocab"]]
        # The hidden ones now get new ids, which never come out. They go last, so that the others keep theirs.
        added = sorted(self._spec["added_tokens"], key=lambda token: token["content"] in hidden)
        return self._spec | {"added_tokens": added, "model": model | {"vocab": vocab}}

    def encode(self, texts: list[str]) -> Documents:
        if character := next(filter(None, map(self.version_dependent, texts)), None) if self._changed else None:
            raise VersionDependent(
                f"tokenizers {VERSION} reads U+{ord(character):04X} by a newer Unicode than 0.23 does, and would give "
                "other ids; for those of 0.23, pip install 'tokenizers<1'"
            )
        if self._omits_unknown and self._unspellable() and any(self.dropped(texts)):
            raise LibraryError(f"the unknown token {self._spec['model']['unk_token']!r} is not in the vocabulary")
        return self._backend(self.parse_special).encode(texts)

    def version_dependent(self, text: str) -> str | None:
        found = self._changed.search(text) if self._changed and not text.isascii() else None
        return found[0] if found else None

    @cached_property
    def _changed(self) -> re.Pattern[str] | None:
        return changed_characters(self._spec) if IS_V1 else None

    def offsets(self, text: str, parse_special: bool) -> list[tuple[int, int]] | None:
        return self._backend(parse_special).offsets(text)

    def decode(self, ids: list[int]) -> str:
        return self._backend(self.parse_special or self._spec["model"]["type"] != "BPE").decode(ids)

    def token_id(self, token: str) -> int | None:
        return self.added.get(token, self._ids.get(token))

    def vocabulary(self) -> dict[int, bytes]:
        tokens = self._spec["model"]["vocab"]
        pairs = tokens.items() if isinstance(tokens, dict) else ((row[0], at) for at, row in enumerate(tokens))
        to_bytes = unspell if is_byte_level(self._spec) else str.encode
        vocabulary = {index: to_bytes(token) for token, index in pairs}
        return vocabulary | {index: content.encode() for content, index in self.added.items()}

    def token_bytes(self) -> dict[int, bytes]:
        """What each id spells in a text. Where a model has words instead of spaces, each word has one space."""
        model, added = self._spec["model"], set(self.added.values())
        prefix, suffix = (model.get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix"))
        spelled = self.vocabulary()
        if not is_byte_level(self._spec):
            style = space_mark(self._spec), bool(model.get("byte_fallback"))
            spelled |= {at: piece_bytes(token, *style) for token, at in self._ids.items() if token not in self.specials}
        has_words = model["type"] == "WordLevel" and not any(b" " in data for data in spelled.values())
        for index in spelled.keys() - added if prefix or suffix or (has_words and drops_spaces(self._spec)) else ():
            data = spelled[index]
            if suffix and data.endswith(suffix.encode()):
                data = data.removesuffix(suffix.encode()) + b" "
            if prefix and data.startswith(prefix.encode()):
                data = data.removeprefix(prefix.encode())
            elif not suffix:
                data = b" " + data
            spelled[index] = data
        return spelled

    def droppable(self) -> bytes:
        """A BPE that has no unknown token passes over what it cannot spell."""
        model = self._spec["model"]
        return self._unspellable() if model["type"] == "BPE" and model["unk_token"] is None else b""

    def _unspellable(self) -> bytes:
        if self._spec["model"]["byte_fallback"] and all(token in self._ids for token in BYTE_TOKENS):
            return b""
        if not self._spells_bytes:
            return ANY_BYTE
        return ANY_BYTE if self._lacking_bytes and any(steps(self._spec["normalizer"])) else self._lacking_bytes

    @cached_property
    def _spells_bytes(self) -> bool:
        model = self._spec["model"]
        has_affix = model["continuing_subword_prefix"] or model["end_of_word_suffix"]
        return not has_affix and is_byte_level(self._spec | {"decoder": None})

    @cached_property
    def _lacking_bytes(self) -> bytes:
        return bytes({byte for byte, letter in enumerate(ALPHABET) if letter not in self._ids} - _NOT_IN_UTF8)

    def dropped(self, texts: list[str]) -> list[int]:
        seen = self._speller.encode(texts)
        if self._spells_bytes:
            is_start = (seen.ids & 0xC0 != 0x80) | (seen.ids > 0xFF)
            lacking = np.flatnonzero(np.isin(seen.ids, list(self._lacking_bytes)))
            lost = np.flatnonzero(is_start)[np.unique(is_start.cumsum()[lacking]) - 1]
        else:
            lost = np.flatnonzero(seen.ids == 0)
        return [stop - start for start, stop in pairwise(lost.searchsorted(seen.edges).tolist())]

    @cached_property
    def _speller(self) -> Backend:
        """The same steps before a model that merges nothing. It gives bytes as their values, or 0 for what it lacks."""
        symbols = ALPHABET if self._spells_bytes else ["\0 unknown", *self._ids]
        vocab = {symbol: at for at, symbol in enumerate(symbols)}
        settings = {"vocab": vocab, "merges": [], "unk_token": symbols[0], "fuse_unk": False}
        model = self._spec["model"] | settings
        added = numbered(self._spec["added_tokens"], model)
        return Backend.of(self._spec | {"added_tokens": added, "model": model}, self.parse_special)

    def rules(self) -> Any:
        spec = self._spec
        model = {key: value for key, value in spec["model"].items() if key not in ("vocab", "merges")}
        vocab = spec["model"]["vocab"]
        scores = [score_of(row[1]) for row in vocab] if isinstance(vocab, list) else None
        model["dropout"] = self._hashed_dropout
        return [
            _in_effect([spec["normalizer"], spec["pre_tokenizer"], spec["added_tokens"], model]),
            self._merges,
            scores,
        ]

    @cached_property
    def _merges(self) -> msgspec.Raw | None:
        merges = self._spec["model"].get("merges")
        return None if merges is None else msgspec.Raw(merges_json(merges))

    def saved(self) -> bytes:
        model = dict(self._spec["model"])
        if isinstance(model["vocab"], dict):
            model["vocab"] = dict(sorted(model["vocab"].items(), key=itemgetter(1)))
        if self._merges is not None:
            model["merges"] = self._merges
        return msgspec.json.encode(self._spec | {"model": model})

    def spec(self) -> Spec:
        return self._spec


def _in_effect(value: Any) -> Any:
    """Settings without those that are off or idle, so that a library's new option changes no fingerprint."""
    if isinstance(value, dict):
        return {key: _in_effect(value[key]) for key in sorted(value) if value[key] and key != "trim_offsets"}
    return [_in_effect(item) for item in value] if isinstance(value, list) else value
