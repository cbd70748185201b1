"""Readers that hold no tokens of their own: some documents of a cache, and several readers end to end."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Bools, Int64s, Tokens, edges
from tokmap.mapped.reader import TokenReader
from tokmap.mapped.run_index import RunIndex
from tokmap.mapped.spans import cut_spans, end_to_end, groups
from tokmap.mapped.tokens import ShardedTokens

if TYPE_CHECKING:
    from pyarrow import Table

BaseSpans = tuple[Int64s, Int64s, Int64s]  # starts, lengths and places


class _Indirect(TokenReader):
    """A reader that translates spans into those of `base`, and leaves the reading to that."""

    def __init__(self, base: ShardedTokens, num_tokens: int, num_documents: int) -> None:
        self.base, self.shards, self.dtype = base, base.shards, base.dtype
        self.num_tokens, self.num_documents = num_tokens, num_documents

    @abstractmethod
    def base_spans(self, starts: Int64s, lengths: Int64s, places: Int64s) -> BaseSpans: ...

    @abstractmethod
    def base_documents(self, documents: Int64s) -> Int64s: ...

    def gather(
        self, starts: Int64s, lengths: int | Int64s, out: Tokens | None = None, places: Int64s | None = None
    ) -> Tokens:
        return self._through(self.base.gather, lambda shape: np.empty(shape, self.dtype), starts, lengths, out, places)

    def gather_mask(
        self, starts: Int64s, lengths: int | Int64s, out: Bools | None = None, places: Int64s | None = None
    ) -> Bools:
        return self._through(self.base.gather_mask, lambda shape: np.ones(shape, bool), starts, lengths, out, places)

    def _through(
        self,
        gather: Callable[..., object],
        allocate: Callable[[Any], NDArray[Any]],
        starts: Int64s,
        lengths: int | Int64s,
        out: NDArray[Any] | None,
        places: Int64s | None,
    ) -> NDArray[Any]:
        each, joined, total = end_to_end(starts, lengths)
        if out is None:
            out = allocate((len(starts), lengths) if isinstance(lengths, int) else total)
        starts, each, places = self.base_spans(starts, each, joined if places is None else places)
        gather(starts, each, out.reshape(-1), places)
        return out

    def columns(self, documents: range | Int64s, names: Sequence[str] | None = None) -> "Table":
        numbers = np.arange(documents.start, documents.stop) if isinstance(documents, range) else documents
        return self.base.columns(self.base_documents(numbers), names)


class ChosenTokens(_Indirect):
    """The reader of a view: runs of its base's documents, end to end. `run_index.py` has an example."""

    def __init__(self, base: ShardedTokens, index: RunIndex, maskable: Sequence[range]) -> None:
        """`maskable` are the ranges of its tokens that may be untrained, so that `has_mask` need not read the rest."""
        self._maskable = maskable
        self._bounds, self._starts = index.bounds, index.starts
        self._documents, self._firsts = index.documents, index.firsts
        super().__init__(base, int(self._bounds[-1:][0]), int(self._documents[-1:][0]))

    @cached_property
    def has_mask(self) -> bool:
        return not all(mask.all() for tokens in self._maskable for mask in self.masks(tokens))

    def base_spans(self, starts: Int64s, lengths: Int64s, places: Int64s) -> BaseSpans:
        pieces = cut_spans(self._bounds, starts, lengths, places)
        return self._starts[pieces.parts] + pieces.starts, pieces.lengths, pieces.places

    def base_documents(self, documents: Int64s) -> Int64s:
        runs = self._runs_with(documents)
        numbers: Int64s = documents - self._documents[runs] + self._firsts[runs]
        return numbers

    def count_before(self, positions: Int64s) -> Int64s:
        runs = np.maximum(self._bounds.searchsorted(positions) - 1, 0)
        before = self.base.count_before(positions - self._bounds[runs] + self._starts[runs])
        return np.where(positions > 0, before - self._firsts[runs] + self._documents[runs], 0)

    def starts_of(self, documents: Int64s) -> Int64s:
        if not self.num_documents:
            return np.zeros(len(documents), np.int64)
        runs = self._runs_with(documents)
        starts = self.base.starts_of(documents - self._documents[runs] + self._firsts[runs])
        starts += self._bounds[runs] - self._starts[runs]
        return starts

    def document_edges(self, first: int, stop: int) -> Int64s:
        """Consecutive documents lie in a slice of the runs, so this needs no search for each document."""
        if first == stop:
            return super().document_edges(first, stop)
        low, high = (self._runs_with(np.array([first, stop])) + np.arange(2)).tolist()
        documents = self._documents[low:high].astype(np.int64)
        counts = np.diff(np.maximum(documents, first), append=stop + 1)
        in_base = np.arange(first, stop + 1) + (self._firsts[low:high] - documents).repeat(counts)
        starts = self.base.starts_of(in_base)
        starts += (self._bounds[low:high] - self._starts[low:high]).repeat(counts)
        return starts

    def _runs_with(self, documents: Int64s) -> Int64s:
        """The run of each of these documents. The one after the last counts to the last run."""
        # With keys of a wider type, numpy would convert the whole array for each search.
        afters = self._documents.searchsorted(documents.astype(self._documents.dtype), "right")
        return np.minimum(afters, len(self._firsts)) - 1


