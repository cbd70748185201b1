"""How a curriculum deals out a cache to stages of different lengths without repeating a token.

A cache is cut into extents, each a whole number of blocks at every `seq_len`. The extents are shuffled once
into a pool. Each stage takes the next ones, starting again when they run out, and shuffles the blocks within them.
So whatever it gets is unseen, or else was seen the longest ago. For padded stages, each row is an extent.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokmap.arrays import Int64s, edges
from tokmap.order.hashing import child_keys, key_from
from tokmap.order.permutation import permute
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.sampling.modes import Blocks, Grid
from tokmap.readers.sampling.padded import Padded
from tokmap.readers.sampling.standing import Deal, Ledger, Piece, split
from tokmap.readers.view import CacheView


def pool_name(data: str, cut: object) -> str:
    return f"{data} {cut}"


def packed_cut(settings: dict[str, Any]) -> str:
    return f"{settings['mode']} {settings['row width']} {settings.get('overlong', '')}".strip()


class Pool(ABC):
    cache: CacheView
    cut: int | str  # the extent, or how rows are packed
    size: int  # extents

    @abstractmethod
    def per_extent(self, seq_len: int) -> int: ...

    @abstractmethod
    def spans(self, extents: Int64s, offsets: Int64s) -> Spans: ...

    @abstractmethod
    def dataset(self, seq_len: int) -> Layout:
        """The same cache as a `TokMapDataset` would cut it."""

    @abstractmethod
    def settings(self) -> dict[str, Any]: ...


class ExtentPool(Pool):
    def __init__(self, cache: CacheView, extent: int, overlap: int) -> None:
        """`overlap` is the number of tokens that a row reads beyond its block."""
        self.cache, self.cut, self._extent, self._overlap = cache, extent, extent, overlap
        self._grid = Grid(cache, extent + overlap, extent)
        self.size = self._grid.size

    def per_extent(self, seq_len: int) -> int:
        return self._extent // seq_len

    def spans(self, extents: Int64s, offsets: Int64s) -> Spans:
        return Spans(self._grid.starts(extents) + offsets)

    def dataset(self, seq_len: int) -> Layout:
        return Blocks(self.cache, seq_len + self._overlap, seq_len)

    def settings(self) -> dict[str, Any]:
        return {"data": self.cache.fingerprint}


class RowPool(Pool):
    def __init__(self, rows: Padded) -> None:
        self.cache, self.cut, self.size, self._rows = rows.caches[0], packed_cut(rows.settings()), rows.size, rows

    def per_extent(self, seq_len: int) -> int:
        return 1

    def spans(self, extents: Int64s, offsets: Int64s) -> Spans:
        return self._rows.spans(extents, 0)

    def dataset(self, seq_len: int) -> Layout:
        return self._rows

    def settings(self) -> dict[str, Any]:
        return self._rows.settings()


def deal(ledger: Ledger, pool: str, seq_len: int, per_extent: int, blocks: int) -> tuple[Deal, Ledger]:
    """First what is left of earlier deals, and then new extents."""
    pieces, rest = split(ledger.rest, blocks)
    blocks -= sum(piece.stop - piece.start for piece in pieces)
    new = [Piece(seq_len, blocks, 0, blocks, ledger.dealt * per_extent)] if blocks else []
    if spare := -blocks % per_extent:
        new.append(Piece(seq_len, spare, 0, spare, ledger.dealt * per_extent + blocks))
    dealt = Deal(pool, pieces + new[:1], new, ledger.dealt)
    return dealt, Ledger(ledger.key, ledger.dealt + -(-blocks // per_extent), tuple(rest))


def at_length(ledger: Ledger, pool: Pool, seq_len: int) -> tuple[Ledger, int]:
    """The ledger with only that rest which can be served at this length, and the tokens that wait for the next pass."""
    if all(piece.seq_len == seq_len for piece in ledger.rest):
        return ledger, 0
    ledger = _without_later_passes(ledger, pool)
    rest, waiting = [], 0
    for piece in ledger.rest:
        times, left = piece.seq_len // seq_len, piece.stop - piece.start
        pass_size = pool.size * pool.per_extent(piece.seq_len)
        is_one_pass = (piece.first + piece.start) // pass_size == (piece.first + piece.stop - 1) // pass_size
        if piece.seq_len == seq_len:
            rest.append(piece)
        elif piece.seq_len % seq_len or piece.shuffle or piece.recut or piece.stop < piece.size or not is_one_pass:
            waiting += left * piece.seq_len
        else:
            rest.append(Piece(seq_len, piece.size, 0, left * times, piece.first, recut=(piece.seq_len, piece.start)))
    return replace(ledger, rest=tuple(rest)), waiting


def _without_later_passes(ledger: Ledger, pool: Pool) -> Ledger:
    """What was dealt of passes that have not begun goes back to the pool."""
    head = ledger.rest[0]
    per_extent = pool.per_extent(head.seq_len)
    end = head.first + head.start
    pass_end = end + -end % (pool.size * per_extent)
    for piece in ledger.rest:  # only if all from here on is unserved
        if piece.shuffle or piece.recut or piece.seq_len != head.seq_len or piece.first + piece.start != end:
            return ledger
        end = piece.first + piece.stop
    if end != ledger.dealt * per_extent or end <= pass_end:
        return ledger
    # Each pass has its own shuffle, so cutting a deal at the end of one changes no earlier sample.
    sizes = [(piece, min(piece.size, pass_end - piece.first)) for piece in ledger.rest]
    rest = [replace(piece, size=size, stop=min(piece.stop, size)) for piece, size in sizes if size > piece.start]
    return Ledger(ledger.key, pass_end // per_extent, tuple(rest))


class DealtLayout(Layout):
    """The samples that one stage was dealt from one pool."""

    shuffled = True

    def __init__(self, pool: Pool, ledger: Ledger, seq_len: int, width: int, pieces: list[Piece]) -> None:
        """`ledger` is the pool's before this deal."""
        self.caches, self.width, self._pool, self._pieces = [pool.cache], width, pool, pieces
        self._key, self._order = key_from(ledger.key), f"{ledger.key}+{ledger.dealt * pool.per_extent(seq_len)}"
        self._firsts = edges([piece.stop - piece.start for piece in pieces])
        self.size = int(self._firsts[-1])
        self._dataset = pool.dataset(seq_len) if any(piece.shuffle for piece in pieces) else None

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        if len(self._pieces) == 1:
            return self._spans(self._pieces[0], index + self._pieces[0].start, epoch)
        parts = [(rows, self._spans(piece, numbers, epoch)) for piece, rows, numbers in self._by_piece(index)]
        return Spans.interleave(len(index), self.width, parts)

    def _by_piece(self, index: Int64s) -> list[tuple[Piece, Int64s, Int64s]]:
        owners = self._firsts.searchsorted(index, "right") - 1
        groups = ((at, np.flatnonzero(owners == at)) for at in np.unique(owners).tolist())
        return [
            (self._pieces[at], rows, index[rows] - self._firsts[at] + self._pieces[at].start) for at, rows in groups
        ]

    def _spans(self, piece: Piece, index: Int64s, epoch: int | Int64s) -> Spans:
        if piece.shuffle and self._dataset:
            order = piece.shuffle.key
            return self._dataset.spans(index if order is None else permute(index, piece.size, key_from(order)), 0)
        seq_len, index, offsets = _blocks_of(piece, index)
        per_extent, key = self._pool.per_extent(seq_len), child_keys(self._key, epoch)
        first, pass_size = piece.first, self._pool.size * per_extent
        # Each pass is shuffled on its own, so that nothing repeats before all has been seen.
        block = index + first
        pass_start = block // pass_size * pass_size
        low, high = np.maximum(pass_start, first), np.minimum(pass_start + pass_size, first + piece.size)
        block = low - pass_start + permute(block - low, high - low, child_keys(key, low))
        place, within = np.divmod(block, per_extent)
        return self._pool.spans(permute(place, self._pool.size, key), within * seq_len + offsets)

    def visits(self, index: Int64s) -> Int64s:
        passes = np.empty_like(index)
        for piece, rows, numbers in self._by_piece(index):
            seq_len, blocks, _ = _blocks_of(piece, numbers)
            extents = (piece.first + blocks) // self._pool.per_extent(seq_len)
            passes[rows] = -2 - piece.shuffle.number if piece.shuffle else extents // self._pool.size
        return passes

    def settings(self) -> dict[str, Any]:
        return self._pool.settings() | {"order": self._order}


def _blocks_of(piece: Piece, index: Int64s) -> tuple[int, Int64s, int | Int64s]:
    """The length of the deal's own blocks, the one that each sample lies in, and where."""
    if piece.recut is None:
        return piece.seq_len, index, 0
    seq_len, first = piece.recut
    parts, blocks = np.divmod(index, piece.size - first)  # so neighbouring text comes far apart
    return seq_len, first + blocks, parts * piece.seq_len
