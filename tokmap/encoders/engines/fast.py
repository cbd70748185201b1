"""The fast engine, fastokens: how it is configured and loaded, and the texts that it is known to get wrong."""

import os
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import fastokens
import msgspec
import numpy as np

from tokmap.arrays import Documents, edges
from tokmap.encoders.bytelevel import ALPHABET
from tokmap.encoders.engines.digits import encode_in_pieces
from tokmap.encoders.engines.shapes import verified_shape
from tokmap.encoders.huggingface import draft_spec, steps
from tokmap.encoders.tokenizer import Tokenizer, Unverified
from tokmap.threads import in_background

# tokmap runs whole batches on threads of its own, which overlaps the engine with reading and writing.
# The engine's pool would only compete with them.
os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")

_MOST_GAPS = 1 << 21


class EngineConfig(NamedTuple):
    shape: str
    json: str
    # A vocabulary may lack some bytes. They get ids from this one on, which mark a text for the reference.
    first_mark: int | None


def engine_config(spec: dict[str, Any], parse_special: bool) -> EngineConfig:
    """Raises `Unverified` if this tokenizer must run on the reference."""
    shape, model, added = verified_shape(spec, parse_special), spec["model"], spec["added_tokens"]
    missing = [] if shape == "llama2" else [letter for letter in ALPHABET if letter not in model["vocab"]]
    first_mark = 1 + max([*model["vocab"].values(), *(token["id"] for token in added)]) if missing else None
    vocab = model["vocab"] | {letter: at for at, letter in enumerate(missing, first_mark or 0)}
    if not parse_special and all(token["special"] for token in added):
        added = []
    adapted = {
        "added_tokens": [dict(sorted(token.items())) for token in added],
        "normalizer": spec["normalizer"],
        "pre_tokenizer": list(steps(spec["pre_tokenizer"]))[-1] if shape == "digits" else spec["pre_tokenizer"],
        "model": model | {"vocab": _without_gaps(vocab, added), "merges": _as_strings(model["merges"])},
    }
    return EngineConfig(shape, msgspec.json.encode(adapted).decode(), first_mark)


def _without_gaps(vocab: dict[str, int], added: list[dict[str, Any]]) -> dict[str, int]:
    """The engine takes no gaps among the ids. A filler cannot come out: bytes are not spelled with spaces."""
    taken, contents = set(vocab.values()), {token["id"]: token["content"] for token in added}
    if len(taken) > max(taken):
        return vocab
    if max(taken) - len(taken) > _MOST_GAPS:
        raise Unverified("the vocabulary leaves millions of ids unused")
    return vocab | {contents.get(at, f" gap {at}"): at for at in range(max(taken)) if at not in taken}


def _as_strings(merges: list[Any]) -> list[Any]:
    """Merges load a sixth sooner as "left right" than as pairs. Pairs stay if a token holds a space."""
    if not merges or isinstance(merges[0], str):
        return merges
    joined = [*map(" ".join, merges)]
    return joined if "".join(joined).count(" ") == len(joined) else merges


class EngineLoader:
    """Loads on a thread, mostly without the interpreter's lock."""

    def __init__(self) -> None:
        self._started: dict[str, Future[Any]] = {}

    def load(self, config: EngineConfig) -> Future[Any]:
        started = self._started.pop(config.json, None)
        return started or in_background(lambda: fastokens.Tokenizer.from_json_str(config.json))

    def head_start(self, data: bytes, parse_special: bool) -> None:
        """Begin with a `tokenizer.json` that the reference has yet to read.

        This engine will be used only if the reference's own reading of the file gives the very same config.
        """
        with suppress(Exception):  # whatever is wrong with the file is for the reference to say
            config = engine_config(draft_spec(data), parse_special)
            self._started[config.json] = self.load(config)


class FastEngine:
    name = "fastokens"

    def __init__(self, reference: Tokenizer, loader: EngineLoader) -> None:
        """Starts to load, which is the slowest step of a build's start. Raises `Unverified` for an unknown shape."""
        self._reference = reference
        spec = reference.spec()
        config = engine_config(spec, reference.parse_special)
        self._shape, self._first_mark, self._loading = config.shape, config.first_mark, loader.load(config)
        self.added = [token["content"] for token in spec["added_tokens"]]

    def wait(self) -> None:
        try:
            self._engine = self._loading.result()
        except ValueError as error:
            raise Unverified(f"fastokens refuses this tokenizer ({error})") from error

    def encode(self, texts: list[str]) -> Documents:
        try:
            encoded = encode_in_pieces(self._run, texts) if self._shape == "digits" else self._run(texts)
        except UnicodeEncodeError:
            raise
        except ValueError:  # such as a regex limit reached
            return self._reference.encode(texts)
        exceptions = self._exceptions(texts, encoded)
        if not exceptions:
            return encoded
        redone = self._reference.encode([texts[at] for at in exceptions])
        lengths = np.diff(encoded.edges)
        lengths[exceptions] = np.diff(redone.edges)
        parts, done = [], 0
        for number, at in enumerate(exceptions):
            parts += [encoded.ids[done : encoded.edges[at]], redone.document(number)]
            done = encoded.edges[at + 1]
        return Documents(np.concatenate([*parts, encoded.ids[done:]]), edges(lengths))

    def _run(self, texts: list[str]) -> Documents:
        ids, offsets = self._engine.encode_batch_flat(
            texts, add_special_tokens=False, split_special_tokens=not self._reference.parse_special
        )
        return Documents(np.frombuffer(ids, "<u4"), np.frombuffer(offsets, "<i8"))

    def _exceptions(self, texts: list[str], encoded: Documents) -> list[int]:
        """The texts that only the reference gets right."""
        # It takes U+180E for whitespace, and with the o200k regex it errs after a contraction with a long s.
        found = {at for at, text in enumerate(texts) if "\u180e" in text}
        if self._shape == "regex":
            found.update(at for at, text in enumerate(texts) if "\u017f" in text)
        if self._shape == "regex" and self._reference.kind == "tiktoken":
            found.update(at for at, text in enumerate(texts) if self._has_ragged_end(text))
        if self._first_mark is not None and encoded.ids.max(initial=0) >= self._first_mark:
            marked = np.flatnonzero(encoded.ids >= self._first_mark)
            found.update((encoded.edges.searchsorted(marked, "right") - 1).tolist())
        return sorted(found)

    def _has_ragged_end(self, text: str) -> bool:
        """Whether a line break and more whitespace end the text, or a part of it before a special token."""
        if self._reference.parse_special and any(token in text for token in self._reference.specials):
            return True
        if not text[-1:].isspace() or text[-1] in "\r\n":
            return False
        end = text[len(text.rstrip()) :]
        return "\n" in end or "\r" in end
