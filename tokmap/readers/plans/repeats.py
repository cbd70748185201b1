"""The notes which say that tokens may repeat after a change of course, and `EarlierSources`, which finds out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tokmap.notes import Note, abbreviated
from tokmap.readers.plans.position import SourceCount
from tokmap.readers.plans.sharing import KnownData, ShardSet
from tokmap.readers.view import CacheView

REPEATS = "repeats"  # the kind of a note that tokens may come again before their pass is over


class _Source(NamedTuple):
    """One entry of `EarlierSources`."""

    number: int  # in the order of `add`
    name: str
    fingerprints: Sequence[str]  # several if it is a mixture


class EarlierSources:
    """The sources that have given tokens, or will have by some stage, with an index of their shards.

    Each has a key of the caller's choice, since one name may have been read in several ways.
    """

    def __init__(self, known: KnownData) -> None:
        self._known = known
        self._sources: dict[str, _Source] = {}
        self._sets_by_shard: dict[str, list[ShardSet]] = defaultdict(list)
        # The keys by their shards, or None if those are not known, and then by their `KnownData.group`.
        self._keys: dict[ShardSet | None, dict[str | None, list[str]]] = defaultdict(dict)
        self._keys_by_data: dict[str, list[str]] = defaultdict(list)

    def __contains__(self, key: str) -> bool:
        return key in self._sources

    def add(self, key: str, name: str, fingerprints: Sequence[str]) -> None:
        if key in self._sources:
            return
        self._sources[key] = _Source(len(self._sources), name, fingerprints)
        for data in fingerprints:
            shards = self._known.shards(data)
            if shards and shards not in self._keys:
                for shard in shards.own | shards.origins:
                    self._sets_by_shard[shard].append(shards)
            self._keys[shards].setdefault(self._known.group(data), []).append(key)
            self._keys_by_data[data].append(key)

    def near(self, caches: Iterable[CacheView]) -> list[str]:
        """The keys of those that may have a document in common with these caches, in the order of `add`."""
        keys = {key for cache in caches for key in self._near(cache.fingerprint)}
        return sorted(keys, key=self._sources.__getitem__)

    def _near(self, data: str) -> Iterator[str]:
        ours, our_group = self._known.shards(data), self._known.group(data)
        hashes = ours.own | ours.origins if ours else ()
        for shards in {None, *(shards for shard in hashes for shards in self._sets_by_shard.get(shard, ()))}:
            for group, keys in self._keys.get(shards, {}).items():
                if group is None or group != our_group:
                    yield from keys
        yield from self._keys_by_data.get(data, ())

    def notes_on_shards(self, name: str, caches: Sequence[CacheView], keys: list[str], is_fresh: bool) -> list[Note]:
        """Notes for a source with these caches, unless it certainly shares no stored token with those under `keys`."""
        sure: dict[str, None] = {}  # names, each once and in order
        unsure: dict[str, None] = {}
        for source in map(self._sources.__getitem__, keys):
            answers = {self._known.shares(cache, data) for cache in caches for data in source.fingerprints}
            if True in answers:
                sure[source.name] = None
            elif None in answers:
                unsure[source.name] = None
        subject, texts = f"{name} starts a fresh pass, and" if is_fresh else name, []
        if name in sure:
            del sure[name]
            texts.append(f"{subject} is cut in another way than before, so what it has given may repeat")
        if sure:
            texts.append(f"{subject} shares tokens with {abbreviated([*sure])}, so what came from there may repeat")
        if unsure:
            texts.append(
                f"{name} may repeat what came from {abbreviated([*unsure])}, since the state does not say which "
                "documents were read there. That can be checked if the plan still lists that data, even unused"
            )
        return [Note(REPEATS, text) for text in texts]

    def notes_on_copies(self, name: str, caches: Sequence[CacheView], keys: list[str]) -> list[Note]:
        """A note if a source with these caches may hold the same documents as those under `keys`, in other shards."""
        names = {
            source.name: None
            for source in map(self._sources.__getitem__, keys)
            if any(self._known.may_be_copies(cache, data) for cache in caches for data in source.fingerprints)
        }
        text = (
            f"{name} may repeat what came from {abbreviated([*names])}. Their documents have a common origin, but "
            "merge has written some to new shards, where they cannot be compared"
        )
        return [Note(REPEATS, text)] if names else []


def fresh_pass(name: str, count: SourceCount, cause: str) -> Note:
    """The note for a source that cannot finish the pass which it has begun."""
    text = (
        f"{name} starts a fresh pass, since {cause}, so the {count.tokens:,} tokens that it has given may repeat "
        "before the others have come"
    )
    return Note(REPEATS, text)
