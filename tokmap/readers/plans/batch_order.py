"""`BatchOrder`: a position in the order of steps, and one rank's samples at each step."""

from typing import Any, NamedTuple

import numpy as np

from tokmap.arguments import whole
from tokmap.arrays import Int64s
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.order.hashing import child_keys, root_key
from tokmap.order.permutation import permute
from tokmap.order.schedule import Position, Schedule
from tokmap.readers.plans.course import Course
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.plans.resume import continued
from tokmap.readers.plans.saved import read_state, save_state
from tokmap.readers.sampling.layout import FILLER, Spans
from tokmap.readers.sampling.locate import Location, locate, source_names
from tokmap.readers.sampling.mixture import InTurn, Joined

# Order arithmetic has a fixed cost per call, so it is done for many steps at once.
_RUN_ROWS, _RUN_TOKENS = 1 << 13, 1 << 25


class StepRun(NamedTuple):
    """Consecutive steps of one stage."""

    steps: range
    epoch: int
    stage: int
    samples: Int64s  # this rank's, a row for each step


class BatchOrder:
    def __init__(
        self, spec: RunPlan, batch_size: int, seed: int | None, drop_last: bool, rank: int, world_size: int
    ) -> None:
        """With a seed of None, the samples are taken in their own order."""
        self.course, self._given = Course(spec), spec
        self.plan = spec
        self._seed, self._rank, self._world_size = seed, rank, world_size
        batches = [(stage.batch_size or batch_size) * world_size for stage in spec.stages]
        self._schedule = Schedule([stage.size for stage in spec.stages], batches, drop_last, Position())
        self.steps_per_epoch = self._schedule.steps_per_epoch
        self._check_batches()
        self.seek(0)

    def _check_batches(self) -> None:
        schedule = self._schedule
        for number, (size, batch) in enumerate(zip(schedule.sizes, schedule.batches, strict=True)):
            if schedule.drop_last and size < batch:
                raise TokMapError(
                    f"{f'Stage {number}' if len(self.plan.stages) > 1 else 'The dataset'} has {size:,} samples, "
                    f"less than one step of {batch:,} over all ranks. Lower batch_size, or pass drop_last=False."
                )
            if not schedule.drop_last and size % self._world_size and self.plan.output == "tokens":
                raise UsageError(
                    'With drop_last=False some rank needs filler rows, and output="tokens" has no targets '
                    'to mark them by. Use "xy" or "hf".'
                )

    @property
    def epoch(self) -> int:
        return self._schedule.run(self.step).epoch if self._epoch is None else self._epoch

    @property
    def stage(self) -> int:
        return self._schedule.run(self.step - (self.step > self._since)).stage

    @property
    def is_uncorrected(self) -> bool:
        """Whether a restored state keeps it in the order of an earlier release."""
        return self.course.plan is not self._given

    def seek(self, step: int) -> None:
        self.step = self._since = self.checked(step)  # whoever delivers a batch adds to `step`
        self._epoch: int | None = None
        self._finished = False  # whether a `for` has run to its end at this step

    def checked(self, step: int) -> int:
        first = self._schedule.start.step
        change = self.course.change
        if whole("step", step, 0) < (change.step if change else 0):
            raise TokMapError(
                f"Step {step:,} came before the change of course at step {change and change.step:,}, and the state "
                "keeps no history. To look at it, load an earlier state into a loader of the earlier plan."
            )
        if step < first:
            raise TokMapError(
                f"Step {step:,} was taken with another global batch size, before the restored step {first:,}. "
                "To look at it, make a loader with the batch size and world size of that time."
            )
        return int(step)

    def state_at(self, step: int) -> dict[str, Any]:
        schedule = self._schedule
        position = schedule.position(step)
        # A mixture or curriculum can be lengthened, so the end of one is not saved as the next epoch's start.
        if not self.plan.stages[0].layout.shuffled and step == schedule.end_of(position.epoch):
            position = Position(step, position.epoch + 1, 0)
        change = self.course.change
        now = self.course.standing(position) if change else None
        return save_state(position, sum(schedule.sizes), self.course.plan.settings(self._seed), change, now)

    def progress(self, step: int) -> dict[str, dict[str, Any]]:
        layout = self.plan.stages[0].layout
        if isinstance(layout, InTurn) or (self._seed is not None and isinstance(layout, Joined)):
            raise UsageError("With shuffle=True or evaluate=True, no count is kept for each source. Leave that out.")
        return self.course.progress(self._schedule.position(step))

    def restore(self, given: object, may_change: bool = False) -> None:
        course, position, notes = continued(read_state(given), self._given, self._seed, may_change)
        for note in notes:  # first, so that a warning which is made an error leaves all as it was
            warn(note)
        self.course, self.plan = course, course.spec
        self._schedule = self._schedule.resumed(position, course.start)
        self.seek(position.step)

    def end_of(self, epoch: int) -> int:
        return self._schedule.end_of(epoch)

    @property
    def is_in_mid_pass(self) -> bool:
        """Whether a `for` was left before the end of its epoch."""
        return self._epoch is not None and self.end_of(self._epoch - 1) < self.step < self.end_of(self._epoch)

    def begin_pass(self) -> int:
        """Start a `for`, and give the step at which it ends."""
        self._epoch = self._schedule.run(self.step).epoch
        if self.plan.curriculum and not self._finished:
            # Resuming from a final checkpoint must not train the whole curriculum again.
            self._epoch = self._schedule.position(self.step).epoch
        self._finished = False
        return self._schedule.end_of(self._epoch)

    def end_pass(self) -> None:
        self._epoch, self._finished = None, True

    def run(self, step: int, most: int = _RUN_ROWS) -> StepRun:
        """At most so many steps, from `step` on."""
        epoch, stage, first, _ = self._schedule.run(step)
        size, batch = self._schedule.sizes[stage], self._schedule.batches[stage]
        rows, count = batch // self._world_size, (size - first) // batch
        if not count:  # an incomplete last batch, shared out evenly
            rows = -(-(size - first) // self._world_size)
        fitting = min(_RUN_ROWS, _RUN_TOKENS // self.plan.stages[stage].seq_len) // rows
        count = max(min(count, most, fitting), 1)
        index = first + self._rank * rows + np.arange(count, dtype=np.int64)[:, None] * batch + np.arange(rows)
        real = index < size
        if self._seed is not None and real.any():
            index[real] = permute(index[real], size, child_keys(root_key(self._seed, "shuffle", stage), epoch))
        index[~real] = FILLER
        return StepRun(range(step, step + count), epoch, stage, index)

    def spans(self, run: StepRun) -> Spans:
        """Where the run's samples lie, step after step."""
        return self.plan.stages[run.stage].layout.spans_or_filler(run.samples.ravel(), run.epoch)

    def locate(self, step: int) -> list[Location]:
        run = self.run(self.checked(step), most=1)
        return locate(self.plan.stages[run.stage].layout, self.spans(run))

    def sources(self, step: int) -> list[str | None]:
        run = self.run(self.checked(step), most=1)
        return source_names(self.plan.stages[run.stage].layout, self.spans(run))
