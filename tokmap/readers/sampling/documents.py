"""`mode="documents"`: one document in each row, in stored order."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Int64s, edges, ranges
from tokmap.readers.sampling.layout import Spans
from tokmap.readers.sampling.padded import Padded, Totals


class _Rows(NamedTuple):
    starts: Int64s
    lengths: Int64s
    truncated: int  # documents
    dropped: int


class OnePerRow(Padded):
    """A document that is split takes consecutive rows. One that is empty or dropped takes none."""

    mode = "documents"

    def _totals(self) -> Totals:
        rows = self._rows
        return Totals(len(rows.starts), int(rows.lengths.sum()), rows.truncated, rows.dropped)

    @cached_property
    def _rows(self) -> _Rows:
        documents = self.tokens.document_edges(0, self.tokens.num_documents)
        firsts = edges([stream.documents for stream in self.caches[0].streams])
        lengths = np.diff(documents)
        truncated, dropped = self._shorten(documents, lengths, firsts)
        counts = -(-lengths // self.width)
        offsets = ranges(np.zeros_like(counts), counts) * self.width  # of each row within its document
        starts, left = documents[:-1].repeat(counts) + offsets, lengths.repeat(counts) - offsets
        return _Rows(starts, np.minimum(left, self.width), truncated, dropped)

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return Spans(self._rows.starts[index], self._rows.lengths[index], np.arange(len(index) + 1))
