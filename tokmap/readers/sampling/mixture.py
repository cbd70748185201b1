"""Layouts made of other layouts: in fixed proportions, or one after another."""

from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.order.blend import Blend
from tokmap.order.hashing import child_keys, root_key
from tokmap.order.permutation import permute
from tokmap.readers.sampling.layout import Layout, Spans, Transform


class Joined(Layout):
    """Named parts, whose caches are laid end to end."""

    def __init__(self, parts: Mapping[str, Layout], size: int) -> None:
        self.parts, self.size = dict(parts), size
        self.width = next(iter(parts.values())).width
        self.caches = [cache for part in parts.values() for cache in part.caches]
        self._offsets = edges([part.bounds[-1] for part in parts.values()])

    @property
    def names(self) -> list[str]:
        return [name for name, part in self.parts.items() for _ in part.caches]

    @property
    def transforms(self) -> list[Transform | None]:
        return [transform for part in self.parts.values() for transform in part.transforms]

    def for_evaluation(self) -> Layout:
        return InTurn({name: part.for_evaluation() for name, part in self.parts.items()})

    def _join(self, sources: Int64s, index: Int64s, epoch: int | Int64s) -> Spans:
        pieces = []
        for source, part in enumerate(self.parts.values()):
            rows = np.flatnonzero(sources == source)
            if len(rows):
                spans = part.spans(index[rows], epoch if isinstance(epoch, int) else epoch[rows])
                pieces.append((rows, replace(spans, start=spans.start + self._offsets[source])))
        return Spans.interleave(len(index), self.width, pieces)


class InTurn(Joined):
    """All the samples of each part, one part after another."""

    def __init__(self, parts: Mapping[str, Layout]) -> None:
        self._firsts = edges([part.size for part in parts.values()])
        super().__init__(parts, int(self._firsts[-1]))

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        sources = self._firsts.searchsorted(index, "right") - 1
        return self._join(sources, index - self._firsts[sources], epoch)

    def settings(self) -> dict[str, Any]:
        return {"names": list(self.parts), "sources": {name: part.settings() for name, part in self.parts.items()}}


class WeightedLayout(Joined):
    """Takes the samples of each part in that part's own order."""

    shuffled = True

    def __init__(self, parts: Mapping[str, Layout], weights: Mapping[str, Fraction], size: int) -> None:
        super().__init__(parts, size)
        self.shares = {name: weights[name] / sum(weights.values()) for name in parts}
        self._blend = Blend(list(self.shares.values()))

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return self._join(*self._blend.assign(index), epoch)

    def counts(self, samples: int) -> list[int]:
        """How many of the first `samples` each part gives."""
        return self._blend.counts(samples)

    def settings(self) -> dict[str, Any]:
        parts = {name: {"weight": float(self.shares[name])} | self.parts[name].settings() for name in self.parts}
        return {"names": list(self.parts), "sources": parts}


class MixtureLayout(WeightedLayout):
    """An endless stream, cut into epochs, that shuffles each part anew whenever it is used up."""

    endless = needs_epoch = True

    def __init__(
        self,
        parts: Mapping[str, Layout],
        weights: Mapping[str, Fraction],
        size: int,
        seed: int,
        repeat: bool,
        uncorrected_parts: Mapping[str, Layout] | None = None,
    ) -> None:
        """`uncorrected_parts` are those that an earlier release took instead, and weighted by their sizes."""
        super().__init__(parts, weights, size)
        self._seed, self._repeat, self._uncorrected_parts = seed, repeat, uncorrected_parts
        self._sizes = np.array([part.size for part in parts.values()], np.int64)
        self._keys = np.concatenate([root_key(seed, "mixture", name) for name in parts])
        self._check_supply(size)

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        if not self._repeat:  # at the start of the epoch that would run out, not somewhere inside it
            self._check_supply((int(np.max(epoch)) + 1) * self.size)
        sources, numbers = self._blend.assign(index + epoch * self.size)
        sizes = self._sizes[sources]
        passes, numbers = np.divmod(numbers, sizes)
        spans = self._join(sources, permute(numbers, sizes, child_keys(self._keys[sources], passes)), passes)
        if spans.keys is not None:  # under the default seed, a transform draws what it would in the dataset alone
            spans.keys += np.uint64(self._seed)
        return spans

    @cached_property
    def uncorrected(self) -> Layout:
        parts = self._uncorrected_parts or {name: part.uncorrected for name, part in self.parts.items()}
        if parts == self.parts:
            return self
        weights = by_size(parts) if self._uncorrected_parts else self.shares
        return MixtureLayout(parts, weights, self.size, self._seed, self._repeat)

    def _check_supply(self, samples: int) -> None:
        for (name, part), needed in zip(self.parts.items(), self.counts(samples), strict=True):
            if not self._repeat and needed > part.size:
                raise TokMapError(
                    f"The source {name!r} has {part.size:,} samples, and {samples:,} of the mixture need "
                    f'{needed:,} of them. Lower num_samples or its weight, or pass on_exhausted="reshuffle".'
                )

    def settings(self) -> dict[str, Any]:
        return {"mixture seed": self._seed} | super().settings()


def by_size(parts: Mapping[str, Layout]) -> dict[str, Fraction]:
    return {name: Fraction(part.size) for name, part in parts.items()}
