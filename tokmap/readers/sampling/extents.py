"""Pools of extents, by which a curriculum's stages of different lengths share a cache without repeating a token.

A cache is cut into extents, each a whole number of blocks at every `seq_len`. The extents are shuffled once
into a pool. Each stage takes the next ones, starting again when they run out, and shuffles the blocks within them.
So whatever it gets is unseen, or else was seen the longest ago. For padded stages, each row is an extent.
"""

from abc import ABC, abstractmethod
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from tokmap.arrays import Int64s, edges
from tokmap.order.hashing import child_keys, key_from
from tokmap.order.permutation import permute
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.sampling.mixture import Count, PassOrder
from tokmap.readers.sampling.modes import Blocks, Grid, padded_rows
from tokmap.readers.sampling.padded import PADDED_MODES, Padded
from tokmap.readers.sampling.shuffled import DocumentShuffle, ShuffledDocuments
from tokmap.readers.view import CacheView


class BlockRange(Struct, frozen=True, omit_defaults=True):
    """The samples `start` to `stop` of a shuffled order of blocks. States store it.

    The order is that of one deal of a pool's extents, or else of a pass that a source began as a dataset.
    """

    seq_len: Annotated[int, Meta(ge=1)]
    size: Count  # of the whole order
    start: Count
    stop: Count
    first: Count = 0  # the deal's first block in its pool, counted over all passes
    shuffle: PassOrder | None = None  # if the order is a dataset's pass
    # If the deal's blocks from some block on were cut shorter: their earlier length, and that block.
    recut: tuple[Count, Count] | None = None
    seed: int | None = None  # the dataset's, if the order is its pass over shuffled documents

    @property
    def count(self) -> int:
        return self.stop - self.start


def pool_name(data: str, cut: int | str) -> str:
    """A pool's key in a state: its cache's fingerprint, and how that is cut."""
    return f"{data} {cut}"


def data_of_pool(name: str) -> str:
    return name.partition(" ")[0]


def shuffled_cut(extent: int) -> str:
    """The `cut` of a `ShuffledPool`."""
    return f"{extent} shuffled"


def padded_cut(settings: dict[str, Any]) -> str:
    """The `cut` of a `RowPool` whose rows have these settings."""
    return f"{settings['mode']} {settings['row width']} {settings.get('overlong', '')}".strip()


class Pool(ABC):
    """One cache, cut into extents in one way."""

    cache: CacheView
    cut: int | str  # the extent and whether documents are shuffled, or how rows are padded
    size: int  # extents

    @property
    def name(self) -> str:
        return pool_name(self.cache.fingerprint, self.cut)

    @abstractmethod
    def per_extent(self, seq_len: int) -> int:
        """How many samples of this length an extent holds."""

    @abstractmethod
    def spans(self, extents: Int64s, offsets: Int64s, width: int, epoch: int | Int64s, passes: Int64s) -> Spans:
        """The rows that start so far into these extents, in these passes over the pool."""

    @abstractmethod
    def dataset(self, seq_len: int, seed: int | None) -> Layout:
        """The same cache as a `TokMapDataset` would cut it, with this seed if the pool shuffles documents."""

    @abstractmethod
    def settings(self) -> dict[str, Any]: ...


class ExtentPool(Pool):
    """A pool whose extents are runs of stored tokens, all of one length."""

    def __init__(self, cache: CacheView, extent: int, overlap: int) -> None:
        """`overlap` is the number of tokens that a row reads beyond its block."""
        self.cache, self.cut, self._extent, self._overlap = cache, extent, extent, overlap
        self._grid = Grid(cache, extent + overlap, extent)
        self.size = self._grid.size

    def per_extent(self, seq_len: int) -> int:
        return self._extent // seq_len

    def spans(self, extents: Int64s, offsets: Int64s, width: int, epoch: int | Int64s, passes: Int64s) -> Spans:
        return Spans(self._grid.starts(extents) + offsets)

    def dataset(self, seq_len: int, seed: int | None) -> Layout:
        return Blocks(self.cache, seq_len + self._overlap, seq_len)

    def settings(self) -> dict[str, Any]:
        return {"data": self.cache.fingerprint}


class ShuffledPool(ExtentPool):
    """A pool whose extents are cut from the cache's documents in a new order for each pass."""

    def __init__(self, cache: CacheView, extent: int, overlap: int, seed: int) -> None:
        super().__init__(cache, extent, overlap)
        self.cut, self._shuffle = shuffled_cut(extent), DocumentShuffle(cache, seed)

    def spans(self, extents: Int64s, offsets: Int64s, width: int, epoch: int | Int64s, passes: Int64s) -> Spans:
        return self._shuffle.spans(self._grid.starts(extents) + offsets, width, epoch, passes)

    def dataset(self, seq_len: int, seed: int | None) -> Layout:
        return ShuffledDocuments(super().dataset(seq_len, seed), self._shuffle.seed if seed is None else seed)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"shuffle_documents": True}


