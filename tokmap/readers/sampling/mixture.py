"""Layouts made of other layouts: in fixed proportions, or one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.order.blend import Blend
from tokmap.order.hashing import child_keys, key_from, key_text, root_key
from tokmap.order.permutation import permute
from tokmap.readers.sampling.layout import Layout, Spans, Transform

Count = Annotated[int, Meta(ge=0)]


class PassOrder(Struct, frozen=True):
    """The order of one pass over a dataset. States store it."""

    number: Count
    key: str | None  # of its shuffle, in hex; None for the dataset's own order

    def samples(self, index: Int64s, size: int) -> Int64s:
        """The dataset's samples at these places in the pass."""
        return index if self.key is None else permute(index, size, key_from(self.key))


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
        return Blend(list(self.shares.values()), self.owed)

    def counts(self, stop: int) -> dict[str, int]:
        """What each source gives from `first` to the sample `stop`."""
        return dict(zip(self.shares, self.blend.counts(max(stop - self.first, 0)), strict=True))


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
        parts = {
            name: {"weight": float(self.segment.shares[name])} | part.settings() for name, part in self.parts.items()
        }
        return {"names": list(self.parts), "sources": parts}


class ChangedStage(WeightedLayout):
    """A stage as it goes on in the epoch of a change. Each later epoch starts the plan afresh."""

    def __init__(self, changed: WeightedLayout, epoch: int, later: WeightedLayout) -> None:
        super().__init__(changed.parts, changed.segment)
        self._epoch, self._later = epoch, later

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return super().spans(index, epoch) if epoch == self._epoch else self._later.spans(index, epoch)


class MixtureLayout(WeightedLayout):
    """An endless stream, cut into epochs, that shuffles each part anew whenever it is used up."""

    needs_epoch = True

    def __init__(
        self,
        parts: Mapping[str, Layout],
        segment: BlendSegment,
        seed: int,
        may_repeat: bool,
        given: Mapping[str, int] | None = None,
        leads: Mapping[str, PassOrder] | None = None,
    ) -> None:
        """After a change of course, each part has `given` some samples, and may have a pass with a `leads` order."""
        super().__init__(parts, segment)
        self.seed, self.may_repeat = seed, may_repeat
        self._sizes = np.array([part.size for part in parts.values()], np.int64)
        self._keys = np.concatenate([root_key(seed, "mixture", name) for name in parts])
        self._given = np.array([given[name] if given else 0 for name in parts], np.int64)
        self._leads = {at: leads[name] for at, name in enumerate(parts) if leads and name in leads}
        self._check_supply((segment.first // self.size + 1) * self.size)

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        if not self.may_repeat:  # at the start of the epoch that would run out, not somewhere inside it
            self._check_supply((int(np.max(epoch)) + 1) * self.size)
        sources, numbers = self._assign(index + epoch * self.size)
        sizes = self._sizes[sources]
        passes, numbers = np.divmod(numbers + self._given[sources], sizes)
        places = permute(numbers, sizes, child_keys(self._keys[sources], passes))
        for source, lead in self._leads.items():
            if (rows := (sources == source) & (passes == lead.number)).any():
                places[rows] = lead.samples(numbers[rows], int(self._sizes[source]))
        spans = self._join(sources, places, passes)
        if spans.keys is not None:  # under the default seed, a transform draws what it would in the dataset alone
            spans.keys += np.uint64(self.seed)
        return spans

    def _check_supply(self, samples: int) -> None:
        counts = () if self.may_repeat else zip(self.segment.counts(samples).items(), self._given.tolist(), strict=True)
        for (name, count), given in counts:
            if given + count > self.parts[name].size:
                raise TokMapError(
                    f"The source {name!r} has {self.parts[name].size:,} samples, and {samples:,} of the mixture need "
                    f'{given + count:,} of them. Lower num_samples or its weight, or pass on_exhausted="reshuffle".'
                )

    def settings(self) -> dict[str, Any]:
        return {"mixture seed": self.seed} | super().settings()


def pass_order(seed: int, name: str, number: int, lead: PassOrder | None) -> PassOrder:
    """The order in which a mixture's source gives one of its passes, unless that is the one with a `lead` order."""
    if lead and lead.number == number:
        return lead
    return PassOrder(number, key_text(child_keys(root_key(seed, "mixture", name), number)))


def normalised(weights: Mapping[str, Fraction]) -> dict[str, Fraction]:
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def by_size(parts: Mapping[str, Layout]) -> dict[str, Fraction]:
    return {name: Fraction(part.size) for name, part in parts.items()}
