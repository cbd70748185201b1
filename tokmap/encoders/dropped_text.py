"""Counting the text that does not reach a cache: what a tokenizer has no token for, and what chat rows lose."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tokmap.arrays import Documents
from tokmap.conversation import describe
from tokmap.encoders.tokenizer import ANY_BYTE, Tokenizer, well_formed

_WORTH_A_NOTE = 0.01  # as a share of the tokens
_EXAMPLES = 5
_NAMES = 8  # notes of one kind, each about another role, key or field
_SLICE = 1 << 18  # characters


class DroppedText(Struct, frozen=True):
    """What was lost of some documents' text. A journal stores these fields."""

    dropped: int = 0  # characters
    examples: str = ""  # the first of them by code point, so that the order of counting does not matter
    unknown: int = 0
    tokens: int = 0  # among which `unknown` was counted
    chats: dict[str, int] = {}  # how many conversations have each note
    # The place of the first of them. A number is a line within a part of a file, whose own first line is not yet known.
    first_rows: dict[str, str | int] = {}

    @classmethod
    def sum(cls, parts: Iterable["DroppedText"]) -> Self:
        """The total of these parts, which are in the order of their rows."""
        parts = list(parts)
        examples = "".join(sorted({character for part in parts for character in part.examples})[:_EXAMPLES])
        dropped, unknown, tokens = (sum(getattr(p, name) for p in parts) for name in ("dropped", "unknown", "tokens"))
        chats = dict(sum((Counter(part.chats) for part in parts), Counter()))
        first_rows = {note: place for part in reversed(parts) for note, place in sorted(part.first_rows.items())}
        return cls(dropped, examples, unknown, tokens, chats, dict(sorted(first_rows.items())))

    def placed(self, place: Callable[[int], str], lines_before: int) -> Self:
        """A copy in which each first row that was a line within a part of a file is a place in the whole file."""
        rows = {
            note: row if isinstance(row, str) else place(lines_before + row) for note, row in self.first_rows.items()
        }
        return replace(self, first_rows=rows)

    def notes(self, source: str) -> list[str]:
        """What a summary says of it."""
        notes = []
        for _, alike in groupby(sorted(self.chats), lambda note: note.partition(":")[0]):
            for note in sorted(alike, key=lambda note: -self.chats[note])[:_NAMES]:
                count, first = self.chats[note], self.first_rows.get(note)
                said = f"{source}: {count:,} conversation{'s' * (count > 1)} {describe(note)}"
                notes.append(f"{said} (first: {first})" if first else said)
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


class DroppedTextCounter:
    """Counts the characters that one tokenizer drops, and its unknown tokens."""

    def __init__(self, tokenizer: Tokenizer, separators: list[int | None]) -> None:
        self._tokenizer, self._separators = tokenizer, [index for index in separators if index is not None]
        self._droppable = tokenizer.droppable()
        self._is_dropped: dict[str, bool] = {}  # by character

    def count(self, texts: list[str], documents: Documents) -> DroppedText:
        """What was lost of `texts` in making `documents`, which have their separators."""
        dropped, examples = self._dropped(texts) if self._droppable else (0, "")
        if (index := self._tokenizer.unknown) is None:
            return DroppedText(dropped, examples)
        unknown = int(np.count_nonzero(documents.ids == index)) - len(texts) * self._separators.count(index)
        tokens = len(documents.ids) - len(texts) * len(self._separators)
        return DroppedText(dropped, examples, max(unknown, 0), max(tokens, unknown, 0))

    def _dropped(self, texts: list[str]) -> tuple[int, str]:
        """How many characters these texts lose, and some examples.

        Counting is as slow as the reference, so two quicker tests first find the texts that are worth it.
        """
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
    """The texts in groups of about a megabyte."""
    groups: list[list[str]] = []
    room = 0
    for text in texts:
        if room <= 0:
            groups.append([])
            room = 4 * _SLICE
        groups[-1].append(text)
        room -= len(text)
    return groups
