"""`Course`: a plan together with the standing from which it is followed."""

from typing import Any

import msgspec
from msgspec.structs import replace

from tokmap.order.schedule import Position
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.sampling.mixture import ChangedStage, MixtureLayout
from tokmap.readers.sampling.standing import Leg, Standing, Tally, counted, through_stages


class Course:
    """Without a `change`, the plan is followed from its start."""

    def __init__(self, plan: RunPlan, change: Standing | None = None) -> None:
        self.plan, self.spec, self.change = plan, plan, change
        self.notes: list[tuple[int, str]] = []  # by stage: what will repeat or wait
        layout, staging = plan.stages[0].layout, plan.curriculum
        self._start = change or (staging.start if staging else Standing())
        self._legs = self._later = staging.plain.legs if staging else []
        if change and staging:
            staged = staging.lay_out(change)
            later = staging.lay_out(Standing(extent=change.extent, is_loose=change.is_loose))
            self._legs, self._later, self.notes = staged.legs, later.legs, staged.notes
            pairs = zip(staged.layouts, later.layouts, strict=True)
            self.spec = plan.with_layouts(ChangedStage(now, change.epoch, then) for now, then in pairs)
        elif change and isinstance(layout, MixtureLayout):
            self.spec = plan.with_layouts([layout.after(change)])
        # What tells a DataLoader's workers of the change.
        self.packed = msgspec.json.encode(change) if change else None

    @classmethod
    def unpacked(cls, plan: RunPlan, packed: bytes) -> "Course":
        return cls(plan, msgspec.json.decode(packed, type=Standing))

    def legs_in(self, epoch: int) -> list[Leg]:
        """Of a curriculum."""
        return self._legs if epoch == self._start.epoch else self._later

    @property
    def start(self) -> Position:
        start, stages = self._start, self.plan.stages
        done = start.done // stages[start.stage].seq_len
        if not self.plan.curriculum:
            return Position(start.step, *divmod(done, stages[0].size))
        before = sum(stage.size for stage in stages[: start.stage])
        return Position(start.step, start.epoch, before + min(done, stages[start.stage].size))

    def standing(self, position: Position) -> Standing:
        start = replace(self._start, step=position.step, sources=with_tallies(self._start.sources, self.plan))
        if self.plan.curriculum:
            return through_stages(start, self._legs, self._later, position.epoch, position.consumed)
        stage = self.spec.stages[0]
        samples = position.epoch * stage.size + position.consumed
        if (leg := getattr(stage.layout, "leg", None)) is None:
            ((name, tally),) = start.sources.items()
            return replace(start, sources={name: replace(tally, samples=samples, tokens=samples * stage.seq_len)})
        return replace(start, done=samples * stage.seq_len, sources=counted(start.sources, leg, samples))

    def progress(self, position: Position) -> dict[str, dict[str, Any]]:
        return {
            name: {"samples": one.samples, "tokens": one.tokens, "passes": one.supply and one.tokens / one.supply}
            for name, one in self.standing(position).sources.items()
        }


def tallies_of(plan: RunPlan) -> dict[str, Tally]:
    """An empty one for each source."""
    if plan.curriculum:
        return plan.curriculum.tallies()
    layout, seq_len = plan.stages[0].layout, plan.stages[0].seq_len
    parts: dict[str, Layout] = getattr(layout, "parts", None) or {
        "+".join(s.source for s in layout.caches[0].streams): layout
    }
    cuts = {name: (part.size, part.settings()) for name, part in (parts | getattr(layout, "idle", {})).items()}
    return {name: Tally(cut.get("data"), supply=size * seq_len, cut=cut) for name, (size, cut) in cuts.items()}


def with_tallies(sources: dict[str, Tally], plan: RunPlan) -> dict[str, Tally]:
    """With the plan's sources added. One that has given nothing may have become other data."""
    tallies = dict(sources)
    for name, empty in tallies_of(plan).items():
        tally = tallies.get(name, empty)
        if not tally.samples:
            tallies[name] = replace(empty, owed=tally.owed)
        elif tally.data == empty.data:
            tallies[name] = replace(tally, supply=empty.supply)
    return tallies
