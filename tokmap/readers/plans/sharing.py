"""Whether a source may repeat what others have given. That is worked out from the data, never from names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from tokmap.notes import Note
from tokmap.readers.plans.shards import hashes_in_use, hashes_of, shared_tokens
from tokmap.readers.view import CacheView

REPEATS = "repeats"  # the kind of a note that tokens may come again before their pass is over
_DIGITS = 10  # of a shard's hash in a state. A chance match costs a needless warning, and no more.
_MOST_NAMED = 3


def shard_records(caches: Iterable[CacheView]) -> dict[str, str]:
    """What a state keeps, so that a later plan can tell what it shares with caches that it no longer has.

    A value is the starts of some shards' hashes, end to end. Its key lists the fingerprints that draw on those shards.
    """
    users = defaultdict(list)
    for data, cache in {cache.fingerprint: cache for cache in caches}.items():
        users["".join(_short(hashes_of(cache)))].append(data)
    return {" ".join(fingerprints): shards for shards, fingerprints in users.items()}


class KnownData:
    """What a plan can find out about the fingerprints in a state."""

    def __init__(self, caches: Sequence[CacheView], records: Mapping[str, str]) -> None:
        self._caches = {cache.fingerprint: cache for cache in caches}
        self._records = {data: shards for key, shards in records.items() for data in key.split()}
        self._hashes: dict[str, set[str] | None] = {}
        self._shared: dict[frozenset[str], int] = {}

    def cache(self, data: str) -> CacheView | None:
        """The data itself, if the plan has it, or if it is a whole split or source of a cache that the plan has."""
        return self._caches.get(data) or self._neighbours.get(data)

    def hashes(self, data: str) -> set[str] | None:
        """The starts of the hashes of the shards that this data draws on, or None if they are not known."""
        if data not in self._hashes:
            if (text := self._records.get(data)) is not None:
                self._hashes[data] = {text[at : at + _DIGITS] for at in range(0, len(text), _DIGITS)}
            else:
                cache = self.cache(data)
                self._hashes[data] = set(_short(hashes_of(cache))) if cache else None
        return self._hashes[data]

    def shares(self, cache: CacheView, data: str) -> bool | None:
        """Whether one of the plan's caches holds any of this data's tokens. None if that cannot be told."""
        if (theirs := self.hashes(data)) is None:
            return None
        if theirs.isdisjoint(self.hashes(cache.fingerprint) or ()):
            return False
        if (other := self.cache(data)) is None:  # it may be a view, whose documents a state does not list
            return False if theirs.isdisjoint(_short(hashes_in_use(cache))) else None
        is_plain = data == cache.fingerprint or not (cache.is_chosen or other.is_chosen)
        return is_plain or self.shared_tokens(cache, other) > 0

    def shared_tokens(self, one: CacheView, other: CacheView) -> int:
        """How many tokens two of the known caches both hold."""
        if (pair := frozenset([one.fingerprint, other.fingerprint])) not in self._shared:
            self._shared[pair] = shared_tokens(one, other)
        return self._shared[pair]

    @cached_property
    def _neighbours(self) -> dict[str, CacheView]:
        found = []
        places = {(cache.path, cache.version): cache for cache in self._caches.values()}.values()
        for opened in (cache.opened.at_version(at) for cache in places for at in range(1, cache.version + 1)):
            found += [CacheView(opened, split, None) for split in opened.manifest.splits()]
            found += [CacheView(opened, stream.split, stream.source) for stream in opened.manifest.streams]
        return {cache.fingerprint: cache for cache in found}


class Givers:
    """Sources that have given tokens, or will have by some stage. Their shards find them quickly among thousands."""

    def __init__(self, known: KnownData) -> None:
        self._known = known
        self._givers: dict[str, tuple[int, str, Sequence[str]]] = {}  # by key: its number, name and fingerprints
        self._by_shard: dict[str | None, list[str]] = defaultdict(list)  # None has those whose shards are not known

    def __contains__(self, key: str) -> bool:
        return key in self._givers

    def add(self, key: str, name: str, fingerprints: Sequence[str]) -> None:
        if key not in self._givers:
            self._givers[key] = len(self._givers), name, fingerprints
            for hashes in map(self._known.hashes, fingerprints):
                for shard in [None] if hashes is None else hashes:
                    self._by_shard[shard].append(key)

    def near(self, caches: Iterable[CacheView]) -> list[str]:
        """The keys of those that may have a shard in common with these caches, in the order of `add`."""
        shards = [None, *(shard for cache in caches for shard in self._known.hashes(cache.fingerprint) or ())]
        return sorted({key for shard in shards for key in self._by_shard.get(shard, ())}, key=self._givers.__getitem__)

    def notes(self, name: str, caches: Sequence[CacheView], keys: Iterable[str], is_fresh: bool) -> list[Note]:
        """Warnings for a source with these caches, unless it certainly holds none of these givers' tokens."""
        sure: dict[str, None] = {}  # names, each once and in order
        unsure: dict[str, None] = {}
        for _, giver, fingerprints in map(self._givers.__getitem__, keys):
            answers = {self._known.shares(cache, data) for cache in caches for data in fingerprints}
            if True in answers:
                sure[giver] = None
            elif None in answers:
                unsure[giver] = None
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


def _short(hashes: Iterable[str]) -> list[str]:
    return [one[:_DIGITS] for one in hashes]


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MOST_NAMED:,} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + more
