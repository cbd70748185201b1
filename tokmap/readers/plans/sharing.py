"""Whether two sources hold the same tokens. That is worked out from their shards and documents, never from names.

A document is known by the shard that it starts in, and a shard by its hash. So a cache shares tokens with its views,
its sources, its copies, its earlier versions, and the caches that it was merged into.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Bools, Int64s
from tokmap.format.manifest import ShardEntry
from tokmap.notes import Note
from tokmap.readers.view import CacheView

REPEATS = "repeats"  # the kind of a note that tokens may come again before their pass is over
_DIGITS = 10  # of a shard's hash in a state. A chance match costs a needless warning, and no more.
_AT_ONCE = 1 << 20  # documents
_MOST_NAMED = 3


class Giver(NamedTuple):
    """A source that has given tokens, or will have by some stage."""

    name: str
    data: tuple[str, ...]  # fingerprints


def shard_records(caches: Iterable[CacheView]) -> dict[str, str]:
    """What a state keeps, so that a later plan can tell what it shares with caches that it no longer has.

    A value is the starts of some shards' hashes, end to end. Its key lists the fingerprints that draw on those shards.
    """
    users = defaultdict(list)
    for data, cache in {cache.fingerprint: cache for cache in caches}.items():
        users["".join(shard.hash[:_DIGITS] for shard in _shards(cache).values())].append(data)
    return {" ".join(fingerprints): shards for shards, fingerprints in users.items()}


class KnownData:
    """What a plan can find out about the fingerprints in a state."""

    def __init__(self, caches: Sequence[CacheView], records: Mapping[str, str]) -> None:
        self._caches = {cache.fingerprint: cache for cache in caches}
        self._records = {data: shards for key, shards in records.items() for data in key.split()}
        self._hashes: dict[str, set[str]] = {}
        self._shared: dict[frozenset[str], int] = {}

    def cache(self, data: str) -> CacheView | None:
        """The data itself, if the plan has it, or if it is a whole split or source of a cache that the plan has."""
        return self._caches.get(data) or self._neighbours.get(data)

    def shares(self, cache: CacheView, data: str) -> bool | None:
        """Whether one of the plan's caches holds any of this data's tokens. None if that cannot be told."""
        ours = self._hashes_of(cache.fingerprint)
        if data in self._records and ours.isdisjoint(self._hashes_of(data)):
            return False
        if other := self.cache(data):
            return data == cache.fingerprint or self.shared_tokens(cache, other) > 0
        return False if data in self._records and _hashes_in_use(cache).isdisjoint(self._hashes_of(data)) else None

    def shared_tokens(self, one: CacheView, other: CacheView) -> int:
        """How many tokens two of the known caches both hold."""
        if self._hashes_of(one.fingerprint).isdisjoint(self._hashes_of(other.fingerprint)):
            return 0
        if (pair := frozenset([one.fingerprint, other.fingerprint])) not in self._shared:
            self._shared[pair] = shared_tokens(one, other)
        return self._shared[pair]

    def repeats(self, name: str, caches: Sequence[CacheView], givers: Iterable[Giver], is_fresh: bool) -> list[Note]:
        """A note, unless it is certain that a source with these caches holds none of the givers' tokens."""
        sure: dict[str, None] = {}  # names, each once and in order
        unsure: dict[str, None] = {}
        for giver in givers:
            answers = {self.shares(cache, data) for cache in caches for data in giver.data}
            if True in answers:
                sure[giver.name] = None
            elif None in answers:
                unsure[giver.name] = None
        subject, texts = f"{name} starts a fresh pass, and" if is_fresh else name, []
        if name in sure:
            del sure[name]
            texts.append(f"{subject} is cut in another way than before, so what it has given may repeat")
        if sure:
            texts.append(f"{subject} shares tokens with {_listed(sure)}, so what came from there may repeat")
        if unsure:
            texts.append(
                f"{name} may repeat what came from {_listed(unsure)}, since the state does not say which documents "
                "were read there. That can be checked if the plan still lists that data, even unused"
            )
        return [Note(REPEATS, text) for text in texts]

    def _hashes_of(self, data: str) -> set[str]:
        if data not in self._hashes:
            if (text := self._records.get(data)) is not None:
                self._hashes[data] = {text[at : at + _DIGITS] for at in range(0, len(text), _DIGITS)}
            else:
                cache = self._caches.get(data) or self._neighbours[data]
                self._hashes[data] = {shard.hash[:_DIGITS] for shard in _shards(cache).values()}
        return self._hashes[data]

    @cached_property
    def _neighbours(self) -> dict[str, CacheView]:
        found = []
        places = {(cache.path, cache.version): cache for cache in self._caches.values()}.values()
        for opened in (cache.opened.at_version(at) for cache in places for at in range(1, cache.version + 1)):
            found += [CacheView(opened, split, None) for split in opened.manifest.splits()]
            found += [CacheView(opened, stream.split, stream.source) for stream in opened.manifest.streams]
        return {cache.fingerprint: cache for cache in found}


