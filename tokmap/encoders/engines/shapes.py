"""The tokenizer shapes on which the fast engine is known to give the reference's ids.

Each shape here has a differential test that sweeps every code point. Add none without one.
"""

from typing import Any

from tokmap.encoders.bytelevel import BYTE_TOKENS, DEEPSEEK, SCANNED
from tokmap.encoders.spec import steps
from tokmap.encoders.tokenizer import Unverified

_PREPEND = {"type": "Prepend", "prepend": "▁"}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def verified_shape(spec: dict[str, Any], parse_special: bool) -> str:
    """One of "bytes", "digits", "regex" and "pieces", or `Unverified` with the reason."""
    model = spec["model"]
    if model["type"] != "BPE":
        raise Unverified(f"{model['type']} models are not verified")
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise Unverified(f"BPE with {option} is not verified")
    normalizers, splitters = list(steps(spec["normalizer"])), list(steps(spec["pre_tokenizer"]))
    _check_added_tokens(spec["added_tokens"], normalizers, parse_special)

    # Gemma splits at spaces after it has replaced them all, which does nothing.
    is_idle = all(step.get("pattern") == {"String": " "} and not step["invert"] for step in splitters)
    if normalizers in ([_PREPEND, _REPLACE], [_REPLACE]) and is_idle:
        has_bytes = all(token in model["vocab"] for token in BYTE_TOKENS)
        if model.get("byte_fallback") and has_bytes and "▁" in model["vocab"] and not model.get("ignore_merges"):
            return "pieces"
        raise Unverified("a SentencePiece-style BPE without byte fallback is not verified")
    if _names(normalizers) not in ("", "NFC", "Lowercase"):
        raise Unverified(f"the normalizer {_names(normalizers)} is not verified")
    if splitters and not splitters[-1].get("add_prefix_space") and not model.get("byte_fallback"):
        match splitters:
            case [{"type": "ByteLevel", "use_regex": True}]:
                return "bytes"
            case [*splits, {"type": "ByteLevel", "use_regex": False}] if _has_scanner(splits):
                return "regex"
            case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel", "use_regex": True}]:
                if not normalizers and _digits_stand_alone(spec):
                    return "digits"
    raise Unverified(f"this {_names(splitters) or 'lack of a'} pre-tokenizer is not verified")


def _has_scanner(splits: list[dict[str, Any]]) -> bool:
    regexes = tuple(step["pattern"].get("Regex") if step["type"] == "Split" else None for step in splits)
    ways = {(step.get("behavior"), step.get("invert")) for step in splits}
    if regexes == DEEPSEEK:
        return ways == {("Isolated", False)}
    # OLMo 2 removes what the regex does not match, and these match everything.
    return len(regexes) == 1 and regexes[0] in SCANNED and ways <= {("Isolated", False), ("Removed", True)}


def _names(parts: list[dict[str, Any]]) -> str:
    return " + ".join(part["type"] for part in parts)


def _digits_stand_alone(spec: dict[str, Any]) -> bool:
    """Whether `digits.py` applies: no token joins a digit to anything, and no cut can land in an added one."""
    digits = set("0123456789")
    added = [token["content"] for token in spec["added_tokens"]]
    return all(token.isascii() and digits.isdisjoint(token) for token in added) and all(
        len(token) == 1 or digits.isdisjoint(token) for token in spec["model"]["vocab"]
    )


def _check_added_tokens(tokens: list[dict[str, Any]], normalizers: list[dict[str, Any]], parse_special: bool) -> None:
    if not parse_special and all(token["special"] for token in tokens):
        return  # none of them can match
    kinds: dict[tuple[bool, bool], list[str]] = {}
    for token in tokens:
        content = token["content"]
        if token["lstrip"] or token["rstrip"] or token["single_word"]:
            raise Unverified(f"the added token {content!r} strips whitespace or matches only whole words")
        if token.get("reference_only") and "▁" in content:
            raise Unverified(f"the user-defined piece {content!r} holds a space")
        is_plain = normalizers in ([], [_REPLACE]) or (content.isascii() and _names(normalizers) == "NFC")
        if token["normalized"] and not is_plain:
            raise Unverified(f"the added token {content!r} is matched after normalizing")
        kinds.setdefault((token["normalized"], token["special"] and not parse_special), []).append(content)
    # The reference matches each kind in a pass of its own, so overlaps between kinds resolve differently.
    for kind, contents in kinds.items():
        others = [content for other in kinds if other != kind for content in kinds[other]]
        openings = {other[:length] for other in others for length in range(1, len(other))}
        for content in contents:
            if any(content[at:] in openings for at in range(len(content))) or any(o in content for o in others):
                raise Unverified(f"the added token {content!r} overlaps one that is matched differently")
