"""`CurriculumPlan`: stages in order, which draw on pools of extents."""

from collections import Counter
from collections.abc import Iterator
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
from tokmap.readers.plans.repeats import EarlierSources
from tokmap.readers.plans.saved import LONE, SavedPlan, check_same, check_seed
from tokmap.readers.plans.served import Search, Served, Untraced, served_as_datasets
from tokmap.readers.plans.sharing import KnownData
from tokmap.readers.sampling.blends import ChangedStage
from tokmap.readers.sampling.extents import DealtLayout, data_of_pool
from tokmap.readers.sampling.mixture import PassOrder


@dataclass(frozen=True)
class CurriculumPlan(RunPlan):
    """The plan of a `Curriculum`. To go on from a change of course, it deals the remaining stages again."""

    dealer: Dealer
    current: Deal  # in the epoch of the latest change of course, or in the first
    later: Deal  # in each epoch after that one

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
        position, dealer = self._saved_position(saved, seed, notes), self.dealer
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
        return [*self.current.notes, *self._repeat_notes(saved, known)]

    def _repeat_notes(self, saved: SavedPlan, known: KnownData) -> Iterator[Note]:
        """A note for each pool that holds tokens which another pool or dataset will have given by its stage.

        A pair is noted once, and not at all if the saved plan already had both at those stages.
        """
        origin, planned = self._origin, self.settings(None)["stages"]
        earlier, history = _sources_before(origin, known), self._history_at_change(known)
        read_on: set[str] = set()  # the data that is read from the change to the present stage
        added: set[str] = set()  # the pools of those stages that the saved plan did not have there
        noted: set[tuple[str, str]] = set()
        for number, stage in enumerate(self.current.stages[origin.stage :], origin.stage):
            pools = {name: allocation.pool for name, allocation in stage.allocations.items()}
            kept = {name for name in pools if saved.has_stage_source(number, planned[number], name)}
            read_on.update(map(data_of_pool, pools.values()))
            for name, pool in pools.items():
                cache, is_fresh = self.dealer.caches[name], pool not in earlier
                # If the same data began as a dataset, the deal has taken over its pass, or has a note of its own.
                others = [key for key in earlier.near([cache]) if key not in (pool, cache.fingerprint)]
                others = [key for key in others if (pool, key) not in noted and (name not in kept or key in added)]
                noted.update((pool, key) for key in others)
                found = earlier.notes_on_shards(name, [cache], others, is_fresh)
                if found and history.is_unseen_view(cache):  # only data that is still read can repeat it
                    still_read = [key for key in others if data_of_pool(key) in read_on]
                    found = earlier.notes_on_shards(name, [cache], still_read, is_fresh)
                for note in found or earlier.notes_on_copies(name, [cache], others):
                    yield in_stage(number, note)
            added.update(pool for name, pool in pools.items() if name not in kept and pool not in earlier)
            for name, pool in pools.items():
                earlier.add(pool, name, [data_of_pool(pool)])

    def served(self, at: Position, seed: int | None, search: Search) -> Iterator[Served | Untraced]:
        if seed is not None:
            yield from super().served(at, seed, search)
            return
        origin, total = self._origin, sum(stage.size for stage in self.stages)
        yield from self._served_before_change(search)
        is_over = at.epoch > origin.epoch
        yield from _served_of(self.current, origin.stage, range(0), origin.epoch, total if is_over else at.consumed)
        if is_over:
            yield from _served_of(self.later, 0, range(origin.epoch + 1, at.epoch), at.epoch, at.consumed)

    def _served_before_change(self, search: Search) -> Iterator[Served | Untraced]:
        """The samples that the position of the change records. A source that has given more than those is untraced."""
        origin = self._origin
        datasets = {name: count for name, count in origin.sources.items() if count.cut} | origin.taken_over
        yield from served_as_datasets(datasets, origin.mixture_seed, {}, search)
        untraced: Counter[str | None] = Counter()  # by fingerprint, the tokens given that no record accounts for
        for count in origin.sources.values():
            untraced[count.data] += count.tokens
        for count in datasets.values():
            untraced[count.data] -= count.tokens
        for name, served in origin.served.items():
            if search.concerns(data := data_of_pool(name)) and (cache := search.known.cache(data)):
                pool, key = self.dealer.pool_named(name, cache), origin.pools[name].key
                for blocks in served:
                    layout = DealtLayout(pool, key, 0, blocks.seq_len, blocks.seq_len + self.dealer.overlap, [blocks])
                    yield Served(layout, range(0), PassOrder(origin.epoch, None), blocks.count)
                    untraced[data] -= blocks.count * blocks.seq_len
        yield from (Untraced(name, one.data) for name, one in origin.sources.items() if one.data and untraced[one.data])

    @property
    def start(self) -> Position:
        origin = self._origin
        stage, before = self.stages[origin.stage], sum(one.size for one in self.stages[: origin.stage])
        return Position(origin.step, origin.epoch, before + min(origin.done // stage.seq_len, stage.size))

    @property
    def _origin(self) -> RunPosition:
        """The position that the plan was dealt from: its latest change of course, or the start of the run."""
        return self.change or self.dealer.start


def _sources_before(position: RunPosition, known: KnownData) -> EarlierSources:
    """All that has given tokens. A dataset's key is its fingerprint, and a pool's or an inner mixture's its name."""
    earlier = EarlierSources(known)
    counts = {name: count for name, count in position.sources.items() if count.samples}
    names = {count.data: name for name, count in counts.items()}
    for pool in position.pools:
        if (data := data_of_pool(pool)) in names:
            earlier.add(pool, names[data], [data])
    for name, count in counts.items():
        if count.cut:
            earlier.add(count.data or name, name, count.fingerprints)
    return earlier


def _served_of(deal: Deal, first: int, epochs: range, epoch: int, consumed: int) -> Iterator[Served]:
    """The samples of the stages from `first` on: in some whole epochs, and among the first `consumed` of one more."""
    for number, layout in enumerate(deal.layouts):
        if number >= first:
            for name, count in layout.segment.counts(min(consumed, layout.size)).items():
                yield Served(layout.parts[name], epochs, PassOrder(epoch, None), count)
        consumed -= layout.size
