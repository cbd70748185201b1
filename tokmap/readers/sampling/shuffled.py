"""`shuffle_documents=True`: rows that are cut from a source's documents in a new order for each pass."""

from typing import Any

import numpy as np

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.format.header import RESTORE
from tokmap.mapped.spans import cut_spans
from tokmap.order.documents import OffsetsOutOfOrder, Passes
from tokmap.order.hashing import Keys, child_keys, root_key
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.view import CacheView, check_boundaries


class DocumentShuffle:
    """Shuffles the documents of each source of a cache among themselves.

    A source keeps its place and its length, so rows are placed as if nothing were shuffled. This then finds the
    stored pieces of each.
    """

    def __init__(self, cache: CacheView, seed: int) -> None:
        check_boundaries(cache, "shuffle_documents")
        self._cache, self.seed = cache, seed
        self._documents = edges([stream.documents for stream in cache.streams])
        self._keys = np.concatenate([root_key(seed, "documents", stream.source) for stream in cache.streams])
        self._latest: tuple[bytes, Passes] | None = None

    def spans(self, starts: Int64s, width: int, *numbers: int | Int64s) -> Spans:
        """The rows that start at these tokens. `numbers`, such as an epoch, tell each row's pass from all others."""
        cache, rows = self._cache, len(starts)
        if not rows:
            return Spans(starts)
        sources = cache.bounds.searchsorted(starts, "right") - 1
        keys = self._keys[sources]
        for number in numbers:
            keys = child_keys(keys, number)
        keys, examples, passes = np.unique(keys, return_index=True, return_inverse=True)
        # The documents around each row are put in order, and the row is cut where they end.
        try:
            excerpt = self._passes(sources[examples], keys).excerpt(passes, starts - cache.bounds[sources], width)
        except OffsetsOutOfOrder:
            raise TokMapError(f"{cache.path}: its document offsets are damaged. {RESTORE}") from None
        row_starts = np.arange(rows + 1) * width
        pieces = cut_spans(excerpt.bounds, excerpt.rows, np.full(rows, width), row_starts[:-1])
        stored = excerpt.starts[pieces.parts] + pieces.starts
        return Spans(stored, pieces.lengths, pieces.places.searchsorted(row_starts))

    def _passes(self, sources: Int64s, keys: Keys) -> Passes:
        """The passes with these keys. The latest are kept, since a stock `DataLoader` asks again for each batch."""
        latest = self._latest
        if latest is None or latest[0] != keys.tobytes():
            firsts, stops = self._documents[sources], self._documents[sources + 1]
            latest = self._latest = keys.tobytes(), Passes(firsts, stops - firsts, keys, self._cache.tokens.starts_of)
        return latest[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return DocumentShuffle, (self._cache, self.seed)


class ShuffledDocuments(Layout):
    """Blocks or windows of one cache, whose documents are in a new order in each epoch."""

    needs_epoch = True

    def __init__(self, plain: Layout, seed: int) -> None:
        self._plain, self._shuffle = plain, DocumentShuffle(plain.caches[0], seed)
        self.caches, self.width, self.size = plain.caches, plain.width, plain.size

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return self._shuffle.spans(self._plain.spans(index, epoch).start, self.width, epoch)

    def visits(self, index: Int64s) -> int | Int64s:
        return self._plain.visits(index)

    def for_evaluation(self) -> Layout:
        return self._plain.for_evaluation()

    def settings(self) -> dict[str, Any]:
        return self._plain.settings() | {"shuffle_documents": True, "dataset seed": self._shuffle.seed}
