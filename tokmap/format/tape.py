"""Shards laid end to end and addressed by token and by document. Every token is read through `Tape.gather`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokmap.errors import TokMapError
from tokmap.format import mapping
from tokmap.format.arrays import Int64s, Tokens, edges, ranges
from tokmap.format.header import RESTORE
from tokmap.format.manifest import ShardEntry
from tokmap.format.shard import map_shard
from tokmap.format.store import Store

MAX_MAPS = 40_000  # per process; Linux allows 65,530 by default
_COLD_SPELL = 16  # gathers for which hints stay on after the last read from storage

Shards = Sequence[tuple[Store, ShardEntry]]


class _Mapped(NamedTuple):
    tokens: Tokens
    starts: Int64s


class _Maps(dict[int, _Mapped]):
    """Shards by number, mapped when first asked for. None is unmapped while this object lives."""

    def __init__(self, shards: Shards, dtype: np.dtype[Any], bases: Int64s) -> None:
        self._shards, self._dtype, self._bases = shards, dtype, bases
        self._origins = np.zeros(len(shards), np.int64)  # token `p` of the tape is at origin + p * width
        self._is_mapped = np.zeros(len(shards), bool)
        self.is_partial = True

    def __missing__(self, number: int) -> _Mapped:
        store, entry = self._shards[number]
        mapped = _Mapped(*map_shard(store.local(entry), entry, self._dtype))
        mapped = self.setdefault(number, mapped)  # another thread may have been quicker
        address = mapped.tokens.__array_interface__["data"][0]
        self._origins[number] = address - 1 - int(self._bases[number]) * self._dtype.itemsize
        self._is_mapped[number] = True
        if len(self) == len(self._shards):
            self.is_partial = not self._is_mapped.all()
        return mapped

    def locate(self, numbers: Int64s, positions: Int64s) -> Int64s:
        """Where these tokens of the tape, which lie in these shards, are in `mapping.memory`."""
        if self.is_partial and not self._is_mapped[numbers].all():
            for number in np.unique(numbers[~self._is_mapped[numbers]]).tolist():
                self.__missing__(number)
        return self._origins[numbers] + positions * self._dtype.itemsize


class Tape:
    def __init__(self, shards: Shards, dtype: np.dtype[Any]) -> None:
        self.shards = shards
        self.dtype = dtype
        self._tokens = edges([entry.tokens for _, entry in shards])
        self._documents = edges([entry.documents for _, entry in shards])
        self._ends = self._tokens[1:]
        self.num_tokens = int(self._tokens[-1])
        self.num_documents = int(self._documents[-1])
        self._maps = _Maps(shards, dtype, self._tokens)
        self._disk_reads = 0
        self._cold = 1
        self._previous = -(2**62)  # where the last cold read began

    @classmethod
    def of(cls, store: Store, entries: Sequence[ShardEntry], dtype: np.dtype[Any]) -> "Tape":
        return cls([(store, entry) for entry in entries], dtype)

    def gather(self, starts: Int64s, lengths: int | Int64s) -> Tokens:
        """The tokens of these spans, joined into one new array. Each must lie on the tape, and not be empty."""
        if self._maps.is_partial and mapping.live_maps() >= MAX_MAPS:
            self._maps = _Maps(self.shards, self.dtype, self._tokens)
        maps, size = self._maps, self.dtype.itemsize
        numbers, stops = self._ends.searchsorted(starts, "right"), starts + lengths
        if self._cold and self._is_scattered(starts, stops):
            parts, lows, highs = self._pieces(numbers, starts, stops)
            addresses = maps.locate(parts, lows) + 1
            mapping.will_need(zip(addresses.tolist(), ((highs - lows) * size).tolist(), strict=True))
        if isinstance(lengths, int) and lengths * size <= mapping.WIDEST:
            tokens = self._copy_rows(maps, numbers, starts, stops, lengths)
        else:
            tokens = self._copy_pieces(maps, numbers, starts, stops)

        # Hints make cold reads many times faster and warm ones three times slower, so they follow the disk.
        # A few misses are not enough: without hints the kernel reads around those, and soon there are none.
        reads = mapping.disk_reads()
        self._cold = _COLD_SPELL if reads - self._disk_reads > tokens.nbytes // 4 else max(self._cold - 1, 0)
        self._disk_reads = reads
        return tokens

    def _is_scattered(self, starts: Int64s, stops: Int64s) -> bool:
        """False for reads that move through the data in order: the kernel's read-ahead serves those best."""
        size = int((stops - starts).sum())
        previous, self._previous = self._previous, int(starts[0])
        if len(starts) == 1:
            return size < 1 << 16 and not 0 <= self._previous - previous < 1 << 16
        return bool((starts[1:] < starts[:-1]).any() or stops[-1] - starts[0] > 64 * size)

    def _copy_rows(self, maps: _Maps, numbers: Int64s, starts: Int64s, stops: Int64s, width: int) -> Tokens:
        straddling = stops > self._ends[numbers]
        count = np.count_nonzero(straddling)
        if count == len(starts):
            return self._copy_pieces(maps, numbers, starts, stops)
        places = maps.locate(numbers, starts)
        if count:  # a row that runs into the next shard borrows another's place, and is then mended
            places[straddling] = places[straddling.argmin()]
        tokens: Tokens = mapping.memory(width * self.dtype.itemsize)[places].view(self.dtype)
        if count:
            mended = self._copy_pieces(maps, numbers[straddling], starts[straddling], stops[straddling])
            tokens.reshape(-1, width)[straddling] = mended.reshape(-1, width)
        return tokens

    def _copy_pieces(self, maps: _Maps, numbers: Int64s, starts: Int64s, stops: Int64s) -> Tokens:
        numbers, starts, stops = self._pieces(numbers, starts, stops)
        bases = self._tokens[numbers]
        pieces = zip(numbers.tolist(), (starts - bases).tolist(), (stops - bases).tolist(), strict=True)
        return np.concatenate([maps[number].tokens[low:high] for number, low, high in pieces])

    def _pieces(self, numbers: Int64s, starts: Int64s, stops: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        """The spans cut where shards end: each piece's shard, start and stop."""
        if not np.count_nonzero(stops > self._ends[numbers]):
            return numbers, starts, stops
        counts = self._ends.searchsorted(stops) - numbers + 1
        numbers = ranges(numbers, counts)
        starts = np.maximum(starts.repeat(counts), self._tokens[numbers])
        return numbers, starts, np.minimum(stops.repeat(counts), self._ends[numbers])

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

    def chunks(self, start: int, stop: int, size: int = 1 << 22) -> Iterator[tuple[Tokens, Int64s]]:
        """Tokens [start, stop) a piece at a time, each with its document starts, as a `Sink` takes them."""
        first = self.documents_before(start)
        for low in range(start, max(stop, start + 1), size):
            high = min(low + size, stop)
            # Empty documents at the very end start after the last token.
            last = self.num_documents if high == self.num_tokens else self.documents_before(high)
            yield self.read(low, high), self.document_edges(first, max(first, last))[:-1] - low
            first = last
