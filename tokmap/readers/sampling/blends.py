"""Layouts made of other layouts: in fixed proportions, or one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.order.blend import Blend
from tokmap.readers.sampling.layout import Layout, Spans, Transform

_NO_SHARE = Fraction(1, 2**192)  # stands for 0 in a blend, whose weights must be positive


@dataclass(frozen=True)
class BlendSegment:
    """The samples of a mixture or a stage from `first` on, which its sources share by weight."""

    seq_len: int
    size: int  # of the whole stage, or of the mixture's epoch
    shares: Mapping[str, Fraction]
    first: int = 0
    owed: Sequence[Fraction] = ()  # to each source at `first`, in samples

    @cached_property
    def blend(self) -> Blend:
        return Blend([share or _NO_SHARE for share in self.shares.values()], self.owed)

    def counts(self, stop: int) -> dict[str, int]:
        """What each source gives from `first` to the sample `stop`."""
        return dict(zip(self.shares, self.blend.counts(max(stop - self.first, 0)), strict=True))


class Joined(Layout):
    """A layout made of named parts, whose caches are laid end to end."""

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
        """The spans of rows that each come from the part in `sources`, and are its sample in `index`."""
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
    """A blend of parts by weight, which takes the samples of each part in that part's own order."""

    shuffled = True

    def __init__(self, parts: Mapping[str, Layout], segment: BlendSegment) -> None:
        super().__init__(parts, segment.size)
        self.segment = segment

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return self._join(*self._assign(index), epoch)

    def _assign(self, index: Int64s) -> tuple[Int64s, Int64s]:
        if self.segment.first and len(index) and index.min() < self.segment.first:
            raise TokMapError("That sample came before the change of course, and the state keeps no record of it.")
        return self.segment.blend.assign(index - self.segment.first)

    def settings(self) -> dict[str, Any]:
        return blend_settings(self.parts, self.segment.shares)


class ChangedStage(WeightedLayout):
    """A curriculum's stage after a change of course. It has one deal for that epoch, and another for later ones."""

    def __init__(self, changed: WeightedLayout, epoch: int, later: WeightedLayout) -> None:
        super().__init__(changed.parts, changed.segment)
        self._epoch, self._later = epoch, later

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return super().spans(index, epoch) if epoch == self._epoch else self._later.spans(index, epoch)


def blend_settings(parts: Mapping[str, Layout], weights: Mapping[str, Fraction]) -> dict[str, Any]:
    sources = {name: {"weight": float(weights[name])} | part.settings() for name, part in parts.items()}
    return {"names": list(parts), "sources": sources}


def normalised(weights: Mapping[str, Fraction]) -> dict[str, Fraction]:
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def by_size(parts: Mapping[str, Layout]) -> dict[str, Fraction]:
    return {name: Fraction(part.size) for name, part in parts.items()}
