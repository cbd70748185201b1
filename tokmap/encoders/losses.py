"""Counting the text that a tokenizer has no token for: characters that it drops, and unknown tokens."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Self

import numpy as np
from msgspec import Struct

from tokmap.arrays import Documents
from tokmap.conversation import CHAT_NOTES
from tokmap.encoders.tokenizer import ANY_BYTE, Tokenizer, well_formed

_WORTH_A_NOTE = 0.01  # as a share of the tokens
_EXAMPLES = 5
_SLICE = 1 << 18  # characters


class Losses(Struct, frozen=True):
    """A journal stores these fields."""

    dropped: int = 0  # characters
    examples: str = ""  # the first of them by code point, so that the order of counting does not matter
    unknown: int = 0
    tokens: int = 0  # among which `unknown` was counted
    chats: dict[str, int] = {}  # how many conversations each of `CHAT_NOTES` applies to

    @classmethod
    def sum(cls, parts: Iterable["Losses"]) -> Self:
        parts = list(parts)
        examples = "".join(sorted({character for part in parts for character in part.examples})[:_EXAMPLES])
        dropped, unknown, tokens = (sum(getattr(p, name) for p in parts) for name in ("dropped", "unknown", "tokens"))
        return cls(dropped, examples, unknown, tokens, dict(sum((Counter(p.chats) for p in parts), Counter())))

    def notes(self, source: str) -> list[str]:
        notes = [
            f"{source}: {count:,} conversation{'s' * (count > 1)} {CHAT_NOTES[kind]}"
            for kind, count in sorted(self.chats.items())
        ]
        if self.dropped:
            examples = f", such as {', '.join(map(repr, self.examples))}" if self.examples else ""
            counted = "1 character was" if self.dropped == 1 else f"{self.dropped:,} characters were"
            notes.append(f"{source}: {counted} dropped for lack of a token{examples}")
        if self.unknown > _WORTH_A_NOTE * self.tokens:
            notes.append(
                f"{source}: {self.unknown / self.tokens:.1%} of the tokens ({self.unknown:,} of {self.tokens:,}) are "
                "the unknown token, so that text is lost. Check that the tokenizer suits the data"
            )
        return notes


class LossCounter:
    def __init__(self, tokenizer: Tokenizer, separators: list[int | None]) -> None:
        self._tokenizer, self._separators = tokenizer, [index for index in separators if index is not None]
        self._droppable = tokenizer.droppable()
        self._is_dropped: dict[str, bool] = {}  # by character

    def count(self, texts: list[str], documents: Documents) -> Losses:
        """`documents` are those of `texts`, with their separators."""
        dropped, examples = self._dropped(texts) if self._droppable else (0, "")
        if (index := self._tokenizer.unknown) is None:
            return Losses(dropped, examples)
        unknown = int(np.count_nonzero(documents.ids == index)) - len(texts) * self._separators.count(index)
        tokens = len(documents.ids) - len(texts) * len(self._separators)
        return Losses(dropped, examples, max(unknown, 0), max(tokens, unknown, 0))

    def _dropped(self, texts: list[str]) -> tuple[int, str]:
        """Counting is as slow as the reference, so two quicker tests first find the texts that are worth it."""
        if self._droppable != ANY_BYTE:
            texts = [text for text in texts if self._has_droppable(text)] if self._has_droppable(*texts) else []
        slices = [well_formed(text[at : at + _SLICE]) for text in texts for at in range(0, len(text), _SLICE)]
        characters = set().union(*slices)
        if new := [character for character in characters if character not in self._is_dropped]:
            # Alone, and at the start, middle and end of a word, where a model may have other tokens for it.
            counts = self._tokenizer.dropped([probe for character in new for probe in (character, 3 * character)])
            self._is_dropped |= {character: any(counts[2 * at : 2 * at + 2]) for at, character in enumerate(new)}
        lacking = {character for character in characters if self._is_dropped[character]}
        # A normalizer may compose two known characters into one that is not.
        slices = [text for text in slices if not lacking.isdisjoint(text) or not unicodedata.is_normalized("NFC", text)]
        dropped = sum(sum(self._tokenizer.dropped(some)) for some in _in_groups(slices))
        return dropped, "".join(sorted(lacking)[:_EXAMPLES]) if dropped else ""

    def _has_droppable(self, *texts: str) -> bool:
        data = b"".join([text.encode(errors="surrogatepass") for text in texts])
        return any(byte in data for byte in self._droppable)


def _in_groups(texts: list[str]) -> list[list[str]]:
    """About a megabyte at a time."""
    groups: list[list[str]] = []
    room = 0
    for text in texts:
        if room <= 0:
            groups.append([])
            room = 4 * _SLICE
        groups[-1].append(text)
        room -= len(text)
    return groups
