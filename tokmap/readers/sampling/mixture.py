"""`MixtureLayout`: a blend without end, in which each source makes pass after pass in orders of its own."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError
from tokmap.order.caps import within_room
from tokmap.order.hashing import child_keys, key_from, key_text, root_key
from tokmap.order.permutation import permute
from tokmap.readers.sampling.blends import BlendSegment, WeightedLayout, blend_settings, normalised
from tokmap.readers.sampling.layout import Layout, Spans

Count = Annotated[int, Meta(ge=0)]


class PassOrder(Struct, frozen=True):
    """The order of one pass over a dataset. States store it."""

    number: Count
    key: str | None  # of its shuffle, in hex; None for the dataset's own order

    def samples(self, index: Int64s, size: int) -> Int64s:
        """The dataset's samples at these places in the pass."""
        return index if self.key is None else permute(index, size, key_from(self.key))


class Past(NamedTuple):
    """What a mixture's part gave before a change of course."""

    samples: int = 0
    place: int = 0  # in its order, over all passes
    lead: PassOrder | None = None  # the order of a pass that it began elsewhere


class MixtureLayout(WeightedLayout):
    """An endless blend of parts, cut into epochs. Each part is shuffled anew whenever it is used up."""

    needs_epoch = True

    def __init__(
        self,
        parts: Mapping[str, Layout],
        segment: BlendSegment,
        seed: int,
        may_repeat: bool,
        caps: Mapping[str, int],
        pasts: Mapping[str, Past] | None = None,
    ) -> None:
        """`caps` are the most samples that some of the parts may give. `pasts` are for a change of course."""
        self.seed, self.may_repeat, self.caps, self.weights = seed, may_repeat, caps, segment.shares
        self._pasts = {name: pasts[name] if pasts else Past() for name in parts}
        end = (segment.first // segment.size + 1) * segment.size  # of the epoch that it starts in
        held_back = self._within_caps(segment, end)
        self.capped = held_back.counts(end) if held_back else None  # if a cap binds: each part's samples until then
        super().__init__(parts, held_back or segment)
        self._sizes = np.array([part.size for part in parts.values()], np.int64)
        self._keys = np.concatenate([root_key(seed, "mixture", name) for name in parts])
        self._places = np.array([past.place for past in self._pasts.values()], np.int64)
        self._leads = {at: past.lead for at, past in enumerate(self._pasts.values()) if past.lead}
        self._check_supply(end)

    def _within_caps(self, segment: BlendSegment, end: int) -> BlendSegment | None:
        """The blend that keeps each part within its cap until the sample `end`. None if the weights already do."""
        total = end - segment.first
        room = {name: max(cap - self._pasts[name].samples, 0) for name, cap in self.caps.items()}
        if not room or _fits(segment, end, room):
            return None
        rooms = [room.get(name, total) for name in segment.shares]
        if sum(rooms) < total:
            raise TokMapError(
                f"max_passes leaves the sources {sum(rooms):,} samples, and "
                + (f"the rest of this epoch needs {total:,}. " if segment.first else f"num_samples is {total:,}. ")
                + "Lower num_samples, raise max_passes, or add a source."
            )
        if segment.first:
            # If leaving out the parts that are used up will do, later epochs can follow. They need the others' exact
            # weights, and not those weights rounded to the few samples that this epoch may have left.
            weights = {name: Fraction() if room.get(name) == 0 else share for name, share in segment.shares.items()}
            if _fits(without_full := replace(segment, shares=normalised(weights), owed=()), end, room):
                return without_full
        counts = within_room(list(segment.shares.values()), rooms, total)
        shares = {name: Fraction(count, total) for name, count in zip(segment.shares, counts, strict=True)}
        return replace(segment, shares=shares, owed=())

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        if self.caps or not self.may_repeat:  # at the start of the epoch that would run out, not somewhere inside it
            self._check_supply((int(np.max(epoch)) + 1) * self.size)
        sources, numbers = self._assign(index + epoch * self.size)
        sizes = self._sizes[sources]
        passes, numbers = np.divmod(numbers + self._places[sources], sizes)
        places = permute(numbers, sizes, child_keys(self._keys[sources], passes))
        for source, lead in self._leads.items():
            if (rows := (sources == source) & (passes == lead.number)).any():
                places[rows] = lead.samples(numbers[rows], int(self._sizes[source]))
        spans = self._join(sources, places, passes)
        if spans.keys is not None:  # added, so that under seed 0 a transform draws what it would in the dataset alone
            spans.keys += np.uint64(self.seed)
        return spans

    def _check_supply(self, samples: int) -> None:
        """Refuse to go as far as this sample if a part would then repeat, or pass its cap."""
        if self.may_repeat and not self.caps:
            return
        for name, count in self.segment.counts(samples).items():
            size, (given, place, _) = self.parts[name].size, self._pasts[name]
            if not self.may_repeat and place + count > size:
                raise TokMapError(
                    f"The source {name!r} has {size:,} samples, and {samples:,} of the mixture need "
                    f'{place + count:,} of them. Lower num_samples or its weight, or pass on_exhausted="reshuffle".'
                )
            if count and name in self.caps and given + count > self.caps[name]:
                raise TokMapError(
                    f"max_passes allows the source {name!r} {self.caps[name]:,} samples, and {samples:,} of the "
                    f"mixture need {given + count:,}. Raise max_passes, or go on with a larger num_samples and "
                    'on_change="continue".'
                )

    def settings(self) -> dict[str, Any]:
        settings = {"mixture seed": self.seed} | blend_settings(self.parts, self.weights)
        return settings | ({"capped": {"num_samples": self.size, "samples": self.capped}} if self.capped else {})


def _fits(segment: BlendSegment, end: int, room: Mapping[str, int]) -> bool:
    counts = segment.counts(end)
    return all(counts[name] <= most for name, most in room.items())


def pass_order(seed: int, name: str, number: int, lead: PassOrder | None) -> PassOrder:
    """The order in which a mixture's source gives one of its passes. `lead` is that of a pass it began elsewhere."""
    if lead and lead.number == number:
        return lead
    return PassOrder(number, key_text(child_keys(root_key(seed, "mixture", name), number)))
