"""Which pairs of adjacent ids a document must have if it holds a text, however that text was cut into tokens.

A document may have been given as ids, so its cuts need not be those that the tokenizer would make. But the vocabulary
limits them. Suppose that it has only the single letters, "ab", "bc" and "de". Then "abcde" can be cut in these ways:

    ab|c|de    a|bc|de    a|b|c|de    ab|c|d|e    a|bc|d|e    a|b|c|d|e

Each has two cuts or more, and the ids on the two sides of a cut are one of a few pairs, such as (ab, c) or
(c, de). So any document that holds the text has two of those pairs in a row.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby, islice, product, takewhile
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Tokens, edges

_MOST_IDS = 64  # a cut at which so many ids can end or start has too many pairs to be of use
_GAP = b"\xff"  # no UTF-8 holds this byte


class RequiredPairs(NamedTuple):
    """Any document that holds a certain text has `length` pairs in a row that are all among `pairs`."""

    length: int
    pairs: Tokens  # a row of two ids for each


class _Cuts(NamedTuple):
    """What can happen at each place in a text. Place `i` lies before byte `i`."""

    ending: list[list[int]]  # the ids that can end there
    starting: list[list[int]]  # the ids that can start there
    furthest: list[int]  # the last place that is reached by any token which starts there or earlier


class Vocabulary:
    """The bytes of each id, arranged for finding the tokens that can lie over a text."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.ids: dict[bytes, list[int]] = defaultdict(list)
        for index, piece in enumerate(pieces):
            self.ids[piece].append(index)
        self._longest = max(map(len, pieces))
        self._joined = _GAP + _GAP.join(pieces) + _GAP
        self._gaps = edges([len(piece) + 1 for piece in pieces])  # where the gap before each id is in `_joined`

    def required_pairs(self, text: bytes, are_rare: Callable[[Tokens], bool]) -> RequiredPairs | None:
        """The pairs of the part of a text that needs the most cuts. None if no part is sure to have one.

        `are_rare` says whether the pairs that can meet at one place are worth looking for. Those within a run of
        spaces, say, are not, and the part then lies on one side of that place.
        """
        if text in self._joined:  # one token may hold all of it
            return None
        ending, starting, furthest = self._cuts(text)
        pairs = {
            place: np.array([*product(ending[place], starting[place])], np.uint32).reshape(-1, 2)
            for place in range(1, len(text))
            if max(len(ending[place]), len(starting[place])) < _MOST_IDS
        }
        parts = groupby(range(1, len(text)), lambda place: place in pairs and are_rare(pairs[place]))
        useful = [list(places) for is_useful, places in parts if is_useful]
        best = max(useful, key=lambda places: _fewest_cuts(places, furthest), default=None)
        if best is None or not (count := _fewest_cuts(best, furthest)):
            return None
        return RequiredPairs(count, np.concatenate([pairs[place] for place in best]))

    def _cuts(self, text: bytes) -> _Cuts:
        size = len(text)
        ending: list[list[int]] = [[] for _ in range(size + 1)]
        starting: list[list[int]] = [[] for _ in range(size + 1)]
        reach = list(range(size + 1))
        # Tokens within the text.
        for start in range(size):
            for stop in range(start + 1, min(start + self._longest, size) + 1):
                if ids := self.ids.get(text[start:stop]):
                    starting[start] += ids
                    ending[stop] += ids
                    reach[start] = stop
        # Tokens that begin before it.
        for stop in takewhile(lambda stop: text[:stop] in self._joined, range(1, size)):
            if ids := self._holding(text[:stop] + _GAP):
                ending[stop] += ids
                reach[0] = max(reach[0], stop)
        # Tokens that end after it.
        for start in takewhile(lambda start: text[start:] in self._joined, reversed(range(size))):
            if ids := self._holding(_GAP + text[start:]):
                starting[start] += ids
                reach[start] = size
        return _Cuts(ending, starting, np.maximum.accumulate(reach).tolist())

    def _holding(self, part: bytes) -> list[int]:
        """The ids that start or end with some bytes, as the gap in `part` says. It stops once they are too many."""
        found = islice(re.finditer(re.escape(part), self._joined), _MOST_IDS)
        return list(map(int, self._gaps.searchsorted([match.start() for match in found], "right") - 1))


def _fewest_cuts(places: list[int], furthest: list[int]) -> int:
    """How many cuts a run of places has at the least, which is when each token reaches as far as any can."""
    count, place = 0, furthest[places[0] - 1]
    while place <= places[-1] and furthest[place] > place:
        count, place = count + 1, furthest[place]
    return count
