"""How a curriculum deals out a cache to stages of different lengths without repeating a token.

A cache is cut into extents, each a whole number of blocks at every `seq_len`. The extents are shuffled once
into a ring. Each stage takes the next arc of the ring and shuffles the blocks within it, so whatever it gets
is unseen, or else the longest ago.
"""

import warnings
from typing import Any

import numpy as np

from tokmap.errors import TokMapError
from tokmap.format.arrays import Int64s
from tokmap.order.hashing import child_keys, root_key
from tokmap.order.permutation import permute
from tokmap.readers.cache import TokMap
from tokmap.readers.layout import Layout, Spans
from tokmap.readers.modes import Grid


class Ring:
    def __init__(self, name: str, cache: TokMap, extent: int, overlap: int, seed: int) -> None:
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
        unread = 1 - self.grid.size * extent / cache.num_tokens
        if unread > 0.01:
            warnings.warn(
                f"{unread:.0%} of {name} fills no whole extent of {extent:,} tokens, and is never read. "
                "Choose seq_lens with a smaller common multiple, or pass a smaller extent.",
                stacklevel=5,
            )

    def blocks(self, seq_len: int) -> int:
        return self.grid.size * (self.extent // seq_len)

    def deal(self, seq_len: int, blocks: int) -> "Arc":
        arc = Arc(self, seq_len, self.dealt, blocks)
        self.dealt += -(-blocks * seq_len // self.extent)
        return arc


class Arc(Layout):
    shuffled = True

    def __init__(self, ring: Ring, seq_len: int, first_extent: int, size: int) -> None:
        self.caches, self.width, self.size = [ring.cache], seq_len + ring.overlap, size
        self.ring = ring
        self._seq_len = seq_len
        self._per_extent = ring.extent // seq_len
        self._first = first_extent * self._per_extent  # counted in blocks, round and round the ring

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        ring, lap_size = self.ring, self.ring.blocks(self._seq_len)
        key = child_keys(ring.key, epoch)
        # Each lap is shuffled on its own, so that nothing repeats before all has been seen.
        block = index + self._first
        lap_start = block // lap_size * lap_size
        low, high = (np.maximum(lap_start, self._first), np.minimum(lap_start + lap_size, self._first + self.size))
        block = low - lap_start + permute(block - low, high - low, child_keys(key, low))
        place, within = np.divmod(block, self._per_extent)
        starts = ring.grid.starts(permute(place, ring.grid.size, key))
        return Spans(starts + within * self._seq_len)

    def settings(self) -> dict[str, Any]:
        return {"data": self.caches[0]._fingerprint, "order": f"{self.ring.key[0]:x}+{self._first}"}