class _JoinedTokens(_Indirect):
    """Several readers end to end, of which some are views. `base` has the shards of them all."""

    def __init__(self, parts: Sequence[TokenReader], base: ShardedTokens) -> None:
        self._parts = parts
        self._bounds = edges([part.num_tokens for part in parts])
        self._documents = edges([part.num_documents for part in parts])
        bases = [part.base if isinstance(part, _Indirect) else part for part in parts]
        self._base_bounds = edges([part.num_tokens for part in bases])
        self._base_documents = edges([part.num_documents for part in bases])
        super().__init__(base, int(self._bounds[-1]), int(self._documents[-1]))

    @cached_property
    def has_mask(self) -> bool:
        return any(part.has_mask for part in self._parts)

    def base_spans(self, starts: Int64s, lengths: Int64s, places: Int64s) -> BaseSpans:
        pieces = cut_spans(self._bounds, starts, lengths, places)
        found = [(starts[:0], lengths[:0], places[:0])]
        for number, some in groups(pieces.parts):
            part, (_, starts, lengths, places) = self._parts[number], pieces.some(some)
            if isinstance(part, _Indirect):
                starts, lengths, places = part.base_spans(starts, lengths, places)
            found.append((starts + self._base_bounds[number], lengths, places))
        starts, lengths, places = map(np.concatenate, zip(*found, strict=True))
        return starts, lengths, places

    def base_documents(self, documents: Int64s) -> Int64s:
        found = np.empty(len(documents), np.int64)
        for number, some in groups(self._documents[1:-1].searchsorted(documents, "right")):
            part, within = self._parts[number], documents[some] - self._documents[number]
            within = part.base_documents(within) if isinstance(part, _Indirect) else within
            found[some] = within + self._base_documents[number]
        return found

    def count_before(self, positions: Int64s) -> Int64s:
        counts = np.empty(len(positions), np.int64)
        for number, some in groups(self._bounds[1:-1].searchsorted(positions)):
            within = positions[some] - self._bounds[number]
            counts[some] = self._parts[number].count_before(within) + self._documents[number]
        return counts

    def starts_of(self, documents: Int64s) -> Int64s:
        starts = np.empty(len(documents), np.int64)
        for number, some in groups(self._documents[1:-1].searchsorted(documents, "right")):
            within = documents[some] - self._documents[number]
            starts[some] = self._parts[number].starts_of(within) + self._bounds[number]
        return starts


def joined(parts: Sequence[TokenReader]) -> TokenReader:
    """One reader for these readers, end to end."""
    if len(parts) == 1:
        return parts[0]
    base = ShardedTokens([shard for part in parts for shard in part.shards], parts[0].dtype)
    return _JoinedTokens(parts, base) if any(isinstance(part, _Indirect) for part in parts) else base
