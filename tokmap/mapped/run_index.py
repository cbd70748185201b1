"""A view's index: its documents as runs of consecutive ones, and where the tokens of each run lie."""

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
        """One or more pieces, end to end."""
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


class RunIndex:
    """It takes 24 bytes for each run, or 32 beyond 2**32 documents."""

    def __init__(self, index: Index) -> None:
        self.fingerprint: str = index.facts["fingerprint"]
        # For each run, its first document and its first token in the cache.
        self.firsts, self.starts = index.arrays["firsts"], index.arrays["starts"]
        # The same in the view, followed by the view's totals.
        self.documents, self.bounds = index.arrays["documents"], index.arrays["bounds"]

    def __len__(self) -> int:
        return len(self.firsts)

    def runs(self, some: range | None = None) -> Runs:
        """Some of the runs, or all."""
        some = range(len(self)) if some is None else some
        firsts, documents = self.firsts[some.start : some.stop], self.documents[some.start : some.stop + 1]
        return Runs(firsts.astype(np.int64), np.diff(documents).astype(np.int64))

    def first_runs(self, source_firsts: Int64s) -> Int64s:
        """The first run of each source, from the first document of each. Runs go source by source."""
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
    last = np.empty(0, np.int64)
    for piece in writer.pieces("documents"):
        yield np.diff(piece, prepend=last)
        last = piece[-1:]
