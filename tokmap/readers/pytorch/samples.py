"""What datasets, mixtures and stages share: a layout, served as a PyTorch map-style dataset."""

import ctypes
import multiprocessing
import os
from array import array
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from tokmap.arguments import as_index, whole
from tokmap.arrays import Int64s
from tokmap.errors import UsageError
from tokmap.readers.batches import Rows, read_rows, to_batch
from tokmap.readers.cache import OutOfRange
from tokmap.readers.plans.batch_order import BatchOrder
from tokmap.readers.plans.compat import FIRST_RELEASE
from tokmap.readers.plans.curriculum import CurriculumPlan
from tokmap.readers.plans.dataset import DatasetPlan, LoneStagePlan
from tokmap.readers.plans.plan import Data, RunPlan, StageSpec
from tokmap.readers.plans.resume import on_course
from tokmap.readers.pytorch.collate import Step, new_pass, whole_batch
from tokmap.readers.pytorch.optional import Dataset, need_torch, torch
from tokmap.readers.pytorch.repeats import RepeatWatch
from tokmap.readers.sampling.layout import FILLER, Layout
from tokmap.readers.view import CacheView

# While a subclass's `__getitem__` makes a filler row: the request for it.
_filler: ContextVar["_FillerRequest | None"] = ContextVar("filler", default=None)


@dataclass
class _FillerRequest:
    """A call for a filler row, which `is_met` once a subclass has passed it on to `Samples.__getitem__`."""

    dataset: "Samples"
    is_met: bool = False


class _Cell(ctypes.Structure):
    """The epoch, and a hash of the plan's `course`, in memory that workers share."""

    _fields_ = (("epoch", ctypes.c_int64), ("course", ctypes.c_uint64))


class _SharedEpoch:
    """The epoch and the change of course that a dataset serves when it is given bare indices.

    Workers share it with the process that started them. Copies do not.
    """

    def __init__(self, epoch: int = 0, course: bytes | None = None) -> None:
        self.cell: Any = multiprocessing.RawValue(_Cell, epoch, _hashed(course))
        self._owner, self._course = os.getpid(), course

    @property
    def course(self) -> bytes | None:
        """The plan's `course`. The cell has only its hash, so a worker must have got it at its start or in a `Step`."""
        for known in (self._course, None, FIRST_RELEASE):
            if self.cell.course == _hashed(known):
                return known
        raise UsageError(
            "The course was changed after this worker started, and a wrapper keeps the sampler from telling it. "
            "Make a new DataLoader after load_state_dict."
        )

    def set(self, epoch: int, course: bytes | None) -> None:
        if self._owner != os.getpid():  # such as a rank that was handed the dataset: it keeps its own count
            self.cell, self._owner = multiprocessing.RawValue(_Cell), os.getpid()
        self.cell.epoch, self.cell.course, self._course = epoch, _hashed(course), course

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen():
            return _SharedEpoch, (), vars(self)
        return _SharedEpoch, (self.cell.epoch, self._course)


def _hashed(course: bytes | None) -> int:
    return xxh3_64_intdigest(course) if course else 0


