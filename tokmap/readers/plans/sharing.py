"""`KnownData`: which data holds the same tokens. That is worked out from shards and documents, never from names.

Throughout this package, `data` is the fingerprint of a cache or a view, which is how a state names it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from tokmap.readers.plans.shards import disjoint_groups, hashes_in_use, hashes_of, origin_hashes, shared_tokens
from tokmap.readers.view import CacheView

_DIGITS = 10  # of a shard's hash in a state. A chance match costs a needless warning, and no more.
_FEW_VIEWS = 4  # of one cache, which are compared pair by pair


class ShardSet(NamedTuple):
    """The shards that some data draws on, each by the start of its hash."""

    own: frozenset[str]
    origins: frozenset[str]  # if `merge` wrote it out from views: the shards of those

    @classmethod
    def parse(cls, record: str) -> Self:
        own, _, origins = record.partition(" ")
        return cls(_split(own), _split(origins))


def shard_record(cache: CacheView) -> str:
    """A cache's `ShardSet` as a state stores it: its own hashes end to end, and then a space and any origins."""
    return f"{_joined(hashes_of(cache))} {_joined(origin_hashes(cache))}".rstrip()


def shard_records(caches: Iterable[CacheView]) -> dict[str, str]:
    """What a state keeps, so that a later plan can tell what it shares with caches that it no longer has.

    The views of one cache have the same record. It is stored once, under all their fingerprints.
    """
    users = defaultdict(list)
    for data, cache in {cache.fingerprint: cache for cache in caches}.items():
        users[shard_record(cache)].append(data)
    return {" ".join(fingerprints): record for record, fingerprints in users.items()}


class KnownData:
    """What can be found out about fingerprints, from a plan's caches and a state's records of shards."""

    def __init__(self, caches: Sequence[CacheView], records: Mapping[str, str]) -> None:
        self._caches = {cache.fingerprint: cache for cache in caches}
        self._records = {data: record for key, record in records.items() for data in key.split()}
        self._parsed: dict[str, ShardSet] = {}  # by record
        self._shared: dict[frozenset[str], int] = {}  # tokens, by a pair of fingerprints
        self._groups: dict[str, dict[str, str]] = {}  # by base: the `disjoint_groups` of its views

    def cache(self, data: str) -> CacheView | None:
        """The data itself, if the plan has it, or if it is a whole split or source of a cache that the plan has."""
        return self._caches.get(data) or self._splits_and_sources.get(data)

    def shards(self, data: str) -> ShardSet | None:
        """The shards that this data draws on, or None if they are not known."""
        if data not in self._records:
            if (cache := self.cache(data)) is None:
                return None
            self._records[data] = shard_record(cache)
        record = self._records[data]
        if record not in self._parsed:
            self._parsed[record] = ShardSet.parse(record)
        return self._parsed[record]

    def shares(self, cache: CacheView, data: str) -> bool | None:
        """Whether one of the plan's caches has stored tokens in common with this data. None if that cannot be told."""
        ours, theirs = self.shards(cache.fingerprint), self.shards(data)
        if ours is None or theirs is None:
            return None
        if theirs.own.isdisjoint(ours.own):
            return False
        if (other := self.cache(data)) is None:  # it may be a view, whose documents a state does not list
            return False if theirs.own.isdisjoint(_split(_joined(hashes_in_use(cache)))) else None
        if data == cache.fingerprint or not (cache.is_chosen or other.is_chosen):
            return True
        return self.shared_tokens(cache, other) > 0

    def may_be_copies(self, cache: CacheView, data: str) -> bool:
        """Whether one of the two was written out from a view of the other, or both from views of the same shards."""
        ours, theirs = self.shards(cache.fingerprint), self.shards(data)
        if ours is None or theirs is None:
            return False
        if ours.origins & theirs.own or ours.own & theirs.origins:
            return True
        return bool(ours.origins & theirs.origins) and ours.own.isdisjoint(theirs.own)  # else they are one cache

    def shared_tokens(self, one: CacheView, other: CacheView) -> int:
        """How many tokens two of the known caches both hold."""
        pair, group = frozenset([one.fingerprint, other.fingerprint]), self.group(one.fingerprint)
        if len(pair) == 2 and group and group == self.group(other.fingerprint):
            return 0
        if pair not in self._shared:
            self._shared[pair] = shared_tokens(one, other)
        return self._shared[pair]

    def group(self, data: str) -> str | None:
        """The name of a group of the plan's views that have no document in common, if this data is one of them.

        Hundreds of views of a cache, such as one for each topic, would take hours to compare pair by pair.
        """
        if (cache := self._caches.get(data)) is None or not cache.is_partial:
            return None
        base = cache.base_fingerprint
        if base not in self._groups:
            views = [one for one in self._caches.values() if one.is_partial and one.base_fingerprint == base]
            self._groups[base] = disjoint_groups(views) if len(views) > _FEW_VIEWS else {}
        return self._groups[base].get(data)

    @cached_property
    def _splits_and_sources(self) -> dict[str, CacheView]:
        """By fingerprint, every whole split and source of the plan's caches, at each of their versions."""
        found = []
        for cache in {(cache.path, cache.version): cache for cache in self._caches.values()}.values():
            for opened in map(cache.opened.at_version, range(1, cache.version + 1)):
                found += [CacheView(opened, split, None) for split in opened.manifest.splits()]
                found += [CacheView(opened, stream.split, stream.source) for stream in opened.manifest.streams]
        return {cache.fingerprint: cache for cache in found}


def _joined(hashes: Iterable[str]) -> str:
    return "".join(one[:_DIGITS] for one in hashes)


def _split(text: str) -> frozenset[str]:
    return frozenset(text[at : at + _DIGITS] for at in range(0, len(text), _DIGITS))
