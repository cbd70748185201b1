"""`History`: which documents a run has touched. It reads documents' offsets, and no token."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from tokmap.arrays import Bools, Int64s, edges, ranges
from tokmap.errors import warn
from tokmap.mapped.reader import TokenReader
from tokmap.readers.plans.served import Served, Untraced
from tokmap.readers.plans.shards import Marks, pieces_of
from tokmap.readers.plans.sharing import KnownData
from tokmap.readers.view import CacheView

_MOST_SORTED = 1 << 21  # spans at a time. The closer they then lie, the fewer of their look-ups miss the cache.
_MOST_TOKENS = 1 << 24  # whose documents are marked at a time
_MOST_CHECKED = 1 << 24  # samples that loading a state may look up, to spare the user a warning

_Fingerprints = tuple[str, ...]  # of a layout's caches


class History:
    """The samples that a run has taken. They are looked up when first needed, and once however often it is asked."""

    def __init__(self, parts: Iterable[Served | Untraced], known: KnownData) -> None:
        self._given, self._known = parts, known
        self._touched: dict[_Fingerprints, Bools] = {}

    def seen(self, target: CacheView) -> Bools:
        """For each document of a cache, whether any of its tokens is in a sample."""
        if untraced := self._untraced(target):
            warn(
                f"The state no longer holds the order in which {untraced[0]} was read before a change of course, so "
                "every document counts as seen. For the exact set, call seen on a loader with the plan and state "
                "before the change."
            )
            return np.ones(target.tokens.num_documents, bool)
        return self._in_samples(target, self._served(target))

    def is_unseen_view(self, target: CacheView) -> bool:
        """Whether a cache is a view of untouched documents, as `seen` lets one make. False if that would take long."""
        if not target.is_chosen or self._untraced(target):
            return False
        served = self._served(target)
        is_quick = sum(sum(part.work) for parts in served.values() for part in parts) <= _MOST_CHECKED
        return is_quick and not self._in_samples(target, served).any()

    @cached_property
    def _parts(self) -> list[Served | Untraced]:
        return list(self._given)

    def _concerns(self, target: CacheView, data: str) -> bool:
        return self._known.shares(target, data) is not False

    def _untraced(self, target: CacheView) -> list[str]:
        """The names of the sources that may have given the target's tokens in an order which is lost."""
        return [part.name for part in self._parts if isinstance(part, Untraced) and self._concerns(target, part.data)]

    def _served(self, target: CacheView) -> dict[_Fingerprints, list[Served]]:
        """The parts that may hold the target's tokens, by the caches that they were taken from."""
        served: dict[_Fingerprints, list[Served]] = {}
        for part in self._parts:
            if isinstance(part, Served) and any(part.work):
                served.setdefault(tuple(cache.fingerprint for cache in part.layout.caches), []).append(part)
        return {key: parts for key, parts in served.items() if any(self._concerns(target, data) for data in key)}

    def _in_samples(self, target: CacheView, served: dict[_Fingerprints, list[Served]]) -> Bools:
        """Mark the documents of each cache that was read, and carry those marks over to the target by shard."""
        marks = Marks(target)
        for key, parts in served.items():
            if key not in self._touched:
                self._touched[key] = _touched(parts)
            caches = parts[0].layout.caches
            bounds = edges([cache.tokens.num_documents for cache in caches])
            for cache, touched in zip(caches, np.split(self._touched[key], bounds[1:-1]), strict=True):
                marks.add(cache, touched)
        seen = np.empty(target.tokens.num_documents, bool) if target.is_chosen else marks.in_base
        for documents, numbers in pieces_of(target):
            seen[documents.start : documents.stop] = marks.in_base[numbers] & ~_are_empty(target.tokens, documents)
        return seen


def _touched(parts: Sequence[Served]) -> Bools:
    """For each document of the caches that these parts all read, whether it has a token in a sample.

    An empty document may come out either way.
    """
    tokens = parts[0].layout.tokens
    marks = np.zeros(tokens.num_documents, bool)
    # After many passes all may be marked long before the last. Empty documents must not keep the search going.
    may_fill = any(len(part.passes) > 1 for part in parts)
    if may_fill:
        for first in range(0, len(marks), _MOST_SORTED):
            stop = min(first + _MOST_SORTED, len(marks))
            marks[first:stop] = _are_empty(tokens, range(first, stop))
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
    """The starts and stops of spans that cover the same tokens as the part's samples, a bounded number at a time.

    Starts and stops are sorted separately, which is quicker than sorting pairs and leaves the same tokens covered:
    the spans 0-9 and 2-5 become 0-5 and 2-9.
    """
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
    """These arrays joined and sorted. The list is emptied, to free their memory."""
    joined = np.concatenate(arrays)
    arrays.clear()
    joined.sort()
    return joined


def _are_empty(tokens: TokenReader, documents: range) -> Bools:
    empty: Bools = np.diff(tokens.document_edges(documents.start, documents.stop)) == 0
    return empty