class Samples(Data, Dataset):
    """A map-style PyTorch dataset that serves a layout. Datasets, mixtures and stages derive from it."""

    _named: Mapping[str | None, CacheView]  # see `RunPlan.named`
    _on_course: tuple[bytes | None, Layout] | None = None  # the latest `course` that was asked for, and its layout

    def __init__(self, layout: Layout, seq_len: int, modes: frozenset[str], output: str, mask_documents: bool) -> None:
        self._layout, self._modes = layout, modes
        self.seq_len = seq_len
        self.output = output
        self.mask_documents = mask_documents
        self._epoch = _SharedEpoch()
        self._watch = RepeatWatch.of(layout)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose samples are served, here and in `DataLoader` workers, persistent ones too.

        >>> dataset = tokmap.TokMapDataset("data/wiki", seq_len=8, mode="random")
        >>> dataset.set_epoch(1)
        """
        self._epoch.set(whole("epoch", epoch, 0), self._epoch.course)
        if self._watch:
            self._watch.epoch_was_set()

    def __len__(self) -> int:
        if self._watch and (new := new_pass()):
            self._watch.begin(new, self._epoch.cell.epoch)
        return self._layout.size

    def __getitem__(self, index: int) -> Any:
        request = _filler.get()
        if request and request.dataset is self:
            request.is_met, index = True, FILLER
        return self._items(self._read([_sample_number(index)], self._epoch.cell))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        when = indices if isinstance(indices, Step) else self._epoch.cell
        if self._watch and when is not indices:
            self._watch.count(len(indices), when.epoch)
        if type(self).__getitem__ is not Samples.__getitem__ or not len(indices):  # `is_customised`, without a call
            if isinstance(when, Step):
                self._epoch.set(when.epoch, when.course)
            return one_by_one(self, indices)
        rows = self._read(indices, when)
        batch = whole_batch(rows, self.output)
        return self._items(rows) if batch is None else [batch]

    def _plan(self) -> RunPlan:
        return DatasetPlan(self._stages(), self.output, self.mask_documents, self._named)

    def _stages(self) -> tuple[StageSpec]:
        return (StageSpec(self._layout, len(self), self.seq_len, self._modes),)

    def _read(self, indices: Sequence[int], when: Step | _Cell) -> Rows:
        layout = self._layout
        if when.course:
            layout = self._layout_on(when.course if isinstance(when, Step) else self._epoch.course)
        try:
            numbers = array("Q", indices)  # quicker than numpy for so few, and it refuses floats and negatives
            is_plain = max(indices) < layout.size
        except OverflowError:
            is_plain = False
        except TypeError:
            indices, is_plain = [_sample_number(index) for index in indices], False
        if is_plain:
            samples = np.frombuffer(numbers, np.int64)
            spans = layout.spans(samples, when.epoch)
        else:
            samples = self._from_the_end(np.array(array("q", indices), np.int64))
            spans = layout.spans_or_filler(samples, when.epoch)
        rows = read_rows(layout, spans, samples, self.output, self.mask_documents)
        return rows if rows.pending is None else rows.transformed()

    def _layout_on(self, course: bytes | None) -> Layout:
        known = self._on_course
        if known is None or known[0] != course:
            known = self._on_course = course, self._lay_out(course) if course else self._layout
        return known[1]

    def _lay_out(self, course: bytes) -> Layout:
        return on_course(self._plan(), course).stages[0].layout

    def _from_the_end(self, index: Int64s) -> Int64s:
        size, real = self._layout.size, index != FILLER
        wrong = index[real & ((index < -size) | (index >= size))]
        if len(wrong):
            raise OutOfRange(f"There is no sample {wrong[0]:,}. Choose from 0 to {size - 1:,}.")
        return np.where(real, index % size, FILLER)

    def _items(self, rows: Rows) -> list[Any]:
        need_torch("Indexing a dataset gives tensors, so it", 'Read it with TokMapLoader(..., arrays="numpy")')
        # Each row gets a tensor of its own: a view would carry the whole batch along when it is saved.
        batch = to_batch(rows, self.output, lambda batch: [torch.from_numpy(row) for row in batch])
        if self.output == "hf":
            return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        return list(zip(*batch, strict=True) if self.output == "xy" else batch)


class StageSamples(Samples):
    """One stage of a curriculum, as a dataset."""

    def __init__(self, curriculum: CurriculumPlan, number: int) -> None:
        stage = curriculum.stages[number]
        super().__init__(stage.layout, stage.seq_len, stage.modes, curriculum.output, curriculum.mask_documents)
        self._curriculum, self._number = curriculum, number
        self._named = dict(zip(stage.layout.names, stage.layout.caches, strict=True))

    def _plan(self) -> RunPlan:
        blend = self._curriculum.current.layouts[self._number]
        return LoneStagePlan(self._stages(), self.output, self.mask_documents, self._named, blend)

    def _lay_out(self, course: bytes) -> Layout:
        return on_course(self._curriculum, course).stages[self._number].layout


def is_customised(data: object) -> bool:
    """Whether it is a subclass with its own `__getitem__`, which no batch may then bypass."""
    return isinstance(data, Samples) and type(data).__getitem__ is not Samples.__getitem__


def go_to(dataset: Samples, epoch: int, order: BatchOrder) -> None:
    """Make bare indices stand for the samples that a loader or sampler means by them."""
    dataset._epoch.set(epoch, order.plan.course)  # noqa: SLF001
    dataset.set_epoch(epoch)  # a subclass may listen


def one_by_one(dataset: Samples, indices: Sequence[int]) -> list[Any]:
    return [_filler_row(dataset) if index == FILLER else dataset[index] for index in indices]


def _filler_row(dataset: Samples) -> Any:
    """A subclass is asked for sample 0, and gets a row without targets when it asks the base class in turn."""
    request = _FillerRequest(dataset)
    token = _filler.set(request)
    try:
        sample = dataset[0]
    finally:
        _filler.reset(token)
    if not request.is_met:
        raise UsageError(
            f"This rank needs a filler row, and {type(dataset).__name__}.__getitem__ would give a real sample a "
            "second time. Make it take its tokens from super().__getitem__, or pass drop_last=True."
        )
    return sample


def _sample_number(index: Any) -> int:
    if isinstance(index, Step):
        return as_index(index, "A sample", "Give a TokMapSampler to the DataLoader as batch_sampler=, not as sampler=.")
    return as_index(index, "A sample", "For batches, use a TokMapLoader. For documents and columns, use tokmap.open.")
