"""Layouts for `evaluate=True`: every target of every source once, in order."""

from typing import Any

import numpy as np

from tokmap.arrays import Int64s, edges
from tokmap.errors import UsageError
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.view import CacheView


class EveryTarget(Layout):
    """Rows that start every `stride` tokens until a source ends, the last of them short.

    A row's first token is never a target, so rows overlap by one token at least. What a row shares with the one
    before it is context.
    """

    def __init__(self, cache: CacheView, width: int, stride: int) -> None:
        if width < 2:
            raise UsageError('With output="hf", a row of one token has no target. Raise seq_len, or use "xy".')
        self.caches, self.width, self._stride = [cache], width, min(stride, width - 1)
        tokens = np.diff(cache.bounds)
        later_rows = -(-np.maximum(tokens - width, 0) // self._stride)
        self._firsts = edges((tokens > 1) + later_rows)
        self.size = int(self._firsts[-1])

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        bounds = self.caches[0].bounds
        sources = self._firsts.searchsorted(index, "right") - 1
        rows = index - self._firsts[sources]
        starts = bounds[sources] + rows * self._stride
        lengths = np.minimum(bounds[sources + 1] - starts, self.width)
        context = np.where(rows > 0, self.width - self._stride, 1)
        if (lengths == self.width).all():
            return Spans(starts, context=context)
        return Spans(starts, lengths, np.arange(len(starts) + 1), context)

    def settings(self) -> dict[str, Any]:
        data = self.caches[0].fingerprint
        return {"data": data, "mode": "evaluation", "row width": self.width, "stride": self._stride}
