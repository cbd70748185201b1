"""The rows of any step, with the next steps read on a thread while the present ones are served."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from tokmap.errors import TokMapError
from tokmap.readers.batches import Rows, read_rows
from tokmap.readers.plans.batch_order import BatchOrder, StepRun
from tokmap.readers.sampling.layout import Spans
from tokmap.threads import in_background

RowsByStep = dict[int, Rows]  # of consecutive steps

# Read ahead at once. Less would be so few rows that numpy kept the interpreter's lock to copy them.
_MOST_TOKENS = 1 << 23
_MOST_STEPS = 1 << 16  # a `StepRun` has tighter limits of its own
_PLANNED_AHEAD = 16  # times as many steps as are read at once
_MOST_FETCHED = 1 << 10  # rows that are read by ranges: enough to keep every request busy, and little to waste


class _Next(NamedTuple):
    """The steps that are expected next, and the thread's result if it is reading them."""

    step: int
    steps: int = 1
    rows: Future[RowsByStep] | None = None
    process: int = 0  # whose thread reads it: threads do not survive a fork


class ReadAhead:
    """Gives the rows of any step, and reads the following steps on a thread.

    A step out of order is read alone. Steps in order are read together, each time up to twice as many. Waiting for the
    disk then overlaps with training, and copying rows overlaps with making batches of them.
    """

    def __init__(self, order: BatchOrder) -> None:
        self.ready: RowsByStep = {}
        self._order = order
        self._next = _Next(-1)
        self._planned: tuple[StepRun, Spans] | None = None
        self._following: tuple[StepRun, Spans] | None = None

    def rows(self, step: int) -> Rows:
        ready = self.ready
        if step not in ready:
            ready = self.ready = self._advance(step)
        return ready[step]

    def _advance(self, step: int) -> RowsByStep:
        expected, count, coming, process = self._next  # at once, as callers may be on several threads
        # If reading ahead failed, the fault may lie in a later step, or have passed. This step is then read alone.
        if step == expected and coming and process == os.getpid() and not coming.exception():
            ready = coming.result()
        else:
            ready, count = self._plan_read(step, 1)(), 1
        stop, count = step + len(ready), min(2 * count, _MOST_STEPS)
        self._next = _Next(stop)
        # A program may well stop at the end of an epoch, and requests are paid for.
        if step == expected and not (self._planned and self._is_last_fetched(self._planned[0], stop)):
            with suppress(TokMapError):  # that is for the step itself to raise
                # A daemon, or a program that is done would wait for downloads that it no longer needs.
                self._next = _Next(stop, count, in_background(self._plan_read(stop, count), daemon=True), os.getpid())
                if self._planned and stop + count >= self._planned[0].steps.stop and not self._following:
                    # Now, so that the thread need not wait for it.
                    self._following = self._plan(self._planned[0].steps.stop, count)
        return ready

    def _plan_read(self, step: int, most: int) -> Callable[[], RowsByStep]:
        """Works out where at most so many steps lie, and gives the function that reads them.

        Only that goes to the thread: the many small numpy calls of planning would each fight for the interpreter.
        """
        run, planned = self._run_with(step, most)
        plan = self._order.plan
        stage, per_step, done = plan.stages[run.stage], run.samples.shape[1], step - run.steps.start
        fitting = max(_MOST_TOKENS // (per_step * stage.seq_len), 1)
        if self._fetches(run.stage):
            fitting = min(fitting, max(_MOST_FETCHED // per_step, 1))
        steps = run.steps[done:][: min(most, fitting)]
        spans = planned.part(done * per_step, (done + len(steps)) * per_step)
        samples = run.samples[done : done + len(steps)].ravel()

        def read() -> RowsByStep:
            rows = read_rows(stage.layout, spans, samples, plan.output, plan.mask_documents)
            return dict(zip(steps, rows.cut(len(steps)), strict=True))

        return read

    def _fetches(self, stage: int) -> bool:
        return any(cache.opened.store.read_mode == "ranges" for cache in self._order.plan.stages[stage].layout.caches)

    def _is_last_fetched(self, run: StepRun, stop: int) -> bool:
        return stop == self._order.end_of(run.epoch) and self._fetches(run.stage)

    def _run_with(self, step: int, count: int) -> tuple[StepRun, Spans]:
        planned = self._planned
        if planned is None or step not in planned[0].steps:
            following, self._following = self._following, None
            planned = following if following and step in following[0].steps else self._plan(step, count)
            self._planned = planned
        return planned

    def _plan(self, step: int, count: int) -> tuple[StepRun, Spans]:
        """Where the steps from `step` on lie, if `count` of them are to be read at once.

        Planning may read offsets or an index. A step that is read alone is therefore planned alone, so that it neither
        waits for later steps nor fails for them.
        """
        run = self._order.run(step, _PLANNED_AHEAD * count if count > 1 else 1)
        return run, self._order.spans(run)

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, (self._order,)
