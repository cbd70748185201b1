"""Layouts for `evaluate=True`: every target of every source once, in order."""

from typing import Any

import numpy as np

from tokmap.arrays import Int64s, edges
from tokmap.errors import UsageError
from tokmap.mapped.indexes.index import pieces
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.view import CacheView


class EveryTarget(Layout):
    """Rows that start every `stride` tokens until a source ends, the last of them short.

    A row's first token is never a target, so rows overlap by one token at least. What a row shares with the one
    before it is context, and no target. With a width of 4 and a stride of 2, a source of 7 tokens gives the rows 0-3,
    2-5 and 4-6, whose targets are 1-3, 4-5 and 6.
    """

    def __init__(self, cache: CacheView, width: int, stride: int, runs: tuple[Int64s, Int64s] | None = None) -> None:
        """Given `runs`, the starts and stops of some runs of tokens, it reads those in place of the sources."""
        if width < 2:
            raise UsageError('With output="hf", a row of one token has no target. Raise seq_len, or use "xy".')
        self.caches, self.width, self._stride = [cache], width, min(stride, width - 1)
        self._starts, self._stops = runs or (cache.bounds[:-1], cache.bounds[1:])
        tokens = self._stops - self._starts
        later_rows = -(-np.maximum(tokens - width, 0) // self._stride)
        self._firsts = edges((tokens > 1) + later_rows)
        self.size = int(self._firsts[-1])

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        runs = self._firsts.searchsorted(index, "right") - 1
        rows = index - self._firsts[runs]
        starts = self._starts[runs] + rows * self._stride
        lengths = np.minimum(self._stops[runs] - starts, self.width)
        context = np.where(rows > 0, self.width - self._stride, 1)
        if (lengths == self.width).all():
            return Spans(starts, context=context)
        return Spans(starts, lengths, np.arange(len(starts) + 1), context)

    def settings(self) -> dict[str, Any]:
        data = self.caches[0].fingerprint
        return {"data": data, "mode": "evaluation", "row width": self.width, "stride": self._stride}


class EveryPaddedTarget(Layout):
    """The padded rows of the documents that fit in one, and then every target of each longer document.

    Training cuts a long document into rows that do not overlap, so the token after each cut would be no target.
    """

    def __init__(self, short: Layout, long: EveryTarget) -> None:
        self.caches, self.width, self.size = short.caches, short.width, short.size + long.size
        self._short, self._long = short, long

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        is_short = index < self._short.size
        parts = [(is_short, self._short, 0), (~is_short, self._long, self._short.size)]
        spans = [(rows, part.spans(index[rows] - first, 0)) for rows, part, first in parts if rows.any()]
        return Spans.interleave(len(index), self.width, spans)

    def settings(self) -> dict[str, Any]:
        return self._short.settings() | {"overlong": "evaluation"}


def long_documents(cache: CacheView, width: int) -> tuple[Int64s, Int64s]:
    """The starts and stops of the documents that are longer than a row."""
    found = []
    for some in pieces(range(cache.tokens.num_documents)):
        bounds = cache.tokens.document_edges(some.start, some.stop)
        long = np.flatnonzero(np.diff(bounds) > width)
        found.append((bounds[long], bounds[long + 1]))
    starts, stops = map(np.concatenate, zip(*found, strict=True))
    return starts, stops
