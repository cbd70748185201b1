"""The array types that every layer passes around, and `Documents`."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Tokens = NDArray[np.integer[Any]]
Int64s = NDArray[np.int64]
Bools = NDArray[np.bool_]


def edges(lengths: Any) -> Int64s:
    """Where consecutive runs of these lengths start, followed by where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:], dtype=np.int64)
    return result


def ranges(starts: Int64s, lengths: Int64s) -> Int64s:
    """`arange(start, start + length)` for each pair, joined."""
    bounds = edges(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


class Documents(Struct, frozen=True):
    """A run of ids, and the documents that start in it. Document `i` is `ids[edges[i]:edges[i + 1]]`.

    A long stream is passed on a piece at a time. Ids before the first edge then continue the last document of the
    piece before, and the last document here may go on in the next.
    """

    ids: Tokens
    edges: Int64s  # where each document starts, followed by the number of ids

    @classmethod
    def of(cls, documents: Sequence[Sequence[int]]) -> "Documents":
        bounds = edges([len(document) for document in documents])
        return cls(np.fromiter(chain.from_iterable(documents), np.uint32, int(bounds[-1])), bounds)

    @classmethod
    def starting_at(cls, ids: Tokens, starts: Int64s) -> "Documents":
        return cls(ids, np.append(starts, len(ids)))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def starts(self) -> Int64s:
        return self.edges[:-1]

    def document(self, index: int) -> Tokens:
        return self.ids[self.edges[index] : self.edges[index + 1]]

    def slice(self, first: int, stop: int) -> "Documents":
        bounds = self.edges[first : stop + 1]
        return Documents(self.ids[bounds[0] : bounds[-1]], bounds - bounds[0])

    def select(self, wanted: Bools) -> "Documents":
        """Those for which `wanted` is true. The run must begin with a document."""
        lengths = np.diff(self.edges)
        return Documents(self.ids[wanted.repeat(lengths)], edges(lengths[wanted]))

    def cut(self, tokens: int, documents: int) -> tuple["Documents", "Documents"]:
        """The first so many ids, in which so many documents start, and the rest."""
        head = Documents.starting_at(self.ids[:tokens], self.edges[:documents])
        return head, Documents(self.ids[tokens:], self.edges[documents:] - len(head.ids))
