"""`CacheView`: the part of a cache that was opened or chosen, as the rest of tokmap sees it."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from tokmap.arguments import is_url
from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.format.manifest import Stream
from tokmap.mapped.indexes.index import is_large
from tokmap.mapped.reader import TokenReader
from tokmap.mapped.run_index import Runs, fingerprint_of
from tokmap.mapped.runs import ChosenTokens
from tokmap.mapped.tokens import ShardedTokens
from tokmap.mapped.view_index import (
    Choice,
    Choose,
    Recipe,
    ViewIndex,
    chosen_index,
    given_runs,
    has_changed,
    runs_of_source,
    unpickled_index,
)
from tokmap.readers.text import KeptTokenizer, kept_tokenizer
from tokmap.storage.base import require_room
from tokmap.storage.opening import Opened, open_cache

FROM_THE_INDEX = {"_source": "string", "_document": "int64", "_tokens": "int64"}  # the columns that every cache has


class CacheView:
    """One split, with all its sources end to end or with one. A `TokMap` is its public face.

    Given an `index` of runs, it has only those documents of its base, which is the same view without them. The runs go
    source by source, and none crosses from one source into the next. Its `streams` then give counts, but no shards.
    """

    def __init__(
        self, opened: Opened, split: str, source: str | None, index: ViewIndex | None = None, first_document: int = 0
    ) -> None:
        """`first_document` is the number by which the user knows the base's first document."""
        self.opened, self.split, self.source, self.first_document = opened, split, source, first_document
        self.path = opened.store.place
        self.tokenizer = opened.manifest.tokenizer
        self.streams = self.base_streams = opened.manifest.select(self.path, split, source)
        self.base_documents = edges([stream.documents for stream in self.streams])  # where each source starts
        shards = [shard for stream in self.streams for shard in stream.shards]
        self.stored = ShardedTokens.of(opened.store, shards, self.tokenizer.dtype)  # the tokens of its base
        self.tokens: TokenReader = self.stored
        self.index = index
        self.is_chosen = index is not None  # even if the choice was all of them
        self.choices: tuple[str, ...] = ()  # how they were chosen, in words, for `merge` to record
        if index is not None and not self._is_whole(index):
            self.tokens, self.streams = self._narrowed(index)
        self.bounds = edges([stream.tokens for stream in self.streams])  # where each source starts among the tokens

    def _narrowed(self, index: ViewIndex) -> tuple[ChosenTokens, list[Stream]]:
        """A reader of the index's documents, and how many of them and of their tokens each source has."""
        first_runs = index.first_runs(self.base_documents)
        starts, documents = index.bounds[first_runs].tolist(), np.diff(index.documents[first_runs]).tolist()
        streams, maskable = [], []
        for stream, tokens, count in zip(self.base_streams, map(range, starts, starts[1:]), documents, strict=True):
            streams.append(replace(stream, tokens=len(tokens), documents=count, skipped={}, shards=[]))
            if stream.trained < stream.tokens:
                maskable.append(tokens)
        return ChosenTokens(self.stored, index, maskable), [stream for stream in streams if stream.documents] or streams

    @cached_property
    def version(self) -> int:
        return self.opened.manifest.last_version

    def chosen_by(self, earlier: "CacheView", choice: str) -> "CacheView":
        """Note that this new view was made from `earlier` in this way."""
        self.choices = (*earlier.choices, choice)
        return self

    @property
    def is_partial(self) -> bool:
        """Whether the view leaves out, repeats or reorders any of its base's documents."""
        return self.tokens is not self.stored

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
        """A view of the same base that has the documents in these runs."""
        firsts, counts = (numbers.astype(np.min_scalar_type(numbers.max(initial=0))) for numbers in runs)
        choice, base = Choice(partial(given_runs, firsts, counts), int(runs.counts.sum())), self.with_index(None)
        named = partial(fingerprint_of, "", [firsts], [counts])
        return self.with_index(chosen_index(base, base, choice, named, is_large(len(firsts))))

    def chosen(self, runs: Choose, inputs: Callable[[], object], is_stored: bool) -> "CacheView":
        """A view of the documents that `runs` picks from this one.

        `inputs` gives all else that the choice depends on, such as a condition's columns. It names a stored index.
        """
        return self.with_index(chosen_index(self, self, Choice(runs, self.tokens.num_documents), inputs, is_stored))

    def with_index(self, index: ViewIndex | None) -> "CacheView":
        return CacheView(self.opened, self.split, self.source, index, self.first_document)

    def whole_source(self, source: str) -> "CacheView":
        """A view of all the documents of one source, chosen or not."""
        first = self.first_document + int(self.base_documents[self._place_of(source)])
        return CacheView(self.opened, self.split, source, None, first)

    def only(self, source: str) -> "CacheView":
        """A view of those of its documents that belong to one source."""
        whole, number = self.whole_source(source), self._place_of(source)
        if self.index is None:
            return whole
        index, choice = self.index, Choice(partial(runs_of_source, number), self.tokens.num_documents)
        if len(self.base_streams) > 1:
            index = chosen_index(whole, self, choice, lambda: number, is_stored=bool(index.recipe))
        narrowed = whole.with_index(index)
        narrowed.choices = self.choices
        return narrowed

    def has_mask_in(self, source: str) -> bool:
        """Whether any of its tokens in this source is not trained."""
        # The first test reads only the manifest. The second may have to make an index.
        return self.whole_source(source).tokens.has_mask and self.only(source).tokens.has_mask

    def _place_of(self, source: str) -> int:
        self.opened.manifest.select(self.path, self.split, source)  # refuses a name that the split lacks
        return [stream.source for stream in self.base_streams].index(source)

    def _is_whole(self, index: ViewIndex) -> bool:
        whole = self._whole_sources()
        return len(index) == len(whole.firsts) and all(map(np.array_equal, index.runs(), whole))

    def _whole_sources(self) -> Runs:
        counts = np.diff(self.base_documents)
        return Runs(self.base_documents[:-1][counts > 0], counts[counts > 0])

    @cached_property
    def base_fingerprint(self) -> str:
        hashes = [[shard.hash for shard in stream.shards] for stream in self.base_streams]
        return xxh3_64_hexdigest("/".join(map("".join, hashes)).encode())

    @property
    def fingerprint(self) -> str:
        """A hash that stands for the view's tokens, wherever the cache is and whatever else it holds."""
        return self.index.fingerprint if self.index is not None and self.is_partial else self.base_fingerprint

    @property
    def kept(self) -> KeptTokenizer:
        return kept_tokenizer(self.opened)

    def reference(self, read: str | None = None) -> tuple[Any, ...]:
        """The arguments with which `reopen` opens this view again. `read` replaces its own way of reading.

        The last ones are left out if they are at their defaults, so that earlier releases can read the pickle.
        """
        store, runs = self.opened.store, None
        if self.index is not None:
            is_by_recipe = self.index.recipe and self.is_partial and is_large(self.tokens.num_documents)
            runs = self.index.recipe if is_by_recipe else tuple(self.index.runs())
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

    def opener(self) -> Callable[[], "CacheView"]:
        """A function that opens this view again. Unpickling it opens nothing."""
        return partial(reopen, *self.reference())

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, self.reference()


def reopen(
    location: str,
    split: str,
    source: str | None,
    fingerprint: str,
    runs: tuple[Int64s, Int64s] | Recipe | None = None,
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
        if isinstance(runs, Recipe):
            if view.fingerprint == runs.base:
                view = view.with_index(unpickled_index(view, runs, fingerprint))
        elif runs is not None and (runs[0] + runs[1]).max(initial=0) <= view.tokens.num_documents:
            view = view.with_runs(Runs(*runs))
        if view.fingerprint == fingerprint:
            return view
    raise has_changed(location)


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
