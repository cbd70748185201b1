"""Finding the same documents in different caches.

A document is known by the shard that it starts in, and a shard by its hash. So a cache has documents in common with its
views, its sources, its copies, its earlier versions, and the caches that it was merged into.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tokmap.arrays import Bools, Int64s
from tokmap.format.manifest import ShardEntry
from tokmap.readers.view import CacheView

_AT_ONCE = 1 << 20  # documents
_Key = tuple[str, int]  # a shard's hash, and how many equal shards come before it in its stream


class Marks:
    """A bool for each document of a cache's base, which can be set through any cache that has the same shards.

    The base of a view is the whole split or source that it was chosen from. Any other cache is its own base.
    """

    def __init__(self, cache: CacheView) -> None:
        self.in_base = np.zeros(int(cache.base_documents[-1]), bool)
        self._streams = _stream_hashes(cache)
        self._places = defaultdict(list)
        for key, _, documents in _shards(cache):
            self._places[key].append(documents)

    def add(self, cache: CacheView, marks: Bools | None = None) -> None:
        """Mark the documents of a cache for which `marks` is true, or all of them."""
        theirs = _in_base(cache, marks)
        if _stream_hashes(cache) == self._streams:
            self.in_base |= theirs
            return
        for key, _, documents in _shards(cache):
            for ours in self._places.get(key, ()):
                self.in_base[ours] |= theirs[documents]


def shared_tokens(one: CacheView, other: CacheView) -> int:
    """How many tokens both hold. Only for a view does that read anything: the offsets of its documents."""
    if not (one.is_chosen or other.is_chosen):
        ours, theirs = ({key: shard.tokens for key, shard, _ in _shards(cache)} for cache in (one, other))
        return sum(ours[key] for key in ours.keys() & theirs.keys())
    view, other = (one, other) if one.is_chosen else (other, one)
    shared, total = Marks(view), 0
    shared.add(other)
    for documents, numbers in pieces_of(view):
        lengths = np.diff(view.tokens.document_edges(documents.start, documents.stop))
        _, firsts = np.unique(numbers, return_index=True)  # a view may have a document twice, and it counts once
        total += int(lengths[firsts][shared.in_base[numbers[firsts]]].sum())
        shared.in_base[numbers] = False
    return total


def disjoint_groups(views: Sequence[CacheView]) -> dict[str, str]:
    """Sort views of one base into groups, within which no two have a document in common.

    For each view's fingerprint, it gives that of the first view in its group.
    """
    groups: dict[str, str] = {}
    while views:
        is_taken = np.zeros(int(views[0].base_documents[-1]), bool)
        for view in views:
            if not any(is_taken[numbers].any() for _, numbers in pieces_of(view)):
                groups[view.fingerprint] = views[0].fingerprint
                for _, numbers in pieces_of(view):
                    is_taken[numbers] = True
        views = [view for view in views if view.fingerprint not in groups]
    return groups


def origin_hashes(cache: CacheView) -> list[str]:
    """If `merge` wrote any of its sources out from views: the hashes of the shards that those were chosen from."""
    inputs, hashes = list(cache.opened.manifest.merged or []), []
    while inputs:
        merged = inputs.pop()
        inputs += merged.merged
        if merged.split == cache.split:
            hashes += [one for stream in cache.base_streams for one in merged.chosen_from.get(stream.source, ())]
    return sorted(set(hashes))


def hashes_of(cache: CacheView) -> list[str]:
    """The hashes of all the shards of its base."""
    return [shard.hash for stream in cache.base_streams for shard in stream.shards]


def hashes_in_use(cache: CacheView) -> list[str]:
    """The hashes of the shards in which any of its own documents starts."""
    if not cache.is_chosen:
        return hashes_of(cache)
    marks = _in_base(cache, None)
    return [shard.hash for _, shard, documents in _shards(cache) if marks[documents].any()]


def pieces_of(cache: CacheView) -> Iterator[tuple[range, Int64s]]:
    """Its documents, a bounded number at a time, with the numbers that they have in its base."""
    for first in range(0, cache.tokens.num_documents, _AT_ONCE):
        stop = min(first + _AT_ONCE, cache.tokens.num_documents)
        yield range(first, stop), cache.in_base(np.arange(first, stop))


def _in_base(cache: CacheView, marks: Bools | None) -> Bools:
    """Turn a bool for each document of a cache into one for each document of its base. None stands for all true."""
    if not cache.is_chosen:
        return np.ones(cache.tokens.num_documents, bool) if marks is None else marks
    in_base = np.zeros(int(cache.base_documents[-1]), bool)
    for documents, numbers in pieces_of(cache):
        in_base[numbers if marks is None else numbers[marks[documents.start : documents.stop]]] = True
    return in_base


def _shards(cache: CacheView) -> Iterator[tuple[_Key, ShardEntry, slice]]:
    """Each shard of its base, with its key and the documents that start in it."""
    first = 0
    for stream in cache.base_streams:
        times: Counter[str] = Counter()
        for shard in stream.shards:
            yield (shard.hash, times[shard.hash]), shard, slice(first, first + shard.documents)
            times[shard.hash] += 1
            first += shard.documents


def _stream_hashes(cache: CacheView) -> list[list[str]]:
    return [[shard.hash for shard in stream.shards] for stream in cache.base_streams]
