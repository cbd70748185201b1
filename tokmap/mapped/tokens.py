"""Shards laid end to end and addressed by token and by document. Every token is read through `gather`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokmap.arrays import Documents, Int64s, Tokens, edges, ranges
from tokmap.errors import TokMapError
from tokmap.format.header import RESTORE
from tokmap.format.manifest import ShardEntry
from tokmap.mapped.mapping import PrefetchHints
from tokmap.mapped.shard_maps import WIDEST, Piece, ShardMaps, StoredShards
from tokmap.storage.base import Store

_PIECES_AT_ONCE = 256  # each keeps its shard mapped until it is copied, whatever the limit on maps


class ShardedTokens:
    def __init__(self, shards: StoredShards, dtype: np.dtype[Any]) -> None:
        self.shards = shards
        self.dtype = dtype
        self._tokens = edges([entry.tokens for _, entry in shards])
        self._documents = edges([entry.documents for _, entry in shards])
        self._ends = self._tokens[1:]
        self.num_tokens = int(self._tokens[-1])
        self.num_documents = int(self._documents[-1])
        self._maps = ShardMaps(shards, dtype, self._tokens)
        self._hints = PrefetchHints()

    @classmethod
    def of(cls, store: Store, entries: Sequence[ShardEntry], dtype: np.dtype[Any]) -> "ShardedTokens":
        return cls([(store, entry) for entry in entries], dtype)

    def gather(self, starts: Int64s, lengths: int | Int64s) -> Tokens:
        """The tokens of these spans in one new array: a row for each if there is one length, else end to end.

        Each span must lie within the tokens, and not be empty.
        """
        hints = self._hints
        if hints.spans_left and hints.is_scattered(starts, starts + lengths):
            self._maps.prefetch(self._pieces(starts, starts + lengths))
        if not isinstance(lengths, int):
            tokens = self._copy_pieces(starts, lengths)
        elif lengths > WIDEST:
            tokens = self._copy_pieces(starts, lengths).reshape(-1, lengths)
        else:
            tokens, astray = self._maps.rows(lengths).copy(starts)
            if astray is not None:
                tokens[astray] = self._copy_pieces(starts[astray], lengths).reshape(-1, lengths)
        hints.count(len(starts), tokens.nbytes)
        return tokens

    def _copy_pieces(self, starts: Int64s, lengths: int | Int64s) -> Tokens:
        stops = starts + lengths
        maps, pieces, done = self._maps, list(self._pieces(starts, stops)), 0
        tokens: Tokens = np.empty((stops - starts).sum(), self.dtype)
        for first in range(0, len(pieces), _PIECES_AT_ONCE):
            parts = [maps[number].tokens[low:high] for number, low, high in pieces[first : first + _PIECES_AT_ONCE]]
            size = sum(map(len, parts))
            np.concatenate(parts, out=tokens[done : done + size])
            done += size
        return tokens

    def _pieces(self, starts: Int64s, stops: Int64s) -> Iterator[Piece]:
        """The spans cut where shards end."""
        numbers = self._ends.searchsorted(starts, "right")
        if np.count_nonzero(stops > self._ends[numbers]):
            counts = self._ends.searchsorted(stops) - numbers + 1
            numbers = ranges(numbers, counts)
            starts = np.maximum(starts.repeat(counts), self._tokens[numbers])
            stops = np.minimum(stops.repeat(counts), self._ends[numbers])
        bases = self._tokens[numbers]
        return zip(numbers.tolist(), (starts - bases).tolist(), (stops - bases).tolist(), strict=True)

    def read(self, start: int, stop: int) -> Tokens:
        if start == stop:
            return np.empty(0, self.dtype)
        return self.gather(np.array([start], np.int64), np.array([stop - start], np.int64))

    def document_edges(self, first: int, stop: int) -> Int64s:
        """Where documents `first` to `stop - 1` start, followed by where the last of them ends."""
        parts = []
        index, end = first, min(stop + 1, self.num_documents)
        while index < end:
            number = int(self._documents.searchsorted(index, "right")) - 1
            base = int(self._documents[number])
            part = self._maps[number].starts[index - base : end - base]
            if part[0] < 0 or part[-1] > self.shards[number][1].tokens or (part[1:] < part[:-1]).any():
                store, entry = self.shards[number]
                raise TokMapError(f"{store.place}/{entry.name}: its document offsets are damaged. {RESTORE}")
            parts.append(part + self._tokens[number])
            index += len(part)
        if stop == self.num_documents:
            parts.append(self._tokens[-1:])
        return np.concatenate(parts)

    def documents_before(self, position: int) -> int:
        """How many documents start before this token."""
        if position <= 0:
            return 0
        number = int(self._ends.searchsorted(position))
        within = self._maps[number].starts.searchsorted(position - self._tokens[number])
        return int(self._documents[number] + within)

    def document_starts(self, start: int, stop: int) -> Int64s:
        """Where documents start within tokens [start, stop), counted from `start`."""
        first = self.documents_before(start)
        last = max(first, self.documents_before(stop))
        starts = self.document_edges(first, last)[:-1] - start
        return starts[(starts >= 0) & (starts < stop - start)]  # damaged offsets can mislead the search

    def chunks(self, start: int, stop: int, size: int = 1 << 22) -> Iterator[Documents]:
        """Tokens [start, stop) a piece at a time, as a `Sink` takes them."""
        first = self.documents_before(start)
        for low in range(start, max(stop, start + 1), size):
            high = min(low + size, stop)
            # Empty documents at the very end start after the last token.
            last = self.num_documents if high == self.num_tokens else self.documents_before(high)
            yield Documents.starting_at(self.read(low, high), self.document_edges(first, max(first, last))[:-1] - low)
            first = last
