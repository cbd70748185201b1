"""A loader whose steps are the optimizer's, and the micro-batches that a `Trainer` draws from it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import Any

from tokmap.arrays import Int64s
from tokmap.hf.collators import Batch
from tokmap.hf.feed import Feed, has_masks
from tokmap.readers.plans.plan import Data, RunPlan
from tokmap.readers.pytorch.loader import TokMapLoader
from tokmap.readers.pytorch.optional import torch
from tokmap.readers.pytorch.samples import is_customised


class Steps(TokMapLoader):
    """A loader whose step is that of the optimizer: `parts` micro-batches of `batch_size` rows.

    So a step has the same samples, however gradient accumulation divides it.
    """

    def __init__(self, data: Data, batch_size: int, parts: int, **options: Any) -> None:
        self.parts = parts
        super().__init__(data, batch_size * parts, **options)
        self.is_curriculum = self._order.plan.has_an_end
        self.has_masks = has_masks(self._order.plan)
        self.samples = sum(stage.size for stage in self._order.plan.stages)

    @property
    def run_plan(self) -> RunPlan:
        return self._order.plan

    def _plan_of(self, dataset: Data) -> RunPlan:
        plan = super()._plan_of(dataset)
        stages = (
            replace(stage, batch_size=stage.batch_size and stage.batch_size * self.parts) for stage in plan.stages
        )
        return replace(plan, stages=tuple(stages))

    def step_after(self, epochs: float) -> int:
        """The step at which so many epochs are done, which may be a fraction. It is never before the present step."""
        whole = math.ceil(epochs)
        return max(self._order.end_of(whole - 1) - math.floor((whole - epochs) * len(self)), self.step)

    def passes_until(self, step: int) -> int:
        """How many `for` loops over this loader it takes to reach a step. The first gives the rest of this epoch."""
        return 1 + math.ceil((step - self._order.end_of(self.epoch)) / len(self)) if step > self.step else 0

    def epochs_done(self) -> float:
        return self.epoch + 1 - (self._order.end_of(self.epoch) - self.step) / len(self)

    def in_parts(self) -> Iterator[tuple[Batch, frozenset[str], Int64s | None]]:
        """The micro-batches of one `for`, each with its modes and, for `mode="documents"`, its rows' lengths."""
        batches = iter(self)
        first = list(islice(batches, 1))  # a curriculum that was restored at its end first gives an empty pass
        for batch in chain(first, batches) if first else self:
            stage = self._order.plan.stages[self.stage]
            lengths = None
            if stage.modes == {"documents"} and not is_customised(self.dataset):  # a subclass may move the padding
                spans = self._order.spans(self._order.run(self.step - 1, most=1))
                lengths = spans.filled(stage.layout.width).reshape(self.parts, -1)
            chunks = {name: values.chunk(self.parts) for name, values in batch.items()}
            for part in range(self.parts):
                rows = {name: values[part] for name, values in chunks.items()}
                yield rows, stage.modes, None if lengths is None else lengths[part]


class MicroBatches:
    """A model's inputs, micro-batch by micro-batch. `Trainer` takes it in place of a `DataLoader`.

    Under sequence parallelism, `turns` ranks have the same loader, and bring its micro-batches in turn.
    """

    def __init__(self, loader: Steps, feed: Feed, pins: bool, turn: int = 0, turns: int = 1) -> None:
        self.loader, self._feed, self._pins, self._turn, self._turns = loader, feed, pins, turn, turns

    def __len__(self) -> int:
        return len(self.loader) * self.loader.parts

    def __iter__(self) -> Iterator[Any]:
        parts = self.loader.in_parts()
        if self._turns > 1:  # DeepSpeed keeps one iterator for the run, and a round of turns may span two epochs
            endless = chain.from_iterable(map(Steps.in_parts, repeat(self.loader)))
            parts = islice(endless, self._turn, None, self._turns)
        for part in parts:
            inputs = self._feed.inputs(*part)
            if self._pins:
                try:
                    inputs = _pinned(inputs)
                except RuntimeError:  # there is no accelerator to pin for
                    self._pins = False
            yield inputs


def _pinned(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {name: _pinned(values) for name, values in inputs.items()}
    return inputs.pin_memory() if torch.is_tensor(inputs) else inputs
