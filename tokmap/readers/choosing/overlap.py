"""The first run of letters that each text shares with each query, whatever their case, spacing and punctuation.

Each letter that the queries use gets a small code, so that most searches work on a byte for each letter. With the
queries "abba" and "cab", the texts "A b, z!" and "Cab" become:

    queries    2 3 4 4 3 2 5 3 4     a 2 goes before each query
    texts      1 3 4 1 1 5 3 4 1     a 1 stands for each border of a text, and for any letter that no query has
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tokmap.arrays import Int64s, edges
from tokmap.mapped.spans import groups
from tokmap.readers.choosing.letters import bytes_of_letters, code_points, folded, is_letter
from tokmap.readers.choosing.matching import Array, Found, Patterns
from tokmap.readers.choosing.run_table import RunTable
from tokmap.readers.choosing.token_text import Texts

_IGNORED, _OTHER, _BEFORE_A_QUERY = range(3)  # codes; those of the queries' letters follow


class SharedRuns:
    """Finds, for each text and query, the first `length` letters in a row that they share.

    A query that is shorter must occur whole. `longest` is the most letters that a match can have.
    """

    def __init__(self, queries: Sequence[str], length: int) -> None:
        """Takes the letters of each query."""
        sizes = np.array([*map(len, queries)])
        self.longest, self._count = min(length, int(sizes.max())), len(queries)

        points = code_points("".join("\0" + query for query in queries))
        alphabet = np.flatnonzero(np.bincount(points))  # NUL comes first
        self._codes = np.where(is_letter(), _OTHER, _IGNORED).astype(np.min_scalar_type(len(alphabet) + 1))
        self._codes[alphabet] = _BEFORE_A_QUERY + np.arange(len(alphabet))
        coded, starts = self._codes[points], edges(sizes + 1)[:-1] + 1
        self._codes[0] = _IGNORED  # a NUL in a text is no letter

        self._long, self._short = np.flatnonzero(sizes >= length), np.flatnonzero(sizes < length)
        short = [coded[starts[at] : starts[at] + sizes[at]] for at in self._short]
        self._whole = Patterns(short, coded) if short else None
        self._runs = RunTable(coded, starts[self._long], sizes[self._long], length) if len(self._long) else None

    def find(self, texts: Texts) -> tuple[Int64s, Int64s, Int64s]:
        """For each match the number of its text, its place in `texts.data`, and its query."""
        plain = [texts.text(number) for number in range(len(texts.starts))]
        coded, borders, characters = self._coded(plain)
        found = [np.array(self._firsts(*some, borders)) for some in self._shared(coded, borders)]
        joined = np.concatenate([np.empty((2, 0), np.int64), *found], axis=1)
        positions, queries = self._firsts(joined[0], joined[1], borders)

        numbers = borders.searchsorted(positions) - 1
        places = characters[positions] - characters[borders[numbers]] - 1  # in ASCII, a character is a byte
        for number, some in groups(numbers):
            if not plain[number].isascii():
                first, stop = borders[number] + 1, borders[number + 1]
                places[some] = bytes_of_letters(plain[number], stop - first, positions[some] - first)
        return numbers, texts.starts[numbers] + places, queries

    def _coded(self, texts: list[str]) -> tuple[Array, Int64s, Int64s]:
        """The codes of the texts' letters, the borders among those, and each code's place in the folded texts.

        Text `i` lies between borders `i` and `i + 1`.
        """
        texts = [*map(folded, texts)]
        codes = self._codes.take(code_points("\0".join(["", *texts, ""])))
        borders = edges([len(text) + 1 for text in texts])
        codes[borders] = _OTHER
        characters = np.flatnonzero(codes != _IGNORED)
        return codes.take(characters), characters.searchsorted(borders), characters

    def _shared(self, coded: Array, borders: Int64s) -> Iterator[Found]:
        if self._whole:
            positions, which = self._whole.find(coded)
            yield positions, self._short[which]
        if self._runs:
            for positions, which in self._runs.find(coded, borders):
                yield positions, self._long[which]

    def _firsts(self, positions: Int64s, queries: Int64s, borders: Int64s) -> Found:
        """Of these matches, the first for each text and query."""
        order = positions.argsort()
        pairs = borders.searchsorted(positions[order]) * self._count + queries[order]
        firsts = order[np.unique(pairs, return_index=True)[1]]
        return positions[firsts], queries[firsts]
