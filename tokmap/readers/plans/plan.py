"""`RunPlan`: all that a loader or sampler needs to know of a dataset, a mixture or a curriculum."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import msgspec

from tokmap.errors import TokMapError, UsageError
from tokmap.notes import Note
from tokmap.order.schedule import Position
from tokmap.readers.plans.position import RunPosition
from tokmap.readers.plans.saved import AFRESH, SavedPlan, describe_mismatch, loader_order
from tokmap.readers.plans.seen import History
from tokmap.readers.plans.served import Search, Served, Untraced
from tokmap.readers.plans.sharing import KnownData, shard_records
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.view import CacheView

NO_COUNTS = "With shuffle=True or evaluate=True, no count is kept for each source. Leave that out."


@dataclass(frozen=True)
class StageSpec:
    """One stage's samples. A dataset or a mixture is a single stage."""

    layout: Layout
    size: int  # samples; the layout's, unless a subclass of the dataset has its own `__len__`
    seq_len: int
    modes: frozenset[str]  # of its rows; several if a mixture's datasets differ
    batch_size: int | None = None  # per rank, in place of the loader's


@dataclass(frozen=True)
class RunPlan(ABC):
    """The samples of a run, in order. A plan is never altered: `lay_out` gives a new one.

    Wherever a method takes a `seed`, it is the one by which the loader shuffles, or None if it does not.
    """

    stages: tuple[StageSpec, ...]
    output: str
    mask_documents: bool
    # Its sources by name, unused ones too. If they are all one dataset's, that dataset's cache is under None.
    named: Mapping[str | None, CacheView]
    change: RunPosition | None = field(default=None, kw_only=True)  # where the run last changed course
    course: bytes | None = field(default=None, kw_only=True)  # the change, as it is sent to workers; see `on_course`

    has_an_end: ClassVar[bool] = False  # whether a run is over after one epoch
    is_blend: ClassVar[bool] = True  # whether it takes its samples from several sources, by weight

    @abstractmethod
    def settings(self, seed: int | None) -> dict[str, Any]:
        """All that decides the order, as a state stores it."""

    @abstractmethod
    def position_at(self, at: Position) -> RunPosition:
        """What each source has given, once so many samples of an epoch are done."""

    def take_over(self, saved: SavedPlan, seed: int | None, notes: list[Note]) -> RunPosition:
        """Where another plan's run stands, in terms of this plan's sources. It raises if the run cannot go on here."""
        raise TokMapError(f"That run can only go on as {saved.goes_on_as}. Give the loader one, {AFRESH}.")

    def lay_out(self, change: RunPosition) -> Self:
        """This plan as it goes on from the position of a change of course."""
        raise TokMapError(f"A state that has changed course needs a Mixture or a Curriculum. Give one, {AFRESH}.")

    def notes(self, saved: SavedPlan, known: KnownData) -> list[Note]:
        """What will repeat or wait, now that this plan goes on from the saved one."""
        return []

    def mismatch(self, saved: SavedPlan, seed: int | None) -> str | None:
        """Why a state does not belong to this plan's order, or None if it does."""
        return describe_mismatch(saved.settings, self.settings(seed))

    @property
    def start(self) -> Position:
        """The first step that this plan can give: that of its change of course, if it has had one."""
        return Position()

    def restored(self, saved: SavedPlan, seed: int | None) -> Position:
        """Where a state that belongs to this plan stands in it."""
        return saved.state.position

    def progress(self, at: Position, seed: int | None) -> dict[str, dict[str, Any]]:
        """Each source's counts, as `loader.progress` gives them."""
        if self.is_blend and seed is not None:
            raise UsageError(NO_COUNTS)
        return {
            name: {"samples": one.samples, "tokens": one.tokens, "passes": one.supply and one.tokens / one.supply}
            for name, one in self.position_at(at).sources.items()
        }

    def source(self, name: str | None) -> CacheView:
        """The cache that a name stands for in `seen`. None will do if there is only one."""
        if name is None and len({cache.fingerprint for cache in self.named.values()}) == 1:
            name = next(iter(self.named))
        if not isinstance(name, str | None) or name not in self.named:
            problem = "Name the source" if name is None else f"There is no source {name!r} with documents of its own"
            raise UsageError(f"{problem}. Choose from: {', '.join(filter(None, self.named))}.")
        return self.named[name]

    def served(self, at: Position, seed: int | None, search: Search) -> Iterator[Served | Untraced]:
        """The samples that come before this position. Those that cannot concern the search may be left out."""
        left = at.consumed
        for number, stage in enumerate(self.stages):
            if stage.size != stage.layout.size:
                raise UsageError("A subclass with its own __len__ picks its own samples, so seen cannot tell which.")
            yield Served(stage.layout, range(at.epoch), loader_order(seed, at.epoch, number), min(left, stage.size))
            left = max(left - stage.size, 0)

    def for_evaluation(self) -> "RunPlan":
        """The plan that scores every target of the same sources once."""
        raise UsageError(
            "evaluate=True reads whole sources, and a Curriculum or one of its stages holds only parts of them. "
            "Give it a TokMapDataset or a Mixture."
        )

    @property
    def caches(self) -> list[CacheView]:
        """Every cache that the plan was given, whether it reads from it or not."""
        return [*self._caches_read, *self.named.values()]

    @property
    def _caches_read(self) -> list[CacheView]:
        return [cache for stage in self.stages for cache in stage.layout.caches]

    @property
    def data_read(self) -> set[str]:
        """The fingerprints of all that the run reads, or had read by its latest change of course."""
        counts = self.change.sources.values() if self.change else ()
        past = {data for count in counts if count.samples for data in count.fingerprints}
        return past | {cache.fingerprint for cache in self._caches_read}

    @cached_property
    def shards(self) -> dict[str, str]:
        """The shards of its caches, as a state stores them."""
        return shard_records(self._caches_read)

    def shards_of_past_sources(self, records: Mapping[str, str]) -> dict[str, str]:
        """Those of a state's shard records whose data has given samples and left the plan. Later states keep them."""
        gone = self.data_read - {cache.fingerprint for cache in self._caches_read}
        kept = {" ".join(data for data in key.split() if data in gone): shards for key, shards in records.items()}
        return {key: shards for key, shards in kept.items() if key}

    def _history_at_change(self, known: KnownData) -> History:
        """What the run had taken by its latest change of course, as far as that concerns this plan's views."""
        views = [cache for cache in self._caches_read if cache.is_chosen]
        return History(self.served(self.start, None, Search(views, known)), known)

    def _with_change(self, change: RunPosition, layouts: Iterable[Layout], **fields: Any) -> Self:
        """A copy that has changed course, with these layouts for its stages."""
        stages = tuple(replace(stage, layout=one) for stage, one in zip(self.stages, layouts, strict=True))
        return replace(self, stages=stages, change=change, course=msgspec.json.encode(change), **fields)

    def _saved_position(self, saved: SavedPlan, seed: int | None, notes: list[Note]) -> RunPosition:
        """Where the saved run stands. It raises if that run's counts do not tell which samples were served."""
        stage = self.stages[0]
        if seed is not None or not saved.serves_prefixes:
            raise TokMapError(
                "With shuffle=True, a mixture or curriculum serves no prefix of any source, so its counts do not tell "
                f"what was seen. Leave shuffle out from the start of a run, restore the old plan, {AFRESH}."
            )
        if not saved.is_whole or stage.size != stage.layout.size:
            raise TokMapError(
                f"One stage alone, or a subclass with its own __len__, cannot change. Restore it, {AFRESH}."
            )
        return saved.state.now or saved.position(stage.layout.width - stage.seq_len, notes)


def shuffle_settings(seed: int | None) -> dict[str, Any]:
    """The part of a state's settings that comes from the loader."""
    return {"shuffle": seed is not None, "seed": seed}


class Data:
    """The base class of what a loader or sampler takes: a dataset, a mixture, a curriculum or one of its stages."""

    def _plan(self) -> RunPlan:
        raise NotImplementedError


def plan_of(data: object) -> RunPlan:
    """The plan of a dataset, mixture or curriculum. A method of those classes would be a public name."""
    if not isinstance(data, Data):
        kind = type(data).__name__
        raise UsageError(f"Give a TokMapDataset, a Mixture, a Curriculum or one of its stages, not a {kind}.")
    return data._plan()  # noqa: SLF001
