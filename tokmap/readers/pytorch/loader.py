"""`TokMapLoader`: the shortest way from a cache to batches on a device."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Literal

import numpy as np

from tokmap.arguments import choice, flag
from tokmap.arrays import Tokens
from tokmap.errors import UsageError
from tokmap.readers.batches import FLAT, to_batch
from tokmap.readers.plans.plan import Data, RunPlan, plan_of
from tokmap.readers.pytorch.base import Resumable
from tokmap.readers.pytorch.optional import need_torch, torch
from tokmap.readers.pytorch.repeats import check_validation
from tokmap.readers.pytorch.samples import go_to, is_customised, one_by_one
from tokmap.readers.read_ahead import ReadAhead


class TokMapLoader(Resumable):
    """Batches of contiguous tensors or numpy arrays, without workers, in an order that resumes exactly.

    One `for` finishes the current epoch, or the whole curriculum. `break` keeps the position.

    >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=64), batch_size=8)
    >>> for x, y in loader:
    ...     pass
    >>> x.shape, loader.step, loader.epoch
    (torch.Size([8, 64]), 4, 1)

    Args:
        dataset: A `TokMapDataset`, a `Mixture`, a `Curriculum` or one of its stages.
        batch_size: Per rank. A step is one global batch, of which rank `r` takes the `r`-th slice.
        shuffle: With a new permutation each epoch. "auto" shuffles a `TokMapDataset`, and leaves mixtures
            and curricula in their own random order.
        drop_last: Whether to skip an incomplete batch at the end of an epoch or stage. If it is served, the
            ranks share it evenly, and one that comes short gets a filler row whose targets are all -100.
        rank, world_size: By default from `torch.distributed`.
        device: Where the batches go. Copies to CUDA are pinned and do not block.
        arrays: "numpy" gives the same batches as numpy arrays, for JAX and MLX, and needs no torch.
        dtype: Of the batches: "int64" or "int32".
        evaluate: Serves every target of every source once over all ranks, in order, and starts afresh on each
            `for`. A source's last row is padded, and tokens that an earlier row scored have the target -100.
        cu_seqlens: With `mask_documents`, flattens each batch to one row, and adds `cu_seq_lens_q`, `cu_seq_lens_k`,
            `max_length_q` and `max_length_k` for transformers' flash attention. A row's padding is its own sequence.
        group: The data-parallel process group, which gives `rank` and `world_size`.
        on_change: With "continue", a state that was saved under other weights, sources or stages is loaded too, and
            each source goes on with data that it has not given.
    """

    def __init__(
        self,
        dataset: Data,
        batch_size: int = 32,
        *,
        shuffle: bool | Literal["auto"] = "auto",
        seed: int = 0,
        drop_last: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        device: "torch.device | str | int | None" = None,
        arrays: Literal["torch", "numpy"] = "torch",
        dtype: Literal["int64", "int32"] = "int64",
        evaluate: bool = False,
        cu_seqlens: bool = False,
        group: "torch.distributed.ProcessGroup | None" = None,
        on_change: Literal["raise", "continue"] = "raise",
    ) -> None:
        self._evaluates = flag("evaluate", evaluate)
        if evaluate:
            if shuffle is True:
                raise UsageError("evaluate=True reads in order. Leave shuffle out.")
            shuffle = drop_last = False
        super().__init__(
            dataset, batch_size, shuffle=shuffle, seed=seed, drop_last=drop_last, rank=rank, world_size=world_size,
            group=group, on_change=on_change,
        )  # fmt: skip
        self._ahead = ReadAhead(self._order)
        self._output = FLAT if flag("cu_seqlens", cu_seqlens) else self._order.plan.output
        if cu_seqlens and not (self._order.plan.mask_documents and self._order.plan.output == "hf"):
            raise UsageError('cu_seqlens says where documents start, so it needs output="hf", mask_documents=True.')
        if cu_seqlens and is_customised(dataset):
            raise UsageError(f"cu_seqlens would bypass the __getitem__ of {type(dataset).__name__}. Leave one out.")
        self._dtype = _checked_dtype(dtype, self._order.plan.stages[0].layout.caches[0].tokenizer.vocab_size)
        self._gives_numpy = choice("arrays", arrays, ("torch", "numpy")) == "numpy"
        if self._gives_numpy and device is not None:
            raise UsageError('device applies to arrays="torch". Leave it out, and move the numpy arrays yourself.')
        if not self._gives_numpy:
            need_torch("A loader of tensors", 'Pass arrays="numpy"')
        if is_customised(dataset):
            need_torch("A subclass's own __getitem__", "Leave that method out")
        try:
            self.device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device must be one such as 'cpu' or 'cuda:0', not {device!r}.") from error
        self._wrap = np.asarray if self._gives_numpy else torch.from_numpy if device is None else self._to_device

    def __iter__(self) -> Iterator[Any]:
        return self._evaluation() if self._evaluates else self._rest_of_epoch()

    def _evaluation(self) -> Iterator[Any]:
        self._order.seek(0)
        for step in range(len(self)):
            batch = self.batch(step)
            self._order.step = step + 1
            yield batch

    def _rest_of_epoch(self) -> Iterator[Any]:
        order = self._order
        check_validation(order)
        stop = order.begin_pass()
        while order.step < stop:
            batch = self.batch(order.step)
            order.step += 1
            yield batch
        order.end_pass()

    def batch(self, step: int) -> Any:
        """This rank's batch of any step, counted on across epochs. It leaves the position alone.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=64), batch_size=8)
        >>> x, y = loader.batch(1_000_000)
        """
        rows = self._ahead.ready.get(step) if type(step) is int else None  # any other type is checked first
        if rows is None:
            step = self._order.checked(step)
            if is_customised(self.dataset):
                return self._item_by_item(step)
            rows = self._ahead.rows(step)
        return to_batch(rows if rows.pending is None else rows.transformed(), self._output, self._wrap, self._dtype)

    def _plan_of(self, dataset: Data) -> RunPlan:
        plan = plan_of(dataset)
        if not self._evaluates:
            return plan
        if is_customised(dataset) or plan.stages[0].size != plan.stages[0].layout.size:
            raise UsageError(
                f"evaluate=True cuts rows of its own, which would bypass the __getitem__ or __len__ of "
                f"{type(dataset).__name__}. Use a plain dataset, or pass shuffle=False, drop_last=False instead."
            )
        return plan.for_evaluation()

    def _restore(self, state: Mapping[str, Any]) -> None:
        if not self._evaluates:  # an evaluation has no position to go back to
            super()._restore(state)

    def _moved(self, is_restored: bool) -> None:
        if is_restored:
            self._ahead = ReadAhead(self._order)

    def _item_by_item(self, step: int) -> Any:
        run = self._order.run(step, most=1)
        go_to(self.dataset, run.epoch, self._order)
        batch = torch.utils.data.default_collate(one_by_one(self.dataset, run.samples[0].tolist()))
        is_plain = self.device is None and self._dtype == np.int64 and not self._gives_numpy
        return batch if is_plain else _each_tensor(self._deliver, batch)

    def _deliver(self, tensor: "torch.Tensor") -> Any:
        """A subclass's tensor as this loader's batches are. Only those of int64 change their dtype."""
        if tensor.dtype == torch.int64 and self._dtype == np.int32:
            wide, tensor = tensor, tensor.int()
            if not tensor.long().equal(wide):
                raise UsageError(f'{type(self.dataset).__name__} gave a number beyond int32. Pass dtype="int64".')
        return tensor.numpy(force=True) if self._gives_numpy else self._move(tensor)

    def _to_device(self, array: Tokens) -> "torch.Tensor":
        return self._move(torch.from_numpy(array))

    def _move(self, tensor: "torch.Tensor") -> "torch.Tensor":
        if self.device is not None and self.device.type == "cuda":
            # torch keeps a pinned block from reuse until the copy out of it is done.
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _checked_dtype(given: Any, vocab_size: int) -> np.dtype[Any]:
    """A name, or numpy's, JAX's or torch's type of that name."""
    name = getattr(given, "__name__", None) or str(given).removeprefix("torch.")
    dtype = np.dtype(choice("dtype", name, ("int64", "int32")))
    if vocab_size - 1 > np.iinfo(dtype).max:
        raise UsageError(f'A vocabulary of {vocab_size:,} has ids beyond int32. Pass dtype="int64".')
    return dtype


def _each_tensor(change: Callable[["torch.Tensor"], Any], batch: Any) -> Any:
    """The containers that `default_collate` makes, with each tensor in them changed."""
    if isinstance(batch, MutableMapping):
        batch.update({key: _each_tensor(change, value) for key, value in batch.items()})
    elif isinstance(batch, list | tuple):
        items = [_each_tensor(change, item) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return change(batch) if isinstance(batch, torch.Tensor) else batch
