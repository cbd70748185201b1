"""`mode="packed"`: as many whole documents in each row as fit."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Int64s, edges, ranges
from tokmap.order.packing import pack
from tokmap.readers.sampling.layout import Spans
from tokmap.readers.sampling.padded import Padded, Totals


class _Packing(NamedTuple):
    """A document is cut into full rows and a remainder. The full rows come first, then the packed ones."""

    long_starts: Int64s  # of the documents that fill at least one row
    long_rows: Int64s  # the first row of each, then the number of full rows
    starts: Int64s  # of the remainders, in the order of their rows
    lengths: Int64s
    bounds: Int64s  # the first remainder of each packed row
    truncated: int  # documents
    dropped: int


class Packed(Padded):
    mode = "packed"

    def _totals(self) -> Totals:
        plan = self._packing
        full = int(plan.long_rows[-1])
        filled = full * self.width + int(plan.lengths.sum())
        return Totals(full + len(plan.bounds) - 1, filled, plan.truncated, plan.dropped)

    @cached_property
    def _packing(self) -> _Packing:
        documents = self.tokens.document_edges(0, self.tokens.num_documents)
        firsts = edges([stream.documents for stream in self.caches[0].streams])
        lengths = np.diff(documents)
        truncated, dropped = self._shorten(documents, lengths, firsts)
        full, rest = np.divmod(lengths, self.width)
        short = np.flatnonzero(rest)
        order, counts = [], []
        for of_source in np.split(short, short.searchsorted(firsts[1:-1])):
            items, bounds = pack(rest[of_source], self.width)
            order.append(of_source[items])
            counts.append(np.diff(bounds))
        short, long = np.concatenate(order), np.flatnonzero(full)
        starts, bounds = documents[short + 1] - rest[short], edges(np.concatenate(counts))
        return _Packing(documents[long], edges(full[long]), starts, rest[short], bounds, truncated, dropped)

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        plan = self._packing
        is_full = index < plan.long_rows[-1]
        rows = index[is_full]
        owners = plan.long_rows.searchsorted(rows, "right") - 1
        full = Spans(plan.long_starts[owners] + (rows - plan.long_rows[owners]) * self.width)
        if len(rows) == len(index):
            return full

        rows = index[~is_full] - plan.long_rows[-1]
        firsts = plan.bounds[rows]
        counts = plan.bounds[rows + 1] - firsts
        items = ranges(firsts, counts)
        packed = Spans(plan.starts[items], plan.lengths[items], edges(counts))
        if len(rows) == len(index):
            return packed
        return Spans.interleave(len(index), self.width, [(is_full, full), (~is_full, packed)])
