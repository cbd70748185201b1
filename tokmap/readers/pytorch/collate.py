"""All that tokmap knows about the inside of torch's `DataLoader`.

A `DataLoader` tells a dataset nothing about its `collate_fn`, and a sampler nothing about how far ahead it fetches.
Both are read here from the calling frames, under one rule: a wrong guess may cost speed or end in a clear error, and
never changes a batch or a position. So every private name of torch's is optional, and whatever is nested or wrapped
takes the plain path.
"""

import sys
from collections.abc import Iterator, Sized
from contextlib import suppress
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from msgspec import Struct

from tokmap.errors import UsageError
from tokmap.readers.batches import Rows, to_batch
from tokmap.readers.pytorch.optional import torch

_LOADER_MODULES = ("torch.utils.data.", "torchdata.")
_FETCH = _SUBSET = None  # the code that calls `__getitems__`: a DataLoader's, and a Subset's


class Step(list[int]):
    """A batch of indices from `TokMapSampler`, which knows where in training it is."""

    epoch: int
    stage: int
    course: bytes | None  # that of the sampler's plan


class WholeBatch(Struct):
    """Stands for all the rows of a batch, so that `default_collate` need not stack them one by one."""

    rows: Rows
    output: str
    leaves_worker: bool  # nothing but a worker's queue will get it next

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker pays a millisecond for each tensor it shares. Narrow ids, converted on arrival, cost far less.
        return _collated, (self.rows, self.output)


def _collated(rows: Rows, output: str) -> Any:
    batch = to_batch(rows, output, torch.from_numpy)
    return list(batch) if output == "xy" else batch  # as default_collate does with tuples


def _collate(batch: list[WholeBatch], *, collate_fn_map: object = None) -> Any:
    whole = batch[0]
    return whole if whole.leaves_worker else _collated(whole.rows, whole.output)


with suppress(ImportError, AttributeError):
    from torch.utils.data import Subset, default_collate, get_worker_info
    from torch.utils.data._utils.collate import default_collate_fn_map
    from torch.utils.data._utils.fetch import _MapDatasetFetcher

    default_collate_fn_map[WholeBatch] = _collate
    _FETCH = _MapDatasetFetcher.fetch.__code__
    _SUBSET = Subset.__getitems__.__code__


def whole_batch(rows: Rows, output: str) -> WholeBatch | None:
    """For `__getitems__` to call. None unless what that returns is handed straight to `default_collate`."""
    try:
        frame: FrameType | None = sys._getframe(2)  # each frame that is looked at costs a batch one percent
    except ValueError:  # `__getitems__` has no caller in Python
        return None
    while frame and frame.f_code is not _FETCH:
        if frame.f_code is not _SUBSET and _module(frame) != "tokmap.readers.curriculum":
            return None
        frame = frame.f_back
    if frame is None or getattr(frame.f_locals.get("self"), "collate_fn", None) is not default_collate:
        return None
    outer = frame.f_back if get_worker_info() else None
    return WholeBatch(rows, output, outer is not None and outer.f_code.co_name == "_worker_loop" and _is_loaders(outer))


class Prefetching(NamedTuple):
    """How a `DataLoader` with workers draws from a sampler."""

    ahead: int | None  # the batches that it draws before it delivers the first; None if that does not tell the position
    undelivered: Sized | None = None  # its own live record of the batches that it has drawn and not delivered

    @property
    def hides_position(self) -> bool:
        return self.ahead is None and (self.undelivered is None or len(self.undelivered) > 0)


def prefetching(sampler: object, batches: Iterator[list[int]]) -> Prefetching | None:
    """For `batches.__next__` to call when it is first drawn from. None if no `DataLoader` with workers is drawing."""
    frames = _frames(sys._getframe(1).f_back)
    if any(_module(frame) == "accelerate.data_loader" for frame in frames):
        raise UsageError(
            "accelerate would shard and prefetch this DataLoader again, and its saved position would be wrong. "
            "TokMapSampler shards by rank already, so leave the DataLoader out of accelerator.prepare()."
        )
    owners = [frame.f_locals.get("self") for frame in frames if _is_loaders(frame)]
    loader = next((one for one in owners if isinstance(one, torch.utils.data.DataLoader) and one.num_workers), None)
    iterator = next((one for one in owners if getattr(one, "_num_workers", 0)), None)
    if loader is None and iterator is None:
        return None
    if loader is not None and _is_loaders(frames[0]) and getattr(loader, "in_order", True):
        drawn_from = getattr(iterator, "_sampler_iter", None)
        if drawn_from is batches or (drawn_from is None and loader.batch_sampler is sampler):
            return Prefetching(loader.num_workers * (loader.prefetch_factor or 0))
    return Prefetching(None, getattr(iterator, "_task_info", None))


class NewPass(NamedTuple):
    """A pass of a `DataLoader` over a dataset."""

    batches: int  # on this rank
    epoch: int  # as accelerate counts them; 0 without it


def new_pass() -> NewPass | None:
    """For a dataset's `__len__` to call. torch's samplers ask for that as a pass begins, and never in a worker."""
    caller = sys._getframe(1).f_back
    if caller is None or caller.f_code.co_name != "__iter__" or not _is_loaders(caller):
        return None
    frames = _frames(caller)
    owners = (frame.f_locals.get("self") for frame in frames if _is_loaders(frame))
    sampler = getattr(next((one for one in owners if hasattr(one, "_index_sampler")), None), "_index_sampler", None)
    prepared = (frame.f_locals.get("self") for frame in frames if _module(frame) == "accelerate.data_loader")
    epoch = max((getattr(one, "iteration", 0) for one in prepared), default=0)
    try:
        return NewPass(len(sampler), epoch)  # type: ignore[arg-type]
    except (TypeError, NotImplementedError):  # no DataLoader is drawing, or its sampler has no length
        return None


def asked_by_dataloader() -> bool:
    """torchdata asks for a state with each batch that it draws, and keeps the one for the batch that it delivers."""
    return any(_module(frame).startswith("torchdata.stateful_dataloader") for frame in _frames(sys._getframe()))


def in_trainers_validation() -> bool:
    """Lightning has a module of that name, and transformers a method."""
    names = ((_module(frame), frame.f_code.co_name) for frame in _frames(sys._getframe()))
    return any(module.endswith(".evaluation_loop") or function == "evaluation_loop" for module, function in names)


def _frames(caller: FrameType | None) -> list[FrameType]:
    """From `caller` outwards. A forked worker still has its parent's frames beyond its own, and those do not count."""
    frames = (frame for frame, _ in walk_stack(caller)) if caller else ()
    return list(takewhile(lambda frame: _module(frame) != "multiprocessing.process", frames))


def _is_loaders(frame: FrameType) -> bool:
    return _module(frame).startswith(_LOADER_MODULES)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
