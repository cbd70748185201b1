"""Plans that serve one fixed set of samples in each epoch, and cannot take over another plan's run."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from msgspec import structs

from tokmap.arguments import label
from tokmap.errors import UsageError
from tokmap.order.schedule import Position
from tokmap.readers.plans.plan import NO_COUNTS, RunPlan, StageSpec, shuffle_settings
from tokmap.readers.plans.position import RunPosition, counted, empty_counts
from tokmap.readers.sampling.blends import WeightedLayout
from tokmap.readers.view import CacheView


@dataclass(frozen=True)
class DatasetPlan(RunPlan):
    """The plan of a `TokMapDataset`. It counts as one source, named after those of its cache."""

    is_blend: ClassVar[bool] = False

    def settings(self, seed: int | None) -> dict[str, Any]:
        layout = self.stages[0].layout
        return shuffle_settings(seed) | {"samples": layout.size} | layout.settings()

    def position_at(self, at: Position) -> RunPosition:
        stage, name = self.stages[0], self._name
        samples, empty = at.epoch * stage.size + at.consumed, empty_counts({name: stage.layout}, stage.seq_len)[name]
        count = structs.replace(empty, samples=samples, tokens=samples * stage.seq_len)
        return RunPosition(at.step, sources={name: count})

    def source(self, name: str | None) -> CacheView:
        """The dataset's whole cache, or by name one of that cache's sources."""
        cache = self.named[None]
        return cache if name in (None, self._name) else cache.only(label("source", name))

    @property
    def _name(self) -> str:
        return "+".join(stream.source for stream in self.named[None].streams)

    def for_evaluation(self) -> RunPlan:
        return DatasetPlan(evaluation_stages(self), self.output, self.mask_documents, self.named)


@dataclass(frozen=True)
class MixtureEvaluationPlan(DatasetPlan):
    """The plan that evaluates a mixture: its sources, each read whole, one after another."""

    source = RunPlan.source

    def position_at(self, at: Position) -> RunPosition:
        raise UsageError(NO_COUNTS)


@dataclass(frozen=True)
class LoneStagePlan(DatasetPlan):
    """The plan of one stage of a curriculum that was given to a loader as a dataset."""

    blend: WeightedLayout

    is_blend: ClassVar[bool] = True
    source, for_evaluation = RunPlan.source, RunPlan.for_evaluation

    def position_at(self, at: Position) -> RunPosition:
        stage = self.stages[0]
        empty, samples = empty_counts(self.blend.parts, stage.seq_len), at.epoch * stage.size + at.consumed
        return RunPosition(at.step, sources=counted(empty, self.blend.segment, samples))


def evaluation_stages(plan: RunPlan) -> tuple[StageSpec]:
    """The one stage of a dataset or mixture, cut so that every target is scored once."""
    layout = plan.stages[0].layout.for_evaluation()
    if plan.output == "tokens":
        raise UsageError('evaluate=True pads rows, and output="tokens" cannot say where. Use "xy" or "hf".')
    return (replace(plan.stages[0], layout=layout, size=layout.size),)
