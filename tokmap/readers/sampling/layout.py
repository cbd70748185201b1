"""A layout says where each sample lies, as spans of tokens. It reads nothing, and needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from tokmap.arrays import Int64s, edges, ranges
from tokmap.errors import UsageError
from tokmap.mapped.reader import TokenReader
from tokmap.mapped.runs import joined
from tokmap.order.hashing import Keys
from tokmap.readers.view import CacheView

FILLER = -(2**62)  # the index of a row that only evens out the ranks

Transform = Callable[[Int64s, "np.random.Generator"], Any]


class Spans(Struct):
    """Where the tokens of some rows lie.

    Row `r` is made of the spans `bounds[r]` to `bounds[r + 1] - 1`, in order, and then of padding. In the usual case
    each row is one span of the full width. Then `length` and `bounds` are None.
    """

    start: Int64s
    length: Int64s | None = None
    bounds: Int64s | None = None
    context: Int64s | None = None  # in an evaluation: how many tokens at the start of each row are no targets
    keys: Keys | None = None  # if any row has a transform: the key of each row's generator

    @property
    def rows(self) -> int:
        return len(self.start) if self.bounds is None else len(self.bounds) - 1

    @property
    def firsts(self) -> Int64s:
        """Where each row starts. For a filler row, that is any place."""
        return self.start if self.bounds is None else np.append(self.start, 0)[self.bounds[:-1]]

    def in_full(self, width: int) -> tuple[Int64s, Int64s]:
        """`length` and `bounds`, even in the usual case."""
        if self.length is None or self.bounds is None:
            return np.full(len(self.start), width, np.int64), np.arange(len(self.start) + 1)
        return self.length, self.bounds

    def filled(self, width: int) -> Int64s:
        """The tokens in each row, without its padding."""
        length, bounds = self.in_full(width)
        return np.diff(edges(length)[bounds])

    def part(self, first: int, stop: int) -> "Spans":
        context, keys = (None if array is None else array[first:stop] for array in astuple(self)[3:])
        if self.length is None or self.bounds is None:
            return Spans(self.start[first:stop], None, None, context, keys)
        bounds = self.bounds[first : stop + 1]
        some = slice(bounds[0], bounds[-1])
        return Spans(self.start[some], self.length[some], bounds - bounds[0], context, keys)

    @classmethod
    def interleave(cls, rows: int, width: int, parts: Sequence[tuple[Any, "Spans"]]) -> "Spans":
        """Put each part at the rows given with it. Other rows stay empty."""
        context = _scatter(rows, [(places, part.context) for places, part in parts if part.context is not None])
        keys = _scatter(rows, [(places, part.keys) for places, part in parts if part.keys is not None])
        if all(part.length is None for _, part in parts) and sum(part.rows for _, part in parts) == rows > 0:
            return cls(_scatter(rows, [(places, part.start) for places, part in parts]), None, None, context, keys)
        counts = np.zeros(rows, np.int64)
        for places, part in parts:
            counts[places] = 1 if part.bounds is None else np.diff(part.bounds)
        bounds = edges(counts)
        start, length = np.empty((2, bounds[-1]), np.int64)
        for places, part in parts:
            slots = ranges(bounds[:-1][places], counts[places])
            start[slots], length[slots] = part.start, width if part.length is None else part.length
        return cls(start, length, bounds, context, keys)


def _scatter(rows: int, parts: Sequence[tuple[Any, Any]]) -> Any:
    """A value for each row, which is 0 where no part gives one. None if there are no parts."""
    if not parts:
        return None
    values = np.zeros(rows, parts[0][1].dtype)
    for places, some in parts:
        values[places] = some
    return values


class Layout(ABC):
    """A rule that gives the spans of each of `size` samples, as rows of `width` tokens."""

    caches: Sequence[CacheView]  # spans address the tokens of these, laid end to end
    width: int
    size: int
    shuffled = False  # whether the samples are in a random order as they are
    needs_epoch = False  # whether each epoch is meant to bring other samples

    @abstractmethod
    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        """Where these samples lie. There is one epoch for all, or one for each."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that decides the samples, as JSON values. A saved position is valid while these are equal."""

    def visits(self, index: Int64s) -> int | Int64s:
        """Numbers that tell apart the samples of one epoch which start at the same token, for a transform's keys."""
        return 0

    def for_evaluation(self) -> "Layout":
        """The layout that has every target of the same sources once, in order."""
        raise UsageError(
            "evaluate=True reads whole sources, and a Curriculum or one of its stages holds only parts of them. "
            "Give it a TokMapDataset or a Mixture."
        )

    @property
    def names(self) -> Sequence[str | None]:
        """For each of `caches`, the name that a mixture or curriculum knows it by."""
        return [None] * len(self.caches)

    @property
    def transforms(self) -> Sequence[Transform | None]:
        """For each of `caches`, what its rows go through."""
        return [None] * len(self.caches)

    @cached_property
    def tokens(self) -> TokenReader:
        return joined([cache.tokens for cache in self.caches])

    @cached_property
    def bounds(self) -> Int64s:
        """Where each of `caches` starts among `tokens`."""
        return edges([cache.tokens.num_tokens for cache in self.caches])

    def spans_or_filler(self, index: Int64s, epoch: int) -> Spans:
        real = index != FILLER
        if real.all():
            return self.spans(index, epoch)
        return Spans.interleave(len(index), self.width, [(real, self.spans(index[real], epoch))] if real.any() else [])

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out whatever is cached, so that a dataset pickles to little more than its settings."""
        kind = type(self)
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, None), cached_property)}
