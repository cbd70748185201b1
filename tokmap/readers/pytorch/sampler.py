"""`TokMapSampler`: tokmap's order under a stock `DataLoader`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tokmap.errors import UsageError
from tokmap.readers.plans.batch_order import BatchOrder, StepRun
from tokmap.readers.pytorch.base import Resumable
from tokmap.readers.pytorch.collate import Prefetching, Step, asked_by_dataloader, prefetching
from tokmap.readers.pytorch.repeats import check_validation
from tokmap.readers.pytorch.samples import Samples, go_to

_UNSEEN = (
    "A DataLoader's workers have drawn batches ahead from this sampler, through a wrapper or with in_order=False, "
    "so it cannot see how many were delivered."
)


class TokMapSampler(Resumable):
    """A batch sampler for `DataLoader` and torchdata's `StatefulDataLoader`.

    It takes `dataset`, `batch_size`, `shuffle`, `seed`, `drop_last`, `rank`, `world_size`, `group` and `on_change` as
    `TokMapLoader` does, and gives the same batches. Its position counts the batches that the `DataLoader` has
    delivered, not those that workers have fetched ahead.

    >>> from torch.utils.data import DataLoader
    >>> dataset = tokmap.TokMapDataset("data/wiki", seq_len=8)
    >>> sampler = tokmap.TokMapSampler(dataset, batch_size=4)
    >>> x, y = next(iter(DataLoader(dataset, batch_sampler=sampler)))
    >>> sampler.step
    1
    """

    _workers: Prefetching | None = None  # of the latest `for`

    def __iter__(self) -> Iterator[list[int]]:
        return _Pass(self, self._order, self._begin)

    def _begin(self, workers: Prefetching | None) -> None:
        left = self._workers.undelivered if self._workers else None
        if left and not (workers and workers.undelivered is left):  # a wrapper may run one `for` into the next
            raise UsageError(
                f"{_UNSEEN} A new `for` would skip the others. Call sampler.seek(n) first, with the number of "
                "batches that you have taken over all epochs."
            )
        self._workers = workers

    def _moved(self, is_restored: bool) -> None:
        self._workers = None
        if self._order.plan.course and isinstance(self.dataset, Samples):  # before any worker starts
            go_to(self.dataset, self.epoch, self._order)

    def _delivered(self) -> int:
        if self._workers and self._workers.hides_position and not asked_by_dataloader():
            raise UsageError(
                f"{_UNSEEN} Call state_dict(step=n), with the number of batches that you have taken over all epochs."
            )
        return self.step


class _Pass(Iterator[list[int]]):
    """One `for` over a sampler. It begins at its first batch, as a `DataLoader` makes iterators it never uses."""

    def __init__(
        self, sampler: TokMapSampler, order: BatchOrder, on_begin: Callable[[Prefetching | None], None]
    ) -> None:
        self._sampler, self._order, self._on_begin = sampler, order, on_begin
        self._stop: int | None = None
        self._next = order.step  # keeps counting past `_stop`: each request means a batch was delivered
        self._delivered = order.step
        self._ahead: int | None = None  # until it has begun
        self._workers: Prefetching | None = None
        self._run: StepRun | None = None
        self._course = order.plan.course

    def __next__(self) -> list[int]:
        order = self._order
        was_moved = order.step != self._delivered or order.plan.course != self._course
        if self._ahead is not None and was_moved:  # by seek or load_state_dict
            if self._workers:
                raise UsageError("The sampler was moved while workers were reading ahead. Start a new `for` first.")
            self._stop = self._ahead = self._run = None
        if self._ahead is None:
            self._workers = prefetching(self._sampler, self)
            self._on_begin(self._workers)
            self._course = order.plan.course
            self._ahead, self._delivered = (self._workers and self._workers.ahead) or 0, order.step
        if self._stop is None:
            check_validation(order)
            self._next, self._stop = order.step, order.begin_pass()
        step = self._next
        self._next += 1
        delivered = self._next - self._ahead
        if self._delivered < delivered <= self._stop:
            order.step = self._delivered = delivered
        # A DataLoader with workers asks no more once it has delivered the last batch.
        if delivered == self._stop + (not self._ahead):
            order.end_pass()
        if step >= self._stop:
            raise StopIteration

        run = self._run
        if run is None or step not in run.steps:
            run, data = order.run(step), self._sampler.dataset
            go_to(data if isinstance(data, Samples) else data[run.stage], run.epoch, order)
            self._run = run
        batch = Step(run.samples[step - run.steps.start].tolist())
        batch.epoch, batch.stage, batch.course = run.epoch, run.stage, order.plan.course
        return batch

    # StatefulDataLoader saves this with each batch it requests, and keeps the one for the batch it delivers.
    def state_dict(self) -> dict[str, Any]:
        step = self._order.step if self._stop is None else min(self._next, self._stop)
        return {"position": self._order.state_at(step), "ended": step == self._stop}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.load_state_dict(state["position"])
        if state["ended"]:
            self._next = self._stop = self._order.step
            self._order.end_pass()
