"""`mode="packed"`: as many whole documents in each row as fit.

A document is cut into full rows and a remainder. The full rows come first, and then the rows of packed remainders.
The packing itself needs only how many remainders there are of each length. So all that the index keeps for each
document is the start of its remainder, sorted by source and length.

In rows of 8, documents of 19, 5, 3 and 4 tokens start at 0, 19, 24 and 27. The first gives two full rows and leaves 3
tokens from 16. Longest first, the remainders have the lengths 5, 4, 3, 3 and the starts 19, 27, 16, 24. They pack into
the rows 5 + 3 and 4 + 3.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tokmap.arrays import Int64s, edges
from tokmap.mapped.indexes.writer import IndexWriter
from tokmap.order.packing import Packing, pack
from tokmap.readers.sampling.layout import Spans
from tokmap.readers.sampling.padded import Padded, Shortened


class Packed(Padded):
    """Rows that each hold as many whole documents as fit, and then padding.

    The index has the arrays of a `Packing`, and these:

        starts        where each remainder starts: source by source, the longest first, and otherwise in stored order
        long_starts   where each document starts that fills at least one row
        long_rows     the first row of each of those documents, and then the number of full rows
    """

    mode = "packed"

    def _write(self, writer: IndexWriter, shortened: Shortened) -> int:
        writer.start(np.int64, "starts", "long_starts", "long_rows", *Packing._fields)
        packing = pack(self._histograms(writer, shortened), self.width)
        for name, values in packing._asdict().items():
            writer.append(name, values)
        return writer.end_edges("long_rows") + int(packing.group_rows[-1])

    def _histograms(self, writer: IndexWriter, shortened: Shortened) -> Iterator[tuple[Int64s, Int64s]]:
        """Writes each source's part of the index, and yields the lengths of its remainders and the count of each."""
        written = 0
        for stream, documents in self._sources():
            counts = np.zeros(self.width, np.int64)  # by the length of the remainder
            for starts, lengths in self._fitted(stream, documents, shortened):
                full = lengths // self.width
                long = np.flatnonzero(full)
                writer.append("long_starts", starts[long])
                writer.append_edges("long_rows", full[long])
                counts += np.bincount(lengths - full * self.width, minlength=self.width)
                writer.advance(len(starts) / self.tokens.num_documents / 2)
            longest_first = counts[:0:-1]
            self._sort_remainders(writer, documents, written + edges(longest_first)[:-1])
            written += int(longest_first.sum())
            ranks = np.flatnonzero(longest_first)
            yield self.width - 1 - ranks, longest_first[ranks]

    def _sort_remainders(self, writer: IndexWriter, documents: range, places: Int64s) -> None:
        """Writes the starts of these documents' remainders, longest first, by a stable counting sort in pieces.

        A remainder's rank is 0 for the longest possible, `width - 1` tokens, 1 for one token less, and so on.
        `places[rank]` is where in `starts` the next remainder of that rank goes.
        """
        none = self.width - 1  # the rank of a remainder of no tokens
        for starts, lengths in self._pieces(documents):
            if self._shortens:
                lengths[lengths > self.width] = 0  # truncated or dropped, it leaves no remainder
            in_full_rows = lengths // self.width * self.width
            ranks = (none - lengths + in_full_rows).astype(np.min_scalar_type(none))  # numpy sorts 16 bits by radix
            counts = np.bincount(ranks, minlength=self.width)[:none]
            some = np.flatnonzero(counts)
            writer.scatter("starts", (starts + in_full_rows)[ranks.argsort(kind="stable")], counts[some], places[some])
            places += counts
            writer.advance(len(starts) / self.tokens.num_documents / 2)

    @cached_property
    def _packing(self) -> Packing:
        return Packing(*(self._index.arrays[name][:] for name in Packing._fields))

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        arrays, packing = self._index.arrays, self._packing
        full_rows = self.size - int(packing.group_rows[-1])
        is_full = index < full_rows
        rows = index[is_full]
        owners = arrays["long_rows"].searchsorted(rows, "right") - 1
        full = Spans(arrays["long_starts"][owners] + (rows - arrays["long_rows"][owners]) * self.width)
        if len(rows) == len(index):
            return full

        items, lengths, bounds = packing.items(index[~is_full] - full_rows)
        packed = Spans(arrays["starts"][items], lengths, bounds)
        if not len(rows):
            return packed
        return Spans.interleave(len(index), self.width, [(is_full, full), (~is_full, packed)])
