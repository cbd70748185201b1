"""Cutting a long text into pieces that give the ids of the whole. A library needs far more memory than the text.

A cut lies between a letter or digit and a space, line break or punctuation mark. It is made only if, for those two
characters, all of this holds:

- no added token holds them both, or ends with the first;
- each normalizer is a known one, which treats them alike whatever is around them;
- a pre-tokenizer always splits between them, after others that look no further than their neighbours. Or else
  none does, and the model is a BPE in which no token holds them both, so that no merge can join them.

Some tokenizers treat the start of a text specially, as by putting a space there. So each later piece begins one
character early, and the ids of that character alone are taken off its front.
"""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from tokmap.arrays import Documents, Tokens
from tokmap.encoders.bytelevel import DEEPSEEK, GPT2, R50K, SCANNED
from tokmap.encoders.spec import Step, steps
from tokmap.encoders.tokenizer import Tokenizer, Unverified, well_formed

LONG_TEXT = 1 << 20  # characters; a shorter text is never cut
MEMORY_PER_BYTE = 165  # of text in one piece, as measured on the tokenizers library

_PIECE = 1 << 17  # characters
_AT_ONCE = 8  # pieces
_TRIES = 500  # places, before moving on by a piece's length
_CONTEXT = 64  # characters on each side of a cut, on which the reference confirms it
_PLACE = re.compile(r'[^\W_][ \n\r\t,.;:"/+，。]')
_SPACES = " \n\r\t"

_NORMALIZERS = {
    "BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Precompiled", "Prepend", "Strip",
    "StripAccents",
}  # fmt: skip
_SPLITTING_REGEXES = {GPT2, R50K, *SCANNED, DEEPSEEK[2]}


