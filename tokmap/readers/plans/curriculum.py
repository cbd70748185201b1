"""`CurriculumPlan`: stages in order, which draw on pools of extents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from tokmap.errors import TokMapError
from tokmap.notes import Note
from tokmap.order.schedule import Position
from tokmap.readers.plans.dealing import Deal, Dealer, in_stage
from tokmap.readers.plans.extent_pool import position_after
from tokmap.readers.plans.plan import RunPlan, shuffle_settings
from tokmap.readers.plans.position import RunPosition, with_sources
from tokmap.readers.plans.saved import LONE, SavedPlan, check_same, check_seed
from tokmap.readers.plans.sharing import Giver, KnownData, givers_in
from tokmap.readers.sampling.extents import data_of_pool
from tokmap.readers.sampling.mixture import ChangedStage
from tokmap.readers.view import CacheView


@dataclass(frozen=True)
class CurriculumPlan(RunPlan):
    dealer: Dealer
    current: Deal  # in the epoch of the latest change of course, or in the first
    later: Deal  # in each epoch after that one
    idle: Mapping[str, CacheView]  # the caches that no stage uses

    has_an_end: ClassVar[bool] = True

    def settings(self, seed: int | None) -> dict[str, Any]:
        dealer = self.dealer
        settings = shuffle_settings(seed) | {"curriculum seed": dealer.seed, "extent": dealer.extent}
        if dealer.is_loose:
            settings["remainders"] = "unread"
        stages = [{"row width": one.width, "samples": one.size} | one.settings() for one in dealer.planned.layouts]
        return settings | {"stages": stages}

    def mismatch(self, saved: SavedPlan, seed: int | None) -> str | None:
        return saved.mismatch_with_curriculum(self.settings(seed))

    def position_at(self, at: Position) -> RunPosition:
        start = replace(with_sources(self._origin, self.dealer.empty_counts()), step=at.step)
        return position_after(start, self.current.stages, self.later.stages, at.epoch, at.consumed)

    def deal_in(self, epoch: int) -> Deal:
        return self.current if epoch == self._origin.epoch else self.later

    def take_over(self, saved: SavedPlan, seed: int | None, notes: list[Note]) -> RunPosition:
        position, dealer = self._taken_position(saved, seed, notes), self.dealer
        check_seed(saved.curriculum_seed, dealer.seed)
        if position.stage >= len(dealer.stages):
            raise TokMapError(
                f"The run is in stage {position.stage}, counted from 0, and the plan has only {len(dealer.stages)} "
                "now. Keep the stages that are past: they are not served again."
            )
        sources = dict(position.sources)
        for name in dict.fromkeys(name for stage in dealer.stages[position.stage :] for name in stage.shares):
            data = dealer.caches[name].fingerprint
            if name in sources and sources[name].samples:
                check_same(name, {"data": sources[name].data}, {"data": data})
            elif LONE in sources and sources[LONE].data == data:
                sources[name] = sources.pop(LONE)
        if position.extent is None:  # the run so far was no curriculum
            position = replace(position, extent=dealer.extent, is_loose=dealer.is_loose)
        elif dealer.extent not in (position.extent, saved.extent):
            notes.append(self._other_extent(position))
        return with_sources(replace(position, sources=sources), dealer.empty_counts())

    def _other_extent(self, position: RunPosition) -> Note:
        """A run keeps its extent. That is an error if the user has asked for another, and otherwise a note."""
        kept, wanted = position.extent, self.dealer.extent
        if self.dealer.has_own_extent:
            raise TokMapError(
                f"Its caches were dealt in extents of {kept}, not {wanted}. Pass extent={kept}, or leave it out."
            )
        fate = "leaves a little of each extent unread" if position.is_loose else "starts a fresh pass, and may repeat"
        text = (
            f"the run keeps its extent of {kept:,} tokens, though this plan's own would be {wanted:,}. "
            f"A stage whose seq_len does not divide it {fate}"
        )
        return Note("extent", text)

    def lay_out(self, change: RunPosition) -> Self:
        current = self.dealer.deal(change)
        later = self.dealer.deal(RunPosition(extent=change.extent, is_loose=change.is_loose))
        pairs = zip(current.layouts, later.layouts, strict=True)
        layouts = [ChangedStage(now, change.epoch, then) for now, then in pairs]
        return self._with_change(change, layouts, current=current, later=later)

    def notes(self, saved: SavedPlan, known: KnownData) -> list[Note]:
        return self.current.notes + self._repeat_notes(saved, known)

    def _repeat_notes(self, saved: SavedPlan, known: KnownData) -> list[Note]:
        """A note for each pool that may hold tokens which came through another, unless the saved plan had that too."""
        origin, planned = self._origin, self.settings(None)["stages"]
        as_datasets = givers_in({name: count for name, count in origin.sources.items() if count.cut})
        by_data = {count.data: name for name, count in origin.sources.items() if count.samples}
        pools = {
            pool: Giver(by_data[data], (data,)) for pool in origin.pools if (data := data_of_pool(pool)) in by_data
        }
        added: set[str] = set()  # pools that the saved plan did not reach at that stage
        compared: dict[str, int] = {}  # for each pool: with how many of `pools`, which only grows
        notes = []
        for number, stage in enumerate(self.current.stages[origin.stage :], origin.stage):
            earlier = dict(pools)
            for name, (pool, *_) in stage.allocations.items():
                cache, is_kept = self.dealer.caches[name], saved.has_stage_source(number, planned[number], name)
                others = [other for other in [*earlier][compared.get(pool, 0) :] if other != pool]
                givers = [earlier[other] for other in others if not is_kept or other in added]
                if not is_kept and pool not in compared:  # of the same data, `deal` has taken the pass over or noted it
                    givers += [giver for giver in as_datasets if giver.data != (cache.fingerprint,) or giver.is_inner]
                notes += [in_stage(number, one) for one in known.repeats(name, [cache], givers, pool not in earlier)]
                compared[pool] = len(earlier)
                if pool not in pools and not is_kept:
                    added.add(pool)
                pools.setdefault(pool, Giver(name, (cache.fingerprint,)))
        return notes

    @property
    def start(self) -> Position:
        origin = self._origin
        stage, before = self.stages[origin.stage], sum(one.size for one in self.stages[: origin.stage])
        return Position(origin.step, origin.epoch, before + min(origin.done // stage.seq_len, stage.size))

    @property
    def caches(self) -> list[CacheView]:
        return [*self.dealer.caches.values(), *self.idle.values()]

    @property
    def _origin(self) -> RunPosition:
        return self.change or self.dealer.start
