"""The array types that every layer passes around, and `Documents`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pyarrow import Table

Tokens = NDArray[np.integer[Any]]
Int64s = NDArray[np.int64]
Bools = NDArray[np.bool_]

IGNORE = -100  # the label of an untrained token: the target that PyTorch's and transformers' losses skip


class Lookup(Protocol):
    """What an index's array can do, be it a numpy array or one that is mapped from a file and checked."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, places: Any, /) -> NDArray[Any]: ...

    def searchsorted(self, keys: NDArray[Any], /, side: Literal["left", "right"] = ...) -> Int64s: ...


def edges(lengths: Any) -> Int64s:
    """Where consecutive runs of these lengths start, followed by where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:], dtype=np.int64)
    return result


def ranges(starts: Int64s, lengths: Int64s) -> Int64s:
    """`arange(start, start + length)` for each pair, joined."""
    bounds = edges(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def slices_within(sizes: Int64s, limit: int) -> Iterator[slice]:
    """Cut a list of items into slices whose sizes add up to `limit` at the most. A larger item gets one of its own."""
    sums, first = sizes.cumsum(), 0
    while first < len(sizes):
        stop = max(int(sums.searchsorted(sums[first] - sizes[first] + limit, "right")), first + 1)
        yield slice(first, stop)
        first = stop


class Documents(Struct, frozen=True):
    """A run of ids, and the documents that start in it. Document `i` is `ids[edges[i]:edges[i + 1]]`.

    A long stream is passed on a piece at a time. Ids before the first edge then continue the last document of the
    piece before, and the last document here may go on in the next.
    """

    ids: Tokens
    edges: Int64s  # where each document starts, followed by the number of ids
    mask: Bools | None = None  # for each id, whether it is trained on; None if all are
    columns: "Table | None" = None  # a row for each document that starts here

    @classmethod
    def of(cls, documents: Sequence[Sequence[int]]) -> "Documents":
        bounds = edges([len(document) for document in documents])
        return cls(np.fromiter(chain.from_iterable(documents), np.uint32, int(bounds[-1])), bounds)

    @classmethod
    def starting_at(
        cls, ids: Tokens, starts: Int64s, mask: Bools | None = None, columns: "Table | None" = None
    ) -> "Documents":
        return cls(ids, np.append(starts, len(ids)), mask, columns)

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def starts(self) -> Int64s:
        return self.edges[:-1]

    def document(self, index: int) -> Tokens:
        return self.ids[self.edges[index] : self.edges[index + 1]]

    def slice(self, first: int, stop: int) -> "Documents":
        bounds = self.edges[first : stop + 1]
        return self._part(np.s_[bounds[0] : bounds[-1]], bounds[:-1] - bounds[0], first)

    def select(self, wanted: Bools) -> "Documents":
        """Those for which `wanted` is true. The run must begin with a document."""
        lengths = np.diff(self.edges)
        kept = wanted.repeat(lengths)
        mask = None if self.mask is None else self.mask[kept]
        columns = None if self.columns is None else self.columns.filter(wanted)
        return Documents(self.ids[kept], edges(lengths[wanted]), mask, columns)

    def cut(self, tokens: int, documents: int) -> tuple["Documents", "Documents"]:
        """The first so many ids, in which so many documents start, and the rest."""
        head = self._part(np.s_[:tokens], self.starts[:documents], 0)
        return head, self._part(np.s_[tokens:], self.starts[documents:] - len(head.ids), documents)

    def _part(self, ids: Any, starts: Int64s, first: int) -> "Documents":
        """A slice of the ids, in which the documents from `first` on start at these places."""
        mask = None if self.mask is None else self.mask[ids]
        columns = None if self.columns is None else self.columns.slice(first, len(starts))
        return Documents.starting_at(self.ids[ids], starts, mask, columns)
