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
    """For each earlier version, from the first: the view's base then, and its fingerprint without what came later."""
    for version in range(1, view.version):
        try:
            base = CacheView(view.opened.at_version(version), view.split, view.source)
        except TokMapError:  # it had no such split or source yet
            continue
        yield base, _fingerprint_within(view, base) if view.is_partial else base.fingerprint


def _fingerprint_within(view: CacheView, base: CacheView) -> str:
    """The fingerprint of those of a view's documents that an earlier base has. It makes no index of them."""
    index, older = view.index, _documents_at(view, base.version)
    assert index is not None

    def runs() -> Iterator[Runs]:
        for firsts, counts in map(index.runs, pieces(range(len(index))) or [range(0)]):
            sources = view.base_sources(firsts)  # a stream keeps its place among the others, since new ones come last
            within = firsts - view.base_documents[sources]
            counts = np.minimum(counts, older[sources] - within)
            kept = counts > 0
            yield Runs(base.base_documents[sources[kept]] + within[kept], counts[kept])

    if sum(len(some.firsts) for some in runs()) <= len(base.streams):  # so few may be all of the base
        return base.with_runs(Runs.joined(runs())).fingerprint
    return fingerprint_of(base.fingerprint, (some.firsts for some in runs()), (some.counts for some in runs()))


def _documents_at(view: CacheView, version: int) -> Int64s:
    """How many documents each source of a view's base had at a version."""
    counts = [sum(one.documents for one in stream.shards if one.added_in <= version) for stream in view.base_streams]
    return np.array(counts, np.int64)
