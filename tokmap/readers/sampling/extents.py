"""How a curriculum deals out a cache to stages of different lengths without repeating a token.

A cache is cut into extents, each a whole number of blocks at every `seq_len`. The extents are shuffled once
into a pool. Each stage takes the next ones, starting again when they run out, and shuffles the blocks within them.
So whatever it gets is unseen, or else was seen the longest ago.
"""

from typing import Any

import numpy as np

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError, warn
from tokmap.order.hashing import child_keys, root_key
from tokmap.order.permutation import permute
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.sampling.modes import Grid
from tokmap.readers.view import CacheView


class ExtentPool:
    def __init__(self, name: str, cache: CacheView, extent: int, overlap: int, seed: int) -> None:
        """`overlap` is the number of tokens that a row reads beyond its block."""
        self.cache, self.extent, self.overlap = cache, extent, overlap
        self.grid = Grid(cache, extent + overlap, extent)
        self.key = root_key(seed, "curriculum", name, extent)
        self.dealt = 0  # extents
        if not self.grid.size:
            raise TokMapError(
                f"The cache {name!r} ({cache.path}) has no source of {extent + overlap:,} tokens, which one "
                "extent needs. Choose seq_lens with a smaller common multiple, or pass a smaller extent."
            )
        unread = 1 - self.grid.size * extent / cache.tokens.num_tokens
        if unread > 0.01:
            warn(
                f"{unread:.0%} of {name} fills no whole extent of {extent:,} tokens, and is never read. "
                "Choose seq_lens with a smaller common multiple, or pass a smaller extent."
            )

    def blocks(self, seq_len: int) -> int:
        return self.grid.size * (self.extent // seq_len)

    def deal(self, seq_len: int, blocks: int) -> "StageLayout":
        layout = StageLayout(self, seq_len, self.dealt, blocks)
        self.dealt += -(-blocks * seq_len // self.extent)
        return layout


class StageLayout(Layout):
    """The blocks that one stage was dealt from one pool."""

    shuffled = True

    def __init__(self, pool: ExtentPool, seq_len: int, first_extent: int, size: int) -> None:
        self.caches, self.width, self.size = [pool.cache], seq_len + pool.overlap, size
        self.pool = pool
        self._seq_len = seq_len
        self._per_extent = pool.extent // seq_len
        self._first = first_extent * self._per_extent  # counted in blocks, over all passes

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        pool, pass_size = self.pool, self.pool.blocks(self._seq_len)
        key = child_keys(pool.key, epoch)
        # Each pass is shuffled on its own, so that nothing repeats before all has been seen.
        block = index + self._first
        pass_start = block // pass_size * pass_size
        low, high = (np.maximum(pass_start, self._first), np.minimum(pass_start + pass_size, self._first + self.size))
        block = low - pass_start + permute(block - low, high - low, child_keys(key, low))
        place, within = np.divmod(block, self._per_extent)
        starts = pool.grid.starts(permute(place, pool.grid.size, key))
        return Spans(starts + within * self._seq_len)

    def visits(self, index: Int64s) -> Int64s:
        return (index + self._first) // self.pool.blocks(self._seq_len)

    def settings(self) -> dict[str, Any]:
        return {"data": self.caches[0].fingerprint, "order": f"{self.pool.key[0]:x}+{self._first}"}
