"""Noticing that a stock set-up serves an epoch a second time, or a validation only in part."""

import ctypes
import multiprocessing
import os
from multiprocessing.context import get_spawning_popen
from typing import Any

from tokmap.errors import RepeatWarning, warn
from tokmap.readers.plans.batch_order import BatchOrder
from tokmap.readers.pytorch.collate import NewPass, in_trainers_validation
from tokmap.readers.pytorch.optional import HAS_TORCH, torch
from tokmap.readers.sampling.layout import Layout

_HELD_OUT = ("val", "dev", "eval", "test")  # splits that begin so are meant to give the same samples each time


class _Counts(ctypes.Structure):
    """What a `RepeatWatch` has counted, in memory that workers share."""

    _fields_ = (
        ("batches", ctypes.c_int64),  # since `set_epoch`
        ("samples", ctypes.c_int64),  # since then, or since a pass was seen to begin
        ("has_warned", ctypes.c_bool),
    )


class RepeatWatch:
    """Counts what is read between calls of `set_epoch`, here and in workers.

    A pass that begins after a whole one is a repeat, while one that begins after a look at a few batches is not.
    Where no pass is seen to begin, as under a `Subset`, it takes half as many samples again as the epoch has.
    """

    def __init__(self, size: int) -> None:
        self._size, self._most_samples = size, size + size // 2
        self._counts: Any = multiprocessing.RawValue(_Counts)
        self._owner = os.getpid()
        self._is_fresh = False  # whether `set_epoch` was called since the latest pass began

    @classmethod
    def of(cls, layout: Layout) -> "RepeatWatch | None":
        is_held_out = all(cache.split.startswith(_HELD_OUT) for cache in layout.caches)
        return cls(layout.size) if layout.needs_epoch and not is_held_out else None

    def epoch_was_set(self) -> None:
        self._own_counts()
        self._counts.batches = self._counts.samples = 0
        self._is_fresh = True

    def count(self, samples: int, epoch: int) -> None:
        counts = self._counts
        counts.batches += 1
        counts.samples += samples
        if counts.samples > self._most_samples:
            self._warn(epoch)

    def begin(self, new: NewPass, epoch: int) -> None:
        self._own_counts()
        if self._is_fresh:
            self._counts.batches = 0  # workers may have read on for a pass that was broken off
        # Workers count without a lock, and so may lose a few.
        elif self._counts.batches >= 0.9 * new.batches > 0 or (new.epoch and not epoch):
            self._warn(epoch)
        self._counts.samples, self._is_fresh = 0, False

    def _own_counts(self) -> None:
        if self._owner != os.getpid():  # a rank that was handed the dataset
            self._counts, self._owner = multiprocessing.RawValue(_Counts), os.getpid()

    def _warn(self, epoch: int) -> None:
        if self._counts.has_warned:
            return
        if HAS_TORCH and not torch.is_grad_enabled():  # validation
            self._counts.batches = self._counts.samples = 0
            return
        self._counts.has_warned = True
        warn(
            f"This dataset is serving the samples of epoch {epoch} again, because its set_epoch was not called. "
            "Call dataset.set_epoch(epoch) before each pass, or read it with a TokMapLoader, which counts epochs "
            "itself. With transformers, use tokmap.hf.TokMapTrainer. If the repeat is meant, call "
            f"set_epoch({epoch}) before each pass.",
            RepeatWarning,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return RepeatWatch, (self._size,), vars(self) if get_spawning_popen() else None


def check_validation(order: BatchOrder) -> None:
    """For a loader or sampler to call as a `for` begins."""
    if order.is_in_mid_pass and in_trainers_validation():
        warn(
            f"A trainer has begun a validation with this loader at step {order.step:,}, where it was last left, so it "
            "will not see every row. Validate with TokMapLoader(..., evaluate=True), which starts afresh each time.",
            RepeatWarning,
        )
