"""All that tokmap knows about the inside of torch's `DataLoader`.

A `DataLoader` tells a dataset nothing about its `collate_fn`, and a sampler nothing about how far ahead it
fetches. Both are read here from the calling frame. Where that frame is not what is expected, the answers are
"some other collate_fn" and "not ahead", which are right for a direct call.
"""

from traceback import walk_stack
from types import FrameType
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from tokmap.errors import UsageError, require
from tokmap.readers.rows import Rows, widen

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

from torch.utils._pytree import tree_map_only
from torch.utils.data import Subset, default_collate, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map
from torch.utils.data._utils.fetch import _MapDatasetFetcher

__all__ = ["Step", "WholeBatch", "batches_ahead", "goes_to_default_collate", "torch", "tree_map_only"]

_FETCH = _MapDatasetFetcher.fetch.__code__
_SUBSET = Subset.__getitems__.__code__


class Step(list[int]):
    """A batch of indices from `TokMapSampler`, which knows where in training it is."""

    epoch: int
    stage: int


class WholeBatch(Struct):
    """Stands for all the rows of a batch, so that `default_collate` need not stack them one by one."""

    rows: Rows
    output: str

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker pays a millisecond for each tensor it shares. Narrow ids, widened on arrival, cost far less.
        return _collated, (self.rows, self.output)


def _collated(rows: Rows, output: str) -> Any:
    batch = widen(rows, output, torch.from_numpy)
    return list(batch) if output == "xy" else batch  # as default_collate does with tuples


def _collate(batch: list[WholeBatch], *, collate_fn_map: object = None) -> Any:
    whole = batch[0]
    return whole if get_worker_info() else _collated(whole.rows, whole.output)


default_collate_fn_map[WholeBatch] = _collate


def goes_to_default_collate(caller: FrameType | None) -> bool:
    """Whether what `__getitems__` returns to `caller` is handed straight to `default_collate`."""
    while caller and caller.f_code is _SUBSET:
        caller = caller.f_back
    return caller is not None and caller.f_code is _FETCH and caller.f_locals["self"].collate_fn is default_collate


def batches_ahead(caller: FrameType) -> int:
    """How many batches the `DataLoader` that calls a sampler takes before it delivers the first."""
    if any(frame.f_globals.get("__name__") == "accelerate.data_loader" for frame, _ in walk_stack(caller)):
        raise UsageError(
            "accelerate would shard and prefetch this DataLoader again, and its saved position would be wrong. "
            "TokMapSampler shards by rank already, so leave the DataLoader out of accelerator.prepare()."
        )
    iterator = caller.f_locals.get("self") if caller.f_code.co_name == "_next_index" else None
    return int(getattr(iterator, "_num_workers", 0) * (getattr(iterator, "_prefetch_factor", None) or 0))
