"""A view's index: its documents as runs of consecutive ones, and where the tokens of each run lie.

Take a cache whose documents have 10 tokens each. A view of documents 2, 3, 4, 7 and 8 has two runs:

    firsts     2   7        each run's first document, in the cache
    starts     20  70       its first token, in the cache
    documents  0   3   5    its first document in the view, and then the view's number of documents
    bounds     0   30  50   its first token in the view, and then the view's number of tokens

Token 35 of the view lies in the second run, by `bounds`. So it is token 70 + (35 - 30) of the cache.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.format.header import RESTORE
from tokmap.mapped.indexes.folder import Facts
from tokmap.mapped.indexes.index import Index
from tokmap.mapped.indexes.writer import IndexWriter
from tokmap.mapped.tokens import ShardedTokens


class Runs(NamedTuple):
    """Documents of a cache, as runs of consecutive ones."""

    firsts: Int64s
    counts: Int64s

    @classmethod
    def joined(cls, pieces: Iterable["Runs"]) -> "Runs":
        """Join one or more pieces, end to end."""
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


class RunIndex:
    """A view's fingerprint and its four arrays. They take 24 bytes for each run, or 32 beyond 2**32 documents."""

    def __init__(self, index: Index) -> None:
        self.fingerprint: str = index.facts["fingerprint"]
        self.firsts, self.starts = index.arrays["firsts"], index.arrays["starts"]
        self.documents, self.bounds = index.arrays["documents"], index.arrays["bounds"]

    def __len__(self) -> int:
        return len(self.firsts)

    def runs(self, some: range | None = None) -> Runs:
        """The runs with these numbers, or all of them, read into memory."""
        some = range(len(self)) if some is None else some
        firsts, documents = self.firsts[some.start : some.stop], self.documents[some.start : some.stop + 1]
        return Runs(firsts.astype(np.int64), np.diff(documents).astype(np.int64))

    def first_runs(self, source_firsts: Int64s) -> Int64s:
        """The number of each source's first run, given each source's first document in the cache.

        Within a source the runs may be in any order. The search holds all the same, since sources never interleave.
        """
        return self.firsts.searchsorted(source_firsts.astype(self.firsts.dtype))


def write_runs(
    writer: IndexWriter, base: ShardedTokens, base_fingerprint: str, chosen: Iterable[Runs], most: int
) -> Facts:
    """Write the index of these runs, which come a piece at a time, and have `most` documents at most."""
    writer.start(np.uint32 if max(base.num_documents, most) < 2**32 else np.int64, "firsts", "documents")
    writer.start(np.int64, "starts", "bounds")
    for firsts, counts in chosen:
        starts = base.starts_of(firsts)
        lengths = base.starts_of(firsts + counts) - starts
        if lengths.min(initial=0) < 0:
            raise TokMapError(f"{base.shards[0][0].place}: its document offsets are damaged. {RESTORE}")
        writer.append("firsts", firsts)
        writer.append("starts", starts)
        writer.append_edges("documents", counts)
        writer.append_edges("bounds", lengths)
    for name in ("documents", "bounds"):
        writer.end_edges(name)
    return {"fingerprint": fingerprint_of(base_fingerprint, writer.pieces("firsts"), _counts(writer))}


def fingerprint_of(base_fingerprint: str, firsts: Iterable[Int64s], counts: Iterable[Int64s]) -> str:
    """The fingerprint of a view, from all its runs' first documents and then all their counts, in pieces."""
    digest = xxh3_64(base_fingerprint.encode())
    for numbers in (firsts, counts):
        for piece in numbers:
            digest.update(piece.astype("<i8").data)
    return digest.hexdigest()


def _counts(writer: IndexWriter) -> Iterator[Int64s]:
    """The number of documents in each run that was written, a piece at a time."""
    last = np.empty(0, np.int64)
    for piece in writer.pieces("documents"):
        yield np.diff(piece, prepend=last)
        last = piece[-1:]