class RowPool(Pool):
    """The pool of a stage with padded rows, in which each row is an extent."""

    def __init__(self, rows: Padded) -> None:
        self.cache, self.cut, self.size, self._rows = rows.caches[0], padded_cut(rows.settings()), rows.size, rows

    def per_extent(self, seq_len: int) -> int:
        return 1

    def spans(self, extents: Int64s, offsets: Int64s, width: int, epoch: int | Int64s, passes: Int64s) -> Spans:
        return self._rows.spans(extents, 0)

    def dataset(self, seq_len: int, seed: int | None) -> Layout:
        return self._rows

    def settings(self) -> dict[str, Any]:
        return self._rows.settings()


def pool_of(name: str, cache: CacheView, overlap: int, seed: int) -> Pool:
    """Make the pool that a state has by this name, such as "FINGERPRINT 2048" or "FINGERPRINT packed 2049 drop"."""
    _, cut, *more = name.split()
    if cut in PADDED_MODES:
        width, overlong = [*more, "split"][:2]
        return RowPool(padded_rows(cache, cut, int(width), overlong))
    return ShuffledPool(cache, int(cut), overlap, seed) if more else ExtentPool(cache, int(cut), overlap)


class DealtLayout(Layout):
    """The samples that one stage was dealt from one pool."""

    shuffled = True

    def __init__(self, pool: Pool, key: str, dealt: int, seq_len: int, width: int, ranges: list[BlockRange]) -> None:
        """`key` is that of the pool's shuffle, and `dealt` counts the extents that earlier deals took."""
        self.caches, self.width, self._pool, self._ranges = [pool.cache], width, pool, ranges
        self._key, self._order = key_from(key), f"{key}+{dealt * pool.per_extent(seq_len)}"
        self._firsts = edges([blocks.count for blocks in ranges])
        self.size = int(self._firsts[-1])
        self._datasets = {blocks.seed: pool.dataset(seq_len, blocks.seed) for blocks in ranges if blocks.shuffle}

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        if len(self._ranges) == 1:
            return self._spans(self._ranges[0], index + self._ranges[0].start, epoch)
        parts = [(rows, self._spans(blocks, numbers, epoch)) for blocks, rows, numbers in self._by_range(index)]
        return Spans.interleave(len(index), self.width, parts)

    def _by_range(self, index: Int64s) -> list[tuple[BlockRange, Int64s, Int64s]]:
        """Each range that has any of these samples, with their places in `index` and their numbers in its order."""
        owners = self._firsts.searchsorted(index, "right") - 1
        groups = ((at, np.flatnonzero(owners == at)) for at in np.unique(owners).tolist())
        return [
            (self._ranges[at], rows, index[rows] - self._firsts[at] + self._ranges[at].start) for at, rows in groups
        ]

    def _spans(self, blocks: BlockRange, index: Int64s, epoch: int | Int64s) -> Spans:
        if blocks.shuffle:
            return self._datasets[blocks.seed].spans(blocks.shuffle.samples(index, blocks.size), blocks.shuffle.number)
        seq_len, index, offsets = _as_dealt(blocks, index)
        per_extent, key = self._pool.per_extent(seq_len), child_keys(self._key, epoch)
        first, pass_size = blocks.first, self._pool.size * per_extent
        # Each pass is shuffled on its own, so that nothing repeats before all has been seen.
        block = index + first
        passes = block // pass_size
        pass_start = passes * pass_size
        low, high = np.maximum(pass_start, first), np.minimum(pass_start + pass_size, first + blocks.size)
        block = low - pass_start + permute(block - low, high - low, child_keys(key, low))
        place, within = np.divmod(block, per_extent)
        extents = permute(place, self._pool.size, key)
        return self._pool.spans(extents, within * seq_len + offsets, self.width, epoch, passes)

    def visits(self, index: Int64s) -> Int64s:
        passes = np.empty_like(index)
        for blocks, rows, numbers in self._by_range(index):
            seq_len, dealt, _ = _as_dealt(blocks, numbers)
            extents = (blocks.first + dealt) // self._pool.per_extent(seq_len)
            # A dataset's passes count down from -2, to keep them apart from the pool's.
            passes[rows] = -2 - blocks.shuffle.number if blocks.shuffle else extents // self._pool.size
        return passes

    def settings(self) -> dict[str, Any]:
        return self._pool.settings() | {"order": self._order}


def _as_dealt(blocks: BlockRange, index: Int64s) -> tuple[int, Int64s, int | Int64s]:
    """The length that the blocks had when they were dealt, the one that each sample lies in, and where in it."""
    if blocks.recut is None:
        return blocks.seq_len, index, 0
    seq_len, first = blocks.recut
    parts, dealt = np.divmod(index, blocks.size - first)  # so neighbouring text comes far apart
    return seq_len, first + dealt, parts * blocks.seq_len
