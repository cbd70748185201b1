"""Layouts made of other layouts: in fixed proportions, or one after another."""

from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.order.hashing import child_keys, key_from, key_text, root_key
from tokmap.order.permutation import permute
from tokmap.readers.sampling.layout import Layout, Spans, Transform
from tokmap.readers.sampling.standing import Leg, Shuffle, Standing, Tally, leg_from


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

    def __init__(self, parts: Mapping[str, Layout], leg: Leg) -> None:
        super().__init__(parts, leg.size)
        self.leg = leg

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return self._join(*self._assign(index), epoch)

    def _assign(self, index: Int64s) -> tuple[Int64s, Int64s]:
        if self.leg.first and len(index) and index.min() < self.leg.first:
            raise TokMapError("That sample came before the change of course, and the state keeps no record of it.")
        return self.leg.blend.assign(index - self.leg.first)

    def settings(self) -> dict[str, Any]:
        parts = {name: {"weight": float(self.leg.shares[name])} | part.settings() for name, part in self.parts.items()}
        return {"names": list(self.parts), "sources": parts}


class ChangedStage(WeightedLayout):
    """A stage as it goes on in the epoch of a change. Each later epoch starts the plan afresh."""

    def __init__(self, changed: WeightedLayout, epoch: int, later: WeightedLayout) -> None:
        super().__init__(changed.parts, changed.leg)
        self._epoch, self._later = epoch, later

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return super().spans(index, epoch) if epoch == self._epoch else self._later.spans(index, epoch)


class MixtureLayout(WeightedLayout):
    """An endless stream, cut into epochs, that shuffles each part anew whenever it is used up."""

    endless = needs_epoch = True

    def __init__(
        self,
        parts: Mapping[str, Layout],
        leg: Leg,
        seed: int,
        repeat: bool,
        uncorrected_parts: Mapping[str, Layout] | None = None,
        tallies: Mapping[str, Tally] | None = None,
    ) -> None:
        """`uncorrected_parts` are those that an earlier release took instead, and weighted by their sizes.

        `tallies` say what each source had given when the leg began.
        """
        super().__init__(parts, leg)
        self.seed, self._repeat, self._uncorrected_parts = seed, repeat, uncorrected_parts
        self.idle: dict[str, Layout] = {}  # the datasets that have a weight of 0
        self._sizes = np.array([part.size for part in parts.values()], np.int64)
        self._keys = np.concatenate([root_key(seed, "mixture", name) for name in parts])
        self._given = np.array([tallies[name].samples if tallies else 0 for name in parts], np.int64)
        self._leads = {at: lead for at, name in enumerate(parts) if tallies and (lead := tallies[name].lead)}
        self._check_supply((leg.first // self.size + 1) * self.size)

    def after(self, standing: Standing) -> "MixtureLayout":
        leg = leg_from(standing, self.leg.seq_len, self.size, self.leg.shares)
        return MixtureLayout(self.parts, leg, self.seed, self._repeat, tallies=standing.sources)

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        if not self._repeat:  # at the start of the epoch that would run out, not somewhere inside it
            self._check_supply((int(np.max(epoch)) + 1) * self.size)
        sources, numbers = self._assign(index + epoch * self.size)
        sizes = self._sizes[sources]
        passes, numbers = np.divmod(numbers + self._given[sources], sizes)
        places = permute(numbers, sizes, child_keys(self._keys[sources], passes))
        for source, lead in self._leads.items():
            if (rows := (sources == source) & (passes == lead.number)).any():
                places[rows] = permute(numbers[rows], sizes[rows], key_from(lead.key)) if lead.key else numbers[rows]
        spans = self._join(sources, places, passes)
        if spans.keys is not None:  # under the default seed, a transform draws what it would in the dataset alone
            spans.keys += np.uint64(self.seed)
        return spans

    @cached_property
    def uncorrected(self) -> Layout:
        parts = self._uncorrected_parts or {name: part.uncorrected for name, part in self.parts.items()}
        if parts == self.parts:
            return self
        weights = by_size(parts) if self._uncorrected_parts else self.leg.shares
        return MixtureLayout(parts, Leg(self.leg.seq_len, self.size, normalised(weights)), self.seed, self._repeat)

    def _check_supply(self, samples: int) -> None:
        counts = () if self._repeat else zip(self.leg.counts(samples).items(), self._given.tolist(), strict=True)
        for (name, count), given in counts:
            if given + count > self.parts[name].size:
                raise TokMapError(
                    f"The source {name!r} has {self.parts[name].size:,} samples, and {samples:,} of the mixture need "
                    f'{given + count:,} of them. Lower num_samples or its weight, or pass on_exhausted="reshuffle".'
                )

    def settings(self) -> dict[str, Any]:
        return {"mixture seed": self.seed} | super().settings()


def shuffle_of(name: str, tally: Tally, number: int, seed: int | None) -> Shuffle:
    """The order in which a source of a mixture gives one of its passes."""
    if tally.lead and tally.lead.number == number:
        return tally.lead
    return Shuffle(number, key_text(child_keys(root_key(seed or 0, "mixture", name), number)))


def normalised(weights: Mapping[str, Fraction]) -> dict[str, Fraction]:
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def by_size(parts: Mapping[str, Layout]) -> dict[str, Fraction]:
    return {name: Fraction(part.size) for name, part in parts.items()}
