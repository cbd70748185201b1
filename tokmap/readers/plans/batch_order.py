"""`BatchOrder`: a position in the order of steps, and one rank's samples at each step."""

from typing import Any, NamedTuple

import numpy as np

from tokmap.arguments import whole
from tokmap.arrays import Bools, Int64s
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.notes import Note
from tokmap.order.schedule import Position, Schedule
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.plans.resume import resume
from tokmap.readers.plans.saved import loader_order
from tokmap.readers.plans.seen import History
from tokmap.readers.plans.served import Search, Untraced
from tokmap.readers.plans.sharing import KnownData
from tokmap.readers.plans.state import State, read_state, write_state
from tokmap.readers.sampling.layout import FILLER, Spans
from tokmap.readers.sampling.locate import Location, locate, source_names
from tokmap.readers.view import check_boundaries

# Order arithmetic has a fixed cost per call, so it is done for many steps at once.
_RUN_ROWS, _RUN_TOKENS = 1 << 13, 1 << 25
_NOTHING_LEFT = Note(
    "ended",
    "nothing is left to serve, since the run has reached the end of this plan. What it has had counts as done, so keep "
    "the stages that are past, and add the new ones after them",
)


class StepRun(NamedTuple):
    """Consecutive steps of one stage."""

    steps: range
    epoch: int
    stage: int
    samples: Int64s  # this rank's, a row for each step


