"""What a curriculum will do, worked out before any of it runs."""

from dataclasses import dataclass

from tokmap.order.schedule import count_steps
from tokmap.readers.sampling.mixture import WeightedLayout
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


def plan_stage(
    stage: Stage, layout: WeightedLayout, extent: int, batch_size: int, world_size: int, passes: dict[str, float]
) -> StagePlan:
    """Adds this stage's passes over each cache to `passes`."""
    batch = (stage.batch_size or batch_size) * world_size
    steps = count_steps(layout.size, batch, drop_last=True)
    sources, notes = [], []
    if extent % stage.seq_len:
        notes.append(f"seq_len does not divide the extent of {extent:,}, so this length starts a fresh pass.")
    if not steps:
        notes.append(f"its {layout.size:,} samples do not fill one batch.")
    for (name, part), samples in zip(layout.parts.items(), layout.counts(steps * batch), strict=True):
        cache, tokens = part.caches[0], samples * stage.seq_len
        passes[name] += tokens / cache.tokens.num_tokens
        share = samples / max(steps * batch, 1)
        sources.append(SourcePlan(name, tokens, share, tokens / cache.tokens.num_tokens, passes[name]))
        if steps and not samples:
            notes.append(f"{name} gets no sample: its share is too small for a stage this short.")
    tokens = steps * batch * stage.seq_len
    return StagePlan(stage.name, stage.seq_len, batch, steps, tokens, tuple(sources), tuple(notes))
