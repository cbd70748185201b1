"""Which source gives sample `i` of a weighted mixture, and how many it gave before, without counting up to `i`.

The sources are the leaves of a binary tree. Of the first `i` samples that reach a node, `round(i * share)` go
left. Each node errs by half a sample at most, and a Huffman tree shrinks those errors fast enough on the way
down that no source is ever 2 samples from its weight.

A blend that goes on from another is given what each source is owed. Each node then shifts its rounding by the debt
of its left side, which pays that off as soon as the node gets samples.
"""

import heapq
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Bools, Int64s
from tokmap.order.hashing import Keys

_ONE = 2**64  # shares are fixed-point numbers: exact enough for any index, and free of floats
_BITS, _LOW = np.uint64(32), np.uint64(2**32 - 1)


class _Fork(NamedTuple):
    """A node of the tree, which sends a share of its samples to the left."""

    share: int  # of the left side, which is the lighter
    left: "_Fork | int"
    right: "_Fork | int"
    shift: int  # added before rounding down: a half, and the left side's debt


class Blend:
    """An endless sequence of sources, in which each comes as often as its weight says."""

    def __init__(self, weights: Sequence[Fraction], owed: Sequence[Fraction] = ()) -> None:
        """The weights are positive. Equal ones are ordered by position. `owed` is in samples."""
        self._sources = len(weights)
        heap: list[tuple[Fraction, int, _Fork | int, Fraction]] = [
            (weight, at, at, owed[at] if owed else Fraction()) for at, weight in enumerate(weights)
        ]
        heapq.heapify(heap)
        for age in range(len(weights), 2 * len(weights) - 1):
            (light, _, left, debt), (heavy, _, right, other) = heapq.heappop(heap), heapq.heappop(heap)
            share = light / (light + heavy)
            fork = _Fork(int(share * _ONE), left, right, _ONE // 2 + int((debt - share * (debt + other)) * _ONE))
            heapq.heappush(heap, (light + heavy, age, fork, debt + other))
        self._root = heap[0][2]

    def counts(self, total: int) -> list[int]:
        """How many of the first `total` samples each source gives."""
        counts = [0] * self._sources
        pending = [(self._root, total)]
        while pending:
            node, count = pending.pop()
            if isinstance(node, int):
                counts[node] = count
            else:
                left = min(max((count * node.share + node.shift) // _ONE, 0), count)
                pending += [(node.left, left), (node.right, count - left)]
        return counts

    def assign(self, index: Int64s) -> tuple[Int64s, Int64s]:
        """Each sample's source, and its number among the samples of that source."""
        sources, numbers = np.empty_like(index), np.empty_like(index)
        pending = [(self._root, np.arange(len(index)), index.astype(np.uint64))]
        while pending:
            node, places, count = pending.pop()
            if isinstance(node, int):
                sources[places], numbers[places] = node, count
            elif len(places):
                before, is_left = _go_left(count, node.share, node.shift)
                is_right = ~is_left
                pending.append((node.left, places[is_left], before[is_left]))
                pending.append((node.right, places[is_right], (count - before)[is_right]))
        return sources, numbers


def _go_left(count: Keys, share: int, shift: int) -> tuple[Keys, Bools]:
    """`count * share + shift` rounded down, by 32-bit halves as it needs 128 bits, and whether one more raises it."""
    whole, part = divmod(shift, _ONE)
    upper, lower = np.uint64(share >> 32), np.uint64(share % 2**32)
    high, low = count >> _BITS, count & _LOW
    middle = high * lower + (low * lower + np.uint64(part % 2**32) >> _BITS)
    rest = low * upper + (middle & _LOW) + np.uint64(part >> 32)
    before = high * upper + (middle >> _BITS) + (rest >> _BITS)
    rises = count * np.uint64(share) + np.uint64(part) > np.uint64(_ONE - 1 - share)
    if not whole:
        return before, rises
    # No side can get fewer than none of the node's samples, or more than all.
    wanted, most = before.astype(np.int64) + whole, count.astype(np.int64)
    given = wanted.clip(0, most)
    return given.astype(np.uint64), (wanted + rises).clip(0, most + 1) > given
