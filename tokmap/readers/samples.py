"""What datasets, mixtures and stages share: a layout, served as a PyTorch map-style dataset."""

import ctypes
import multiprocessing
import operator
import os
import sys
from array import array
from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from types import FrameType
from typing import Any

import numpy as np

from tokmap.arguments import whole
from tokmap.format.arrays import Int64s
from tokmap.readers.cache import OutOfRange
from tokmap.readers.dataloader import Step, WholeBatch, goes_to_default_collate, torch
from tokmap.readers.layout import FILLER, Layout
from tokmap.readers.rows import Rows, read_rows, widen


class _Epoch:
    """A number that worker processes share with the process that started them. Copies do not share it."""

    def __init__(self, value: int = 0) -> None:
        self._cell = multiprocessing.RawValue(ctypes.c_int64, value)
        self._owner = os.getpid()

    def get(self) -> int:
        return int(self._cell.value)

    def set(self, value: int) -> None:
        if self._owner != os.getpid():  # such as a rank that was handed the dataset: it keeps its own count
            self._cell, self._owner = multiprocessing.RawValue(ctypes.c_int64), os.getpid()
        self._cell.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return (_Epoch, (), vars(self)) if get_spawning_popen() else (_Epoch, (self.get(),))


class Samples(torch.utils.data.Dataset[Any]):
    def __init__(self, layout: Layout, seq_len: int, output: str, mask_documents: bool) -> None:
        self._layout = layout
        self.seq_len = seq_len
        self.output = output
        self.mask_documents = mask_documents
        self._epoch = _Epoch()

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose samples are served, here and in `DataLoader` workers, persistent ones too.

        >>> dataset = tokmap.TokMapDataset("data/wiki", seq_len=8, mode="random")
        >>> dataset.set_epoch(1)
        """
        self._epoch.set(whole("epoch", epoch, 0))

    def __len__(self) -> int:
        return self._layout.size

    def __getitem__(self, index: int) -> Any:
        return self._items(self._read([operator.index(index)], self._epoch.get()))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        return self._fetch(indices, sys._getframe(1))

    def _fetch(self, indices: Sequence[int], caller: FrameType) -> list[Any]:
        epoch = indices.epoch if isinstance(indices, Step) else self._epoch.get()
        if self._is_customised or not len(indices):
            if epoch != self._epoch.get():
                self._epoch.set(epoch)
            return [self[index] for index in indices]
        rows = self._read(indices, epoch)
        return [WholeBatch(rows, self.output)] if goes_to_default_collate(caller) else self._items(rows)

    @property
    def _is_customised(self) -> bool:
        """Whether a subclass has its own `__getitem__`, which no batch may then bypass."""
        return type(self).__getitem__ is not Samples.__getitem__

    def _read(self, indices: Sequence[int], epoch: int) -> Rows:
        layout = self._layout
        try:
            numbers = array("Q", indices)  # quicker than numpy for so few, and it refuses floats and negatives
            is_plain = max(indices) < layout.size
        except OverflowError:
            is_plain = False
        if is_plain:
            spans = layout.spans(np.frombuffer(numbers, np.int64), epoch)
        else:
            spans = layout.spans_or_filler(self._from_the_end(np.array(array("q", indices), np.int64)), epoch)
        return read_rows(layout, spans, self.mask_documents)

    def _from_the_end(self, index: Int64s) -> Int64s:
        size, real = self._layout.size, index != FILLER
        wrong = index[real & ((index < -size) | (index >= size))]
        if len(wrong):
            raise OutOfRange(f"There is no sample {wrong[0]:,}. Choose from 0 to {size - 1:,}.")
        return np.where(real, index % size, FILLER)

    def _items(self, rows: Rows) -> list[Any]:
        # Each row gets a tensor of its own: a view would carry the whole batch along when it is saved.
        batch = widen(rows, self.output, lambda batch: [torch.from_numpy(row) for row in batch])
        if self.output == "hf":
            return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        return list(zip(*batch, strict=True) if self.output == "xy" else batch)
