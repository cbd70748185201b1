"""Shards laid end to end and addressed by token and by document. Every token is read through `gather`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokmap.arguments import is_url
from tokmap.arrays import Bools, Int64s, Tokens, edges
from tokmap.errors import TokMapError
from tokmap.format.header import RESTORE
from tokmap.format.manifest import ShardEntry
from tokmap.mapped.mapping import PrefetchHints
from tokmap.mapped.reader import TokenReader
from tokmap.mapped.shard_maps import Section, ShardMaps, StoredShards
from tokmap.mapped.spans import WIDEST, Pieces, copy_spans, cut_spans, end_to_end, groups
from tokmap.storage.base import Store

if TYPE_CHECKING:
    from pyarrow import Table

    from tokmap.mapped.columns import ShardColumns
    from tokmap.mapped.shard_ranges import ShardRanges

_LOOKED_UP_AT_ONCE = 1 << 16  # offsets: few enough for the CPU's cache and, if in order, mostly in one shard


class ShardedTokens(TokenReader):
    """The reader of whole shards. Each shard is read through a memory map, or by ranges if its store says so."""

    def __init__(self, shards: StoredShards, dtype: np.dtype[Any]) -> None:
        self.shards = shards
        self.dtype = dtype
        self._tokens = edges([entry.tokens for _, entry in shards])
        self._lengths = np.diff(self._tokens).view(np.uint64)
        self._documents = edges([entry.documents for _, entry in shards])
        self._masked = np.array([entry.trained is not None for _, entry in shards], bool)
        self.num_tokens = int(self._tokens[-1])
        self.num_documents = int(self._documents[-1])
        self._maps = ShardMaps(shards, dtype, self._tokens)
        self._hints = PrefetchHints()
        stores = {store for store, _ in shards}
        self._may_range = any(store.read_mode == "ranges" or is_url(store.location) for store in stores)
        self._is_ranged = np.full(len(shards), -1, np.int8)  # decided for each shard at its first use
        self._checking: tuple[Bools, Sequence[Section]] | None = None  # which shards have passed, and for what

    @classmethod
    def of(cls, store: Store, entries: Sequence[ShardEntry], dtype: np.dtype[Any]) -> "ShardedTokens":
        return cls([(store, entry) for entry in entries], dtype)

    @cached_property
    def has_mask(self) -> bool:
        return bool(self._masked.any())

    def gather(
        self, starts: Int64s, lengths: int | Int64s, out: Tokens | None = None, places: Int64s | None = None
    ) -> Tokens:
        if self._may_range and self._ranged(self._cut(starts, lengths, None)[0].parts).any():
            return self._copy(starts, lengths, out, places)
        hints = self._hints
        if hints.spans_left and len(starts) and hints.is_scattered(starts, starts + lengths):
            self._maps.prefetch(self._cut(starts, lengths, None)[0])
        if out is None and isinstance(lengths, int) and lengths <= WIDEST:
            tokens, astray = self._maps.rows(lengths).copy(starts)
            if astray is not None:
                rows = np.flatnonzero(astray)
                self._copy(starts[rows], lengths, tokens.reshape(-1), rows * lengths)
        else:
            tokens = self._copy(starts, lengths, out, places)
        hints.count(len(starts), tokens.nbytes)
        return tokens

    def _copy(self, starts: Int64s, lengths: int | Int64s, out: Tokens | None, places: Int64s | None) -> Tokens:
        pieces, shape = self._cut(starts, lengths, places)
        tokens = np.empty(shape, self.dtype) if out is None else out
        self._copy_pieces("tokens", pieces, tokens.reshape(-1))
        return tokens

    def _copy_pieces(self, section: Section, pieces: Pieces, out: NDArray[Any]) -> None:
        if self._may_range and (is_ranged := self._ranged(pieces.parts)).any():
            self._ranges.copy(section, pieces.some(is_ranged), out)
            pieces = pieces.some(~is_ranged)
        self._maps.copy(section, pieces, out)

    def _ranged(self, numbers: Int64s) -> Bools:
        for number in np.unique(numbers[self._is_ranged[numbers] < 0]).tolist():
            store, entry = self.shards[number]
            self._is_ranged[number] = store.is_ranged(entry)
        return self._is_ranged[numbers] > 0

    @cached_property
    def _ranges(self) -> "ShardRanges":
        from tokmap.mapped.shard_ranges import ShardRanges

        return ShardRanges(self.shards, self.dtype)

    def _expect_starts(self, numbers: Int64s) -> None:
        """Fetch the offsets of those of these shards that are read by ranges, all at once and not one by one."""
        if self._may_range:
            numbers = np.unique(numbers[(numbers >= 0) & (numbers < len(self.shards))])
            self._ranges.keep_starts(numbers[self._ranged(numbers)].tolist())

    @contextmanager
    def checking(self, masks: bool = False) -> Iterator[None]:
        """Within this block, compare each shard's offsets with their checksums before they are first used.

        With `masks`, its loss mask is compared too. This is for making a stored index, which would keep any damage
        long after the shard had been restored.
        """
        self._checking = np.zeros(len(self.shards), bool), ["documents", "mask"] if masks else ["documents"]
        try:
            yield
        finally:
            self._checking = None

    def _check(self, numbers: Int64s) -> None:
        """Within `checking`, check those of these shards that have not passed yet."""
        if checking := self._checking:
            has_passed, sections = checking
            for number in np.flatnonzero(np.bincount(numbers[~has_passed[numbers]])).tolist():
                for section in sections:
                    if self._is_ranged[number] <= 0:
                        self._maps[number].check(section)
                    elif section != "documents":  # offsets that come by ranges are checked as they are fetched
                        self._ranges.check(number, section)
                has_passed[number] = True

    def _starts(self, number: int) -> Int64s:
        self._check(np.array([number]))
        return self._ranges.starts(number) if self._is_ranged[number] > 0 else self._maps[number].starts

    def gather_mask(
        self, starts: Int64s, lengths: int | Int64s, out: Bools | None = None, places: Int64s | None = None
    ) -> Bools:
        pieces, shape = self._cut(starts, lengths, places)
        mask = np.ones(shape, bool) if out is None else out
        shards, bits, counts, places = pieces if self._masked.all() else pieces.some(self._masked[pieces.parts])
        sizes = ((bits + counts + 7) >> 3) - (bits >> 3)
        bounds = edges(sizes)
        packed = np.empty(bounds[-1], np.uint8)
        self._copy_pieces("mask", Pieces(shards, bits >> 3, sizes, bounds[:-1]), packed)
        unpacked = np.unpackbits(packed, bitorder="little").view(bool)
        copy_spans(unpacked, 8 * bounds[:-1] + (bits & 7), counts, mask.reshape(-1), places)
        return mask

    def _cut(self, starts: Int64s, lengths: int | Int64s, places: Int64s | None) -> tuple[Pieces, tuple[int, ...]]:
        """The spans cut where shards end, and the shape of an array that holds them end to end."""
        each, joined, total = end_to_end(starts, lengths)
        pieces = cut_spans(self._tokens, starts, each, joined if places is None else places)
        return pieces, (len(starts), lengths) if isinstance(lengths, int) else (total,)

    def count_before(self, positions: Int64s) -> Int64s:
        counts = np.zeros(len(positions), np.int64)
        afters = self._tokens.searchsorted(positions)
        self._expect_starts(afters - 1)
        for after, some in groups(afters):
            if after:  # no shard lies before the first token
                within = self._starts(after - 1).searchsorted(positions[some] - self._tokens[after - 1])
                counts[some] = within + self._documents[after - 1]
        return counts

    def starts_of(self, documents: Int64s) -> Int64s:
        if len(documents) > _LOOKED_UP_AT_ONCE and not (self._may_range and self._is_ranged.any()):
            blocks = range(0, len(documents), _LOOKED_UP_AT_ONCE)
            return np.concatenate([self.starts_of(documents[at : at + _LOOKED_UP_AT_ONCE]) for at in blocks])
        if not len(documents):
            return np.empty(0, np.int64)
        lowest, highest = self._documents.searchsorted([documents.min(), documents.max()], "right") - 1
        if lowest < 0:
            raise IndexError("A document lies before the first.")
        if highest == len(self.shards):
            starts, is_stored = np.full(len(documents), self.num_tokens, np.int64), documents < self.num_documents
            starts[is_stored] = self.starts_of(documents[is_stored])
            return starts
        # If all are in one shard, one number serves, and numpy broadcasts it.
        numbers = self._documents[1:].searchsorted(documents if lowest < highest else documents[:1], "right")
        starts = self._stored_starts(numbers, documents - self._documents[numbers])
        is_outside = starts.view(np.uint64) > self._lengths[numbers]  # a negative offset is huge when unsigned
        if is_outside.any():
            raise self._damaged(int(np.broadcast_to(numbers, starts.shape)[is_outside.argmax()]))
        return starts + self._tokens[numbers]

    def _stored_starts(self, numbers: Int64s, documents: Int64s) -> Int64s:
        """The offsets of documents within the shards with these numbers."""
        if not (self._may_range and self._ranged(numbers).any()):
            self._check(numbers)
            return self._maps.starts(numbers, documents)
        self._expect_starts(numbers)
        starts = np.empty(len(documents), np.int64)
        for number, some in groups(numbers):
            starts[some] = self._starts(number)[documents[some]]
        return starts

    def document_edges(self, first: int, stop: int) -> Int64s:
        parts = []
        index, end = first, min(stop + 1, self.num_documents)
        if self._may_range and index < end:
            lowest, highest = self._documents.searchsorted([index, end - 1], "right")
            self._expect_starts(np.arange(lowest - 1, highest))
        while index < end:
            number = int(self._documents.searchsorted(index, "right")) - 1
            base = int(self._documents[number])
            part = self._starts(number)[index - base : end - base]
            if part[0] < 0 or part[-1] > self.shards[number][1].tokens or (part[1:] < part[:-1]).any():
                raise self._damaged(number)
            parts.append(part + self._tokens[number])
            index += len(part)
        if stop == self.num_documents:
            parts.append(self._tokens[-1:])
        return np.concatenate(parts)

    def _damaged(self, number: int) -> TokMapError:
        store, entry = self.shards[number]
        return TokMapError(f"{store.place}/{entry.name}: its document offsets are damaged. {RESTORE}")

    def columns(self, documents: range | Int64s, names: Sequence[str] | None = None) -> "Table":
        return self._columns.read(documents, names)

    @cached_property
    def _columns(self) -> "ShardColumns":
        from tokmap.mapped.columns import ShardColumns

        return ShardColumns(self.shards, self._documents)