def shared_tokens(one: CacheView, other: CacheView) -> int:
    """How many tokens both hold. Only for a view does that read anything: the offsets of its documents."""
    if not (one.is_chosen or other.is_chosen):
        theirs = _shards(other)
        return sum(shard.tokens for key, shard in _shards(one).items() if key in theirs)
    one, other = (one, other) if one.is_chosen else (other, one)
    shared = carried_over(documents_of(other), other, one)
    total = 0
    for documents, in_base in pieces_of(one):
        lengths = np.diff(one.tokens.document_edges(documents.start, documents.stop))
        _, firsts = np.unique(in_base, return_index=True)  # a view may have a document twice
        total += int(lengths[firsts][shared[in_base[firsts]]].sum())
        shared[in_base] = False
    return total


def documents_of(cache: CacheView) -> Bools:
    """For each document of its base, whether it has that one."""
    marks = np.full(int(cache.base_documents[-1]), not cache.is_chosen)
    for _, in_base in pieces_of(cache) if cache.is_chosen else ():
        marks[in_base] = True
    return marks


def pieces_of(cache: CacheView) -> Iterator[tuple[range, Int64s]]:
    """Its documents, a bounded number at a time, with the numbers that they have in its base."""
    for first in range(0, cache.tokens.num_documents, _AT_ONCE):
        stop = min(first + _AT_ONCE, cache.tokens.num_documents)
        yield range(first, stop), cache.in_base(np.arange(first, stop))


def carried_over(marks: Bools, source: CacheView, target: CacheView) -> Bools:
    """From a bool for each document of one base, those for another's. A document that the first lacks is false."""
    if _stream_hashes(source) == _stream_hashes(target):
        return marks
    places = defaultdict(list)
    for key, _, documents in _documents_by_shard(source):
        places[key].append(documents)
    carried = np.zeros(int(target.base_documents[-1]), bool)
    for key, _, documents in _documents_by_shard(target):
        for there in places.get(key, ()):
            carried[documents] |= marks[there]
    return carried


def _documents_by_shard(cache: CacheView) -> Iterator[tuple[tuple[str, int], ShardEntry, slice]]:
    """Each shard of its base, with its key and the documents that start in it.

    A stream may have equal shards. So a key is a hash, and how often that has come before in the stream.
    """
    first = 0
    for stream in cache.base_streams:
        times: Counter[str] = Counter()
        for shard in stream.shards:
            yield (shard.hash, times[shard.hash]), shard, slice(first, first + shard.documents)
            times[shard.hash] += 1
            first += shard.documents


def _shards(cache: CacheView) -> dict[tuple[str, int], ShardEntry]:
    return {key: shard for key, shard, _ in _documents_by_shard(cache)}


def _stream_hashes(cache: CacheView) -> list[list[str]]:
    return [[shard.hash for shard in stream.shards] for stream in cache.base_streams]


def _hashes_in_use(cache: CacheView) -> set[str]:
    """The shards in which any of its own documents starts."""
    marks = documents_of(cache) if cache.is_chosen else None
    shards = _documents_by_shard(cache)
    return {shard.hash[:_DIGITS] for _, shard, documents in shards if marks is None or marks[documents].any()}


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MOST_NAMED:,} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + more
