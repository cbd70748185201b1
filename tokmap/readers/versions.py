"""The versions of a cache that has grown: what was added since one, and what a view held at an earlier one."""

from collections.abc import Iterator

import numpy as np

from tokmap.arguments import whole
from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.mapped.indexes.index import pieces
from tokmap.mapped.run_index import Runs, fingerprint_of
from tokmap.readers.view import CacheView


def added_since(view: CacheView, since: int) -> CacheView:
    """The documents of a whole split or source that the versions after `since` added."""
    if whole("since", since, 0) > view.version:
        raise TokMapError(f"{view.path}: is open at version {view.version}, so since can be that at most, not {since}.")
    older = _documents_at(view, since)
    added = np.diff(view.base_documents) - older
    runs = Runs((view.base_documents[:-1] + older)[added > 0], added[added > 0])
    return view.with_runs(runs).chosen_by(view, f"since version {since}")


def earlier_fingerprints(view: CacheView) -> Iterator[tuple[CacheView, str]]:
    """For each earlier version that had any of a view's documents: its base then, and the fingerprint of those."""
    for version in range(1, view.version):
        try:
            base = CacheView(view.opened.at_version(version), view.split, view.source)
        except TokMapError:  # it had no such split or source yet
            continue
        if not view.is_partial:
            yield base, base.fingerprint
        elif count := sum(len(runs.firsts) for runs in _runs_within(view, base)):
            yield base, _fingerprint_within(view, base, count)


def _fingerprint_within(view: CacheView, base: CacheView, count: int) -> str:
    """The fingerprint of the `count` runs that `_runs_within` gives. Of a large view, it never holds them all."""
    if count <= len(base.streams):  # so few may be all of the base, which has a fingerprint of its own
        return base.with_runs(Runs.joined(_runs_within(view, base))).fingerprint
    firsts = (runs.firsts for runs in _runs_within(view, base))
    counts = (runs.counts for runs in _runs_within(view, base))
    return fingerprint_of(base.fingerprint, firsts, counts)


def _runs_within(view: CacheView, base: CacheView) -> Iterator[Runs]:
    """Those of a view's documents that an earlier `base` has, by their numbers there, a piece at a time.

    Say two sources had 5 and 4 documents, and now have 8 and 6. A run of documents 10 to 13 starts 2 into the second
    source, so it started at 5 + 2 = 7 then, and 4 - 2 = 2 of its documents were there.
    """
    assert view.index is not None
    older = _documents_at(view, base.version)
    for firsts, counts in map(view.index.runs, pieces(range(len(view.index)))):
        sources = view.base_sources(firsts)  # a source keeps its place among the others, since new ones come last
        within = firsts - view.base_documents[sources]
        counts = np.minimum(counts, older[sources] - within)
        kept = counts > 0
        yield Runs(base.base_documents[sources[kept]] + within[kept], counts[kept])


def _documents_at(view: CacheView, version: int) -> Int64s:
    """How many documents each source of a view's base had at a version."""
    counts = [sum(one.documents for one in stream.shards if one.added_in <= version) for stream in view.base_streams]
    return np.array(counts, np.int64)
