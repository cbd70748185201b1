"""A tokenizer as the fast engine wants it, and loading that engine, which is the slowest step of a build's start."""

import os
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import fastokens
import msgspec

from tokmap.background import in_background
from tokmap.encoders.bytelevel import ALPHABET
from tokmap.encoders.huggingface import draft_spec, steps
from tokmap.encoders.shapes import verified_shape
from tokmap.encoders.tokenizer import Unverified

# tokmap runs whole batches on threads of its own, which overlaps the engine with reading and writing.
# The engine's pool would only compete with them.
os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")

_MOST_GAPS = 1 << 21


class Blueprint(NamedTuple):
    shape: str
    json: str
    # A vocabulary may lack some bytes. They get ids from this one on, which mark a text for the reference.
    first_mark: int | None


def blueprint(spec: dict[str, Any], parse_special: bool) -> Blueprint:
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
    return Blueprint(shape, msgspec.json.encode(adapted).decode(), first_mark)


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

    def load(self, plan: Blueprint) -> Future[Any]:
        return self._started.pop(plan.json, None) or in_background(lambda: fastokens.Tokenizer.from_json_str(plan.json))

    def head_start(self, data: bytes, parse_special: bool) -> None:
        """Begin with a `tokenizer.json` that the reference has yet to read.

        This engine will be used only if the reference's own reading of the file gives the very same blueprint.
        """
        with suppress(Exception):  # whatever is wrong with the file is for the reference to say
            plan = blueprint(draft_spec(data), parse_special)
            self._started[plan.json] = self.load(plan)
