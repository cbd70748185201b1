"""A curriculum's stages as layouts: from its start, or from where a run stands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from tokmap.errors import TokMapError, warn
from tokmap.order.blend import Blend
from tokmap.order.hashing import key_text, root_key
from tokmap.readers.sampling.extents import DealtLayout, ExtentPool, Pool, RowPool, at_length, deal, pool_name
from tokmap.readers.sampling.layout import Layout, Transform
from tokmap.readers.sampling.mixture import WeightedLayout, shuffle_of
from tokmap.readers.sampling.modes import check_fit, padded_rows
from tokmap.readers.sampling.standing import Ledger, Leg, Piece, Standing, Tally, leg_from
from tokmap.readers.sampling.transform import Transformed
from tokmap.readers.view import CacheView

_LOOSE_BLOCKS = 32  # of the longest `seq_len` in an extent, where no common multiple fits the data
_SMALLER = "Choose seq_lens with a smaller common multiple, or pass a smaller extent."


@dataclass(frozen=True)
class StageRecord:
    seq_len: int
    shares: Mapping[str, Fraction]
    tokens: int | None
    overlong: str | None  # None unless its rows are padded
    mode: str


@dataclass
class Staged:
    layouts: list[WeightedLayout] = field(default_factory=list)
    legs: list[Leg] = field(default_factory=list)
    notes: list[tuple[int, str]] = field(default_factory=list)  # by stage: what will repeat or wait


class Staging:
    def __init__(
        self,
        caches: Mapping[str, CacheView],
        stages: Sequence[StageRecord],
        overlap: int,
        seed: int,
        extent: int | None,
        transforms: Mapping[str, Transform],
    ) -> None:
        self.caches, self.stages, self.overlap, self.seed = caches, stages, overlap, seed
        self._transforms, self.has_own_extent = transforms, extent is not None
        self._pools: dict[tuple[object, ...], Pool] = {}
        in_blocks = [stage for stage in stages if stage.overlong is None]
        for stage in in_blocks:
            for name in stage.shares:
                check_fit(caches[name], stage.seq_len + overlap, stage.seq_len)
        lengths = [stage.seq_len for stage in in_blocks or stages]
        self.extent, self.is_loose = extent or math.lcm(*lengths), False
        if extent is None and not all(self._fits(name, self.extent) for stage in in_blocks for name in stage.shares):
            self.extent, self.is_loose = min(self.extent, _LOOSE_BLOCKS * max(lengths)), True
        for name, cut in dict.fromkeys((name, self.cut(s, self.start)) for s in in_blocks for name in s.shares):
            self._check_extent(name, cut)
        self.sizes = [self._size(stage) for stage in stages]
        self.plain = self.lay_out(self.start)

    @property
    def start(self) -> Standing:
        return Standing(extent=self.extent, is_loose=self.is_loose)

    def tallies(self) -> dict[str, Tally]:
        """Empty ones, for every cache."""
        supplies = {name: cache.tokens.num_tokens for name, cache in self.caches.items()}
        packed = {name: stage for stage in reversed(self.stages) for name in stage.shares}
        for name, stage in packed.items():
            if stage.overlong is not None:
                supplies[name] = self._pool(name, stage, self.start).size * stage.seq_len
        return {name: Tally(cache.fingerprint, supply=supplies[name]) for name, cache in self.caches.items()}

    @staticmethod
    def cut(stage: StageRecord, standing: Standing) -> int:
        """The extent that a stage is dealt."""
        extent = standing.extent or stage.seq_len
        return (
            extent if extent % stage.seq_len == 0 or (standing.is_loose and extent > stage.seq_len) else stage.seq_len
        )

    def lay_out(self, standing: Standing) -> Staged:
        """The stages before the one that the run stands in are left as the plan has them."""
        staged, pools, sources = Staged(), dict(standing.pools), dict(standing.sources)
        if standing.stage:
            staged = Staged(self.plain.layouts[: standing.stage], self.plain.legs[: standing.stage])
        for number, (stage, size) in [*enumerate(zip(self.stages, self.sizes, strict=True))][standing.stage :]:
            start = standing if number == standing.stage else Standing()
            leg, parts = leg_from(start, stage.seq_len, size, stage.shares), {}
            for name, count in leg.counts(size).items():
                pool = self._pool(name, stage, standing)
                known = pool_name(pool.cache.fingerprint, pool.cut)
                ledger = pools.get(known) or Ledger(key_text(root_key(self.seed, "curriculum", name, pool.cut)))
                pieces: list[Piece] = []
                if leg.first < size:  # a stage that has ended leaves the rest to the next
                    notes = [_fresh_pass(name, pool, pools)] if count and known not in pools else []
                    ledger, waiting = at_length(ledger, pool, stage.seq_len)
                    notes += [_waits(name, waiting, stage.seq_len)] * bool(waiting)
                    ledger = _with_earlier_passes(ledger, pool, leg, sources, standing.mixture_seed, notes)
                    staged.notes += [(number, note) for note in notes if note]
                    leg.deals[name], pools[known] = deal(
                        ledger, known, stage.seq_len, pool.per_extent(stage.seq_len), count
                    )
                    leg.pools[known], pieces = pools[known], leg.deals[name].pieces
                part: Layout = DealtLayout(pool, ledger, stage.seq_len, stage.seq_len + self.overlap, pieces)
                parts[name] = Transformed(part, self._transforms[name], self.seed) if name in self._transforms else part
            staged.legs.append(leg)
            staged.layouts.append(WeightedLayout(parts, leg))
        return staged

    def _size(self, stage: StageRecord) -> int:
        if stage.tokens is not None:
            return stage.tokens // stage.seq_len
        pool = self._pool(next(iter(stage.shares)), stage, self.start)
        return _until_first_gives(Blend(list(stage.shares.values())), pool.size * pool.per_extent(stage.seq_len))

    def _pool(self, name: str, stage: StageRecord, standing: Standing) -> Pool:
        """One cache under two names is still dealt out once."""
        cache, width = self.caches[name], stage.seq_len + self.overlap
        extent = self.cut(stage, standing)
        extent = extent if self._fits(name, extent) else stage.seq_len  # a small cache that joined in mid-run
        key = (cache.fingerprint, stage.mode, extent if stage.overlong is None else width, stage.overlong)
        if key not in self._pools and stage.overlong is None:
            self._pools[key] = ExtentPool(cache, extent, self.overlap)
        elif key not in self._pools:
            self._pools[key] = RowPool(padded_rows(cache, stage.mode, width, str(stage.overlong)))
        return self._pools[key]

    def _fits(self, name: str, extent: int) -> bool:
        return any(stream.tokens >= extent + self.overlap for stream in self.caches[name].streams)

    def _check_extent(self, name: str, extent: int) -> None:
        cache = self.caches[name]
        if not self._fits(name, extent):
            raise TokMapError(
                f"The cache {name!r} ({cache.path}) has no source of {extent + self.overlap:,} tokens, which one "
                f"extent needs. {_SMALLER}"
            )
        unread = 1 - ExtentPool(cache, extent, self.overlap).size * extent / cache.tokens.num_tokens
        if unread > 0.01:
            warn(f"{unread:.0%} of {name} fills no whole extent of {extent:,} tokens, and is never read. {_SMALLER}")


def _with_earlier_passes(
    ledger: Ledger, pool: Pool, leg: Leg, sources: dict[str, Tally], seed: int | None, notes: list[str]
) -> Ledger:
    """The ledger with the rest of any pass that its cache began as a dataset, or in a mixture."""
    for name, tally in list(sources.items()):
        if tally.cut is None or tally.data != pool.cache.fingerprint:
            continue
        del sources[name]
        leg.taken_over.append(name)
        dataset = pool.dataset(leg.seq_len)
        number, start = divmod(tally.samples, dataset.size)
        if dataset.settings() != tally.cut and tally.samples:
            notes.append(
                f"{name} starts a fresh pass, since its seq_len or mode has changed, so the {tally.tokens:,} tokens "
                "that it has given may repeat before the others have come"
            )
        elif start:
            piece = Piece(leg.seq_len, dataset.size, start, dataset.size, shuffle=shuffle_of(name, tally, number, seed))
            ledger = Ledger(ledger.key, ledger.dealt, (piece, *ledger.rest))
    return ledger


def _fresh_pass(name: str, pool: Pool, pools: Mapping[str, Ledger]) -> str:
    if not any(other.startswith(pool.cache.fingerprint) and ledger.dealt for other, ledger in pools.items()):
        return ""
    return f"{name} starts a fresh pass, since it is cut in another way, so what earlier stages had of it may repeat"


def _waits(name: str, tokens: int, seq_len: int) -> str:
    return f"{tokens:,} tokens that {name} was dealt cannot be served at seq_len {seq_len}, and wait for its next pass"


def _until_first_gives(blend: Blend, wanted: int) -> int:
    """The fewest samples among which the first source gives `wanted`."""
    low, high = 0, 2**62
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if blend.counts(middle)[0] < wanted else (low, middle)
    return low
