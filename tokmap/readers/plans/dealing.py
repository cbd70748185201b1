"""`Dealer`: chooses a curriculum's extent, and deals its caches out to its stages."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from tokmap.errors import TokMapError, warn
from tokmap.notes import Note
from tokmap.order.blend import Blend
from tokmap.order.hashing import key_text, root_key
from tokmap.readers.plans.extent_pool import DealtStage, at_length
from tokmap.readers.plans.position import PoolCursor, RunPosition, SourceCount, segment_from
from tokmap.readers.plans.repeats import REPEATS, fresh_pass
from tokmap.readers.sampling.blends import WeightedLayout
from tokmap.readers.sampling.extents import BlockRange, DealtLayout, ExtentPool, Pool, RowPool, ShuffledPool, pool_of
from tokmap.readers.sampling.layout import Layout, Transform
from tokmap.readers.sampling.mixture import pass_order
from tokmap.readers.sampling.modes import check_fit, padded_rows
from tokmap.readers.sampling.transform import Transformed
from tokmap.readers.view import CacheView

_LOOSE_BLOCKS = 32  # of the longest `seq_len` in an extent, where no common multiple fits the data
_SMALLER = "Choose seq_lens with a smaller common multiple, or pass a smaller extent."


@dataclass(frozen=True)
class StageRecord:
    """The fields of a `Stage` that decide what it is dealt."""

    seq_len: int
    shares: Mapping[str, Fraction]
    tokens: int | None
    overlong: str | None  # None unless its rows are padded
    mode: str


@dataclass
class Deal:
    """All the stages of one epoch, as they were dealt."""

    stages: list[DealtStage] = field(default_factory=list)
    layouts: list[WeightedLayout] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)  # on what could not be carried over from the run so far


class _Waiting(NamedTuple):
    """Tokens that a source was dealt before a change of course, and that a stage cannot serve at its length."""

    stage: int
    name: str
    tokens: int
    seq_len: int
    pool: Pool
    dealt: int  # the pool's extents by then

    def note(self, cursors: Mapping[str, PoolCursor]) -> Note:
        """`cursors` are those at the end of the plan, which show whether it gets as far as the next pass."""
        text = (
            f"{self.tokens:,} tokens that {self.name} was dealt cannot be served at seq_len {self.seq_len}, and wait "
            "for its next pass"
        )
        end_of_pass = self.dealt + -self.dealt % self.pool.size
        if cursors[self.pool.name].dealt <= end_of_pass:
            return in_stage(self.stage, Note("waits", text))
        text += ". This plan starts that pass, so what it has given may repeat before they have come"
        return in_stage(self.stage, Note(REPEATS, text))


class Dealer:
    """Decides which extents of its caches each stage of a curriculum gets.

    `planned` is the deal from the start of a run, and `deal` gives the one from any later position.
    """

    def __init__(
        self,
        caches: Mapping[str, CacheView],
        stages: Sequence[StageRecord],
        overlap: int,
        seed: int,
        extent: int | None,
        transforms: Mapping[str, Transform],
        shuffle_documents: bool,
    ) -> None:
        """`overlap` is the number of tokens that a row holds beyond `seq_len`."""
        self.caches, self.stages, self.overlap, self.seed = caches, stages, overlap, seed
        self._transforms, self._shuffle_documents = transforms, shuffle_documents
        self.has_own_extent = extent is not None
        self._pools: dict[tuple[object, ...], Pool] = {}
        in_blocks = [(name, stage.seq_len) for stage in stages if stage.overlong is None for name in stage.shares]
        for name, seq_len in in_blocks:
            check_fit(caches[name], seq_len + overlap, seq_len)
        lengths = {seq_len for _, seq_len in in_blocks} or {stage.seq_len for stage in stages}
        self.extent, self.is_loose = extent or math.lcm(*lengths), False
        if extent is None and not all(self._fits(caches[name], self.extent) for name, _ in in_blocks):
            self.extent, self.is_loose = min(self.extent, _LOOSE_BLOCKS * max(lengths)), True
        self.start = RunPosition(extent=self.extent, is_loose=self.is_loose)
        for name, dealt in dict.fromkeys((name, extent_for(seq_len, self.start)) for name, seq_len in in_blocks):
            self._check_extent(name, dealt)
        self.sizes = [self._size(stage) for stage in stages]
        self.planned = self.deal(self.start)

    def empty_counts(self) -> dict[str, SourceCount]:
        """A count for each cache. Its supply is its tokens, or its rows if its first stage pads them."""
        supplies = {name: cache.tokens.num_tokens for name, cache in self.caches.items()}
        first_stages = {name: stage for stage in reversed(self.stages) for name in stage.shares}
        for name, stage in first_stages.items():
            if stage.overlong is not None:
                supplies[name] = self.pool(self.caches[name], stage, self.start).size * stage.seq_len
        return {name: SourceCount(cache.fingerprint, supply=supplies[name]) for name, cache in self.caches.items()}

    def deal(self, position: RunPosition) -> Deal:
        """Deal the stages from a position on. Those before it are left as planned."""
        deal, cursors, begun = Deal(), dict(position.pools), _begun_as_datasets(position)
        waiting: list[_Waiting] = []
        if position.stage:
            deal = Deal(self.planned.stages[: position.stage], self.planned.layouts[: position.stage])
        for number, (stage, size) in [*enumerate(zip(self.stages, self.sizes, strict=True))][position.stage :]:
            start = position if number == position.stage else RunPosition()
            dealt, parts = DealtStage(segment_from(start, stage.seq_len, size, stage.shares)), {}
            notes: list[Note] = []
            for name, count in dealt.segment.counts(size).items():
                pool = self.pool(self.caches[name], stage, position)
                cursor = cursors.get(pool.name) or PoolCursor(pool_key(self.seed, name, pool.cut))
                blocks: list[BlockRange] = []
                if dealt.segment.first < size:  # a stage that has ended leaves the rest to the next
                    cursor, tokens = at_length(cursor, pool, stage.seq_len)
                    if tokens:
                        waiting.append(_Waiting(number, name, tokens, stage.seq_len, pool, cursor.dealt))
                    for old in begun.pop(pool.cache.fingerprint, ()):
                        dealt.taken_over.append(old)
                        rest = _rest_of_pass(old, position, pool, stage.seq_len, notes)
                        cursor = replace(cursor, rest=(*rest, *cursor.rest))
                    blocks = dealt.deal(name, pool.name, cursor, pool.per_extent(stage.seq_len), count)
                    cursors[pool.name] = dealt.cursors[pool.name]
                parts[name] = self._layout(name, pool, cursor, stage.seq_len, blocks)
            deal.stages.append(dealt)
            deal.layouts.append(WeightedLayout(parts, dealt.segment))
            deal.notes += [in_stage(number, note) for note in notes]
        deal.notes += [one.note(cursors) for one in waiting]
        return deal

    def pool(self, cache: CacheView, stage: StageRecord, position: RunPosition) -> Pool:
        """A cache's pool, as a stage cuts it. The same data under two names is one pool, and is dealt out once."""
        width, extent = stage.seq_len + self.overlap, extent_for(stage.seq_len, position)
        extent = extent if self._fits(cache, extent) else stage.seq_len  # a small cache that joined in mid-run
        key = (cache.fingerprint, stage.mode, extent if stage.overlong is None else width, stage.overlong)
        if key in self._pools:
            return self._pools[key]
        if stage.overlong is not None:
            self._pools[key] = RowPool(padded_rows(cache, stage.mode, width, stage.overlong))
        elif self._shuffle_documents:
            self._pools[key] = ShuffledPool(cache, extent, self.overlap, self.seed)
        else:
            self._pools[key] = ExtentPool(cache, extent, self.overlap)
        return self._pools[key]

    def pool_named(self, name: str, cache: CacheView) -> Pool:
        """The pool of this cache that a state has by that name, even if no stage uses it any more."""
        for pool in self._pools.values():
            if pool.name == name:
                return pool
        with warnings.catch_warnings(action="ignore"):  # they were given when it was first made
            return pool_of(name, cache, self.overlap, self.seed)

    def _layout(self, name: str, pool: Pool, cursor: PoolCursor, seq_len: int, blocks: list[BlockRange]) -> Layout:
        layout = DealtLayout(pool, cursor.key, cursor.dealt, seq_len, seq_len + self.overlap, blocks)
        return Transformed(layout, self._transforms[name], self.seed) if name in self._transforms else layout

    def _size(self, stage: StageRecord) -> int:
        """A stage's samples. Without `tokens`, they are as many as take its main cache through one pass."""
        if stage.tokens is not None:
            return stage.tokens // stage.seq_len
        pool = self.pool(self.caches[next(iter(stage.shares))], stage, self.start)
        return _until_first_gives(Blend(list(stage.shares.values())), pool.size * pool.per_extent(stage.seq_len))

    def _fits(self, cache: CacheView, extent: int) -> bool:
        return any(stream.tokens >= extent + self.overlap for stream in cache.streams)

    def _check_extent(self, name: str, extent: int) -> None:
        cache = self.caches[name]
        if not self._fits(cache, extent):
            raise TokMapError(
                f"The cache {name!r} ({cache.path}) has no source of {extent + self.overlap:,} tokens, which one "
                f"extent needs. {_SMALLER}"
            )
        unread = 1 - ExtentPool(cache, extent, self.overlap).size * extent / cache.tokens.num_tokens
        if unread > 0.01:
            fate = "is left out of each pass" if self._shuffle_documents else "is never read"
            warn(f"{unread:.0%} of {name} fills no whole extent of {extent:,} tokens, and {fate}. {_SMALLER}")


