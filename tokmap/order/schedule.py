"""From a step number to the samples that it covers, across stages and epochs."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


class Position(NamedTuple):
    """A place in a run, between two steps."""

    step: int = 0
    epoch: int = 0
    consumed: int = 0  # samples of the epoch, counted across its stages, that were served or skipped


class Run(NamedTuple):
    """A step, and those that follow it within its stage."""

    epoch: int
    stage: int
    first: int  # its first sample, counted within the stage
    steps: int


class Schedule:
    """The steps from `start` on. A step is one global batch, and never spans two stages."""

    def __init__(self, sizes: Sequence[int], batches: Sequence[int], drop_last: bool, start: Position) -> None:
        self.sizes, self.batches, self.drop_last, self.start = sizes, batches, drop_last, start
        self._bases = [0, *accumulate(sizes)]
        self._opening, self._full = self._runs(start.consumed), self._runs(0)
        self._opening_steps = sum(steps for _, _, steps in self._opening)
        self.steps_per_epoch = sum(steps for _, _, steps in self._full)

    def _runs(self, consumed: int) -> list[tuple[int, int, int]]:
        runs = []
        for stage, (size, batch) in enumerate(zip(self.sizes, self.batches, strict=True)):
            first = min(max(consumed - self._bases[stage], 0), size)
            runs.append((stage, first, count_steps(size - first, batch, self.drop_last)))
        return runs

    def resumed(self, position: Position, origin: Position) -> "Schedule":
        """The schedule that passes through `position`. It covers the steps from `origin` on if they were the same."""
        later = Schedule(self.sizes, self.batches, self.drop_last, position)
        whole = Schedule(self.sizes, self.batches, self.drop_last, origin)
        return whole if whole.run(position.step) == later.run(position.step) else later

    def run(self, step: int) -> Run:
        epoch, runs, ahead = self.start.epoch, self._opening, step - self.start.step
        if ahead >= self._opening_steps:
            passed, ahead = divmod(ahead - self._opening_steps, self.steps_per_epoch)
            epoch, runs = epoch + 1 + passed, self._full
        for stage, first, steps in runs:
            if ahead < steps:
                return Run(epoch, stage, first + ahead * self.batches[stage], steps - ahead)
            ahead -= steps
        raise AssertionError("an epoch's runs hold all its steps")

    def end_of(self, epoch: int) -> int:
        """The first step after an epoch."""
        return self.start.step + self._opening_steps + (epoch - self.start.epoch) * self.steps_per_epoch

    def position(self, step: int) -> Position:
        """Where things stand once every earlier step is done. After an epoch's last, it is still that epoch."""
        if step == self.start.step:
            return self.start
        epoch, stage, first, _ = self.run(step - 1)
        return Position(step, epoch, self._bases[stage] + min(first + self.batches[stage], self.sizes[stage]))


def count_steps(samples: int, batch: int, drop_last: bool) -> int:
    return samples // batch if drop_last else -(-samples // batch)
