"""The array types that every layer passes around, arithmetic on spans of them, and `Documents`."""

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

_ODD = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)  # masks for so many bytes of a word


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


def hash_spans(data: NDArray[np.uint8], starts: Int64s, sizes: int | Int64s) -> NDArray[np.uint64]:
    """A hash of each span of `data`, for tables in memory: it may change from one release to the next.

    There is one size for all, or one for each. It takes eight bytes of every span at a time.
    """
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    words = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))  # the one that starts at each byte
    hashes = np.empty(len(starts), np.uint64)
    hashes[:] = sizes
    hashes *= _ODD
    rows: Any = slice(None)  # the spans that have bytes left
    running, left = hashes, np.asarray(sizes)
    while len(running):
        whole = max(int(left.min()) - 1, 0) // 8 * 8  # the bytes before the last word of the shortest
        for offset in range(0, whole, 8):
            _mix_in(running, words[offset:][starts])
        _mix_in(running, words[whole:][starts] & _FIRST_BYTES[np.minimum(left - whole, 8)])
        hashes[rows] = running
        going_on = np.flatnonzero(left > whole + 8)
        rows = going_on if isinstance(rows, slice) else rows[going_on]
        running, starts, left = running[going_on], starts[going_on] + (whole + 8), left.take(going_on) - (whole + 8)
    return hashes


def _mix_in(hashes: NDArray[np.uint64], words: NDArray[np.uint64]) -> None:
    """Makes each hash depend on one more word, in place."""
    hashes += words
    hashes *= _ODD
    hashes ^= hashes >> np.uint64(32)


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
