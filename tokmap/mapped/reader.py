"""`TokenReader`: documents laid end to end, addressed by token and by document, wherever they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tokmap.arrays import Bools, Documents, Int64s, Tokens, ranges
from tokmap.mapped.shard_maps import StoredShards

if TYPE_CHECKING:
    from pyarrow import Table

_CHUNK = 1 << 22  # tokens
_ROWS_AT_ONCE = 1 << 20  # of columns, so that documents in a scattered order do not read every file for every chunk


class TokenReader(ABC):
    """Reads the tokens, loss mask, document offsets and columns of a cache, of a view, or of several joined."""

    shards: StoredShards  # that it may read
    dtype: np.dtype[Any]
    num_tokens: int
    num_documents: int

    @property
    @abstractmethod
    def has_mask(self) -> bool:
        """Whether any of the tokens is not trained."""

    @abstractmethod
    def gather(
        self, starts: Int64s, lengths: int | Int64s, out: Tokens | None = None, places: Int64s | None = None
    ) -> Tokens:
        """The tokens of these spans in one new array: a row for each if there is one length, else end to end.

        Given the flat array `out`, the spans go to their `places` in that instead. Each span must lie within the
        tokens, and not be empty.
        """

    @abstractmethod
    def gather_mask(
        self, starts: Int64s, lengths: int | Int64s, out: Bools | None = None, places: Int64s | None = None
    ) -> Bools:
        """Like `gather`, but whether each token is trained. An `out` must be all true beforehand."""

    @abstractmethod
    def count_before(self, positions: Int64s) -> Int64s:
        """How many documents start before each of these tokens."""

    @abstractmethod
    def starts_of(self, documents: Int64s) -> Int64s:
        """Where these documents start. The one after the last starts where the tokens end."""

    @abstractmethod
    def columns(self, documents: range | Int64s, names: Sequence[str] | None = None) -> "Table":
        """A row for each of these documents, with those of the named columns that their shards store."""

    def read(self, start: int, stop: int) -> Tokens:
        if start == stop:
            return np.empty(0, self.dtype)
        return self.gather(np.array([start], np.int64), np.array([stop - start], np.int64))

    def read_mask(self, start: int, stop: int) -> Bools:
        if start == stop:
            return np.empty(0, bool)
        return self.gather_mask(np.array([start], np.int64), np.array([stop - start], np.int64))

    def count_trained(self) -> int:
        if not self.has_mask:
            return self.num_tokens
        return sum(int(np.count_nonzero(mask)) for mask in self.masks(range(self.num_tokens)))

    def masks(self, tokens: range) -> Iterator[Bools]:
        """The mask of these tokens, a piece at a time."""
        return (self.read_mask(at, min(at + _CHUNK, tokens.stop)) for at in tokens[::_CHUNK])

    def document_edges(self, first: int, stop: int) -> Int64s:
        """Where documents `first` to `stop - 1` start, followed by where the last of them ends."""
        return self.starts_of(np.arange(first, stop + 1))

    def documents_before(self, position: int) -> int:
        return int(self.count_before(np.array([position], np.int64))[0]) if position > 0 else 0

    def starts_within(self, starts: Int64s, lengths: Int64s, places: Int64s) -> Int64s:
        """Where documents start among these spans, once `gather` has put them at these places."""
        order = starts.argsort()  # a search for keys in order keeps to memory that it has just read
        starts, lengths, places = starts[order], lengths[order], places[order]
        firsts, stops = self.count_before(np.column_stack([starts, starts + lengths]).ravel()).reshape(-1, 2).T
        counts = np.maximum(stops - firsts, 0)
        offsets = self.starts_of(ranges(firsts, counts)) - starts.repeat(counts)
        is_inside = (offsets >= 0) & (offsets < lengths.repeat(counts))  # damaged offsets can mislead the search
        return (offsets + places.repeat(counts))[is_inside]

    def chunks(
        self, start: int, stop: int, size: int = _CHUNK, *, documents: range | None = None, columns: bool = True
    ) -> Iterator[Documents]:
        """Tokens [start, stop) a piece at a time, with their mask and columns, as a `Sink` takes them.

        `documents` are those that start there. Give them if empty ones at either end could belong to a neighbour.
        """
        if documents is None:
            # Empty documents at the very end start after the last token.
            end = self.num_documents if stop == self.num_tokens else self.documents_before(stop)
            documents = range(self.documents_before(start), end)
        has_columns = columns and any(shard.columns for _, shard in self.shards)
        first, rows = documents.start, range(0)
        for low in range(start, max(stop, start + 1), size):
            high = min(low + size, stop)
            last = max(first, documents.stop if high == stop else self.documents_before(high))
            part = None
            if has_columns and last > first:
                if last > rows.stop:
                    rows = range(first, min(max(last, first + _ROWS_AT_ONCE), documents.stop))
                    table = self.columns(rows)
                part = table.slice(first - rows.start, last - first) if table.num_columns else None
            mask = self.read_mask(low, high) if self.has_mask else None
            yield Documents.starting_at(self.read(low, high), self.document_edges(first, last)[:-1] - low, mask, part)
            first = last
