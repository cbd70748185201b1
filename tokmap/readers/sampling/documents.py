"""`mode="documents"`: one document in each row, in stored order."""

import numpy as np

from tokmap.arrays import Int64s, edges
from tokmap.mapped.indexes.index import pieces
from tokmap.mapped.indexes.writer import IndexWriter
from tokmap.readers.sampling.layout import Spans
from tokmap.readers.sampling.padded import Padded, Shortened


class OnePerRow(Padded):
    """Rows that each hold one document, and then padding.

    A document that is split takes consecutive rows, and one that is empty or dropped takes none. The index has the
    start and the length of each row. In rows of 4, documents of 3, 0 and 9 tokens give the starts 0, 3, 7, 11 and the
    lengths 3, 4, 4, 1.
    """

    mode = "documents"

    @property
    def _entries(self) -> int:
        return max(self.tokens.num_documents, 0 if self._shortens else self.tokens.num_tokens // self.width)

    def _write(self, writer: IndexWriter, shortened: Shortened) -> int:
        writer.start(np.int64, "starts")
        writer.start(np.min_scalar_type(self.width), "lengths")
        size = 0
        for stream, documents in self._sources():
            for starts, lengths in self._fitted(stream, documents, shortened):
                first_rows = edges(-(-lengths // self.width))  # of each document, and then the number of rows
                for some in pieces(range(first_rows[-1])):
                    rows = np.arange(some.start, some.stop)
                    owners = first_rows.searchsorted(rows, "right") - 1
                    offsets = (rows - first_rows[owners]) * self.width
                    writer.append("starts", starts[owners] + offsets)
                    writer.append("lengths", np.minimum(lengths[owners] - offsets, self.width))
                size += int(first_rows[-1])
                writer.advance(len(starts) / self.tokens.num_documents)
        return size

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        arrays = self._index.arrays
        return Spans(arrays["starts"][index], arrays["lengths"][index].astype(np.int64), np.arange(len(index) + 1))
