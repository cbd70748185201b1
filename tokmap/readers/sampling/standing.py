"""Where a run stands: what each source has given and is owed, and what is left of what each cache was dealt.

That is all that a change of course needs of the past, so a state holds it in place of a history.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from tokmap.order.blend import Blend

Count = Annotated[int, Meta(ge=0)]
_OWED_UNIT = 2**32  # parts of a sample


class Shuffle(Struct, frozen=True):
    """The order of one pass over a dataset."""

    number: Count
    key: str | None  # in hex; None for the dataset's own order


class Tally(Struct, frozen=True, omit_defaults=True):
    """One source."""

    data: str | None  # its fingerprint; None for a mixture within a mixture
    samples: Count = 0
    tokens: Count = 0
    owed: int = 0  # the sum of its weights less its samples, in 2**-32 of a sample
    supply: Count | None = None  # the tokens in one pass
    cut: dict[str, Any] | None = None  # its dataset's settings, while `samples` is its place in that dataset's order
    lead: Shuffle | None = None  # of a pass that it began under another name, or as a lone dataset


class Piece(Struct, frozen=True, omit_defaults=True):
    """The samples `start` to `stop` of one order: that of a deal of extents, or of a dataset's pass."""

    seq_len: Annotated[int, Meta(ge=1)]
    size: Count  # of the whole order
    start: Count
    stop: Count
    first: Count = 0  # block of the deal, counted over all passes
    shuffle: Shuffle | None = None
    # If the deal's blocks from some block on were cut shorter: their earlier length, and that block.
    recut: tuple[Count, Count] | None = None


class Ledger(Struct, frozen=True):
    """One cache, cut in one way."""

    key: str  # of its shuffle, in hex
    dealt: Count = 0  # extents
    rest: tuple[Piece, ...] = ()  # dealt and not served, which it gives first


class Standing(Struct, frozen=True, omit_defaults=True):
    step: Count = 0
    epoch: Count = 0  # of a curriculum; a mixture's epochs are one stream
    stage: Count = 0
    done: Count = 0  # tokens of the stage
    sources: dict[str, Tally] = {}
    pools: dict[str, Ledger] = {}
    mixture_seed: int | None = None
    extent: Count | None = None  # the one in force, whatever the plan's default
    is_loose: bool = False  # whether every `seq_len` is dealt those extents, and leaves their remainders unread


class Deal(NamedTuple):
    """What one source of a stage is dealt."""

    pool: str
    pieces: list[Piece]
    new: list[Piece]  # the last of those, if it is of new extents, and the blocks that it leaves of its last extent
    dealt_before: int


@dataclass(frozen=True)
class Leg:
    """A mixture, or a stage, from its sample `first` on."""

    seq_len: int
    size: int
    shares: Mapping[str, Fraction]
    first: int = 0
    owed: Sequence[Fraction] = ()
    deals: dict[str, Deal] = field(default_factory=dict)  # of a stage, as are the next two
    pools: dict[str, Ledger] = field(default_factory=dict)  # once it is dealt
    taken_over: list[str] = field(default_factory=list)  # the sources of a mixture whose pass it finishes or ends

    @cached_property
    def blend(self) -> Blend:
        return Blend(list(self.shares.values()), self.owed)

    def counts(self, stop: int) -> dict[str, int]:
        """What each source gives before the sample `stop`."""
        return dict(zip(self.shares, self.blend.counts(max(stop - self.first, 0)), strict=True))


def leg_from(standing: Standing, seq_len: int, size: int, shares: Mapping[str, Fraction]) -> Leg:
    """The leg that starts where a run stands."""
    owed = [Fraction(standing.sources[name].owed if name in standing.sources else 0, _OWED_UNIT) for name in shares]
    return Leg(seq_len, size, shares, standing.done // seq_len, owed)


def counted(sources: Mapping[str, Tally], leg: Leg, stop: int, times: int = 1) -> dict[str, Tally]:
    """The tallies once a leg has run to its sample `stop`, so many times."""
    tallies = dict(sources)
    for name, count in leg.counts(stop).items():
        tally, due = tallies[name], leg.shares[name] * max(stop - leg.first, 0)
        tallies[name] = replace(
            tally,
            samples=tally.samples + times * count,
            tokens=tally.tokens + times * count * leg.seq_len,
            owed=tally.owed + round((due - count) * _OWED_UNIT) if times == 1 else tally.owed,
        )
    return tallies | {name: replace(tallies[name], cut=None, lead=None) for name in leg.taken_over}


def through_stages(start: Standing, legs: Sequence[Leg], plain: Sequence[Leg], epoch: int, consumed: int) -> Standing:
    """Where a curriculum stands after so many samples of an epoch. `legs` are those of the epoch of `start`."""
    if epoch > start.epoch:
        sources = start.sources
        for leg in legs[start.stage :]:
            sources = counted(sources, leg, leg.size)
        for leg in plain if epoch > start.epoch + 1 else ():
            sources = counted(sources, leg, leg.size, epoch - start.epoch - 1)
        start, legs = replace(start, epoch=epoch, stage=0, done=0, sources=sources, pools={}), plain
    now, past = start, start.pools
    consumed -= sum(leg.size for leg in legs[: start.stage])
    for stage, leg in enumerate(legs[start.stage :], start.stage):
        stop = min(consumed, leg.size)
        if stop > leg.first:
            pools = past | _unserved(leg, stop)
            past = past | leg.pools
            now = replace(
                now, stage=stage, done=stop * leg.seq_len, sources=counted(now.sources, leg, stop), pools=pools
            )
        consumed -= stop
    return now


def _unserved(leg: Leg, stop: int) -> dict[str, Ledger]:
    """The leg's pools, with what it was dealt and has not served put back."""
    pools, is_latest = dict(leg.pools), dict.fromkeys(leg.pools, True)
    for name, count in reversed(leg.counts(stop).items()):
        pool, pieces, new, dealt_before = leg.deals[name]
        ledger, rest = pools[pool], split(pieces, count)[1]
        if new and rest[-1:] == new[:1] and is_latest[pool]:  # its new extents are untouched
            pools[pool] = Ledger(ledger.key, dealt_before, _merged([*rest[:-1], *ledger.rest]))
        else:
            pools[pool] = replace(ledger, rest=_merged([*rest, *new[1:], *ledger.rest]))
            is_latest[pool] &= not new
    return pools


def split(pieces: Iterable[Piece], count: int) -> tuple[list[Piece], list[Piece]]:
    """Their first so many samples, and the others."""
    head, tail = [], []
    for piece in pieces:
        middle = min(piece.start + count, piece.stop)
        count -= middle - piece.start
        head += [replace(piece, stop=middle)] if middle > piece.start else []
        tail += [replace(piece, start=middle)] if middle < piece.stop else []
    return head, tail


def _merged(pieces: Iterable[Piece]) -> tuple[Piece, ...]:
    merged: list[Piece] = []
    for piece in pieces:
        if merged and replace(merged[-1], start=merged[-1].stop, stop=piece.stop) == piece:
            piece = replace(piece, start=merged.pop().start)
        merged.append(piece)
    return tuple(merged)
