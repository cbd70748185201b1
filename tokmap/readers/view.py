"""`CacheView`: the part of a cache that was opened or chosen, as the rest of tokmap sees it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64, xxh3_64_hexdigest

from tokmap.arguments import is_url
from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.mapped.reader import TokenReader
from tokmap.mapped.runs import ChosenTokens, Runs
from tokmap.mapped.tokens import ShardedTokens
from tokmap.readers.text import KeptTokenizer, kept_tokenizer
from tokmap.storage.base import require_room
from tokmap.storage.opening import Opened, open_cache

FROM_THE_INDEX = {"_source": "string", "_document": "int64", "_tokens": "int64"}  # the columns that every cache has


class CacheView:
    """One split, with all its sources end to end or with one. A `TokMap` is its public face.

    Given `runs`, it has only those documents of its base, which is the same view without them. The runs go source
    by source, and none crosses from one source into the next. Its `streams` then give counts, but no shards.
    """

    def __init__(
        self, opened: Opened, split: str, source: str | None, runs: Runs | None = None, first_document: int = 0
    ) -> None:
        """`first_document` is the number by which the user knows the base's first document."""
        self.opened, self.split, self.source, self.first_document = opened, split, source, first_document
        self.path = opened.store.place
        self.tokenizer = opened.manifest.tokenizer
        self.streams = self.base_streams = opened.manifest.select(self.path, split, source)
        self.base_documents = edges([stream.documents for stream in self.streams])  # where each source starts
        stored = ShardedTokens.of(opened.store, [s for one in self.streams for s in one.shards], self.tokenizer.dtype)
        self.tokens: TokenReader = stored
        self.is_chosen = runs is not None  # even if the choice was all of them
        self.choices: tuple[str, ...] = ()  # how they were chosen, in words, for `merge` to record
        if runs is not None and not all(map(np.array_equal, runs, self._whole_sources())):
            self.tokens = ChosenTokens(stored, runs)
            documents = edges(runs.counts)[self._first_runs(runs)]
            counts = zip(self.streams, np.diff(self.tokens.starts_of(documents)), np.diff(documents), strict=True)
            streams = [replace(one, tokens=int(t), documents=int(d), skipped={}, shards=[]) for one, t, d in counts]
            self.streams = [stream for stream in streams if stream.documents] or streams
        self.bounds = edges([stream.tokens for stream in self.streams])  # where each source starts among the tokens

    @cached_property
    def version(self) -> int:
        return self.opened.manifest.last_version

    def chosen_by(self, earlier: "CacheView", choice: str) -> "CacheView":
        """Note that this new view was made from `earlier` in this way."""
        self.choices = (*earlier.choices, choice)
        return self

    @property
    def runs(self) -> Runs | None:
        """None if it has all of its base, in order."""
        return self.tokens.runs if isinstance(self.tokens, ChosenTokens) else None

    def in_base(self, documents: Int64s) -> Int64s:
        """The numbers that these documents have in its base."""
        return self.tokens.base_documents(documents) if isinstance(self.tokens, ChosenTokens) else documents

    def base_spans(self, start: int, length: int) -> list[tuple[int, int]]:
        """Where in its base a span's tokens lie."""
        if not isinstance(self.tokens, ChosenTokens):
            return [(start, length)]
        starts, lengths, _ = self.tokens.base_spans(*np.array([[start], [length], [0]]))
        return list(zip(starts.tolist(), lengths.tolist(), strict=True))

    def base_sources(self, documents: Int64s) -> Int64s:
        """For documents of its base, the place of each one's source among `base_streams`."""
        return self.base_documents[1:-1].searchsorted(documents, "right")

    def with_runs(self, runs: Runs) -> "CacheView":
        """Other documents of the same base."""
        return CacheView(self.opened, self.split, self.source, runs, self.first_document)

    def whole_source(self, source: str) -> "CacheView":
        """One source of its base."""
        first = self.first_document + int(self.base_documents[self._place_of(source)])
        return CacheView(self.opened, self.split, source, None, first)

    def only(self, source: str) -> "CacheView":
        """What it has of one source."""
        if not self.is_chosen:
            return self.whole_source(source)
        number, runs = self._place_of(source), self._all_runs()
        some, first = slice(*self._first_runs(runs)[number : number + 2]), self.base_documents[number]
        narrowed = self.whole_source(source).with_runs(Runs(runs.firsts[some] - first, runs.counts[some]))
        narrowed.choices = self.choices
        return narrowed

    def _place_of(self, source: str) -> int:
        self.opened.manifest.select(self.path, self.split, source)  # refuses a name that the split lacks
        return [stream.source for stream in self.base_streams].index(source)

    def _all_runs(self) -> Runs:
        return self.runs or self._whole_sources()

    def _whole_sources(self) -> Runs:
        counts = np.diff(self.base_documents)
        return Runs(self.base_documents[:-1][counts > 0], counts[counts > 0])

    def _first_runs(self, runs: Runs) -> Int64s:
        """The first run of each source of the base, followed by the number of runs."""
        return self.base_sources(runs.firsts).searchsorted(np.arange(len(self.base_documents)))

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the tokens, wherever the cache is and whatever else it holds."""
        hashes = [[shard.hash for shard in stream.shards] for stream in self.base_streams]
        base, runs = xxh3_64_hexdigest("/".join(map("".join, hashes)).encode()), self.runs
        if runs is None:
            return base
        digest = xxh3_64(base.encode())
        for numbers in runs:
            digest.update(numbers.astype("<i8").data)
        return digest.hexdigest()

    @property
    def kept(self) -> KeptTokenizer:
        return kept_tokenizer(self.opened)

    def reference(self, read: str | None = None) -> tuple[Any, ...]:
        """What `reopen` needs, without the last arguments if they are at their defaults. `read` replaces its own."""
        store, runs = self.opened.store, tuple(self._all_runs()) if self.is_chosen else None
        read = read or (None if store.read_mode == "auto" else store.read_mode)
        reference = (
            store.location,
            self.split,
            self.source,
            self.fingerprint,
            runs,
            self.first_document,
            read,
            self.version,
        )
        return reference[: 8 if self.version > 1 else 7 if read else 6 if runs or self.first_document else 4]

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, self.reference()


def reopen(
    location: str,
    split: str,
    source: str | None,
    fingerprint: str,
    runs: tuple[Int64s, Int64s] | None = None,
    first_document: int = 0,
    read: str | None = None,
    version: int = 1,
) -> CacheView:
    """The view that a pickle stands for. One of an earlier release has no version, so its fingerprint finds it."""
    opened = open_cache(location, read)
    for candidate in dict.fromkeys([version, *range(1, opened.manifest.last_version + 1)]):
        try:
            view = CacheView(opened.at_version(candidate), split, source, None, first_document)
        except TokMapError:  # there is no such version, or it has no such split or source
            continue
        if runs is not None and (runs[0] + runs[1]).max(initial=0) <= view.tokens.num_documents:
            view = view.with_runs(Runs(*runs))
        if view.fingerprint == fingerprint:
            return view
    raise TokMapError(f"{location}: has changed since it was opened. Open it again to read the new data.")


def check_boundaries(cache: CacheView, purpose: str) -> None:
    for stream in cache.streams:
        if stream.boundaries == "none":
            raise TokMapError(
                f"{cache.path}: {purpose} needs document boundaries, and source {stream.source!r} has none. "
                "Convert it again with eos= or bos=."
            )


def check_room(views: Iterable[CacheView]) -> None:
    """Find out before training starts whether the shards of remote caches would fit on this machine."""
    require_room(shard for view in views if is_url(view.opened.store.location) for shard in view.tokens.shards)
