"""`TokMapSampler`: tokmap's order under a stock `DataLoader`."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tokmap.errors import UsageError
from tokmap.readers.cursor import Chunk, Cursor
from tokmap.readers.dataloader import Step, batches_ahead


class TokMapSampler(Cursor):
    """A batch sampler for `DataLoader` and torchdata's `StatefulDataLoader`.

    It takes the arguments of `TokMapLoader` except `device`, and gives the same batches. Its position counts
    the batches that the `DataLoader` has delivered, not those that workers have fetched ahead.

    >>> from torch.utils.data import DataLoader
    >>> dataset = tokmap.TokMapDataset("data/wiki", seq_len=8)
    >>> sampler = tokmap.TokMapSampler(dataset, batch_size=4)
    >>> x, y = next(iter(DataLoader(dataset, batch_sampler=sampler)))
    >>> sampler.step
    1
    """

    def __iter__(self) -> Iterator[list[int]]:
        return _Pass(self)


class _Pass(Iterator[list[int]]):
    """One `for`. It begins at its first batch, because a `DataLoader` makes iterators that it never uses."""

    def __init__(self, sampler: TokMapSampler) -> None:
        self._sampler = sampler
        self._stop: int | None = None
        self._next = sampler.step  # keeps counting past `_stop`: each request means a batch was delivered
        self._delivered = sampler.step
        self._ahead: int | None = None
        self._chunk: Chunk | None = None

    def __next__(self) -> list[int]:
        sampler = self._sampler
        if self._ahead is not None and sampler.step != self._delivered:  # by seek or load_state_dict
            if self._ahead:
                raise UsageError("The sampler was moved while workers were reading ahead. Start a new `for` first.")
            self._stop = self._ahead = self._chunk = None
        if self._stop is None:
            self._next, self._stop = sampler.step, sampler._begin_pass()
        if self._ahead is None:
            self._ahead, self._delivered = batches_ahead(sys._getframe(1)), sampler.step
        step = self._next
        self._next += 1
        delivered = self._next - self._ahead
        if self._delivered < delivered <= self._stop:
            sampler._step = self._delivered = delivered
        # A DataLoader with workers asks no more once it has delivered the last batch.
        if delivered == self._stop + (not self._ahead):
            sampler._end_pass()
        if step >= self._stop:
            raise StopIteration

        if self._chunk is None or step not in self._chunk.steps:
            self._chunk = sampler._chunk(step)
            sampler._stages[self._chunk.stage].set_epoch(self._chunk.epoch)
        batch = Step(self._chunk.samples[step - self._chunk.steps.start].tolist())
        batch.epoch, batch.stage = self._chunk.epoch, self._chunk.stage
        return batch

    # StatefulDataLoader saves this with each batch it requests, and keeps the one for the batch it delivers.
    def state_dict(self) -> dict[str, Any]:
        step = self._sampler.step if self._stop is None else min(self._next, self._stop)
        return {"position": self._sampler._state_at(step), "ended": step == self._stop}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.load_state_dict(state["position"])
        if state["ended"]:
            self._next = self._stop = self._sampler.step
            self._sampler._end_pass()
