"""What the fast engine is loaded with: the tokenizer, rewritten into the form that the engine is quickest on."""

from typing import Any, NamedTuple

import msgspec

from tokmap.encoders.bytelevel import ALPHABET
from tokmap.encoders.engines.shapes import verified_shape
from tokmap.encoders.spec import Step, merge_pairs, steps
from tokmap.encoders.tokenizer import Spec, Unverified

_MOST_GAPS = 1 << 21


class EngineConfig(NamedTuple):
    """The tokenizer as the fast engine loads it, and how to know the texts that the reference must encode."""

    shape: str
    json: str
    # Ids that mark a text for the reference. Among them are new ones for the bytes that the vocabulary lacks.
    marks: list[int]
    # So do these characters.
    characters: str


def engine_config(spec: Spec, parse_special: bool) -> EngineConfig:
    """Raises `Unverified` if this tokenizer must run on the reference."""
    shape, added = verified_shape(spec, parse_special), spec["added_tokens"]
    if not parse_special and all(token["special"] for token in added):
        added = []
    if shape == "pieces":
        parts, characters = _with_spaces(spec)
        marks = [token["id"] for token in added if token.get("reference_only")]
    else:
        parts, marks = _with_all_bytes(spec, shape)
        # The engine takes U+180E for whitespace, and with the o200k regex it errs after a contraction with a long s.
        characters = "\u180e\u017f" if shape == "regex" else "\u180e"
    parts["model"]["vocab"] = _without_gaps(parts["model"]["vocab"], added)
    return EngineConfig(shape, msgspec.json.encode(parts | {"added_tokens": added}).decode(), marks, characters)


def _with_all_bytes(spec: Spec, shape: str) -> tuple[Spec, list[int]]:
    model, splitters = spec["model"], list(steps(spec["pre_tokenizer"]))
    vocab, marks = model["vocab"], {}
    if missing := [letter for letter in ALPHABET if letter not in vocab]:
        first = 1 + max([*vocab.values(), *(token["id"] for token in spec["added_tokens"])], default=0)
        marks = {letter: at for at, letter in enumerate(missing, first)}
    isolated = [step | {"behavior": "Isolated", "invert": False} for step in splitters[:-1]]
    sequence = {"type": "Sequence", "pretokenizers": [*isolated, splitters[-1]]}
    parts = {
        "normalizer": spec["normalizer"] if any(steps(spec["normalizer"])) else None,
        "pre_tokenizer": sequence if shape == "regex" else splitters[-1],
        "model": model | {"vocab": vocab | marks if marks else vocab, "merges": _as_strings(model["merges"])},
    }
    return parts, list(marks.values())


def _with_spaces(spec: Spec) -> tuple[Spec, str]:
    """A SentencePiece-style BPE, with a space in place of each U+2581.

    The engine cuts a text between two bytes that no token holds, and remembers the ids of the parts. U+2581 starts
    with the same byte as curly quotes and dashes, so it finds few such places. Before a space it finds most.
    """
    model = spec["model"]
    letters = set("".join(model["vocab"]))
    if " " in letters:
        raise Unverified("a SentencePiece-style BPE with a plain space in a token is not verified")
    vocab = {token.replace("▁", " "): index for token, index in model["vocab"].items()}
    merges = msgspec.Raw(msgspec.json.encode(_as_pairs(model["merges"])).replace("▁".encode(), b" "))
    normalizers: list[Step] = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}]
    normalizers += [step | {"prepend": " "} for step in steps(spec["normalizer"]) if step["type"] == "Prepend"]
    parts = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None,
        "model": model | {"vocab": vocab, "merges": merges},
    }
    # It takes a part that spells a token for that token, even if one of its characters is in no merge's reach.
    return parts, "".join(sorted(letters - model["vocab"].keys()))


def _without_gaps(vocab: dict[str, int], added: list[Step]) -> dict[str, int]:
    """The engine takes no gaps among the ids. A filler cannot come out: no text is spelled with U+2581 here."""
    taken, contents = set(vocab.values()), {token["id"]: token["content"] for token in added}
    if len(taken) > max(taken):
        return vocab
    if max(taken) - len(taken) > _MOST_GAPS:
        raise Unverified("the vocabulary leaves millions of ids unused")
    return vocab | {contents.get(at, f"▁{at}"): at for at in range(max(taken)) if at not in taken}


def _as_pairs(merges: list[Any]) -> list[Any]:
    return merge_pairs(merges) if merges and isinstance(merges[0], str) else merges


def _as_strings(merges: list[Any]) -> list[Any]:
    """Merges load a sixth sooner as "left right" than as pairs. Pairs stay if a token holds a space."""
    if not merges or isinstance(merges[0], str):
        return merges
    joined = [*map(" ".join, merges)]
    return joined if "".join(joined).count(" ") == len(joined) else merges