class Cutter:
    """Finds the places where one tokenizer allows a long text to be cut, and encodes the pieces."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._verdicts: dict[str, bool] = {}

    def cuts(self, text: str) -> list[int]:
        """Where the pieces of `text` start, followed by its length."""
        found = [0]
        for start in range(_PIECE, len(text) - _PIECE // 2, _PIECE):
            for place in islice(_PLACE.finditer(text, start, start + _PIECE), _TRIES):
                if place[0] not in self._verdicts:
                    self._verdicts[place[0]] = self.can_cut(*place[0])
                if self._verdicts[place[0]] and self._is_confirmed(text, place.start() + 1):
                    found.append(place.start() + 1)
                    break
        return [*found, len(text)]

    def encode(self, text: str, cuts: list[int], encode: Callable[[list[str]], Documents]) -> Iterator[Tokens]:
        """The ids of `text`, a piece at a time."""
        bounds = list(pairwise(cuts))
        for first in range(0, len(bounds), _AT_ONCE):
            pieces = [text[max(start - 1, 0) : stop] for start, stop in bounds[first : first + _AT_ONCE]]
            encoded, early = encode(pieces), encode([piece[:1] for piece in pieces])
            for at in range(len(pieces)):
                yield encoded.document(at)[len(early.document(at)) if first + at else 0 :]

    def _is_confirmed(self, text: str, cut: int) -> bool:
        left, right = well_formed(text[cut - _CONTEXT : cut]), well_formed(text[cut : cut + _CONTEXT])
        encoded = self._tokenizer.encode([left + right, left, left[-1], left[-1] + right])
        whole, head, early, tail = map(encoded.document, range(4))
        return np.array_equal(whole, np.concatenate([head, tail[len(early) :]]))

    def can_cut(self, before: str, after: str) -> bool:
        """Whether a cut between these two characters leaves the ids the same in any text."""
        try:
            outline = self._tokenizer.outline()
        except Unverified:
            return False
        # Whatever a known normalizer may turn each of them into.
        lefts = {form[-1] for case in (before, before.lower()) for form in (case, unicodedata.normalize("NFKD", case))}
        rights = {after, unicodedata.normalize("NFKC", after), *(" ▁" if after in _SPACES else "")}
        if not _is_plain(before) or not all(map(_is_letter_or_digit, lefts)):
            return False
        added = "".join(f"{token['content']}\0" for token in outline["added_tokens"])
        if any(left + right in added for left in lefts for right in (*rights, "\0")):
            return False
        for step in steps(outline["normalizer"]):
            if step["type"] == "Replace" and step["pattern"] == {"String": " "} and step["content"] == "▁":
                after = after.replace(" ", "▁")
            elif not _keeps(step, lefts | rights):
                return False
        for step in steps(outline["pre_tokenizer"]):
            if _splits(step, after):
                return True
            if not _is_local(step, lefts):
                return False
            if step["type"] == "Metaspace":
                after = after.replace(" ", "▁")
            elif step["type"] == "ByteLevel":
                after = ""  # it has another spelling from here on, and no later step is known to split there
        return self._never_merge(outline["model"], before + (after or " "), lefts, rights)

    def _never_merge(self, model: Step, pair: str, lefts: set[str], rights: set[str]) -> bool:
        options = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
        if model["type"] != "BPE" or any(map(model.get, options)):
            return False
        if any(left.encode()[-1:] + right.encode()[:1] in self._spelled for left in lefts for right in rights - {"▁"}):
            return False
        # Unknown characters may fuse into one token, and a dropped one lets its neighbours merge.
        tokenizer = self._tokenizer
        if tokenizer.droppable() and any(tokenizer.dropped([pair, *rights - {"▁", " "}])):
            return False
        return tokenizer.unknown not in tokenizer.encode([pair[0]]).ids.tolist()

    @cached_property
    def _spelled(self) -> bytes:
        return b"\xff".join(self._tokenizer.token_bytes().values())


def _is_plain(character: str) -> bool:
    """Not a compatibility form, nor a Hangul letter that composes with the one before it."""
    return unicodedata.is_normalized("NFKC", character) and not "\u1100" <= character <= "\u11ff"


def _is_letter_or_digit(character: str) -> bool:
    """In old and new releases of Unicode alike: each library has its own."""
    return {unicodedata.ucd_3_2_0.category(character), unicodedata.category(character)} <= {"Ll", "Lu", "Lo", "Nd"}


def _keeps(normalizer: Step, characters: set[str]) -> bool:
    if normalizer["type"] != "Replace":
        return normalizer["type"] in _NORMALIZERS
    if "String" in normalizer["pattern"]:
        return bool(normalizer["pattern"]["String"]) and characters.isdisjoint(normalizer["pattern"]["String"])
    return normalizer["pattern"]["Regex"] in (" {2,}", r"\s+") and normalizer["content"] == " "


def _splits(step: Step, after: str) -> bool:
    """Whether a pre-tokenizer always splits between a letter or digit and this character."""
    match step:
        case {"type": "ByteLevel", "use_regex": True} | {"type": "Whitespace"}:
            return bool(after)
        case {"type": "BertPreTokenizer"}:
            return after not in ("", "▁")
        case {"type": "WhitespaceSplit"}:
            return bool(after) and after in _SPACES
        case {"type": "Metaspace", "split": True}:
            return after in (" ", step["replacement"])
        case {"type": "CharDelimiterSplit"}:
            return bool(after == step["delimiter"] == " ")
        case {"type": "Split", "pattern": {"Regex": str(regex)}} if regex in _SPLITTING_REGEXES:
            return bool(after) and (step["behavior"], step["invert"]) in (("Isolated", False), ("Removed", True))
        case {"type": "Split", "pattern": {"String": " " | "▁" as mark}, "invert": False}:
            return after == mark and step["behavior"] in ("Isolated", "Removed", "MergedWithNext")
    return False


def _is_local(step: Step, lefts: set[str]) -> bool:
    """Whether a pre-tokenizer that does not split at a cut would split the same around it."""
    match step:
        case {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}:
            return regex in DEEPSEEK[:2]
        case {"type": "Split", "pattern": {"String": mark}, "invert": False}:
            return len(mark) == 1 and mark not in lefts
        case {"type": "Metaspace"}:
            return bool(step["replacement"] == "▁")
        case {"type": "ByteLevel"}:
            return not step["use_regex"]
    return step["type"] in ("Digits", "Punctuation", "WhitespaceSplit")


def memory_limit() -> int:
    """The bytes that this process may use, by the machine, its container and `ulimit -v`."""
    limits = [2**62]
    with suppress(AttributeError, ImportError, ValueError):  # not on Windows
        import resource

        limits += [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    with suppress(OSError, ValueError):  # no container, or "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
