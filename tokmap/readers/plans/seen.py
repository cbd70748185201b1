"""Which documents of a source a run has touched. It reads documents' offsets, and no token."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tokmap.arrays import Bools, Int64s, edges, ranges
from tokmap.errors import warn
from tokmap.mapped.reader import TokenReader
from tokmap.readers.plans.served import Search, Served, Untraced
from tokmap.readers.plans.shards import Marks, pieces_of
from tokmap.readers.view import CacheView

_MOST_SORTED = 1 << 21  # spans at a time. The closer they then lie, the fewer of their look-ups miss the cache.
_MOST_TOKENS = 1 << 24  # whose documents are marked at a time
_MOST_CHECKED = 1 << 24  # samples that loading a state may look up, to spare the user a warning


def seen_documents(search: Search, history: Iterable[Served | Untraced]) -> Bools:
    """For each document of the target, whether any of its tokens is in a sample of the history."""
    served, untraced = _of_concern(search, history)
    if not untraced:
        return _in_samples(search.target, served)
    warn(
        f"The state no longer holds the order in which {untraced[0]} was read before a change of course, so every "
        "document counts as seen. For the exact set, call seen on a loader with the plan and state before the change."
    )
    return np.ones(search.target.tokens.num_documents, bool)


def is_all_unseen(search: Search, history: Iterable[Served | Untraced]) -> bool:
    """Whether it can be shown, within seconds, that the history has touched no document of the target."""
    served, untraced = _of_concern(search, history)
    is_quick = sum(sum(part.work) for part in served) <= _MOST_CHECKED
    return not untraced and is_quick and not _in_samples(search.target, served).any()


def _of_concern(search: Search, history: Iterable[Served | Untraced]) -> tuple[list[Served], list[str]]:
    """The parts of the history that may hold the target's tokens: those that were traced, and the others' names."""
    served, untraced = [], []
    for part in history:
        if isinstance(part, Untraced):
            if search.concerns(part.data):
                untraced.append(part.name)
        elif any(part.work) and any(search.concerns(cache.fingerprint) for cache in part.layout.caches):
            served.append(part)
    return served, untraced


def _in_samples(target: CacheView, served: Iterable[Served]) -> Bools:
    by_data = defaultdict(list)
    for part in served:
        by_data[tuple(cache.fingerprint for cache in part.layout.caches)].append(part)
    touched = Marks(target)
    for parts in by_data.values():
        caches = parts[0].layout.caches
        bounds = edges([cache.tokens.num_documents for cache in caches])
        for cache, marks in zip(caches, np.split(_touched(parts), bounds[1:-1]), strict=True):
            touched.add(cache, marks)
    seen = np.empty(target.tokens.num_documents, bool) if target.is_chosen else touched.in_base
    for documents, numbers in pieces_of(target):
        seen[documents.start : documents.stop] = touched.in_base[numbers] & ~_are_empty(target.tokens, documents)
    return seen


def _touched(parts: Sequence[Served]) -> Bools:
    """For layouts of the same caches: whether each document has a token in a sample. An empty one may be either."""
    tokens = parts[0].layout.tokens
    marks = np.zeros(tokens.num_documents, bool)
    may_fill = any(len(part.passes) > 1 for part in parts)  # then it pays to stop once all are marked
    for first in range(0, len(marks) * may_fill, _MOST_SORTED):
        some = range(first, min(first + _MOST_SORTED, len(marks)))
        marks[some.start : some.stop] = _are_empty(tokens, some)
    for part in parts:
        step = max(_MOST_TOKENS // part.layout.width, 1)
        for starts, stops in _sorted_spans(part):
            for at in range(0, len(starts), step):
                firsts = tokens.count_before(starts[at : at + step] + 1) - 1
                marks[ranges(firsts, tokens.count_before(stops[at : at + step]) - firsts)] = True
            if may_fill and marks.all():
                return marks
    return marks


def _sorted_spans(part: Served) -> Iterator[tuple[Int64s, Int64s]]:
    """Starts and stops that cover the same tokens as the part's samples. Sorting each on its own keeps that so."""
    starts, stops, held = [], [], 0
    for spans in part.spans():
        starts.append(spans.start)
        stops.append(spans.start + (part.layout.width if spans.length is None else spans.length))
        held += len(spans.start)
        if held >= min(_MOST_SORTED, part.layout.size):
            yield _drained(starts), _drained(stops)
            held = 0
    if held:
        yield _drained(starts), _drained(stops)


def _drained(arrays: list[Int64s]) -> Int64s:
    """These arrays as one, sorted. The list is left empty."""
    joined = np.concatenate(arrays)
    arrays.clear()
    joined.sort()
    return joined


def _are_empty(tokens: TokenReader, documents: range) -> Bools:
    empty: Bools = np.diff(tokens.document_edges(documents.start, documents.stop)) == 0
    return empty