def extent_for(seq_len: int, position: RunPosition) -> int:
    """The extent that a stage of this length is dealt: the run's if it can use that, and else its own length."""
    extent = position.extent or seq_len
    return extent if extent % seq_len == 0 or (position.is_loose and extent > seq_len) else seq_len


def pool_key(seed: int, name: str, cut: int | str) -> str:
    """The key of a pool's shuffle, by the name of the first source that uses it."""
    return key_text(root_key(seed, "curriculum", name, cut))


def in_stage(number: int, note: Note) -> Note:
    return Note(note.kind, f"in stage {number}, {note.text}")


def _begun_as_datasets(position: RunPosition) -> dict[str | None, list[str]]:
    """By fingerprint, the sources that still follow the order of a dataset or a mixture."""
    names = defaultdict(list)
    for name, count in position.sources.items():
        if count.cut is not None:
            names[count.data].append(name)
    return names


def _rest_of_pass(name: str, position: RunPosition, pool: Pool, seq_len: int, notes: list[Note]) -> list[BlockRange]:
    """What is left of the pass that a source began in a dataset or mixture, if the pool cuts it in the same way."""
    count = position.sources[name]
    seed = (count.cut or {}).get("dataset seed")
    dataset = pool.dataset(seq_len, seed)
    if count.samples and dataset.settings() != count.cut:
        notes.append(fresh_pass(name, count, "its seq_len, mode or shuffle_documents has changed"))
        return []
    number, start = divmod(count.place, dataset.size)
    order = pass_order(position.mixture_seed or 0, name, number, count.lead)
    return [BlockRange(seq_len, dataset.size, start, dataset.size, shuffle=order, seed=seed)] if start else []


def _until_first_gives(blend: Blend, wanted: int) -> int:
    """The fewest samples among which the first source gives `wanted`."""
    low, high = 0, 2**62
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if blend.counts(middle)[0] < wanted else (low, middle)
    return low
