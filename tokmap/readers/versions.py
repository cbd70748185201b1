"""The versions of a cache that has grown: what was added since one, and what a view held at an earlier one."""

from collections.abc import Iterator

import numpy as np

from tokmap.arguments import whole
from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.mapped.run_index import Runs
from tokmap.readers.view import CacheView


def added_since(view: CacheView, since: int) -> CacheView:
    """The documents of a whole split or source that the versions after `since` added."""
    if whole("since", since, 0) > view.version:
        raise TokMapError(f"{view.path}: is open at version {view.version}, so since can be that at most, not {since}.")
    older = _documents_at(view, since)
    added = np.diff(view.base_documents) - older
    runs = Runs((view.base_documents[:-1] + older)[added > 0], added[added > 0])
    return view.with_runs(runs).chosen_by(view, f"since version {since}")


def earlier_views(view: CacheView) -> Iterator[CacheView]:
    """For each earlier version, from the first, the view without the documents that were added after it."""
    for version in range(1, view.version):
        try:
            base = CacheView(view.opened.at_version(version), view.split, view.source)
        except TokMapError:  # it had no such split or source yet
            continue
        if (runs := view.runs) is None:
            yield base
            continue
        # A stream keeps its place among the others, since new ones come last.
        firsts, counts = runs
        sources = view.base_sources(firsts)
        within = firsts - view.base_documents[sources]
        counts = np.minimum(counts, _documents_at(view, version)[sources] - within)
        kept = counts > 0
        yield base.with_runs(Runs(base.base_documents[sources[kept]] + within[kept], counts[kept]))


def _documents_at(view: CacheView, version: int) -> Int64s:
    """How many documents each source of a view's base had at a version."""
    counts = [sum(one.documents for one in stream.shards if one.added_in <= version) for stream in view.base_streams]
    return np.array(counts, np.int64)