class BatchOrder:
    """A plan's samples, cut into steps for one rank, and the step that is next."""

    def __init__(
        self, plan: RunPlan, batch_size: int, seed: int | None, drop_last: bool, rank: int, world_size: int
    ) -> None:
        """With a seed of None, the samples are taken in their own order."""
        self._given = plan
        self.plan = plan  # as it is followed, which after a change of course is not as it was given
        self._seed, self._rank, self._world_size = seed, rank, world_size
        self._old_shards: dict[str, str] = {}  # from a restored state, for the sources that have left the plan
        self._is_rewritten = False  # see `State.is_rewritten`
        sizes = [stage.size for stage in plan.stages]
        batches = [(stage.batch_size or batch_size) * world_size for stage in plan.stages]
        self._schedule = Schedule(sizes, batches, drop_last, Position())
        self.steps_per_epoch = self._schedule.steps_per_epoch
        if not drop_last and plan.output == "tokens" and any(size % world_size for size in sizes):
            raise UsageError(
                'With drop_last=False some rank needs filler rows, and output="tokens" has no targets '
                'to mark them by. Use "xy" or "hf".'
            )
        self._check_stages(len(sizes) - 1)
        # The other stages are checked at the first read or restore. One that a cooldown follows may have been cut to
        # nothing, and only a state can show that it is past.
        self._is_checked = False
        self.seek(0)

    def _check_stages(self, first: int) -> None:
        """Refuse any stage, from this one on, that would not give a single step."""
        schedule = self._schedule
        for number, (size, batch) in [*enumerate(zip(schedule.sizes, schedule.batches, strict=True))][first:]:
            name = f"Stage {number}" if len(schedule.sizes) > 1 else "The dataset"
            if not size and self.plan.has_an_end:
                raise UsageError(f"Stage {number} has fewer tokens than one sample. Raise its tokens.")
            if size < (batch if schedule.drop_last else 1):
                raise TokMapError(
                    f"{name} has {size:,} samples, less than one step of {batch:,} over all ranks. "
                    "Lower batch_size, or pass drop_last=False."
                )

    @property
    def epoch(self) -> int:
        return self._schedule.run(self.step).epoch if self._epoch is None else self._epoch

    @property
    def stage(self) -> int:
        return self._schedule.run(self.step - (self.step > self._since)).stage

    def seek(self, step: int) -> None:
        self.step = self._since = self.checked(step)  # whoever delivers a batch adds to `step`
        self._epoch: int | None = None
        self._finished = False  # whether a `for` has run to its end at this step

    def checked(self, step: int) -> int:
        """A user's step number. It raises if that step's samples are no longer known."""
        first = self._schedule.start.step
        change = self.plan.change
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
        """The state once so many steps are done."""
        plan, at = self.plan, self._saved_position(step)
        state = State(2 if plan.change else 1, *at, sum(self._schedule.sizes), plan.settings(self._seed))
        if plan.change:
            state.change, state.now = plan.change, plan.position_at(at)
        if step:  # until then, no source has given anything
            state.shards = self._old_shards | self._given.shards
        state.is_rewritten = self._is_rewritten
        return write_state(state)

    def _saved_position(self, step: int) -> Position:
        """The end of a dataset's epoch is saved as the start of the next.

        That of a mixture or curriculum is not, since those can be lengthened.
        """
        at = self._schedule.position(step)
        if not self.plan.stages[0].layout.shuffled and step == self._schedule.end_of(at.epoch):
            return Position(step, at.epoch + 1, 0)
        return at

    def progress(self, step: int) -> dict[str, dict[str, Any]]:
        return self.plan.progress(self._schedule.position(step), self._seed)

    def seen(self, step: int, source: str | None) -> Bools:
        """For each document of a source, whether the steps before this one have touched it."""
        target = self.plan.source(source)
        check_boundaries(target, "seen")
        known = KnownData([target, *self.plan.caches], self._old_shards)
        if any(known.may_be_copies(target, data) for data in self.plan.data_read):
            warn(
                "The run may also have read these documents in other shards, since merge wrote a view of them out. "
                "seen cannot count those. For an exact result, train on the view itself."
            )
        if self._is_rewritten:
            return History([Untraced("an earlier epoch", target.fingerprint)], known).seen(target)
        served = self.plan.served(self._saved_position(step), self._seed, Search([target], known))
        return History(served, known).seen(target)

    def restore(self, given: object, may_change: bool = False) -> None:
        """Go to a saved state. If this raises, nothing has changed."""
        state = read_state(given)
        resumed = resume(state, self._given, self._seed, may_change)
        plan, at = resumed.plan, resumed.at
        schedule = self._schedule.resumed(at, plan.start)
        if not (following := schedule.run(at.step)).epoch:
            self._check_stages(following.stage)
        if resumed.is_edited and plan.has_an_end and following.epoch > at.epoch:
            resumed.notes.append(_NOTHING_LEFT)
        for message in resumed.warnings():  # first, so that a warning which is made an error leaves all as it was
            warn(message)
        self.plan, self._schedule, self._is_checked = plan, schedule, True
        self._old_shards = plan.shards_of_past_sources(state.shards)
        self._is_rewritten = state.is_rewritten or (resumed.is_edited and at.epoch > 0 and not plan.change)
        self.seek(at.step)

    def end_of(self, epoch: int) -> int:
        return self._schedule.end_of(epoch)

    @property
    def is_in_mid_pass(self) -> bool:
        """Whether a `for` was left before the end of its epoch."""
        return self._epoch is not None and self.end_of(self._epoch - 1) < self.step < self.end_of(self._epoch)

    def begin_pass(self) -> int:
        """Start a `for`, and give the step at which it ends."""
        self._epoch = self._schedule.run(self.step).epoch
        if self.plan.has_an_end and not self._finished:
            # Resuming from a final checkpoint must not train the whole curriculum again.
            self._epoch = self._schedule.position(self.step).epoch
        self._finished = False
        return self._schedule.end_of(self._epoch)

    def end_pass(self) -> None:
        self._epoch, self._finished = None, True

    def run(self, step: int, most: int = _RUN_ROWS) -> StepRun:
        """At most so many steps, from `step` on."""
        if not self._is_checked:
            self._check_stages(0)
            self._is_checked = True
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
            index[real] = loader_order(self._seed, epoch, stage).samples(index[real], size)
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
