"""What a curriculum or a mixture will do, worked out before any of it runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, cast

from tokmap.order.schedule import Position, count_steps
from tokmap.readers.plans.curriculum import CurriculumPlan
from tokmap.readers.plans.mixture import MixturePlan
from tokmap.readers.plans.plan import RunPlan, StageSpec
from tokmap.readers.plans.position import RunPosition
from tokmap.readers.plans.repeats import EarlierSources
from tokmap.readers.plans.resume import resume
from tokmap.readers.plans.sharing import KnownData
from tokmap.readers.plans.state import read_state
from tokmap.readers.sampling.blends import BlendSegment
from tokmap.readers.sampling.mixture import MixtureLayout
from tokmap.readers.view import CacheView


@dataclass(frozen=True)
class SourcePlan:
    """What one source gives in one stage of a `Plan`."""

    name: str
    tokens: int
    share: float  # of the stage, as it really comes out
    passes: float  # over the cache, in this stage
    total_passes: float  # by the end of this stage


@dataclass(frozen=True)
class StagePlan:
    """One stage of a `Plan`."""

    name: str
    seq_len: int
    batch_size: int  # over all ranks
    steps: int
    tokens: int  # in those steps: an incomplete last batch is left out
    sources: tuple[SourcePlan, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """What `Curriculum.plan` and `Mixture.plan` give. Print it, or read its fields.

    >>> plan = tokmap.Curriculum({"wiki": "data/wiki"}, [tokmap.Stage("wiki", seq_len=8, tokens=1600)]).plan(10)
    >>> isinstance(plan, tokmap.Plan), plan.stages[0].steps, plan.stages[0].sources[0].share
    (True, 20, 1.0)
    """

    extent: int  # 0 for a mixture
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
        extents = f", in extents of {self.extent:,}" if self.extent else ""
        return "\n".join([*lines, f"total: {steps:,} steps, {tokens:,} tokens{extents}"])


def curriculum_report(
    names: Sequence[str], plan: CurriculumPlan, batch_size: int, world_size: int, state: Mapping[str, Any] | None
) -> Plan:
    """The `Plan` of a curriculum whose stages have these names. With a state, it is what remains from there on."""
    at, warnings = Position(), []
    if state is not None:
        resumed = resume(read_state(state), plan, None, may_change=True)
        plan, at, warnings = cast(CurriculumPlan, resumed.plan), resumed.at, resumed.warnings()
    position, segments = plan.position_at(at), [stage.segment for stage in plan.deal_in(at.epoch).stages]
    stages = []
    for number, stage in enumerate(_stages(names, plan, segments, at, batch_size, world_size)):
        before = _extent_notes(plan.stages[number], position) if stage.steps else ()
        stages.append(replace(stage, notes=(*before, *stage.notes, *(warnings if number == position.stage else ()))))
    return Plan(position.extent or 0, tuple(stages))


def mixture_report(plan: MixturePlan, batch_size: int, world_size: int) -> Plan:
    """The `Plan` of a mixture's first epoch."""
    layout = plan.planned
    (stage,) = _stages(["+".join(layout.parts)], plan, [layout.segment], Position(), batch_size, world_size)
    return Plan(0, (replace(stage, notes=(*_cap_notes(layout), *stage.notes)),))


def _stages(
    names: Sequence[str], plan: RunPlan, segments: Sequence[BlendSegment], at: Position, batch_size: int, ranks: int
) -> Iterator[StagePlan]:
    """Each stage's steps, and what its sources give in them, from a position on."""
    counts, consumed, overlaps = plan.position_at(at).sources, at.consumed, _Overlaps(plan)
    passes = {name: count.tokens / (count.supply or 1) for name, count in counts.items()}
    for title, stage, segment in zip(names, plan.stages, segments, strict=True):
        first, batch = min(max(consumed, 0), segment.size), (stage.batch_size or batch_size) * ranks
        steps = count_steps(segment.size - first, batch, drop_last=True)
        before, sources, notes = segment.counts(first), [], []
        if at.step and consumed >= segment.size:
            notes.append("it is past.")
        elif not steps:
            notes.append(f"its {segment.size - first:,} samples do not fill one batch.")
        for name, count in segment.counts(first + steps * batch).items():
            samples = count - before[name]
            tokens, supply = samples * stage.seq_len, counts[name].supply or 1
            passes[name] += tokens / supply
            sources.append(SourcePlan(name, tokens, samples / max(steps * batch, 1), tokens / supply, passes[name]))
            if steps and not samples:
                notes.append(f"{name} gets no sample: its share is too small for a stage this short.")
        notes += overlaps.notes(stage)
        tokens = steps * batch * stage.seq_len
        yield StagePlan(title, stage.seq_len, batch, steps, tokens, tuple(sources), tuple(notes))
        consumed -= segment.size


class _Overlaps:
    """Finds the pairs of sources that share tokens. Each gets a note at the first stage by which both have come."""

    def __init__(self, plan: RunPlan) -> None:
        self._known = KnownData(plan.caches, {})
        self._earlier: dict[str, list[CacheView]] = {}
        self._index = EarlierSources(self._known)

    def notes(self, stage: StageSpec) -> Iterator[str]:
        sources: dict[str, list[CacheView]] = {}  # an inner mixture has several caches
        for name, cache in zip(stage.layout.names, stage.layout.caches, strict=True):
            if name not in self._earlier:
                sources.setdefault(str(name), []).append(cache)
        for name, ours in sources.items():
            for other in self._index.near(ours):
                yield from self._on_pair(name, ours, other, self._earlier[other])
            self._earlier[name] = ours
            self._index.add(name, name, [cache.fingerprint for cache in ours])

    def _on_pair(self, name: str, ours: list[CacheView], other: str, theirs: list[CacheView]) -> Iterator[str]:
        pairs = list(product(ours, theirs))
        if shared := sum(self._known.shared_tokens(one, two) for one, two in pairs):
            our_size, their_size = (sum(cache.tokens.num_tokens for cache in some) for some in (ours, theirs))
            shared = min(shared, our_size, their_size)  # an inner mixture's own caches may overlap
            yield (
                f"{name} shares {shared:,} tokens with {other}: {shared / our_size:.0%} of its own, and "
                f"{shared / their_size:.0%} of {other}'s. The passes of each leave out what the other serves."
            )
        elif any(self._known.may_be_copies(one, two.fingerprint) for one, two in pairs):
            yield f"{name} may share tokens with {other}: merge has written documents of the same origin to new shards."


def _extent_notes(stage: StageSpec, position: RunPosition) -> Iterator[str]:
    extent = position.extent or 0
    if "blocks" in stage.modes and (unread := extent % stage.seq_len):
        is_loose = position.is_loose and extent > stage.seq_len
        fate = f"{unread / extent:.1%} of each goes unread" if is_loose else "this length starts a fresh pass"
        yield f"seq_len does not divide the extent of {extent:,}, so {fate}."


def _cap_notes(layout: MixtureLayout) -> Iterator[str]:
    for name, count in (layout.capped or {}).items():
        if count == layout.caps.get(name):
            weight = float(layout.weights[name])
            yield f"{name} is held to {count:,} samples by max_passes. Its weight alone asks for {weight:.2%}."
