"""What a curriculum will do, worked out before any of it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tokmap.order.schedule import Position, count_steps
from tokmap.readers.plans.curriculum import CurriculumPlan
from tokmap.readers.plans.position import RunPosition
from tokmap.readers.plans.resume import resume
from tokmap.readers.plans.state import read_state
from tokmap.readers.stage import Stage


@dataclass(frozen=True)
class SourcePlan:
    name: str
    tokens: int
    share: float  # of the stage, as it really comes out
    passes: float  # over the cache, in this stage
    total_passes: float  # by the end of this stage


@dataclass(frozen=True)
class StagePlan:
    name: str
    seq_len: int
    batch_size: int  # over all ranks
    steps: int
    tokens: int  # in those steps: an incomplete last batch is left out
    sources: tuple[SourcePlan, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """What `Curriculum.plan` gives. Print it, or read its fields.

    >>> plan = tokmap.Curriculum({"wiki": "data/wiki"}, [tokmap.Stage("wiki", seq_len=8, tokens=1600)]).plan(10)
    >>> isinstance(plan, tokmap.Plan), plan.stages[0].steps, plan.stages[0].sources[0].share
    (True, 20, 1.0)
    """

    extent: int
    stages: tuple[StagePlan, ...]

    def __str__(self) -> str:
        width = max(len(source.name) for stage in self.stages for source in stage.sources)
        lines = []
        for number, stage in enumerate(self.stages):
            lines.append(
                f"stage {number}, {stage.name}: {stage.steps:,} steps of {stage.batch_size:,} x "
                f"{stage.seq_len:,}, {stage.tokens:,} tokens"
            )
            lines += [
                f"  {source.name:<{width}} {source.tokens:>17,} tokens {source.share:>8.2%}"
                f" {source.passes:>7.2f} passes ({source.total_passes:.2f} so far)"
                for source in stage.sources
            ]
            lines += [f"  note: {note}" for note in stage.notes]
        steps, tokens = sum(s.steps for s in self.stages), sum(s.tokens for s in self.stages)
        return "\n".join([*lines, f"total: {steps:,} steps, {tokens:,} tokens, in extents of {self.extent:,}"])


def report(
    stages: Sequence[Stage], plan: CurriculumPlan, batch_size: int, world_size: int, state: Mapping[str, Any] | None
) -> Plan:
    position, warnings = Position(), []
    if state is not None:
        resumed = resume(read_state(state), plan, None, may_change=True)
        plan, position, warnings = cast(CurriculumPlan, resumed.plan), resumed.at, resumed.warnings()
    standing, consumed, planned = plan.position_at(position), position.consumed, []
    passes = {name: tally.tokens / (tally.supply or 1) for name, tally in standing.sources.items()}
    for number, (stage, leg) in enumerate(
        zip(stages, [one.segment for one in plan.deal_in(position.epoch).stages], strict=True)
    ):
        first, batch = min(max(consumed, 0), leg.size), (stage.batch_size or batch_size) * world_size
        steps = count_steps(leg.size - first, batch, drop_last=True)
        notes = _notes(stage, standing, leg.size - first, steps) + warnings * (number == standing.stage)
        before, sources = leg.counts(first), []
        for name, count in leg.counts(first + steps * batch).items():
            samples = count - before[name]
            tokens, supply = samples * stage.seq_len, standing.sources[name].supply or 1
            passes[name] += tokens / supply
            sources.append(SourcePlan(name, tokens, samples / max(steps * batch, 1), tokens / supply, passes[name]))
            if steps and not samples:
                notes.append(f"{name} gets no sample: its share is too small for a stage this short.")
        tokens = steps * batch * stage.seq_len
        planned.append(StagePlan(stage.name, stage.seq_len, batch, steps, tokens, tuple(sources), tuple(notes)))
        consumed -= leg.size
    return Plan(standing.extent or 0, tuple(planned))


def _notes(stage: Stage, standing: RunPosition, samples: int, steps: int) -> list[str]:
    if not samples:
        return ["it is past." if standing.step else "its tokens are less than one sample."]
    notes, extent = [], standing.extent or 0
    if stage.mode == "blocks" and (unread := extent % stage.seq_len):
        is_loose = standing.is_loose and extent > stage.seq_len
        fate = f"{unread / extent:.1%} of each goes unread" if is_loose else "this length starts a fresh pass"
        notes.append(f"seq_len does not divide the extent of {extent:,}, so {fate}.")
    return notes if steps else [*notes, f"its {samples:,} samples do not fill one batch."]
