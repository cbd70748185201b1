"""`RunPlan`: all that a loader or sampler needs to know of a dataset, a mixture or a curriculum."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from tokmap.errors import UsageError
from tokmap.readers.plans.curriculum import Staging
from tokmap.readers.sampling.layout import Layout


@dataclass(frozen=True)
class StageSpec:
    layout: Layout
    size: int  # samples; the layout's, unless a subclass of the dataset has its own `__len__`
    seq_len: int
    modes: frozenset[str]  # of its rows; several if a mixture's datasets differ
    batch_size: int | None = None  # per rank, in place of the loader's


@dataclass(frozen=True)
class RunPlan:
    """A dataset or a mixture is a single stage."""

    stages: tuple[StageSpec, ...]
    output: str
    mask_documents: bool
    curriculum: Staging | None = None

    @property
    def has_an_end(self) -> bool:
        return self.curriculum is not None

    def settings(self, seed: int | None) -> dict[str, Any]:
        """All that decides the order, if it is shuffled by `seed` or, with None, left as it is."""
        settings: dict[str, Any] = {"shuffle": seed is not None, "seed": seed}
        layouts = [stage.layout for stage in self.stages]
        if self.curriculum:
            stages = [{"row width": layout.width, "samples": layout.size} | layout.settings() for layout in layouts]
            settings |= {"curriculum seed": self.curriculum.seed, "extent": self.curriculum.extent}
            return settings | ({"remainders": "unread"} if self.curriculum.is_loose else {}) | {"stages": stages}
        if seed is not None or not layouts[0].endless:
            settings["samples"] = layouts[0].size
        return settings | layouts[0].settings()

    def for_evaluation(self) -> "RunPlan":
        layout = self.stages[0].layout.for_evaluation()
        if self.output == "tokens":
            raise UsageError('evaluate=True pads rows, and output="tokens" cannot say where. Use "xy" or "hf".')
        return replace(self, stages=(replace(self.stages[0], layout=layout, size=layout.size),))

    def uncorrected(self) -> "RunPlan":
        return self.with_layouts(stage.layout.uncorrected for stage in self.stages)

    def with_layouts(self, layouts: Iterable[Layout]) -> "RunPlan":
        return replace(self, stages=tuple(replace(s, layout=one) for s, one in zip(self.stages, layouts, strict=True)))


class Data:
    """What a loader or sampler takes."""

    def _plan(self) -> RunPlan:
        raise NotImplementedError


def plan_of(data: object) -> RunPlan:
    """A function, because a method of the public classes would be a public name."""
    if not isinstance(data, Data):
        kind = type(data).__name__
        raise UsageError(f"Give a TokMapDataset, a Mixture, a Curriculum or one of its stages, not a {kind}.")
    return data._plan()  # noqa: SLF001
