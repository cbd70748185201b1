"""What a search for text may assume of a tokenizer: how its ids spell text, and which ids a text is sure to have."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Tokens, edges
from tokmap.readers.text import KeptTokenizer

# A decoder that tidies its text does so around one of these.
_PROBE = "I do not know , it 's a  test . We 're n't sure ? Yes !\n\tnaïve 老木匠 12 (x) - y"
_UNKNOWN = "\ufffd"  # what bytes decode to if they are not UTF-8
_CUT = re.compile(r"(?<=\S) (?=[^\W\d_])")  # a lone space before a word
_OVER_A_CUT = re.compile(rf"(\S) (?=[^\W\d_]|{_UNKNOWN}|\Z)")


class Spelling:
    def __init__(self, kept: KeptTokenizer, vocab_size: int) -> None:
        self._tokenizer = kept.reference
        spelled = self._tokenizer.token_bytes()
        self._pieces = [spelled.get(index, b"") for index in range(vocab_size)]
        specials = sorted(self._tokenizer.specials, key=len, reverse=True)
        self._unsure = re.compile("|".join(map(re.escape, [*specials, _UNKNOWN])))
        probe = self._tokenizer.encode([_PROBE]).ids.tolist()
        self.joins_words = self._joins(probe)  # whether the text of ordinary ids is their bytes, end to end
        self.joins_all = self.joins_words and self._joins([*probe, *self._tokenizer.specials.values(), *probe])

    def _joins(self, ids: list[int]) -> bool:
        joined = b"".join(self._pieces[index] for index in ids).decode(errors="replace")
        return self._tokenizer.decode(ids).strip(" ") == joined.strip(" ")

    def inner_ids(self, texts: Sequence[str]) -> list[Tokens]:
        """For each text, ids that it has wherever it stands: those between two places that no token reaches over."""
        inner = [max(map(self._between_cuts, self._unsure.split(text)), key=len) for text in texts]
        # A letter goes first, since many tokenizers treat the start of a text in a way of their own.
        encoded = self._tokenizer.encode(["a", *("a" + text for text in inner)])
        lead, *found = np.split(encoded.ids, encoded.starts[1:])
        return [ids[len(lead) :] if np.array_equal(ids[: len(lead)], lead) else ids[:0] for ids in found]

    def _between_cuts(self, text: str) -> str:
        joiners = self._joiners
        cuts = [cut.start() for cut in _CUT.finditer(text)]
        if joiners:
            letters = ((text[cut - 1], cut) for cut in cuts)
            cuts = [cut for last, cut in letters if last not in joiners and (last.isascii() or _UNKNOWN not in joiners)]
        return text[cuts[0] : cuts[-1]] if cuts else ""

    @cached_property
    def _joiners(self) -> set[str]:
        """The characters that some token joins to a following space and word."""
        spaced = (piece.decode(errors="replace") for piece in self._pieces if b" " in piece[1:])
        return {last for piece in spaced for last in _OVER_A_CUT.findall(piece)}

    def sure_bytes(self, text: str) -> NDArray[np.uint8]:
        """Bytes that the tokens of any document with this text spell. There may be none."""
        return np.frombuffer(max(text.split(_UNKNOWN), key=len).encode(errors="replace"), np.uint8)

    def spell(self, ids: Tokens) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The bytes of these ids, and where each id's bytes start, followed by their number."""
        spelled = self._arrow.take(ids)
        _, starts, data = spelled.buffers()
        bounds = np.frombuffer(starts, np.int64, len(ids) + 1)
        return np.frombuffer(data, np.uint8, bounds[-1]), bounds

    @cached_property
    def _arrow(self) -> Any:
        import pyarrow as pa

        # From buffers, since `pa.array` imports pandas.
        buffers = [None, pa.py_buffer(edges([*map(len, self._pieces)])), pa.py_buffer(b"".join(self._pieces))]
        return pa.Array.from_buffers(pa.large_binary(), len(self._pieces), buffers)

    def token_offsets(self, ids: Tokens, text: str, offsets: Iterable[int]) -> list[int] | None:
        """The token in which each of these characters of `text`, in order, begins. None if the bytes cannot tell."""
        spelled, bounds = self.spell(ids)
        data = text.encode(errors="replace")
        if spelled.tobytes() not in (data, b" " + data):
            return None
        places, done, size = [], 0, len(spelled) - len(data)
        for offset in offsets:
            size, done = size + len(text[done:offset].encode(errors="replace")), offset
            places.append(size)
        return list(map(int, bounds[1:].searchsorted(places, "right")))


_spellings: WeakKeyDictionary[KeptTokenizer, Spelling] = WeakKeyDictionary()


def spelling_of(kept: KeptTokenizer, vocab_size: int) -> Spelling | None:
    """None if nothing may be assumed."""
    if kept.can_encode and kept not in _spellings:
        _spellings[kept] = Spelling(kept, vocab_size)
    return _spellings.get(kept)
