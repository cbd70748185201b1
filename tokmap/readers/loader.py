"""`TokMapLoader`: the shortest way from a cache to batches on a device."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from tokmap.errors import UsageError
from tokmap.format.arrays import Int64s
from tokmap.readers.ahead import Block, ReadAhead
from tokmap.readers.curriculum import Curriculum
from tokmap.readers.cursor import Chunk, Cursor
from tokmap.readers.dataloader import torch, tree_map_only
from tokmap.readers.layout import Spans
from tokmap.readers.rows import read_rows, widen
from tokmap.readers.samples import Samples

# Read ahead at once. Smaller blocks would have so few rows that numpy kept the interpreter's lock to copy them.
_BLOCK_TOKENS = 1 << 23


class TokMapLoader(Cursor):
    """Batches of contiguous tensors, without workers, in an order that resumes exactly.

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
    """

    def __init__(
        self,
        dataset: Samples | Curriculum,
        batch_size: int = 32,
        *,
        shuffle: bool | Literal["auto"] = "auto",
        seed: int = 0,
        drop_last: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        device: "torch.device | str | int | None" = None,
    ) -> None:
        super().__init__(
            dataset, batch_size, shuffle=shuffle, seed=seed, drop_last=drop_last, rank=rank, world_size=world_size
        )
        self._planned: tuple[Chunk, Spans] | None = None
        self._ahead = ReadAhead()
        try:
            self.device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device must be one such as 'cpu' or 'cuda:0', not {device!r}.") from error
        self._wrap = torch.from_numpy if self.device is None else self._to_device

    def __iter__(self) -> Iterator[Any]:
        stop = self._begin_pass()
        while self._step < stop:
            batch = self.batch(self._step)
            self._step += 1
            yield batch
        self._end_pass()

    def batch(self, step: int) -> Any:
        """This rank's batch of any step, counted on across epochs. It leaves the position alone.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=64), batch_size=8)
        >>> x, y = loader.batch(1_000_000)
        """
        rows = self._ahead.block.get(step) if type(step) is int else None  # any other type is checked first
        if rows is None:
            step = self._checked(step)
            if self._stages[0]._is_customised:
                return self._item_by_item(step)
            rows = self._ahead.rows(step, self._plan)
        return widen(rows, self.dataset.output, self._wrap)

    def _rescheduled(self) -> None:
        self._planned, self._ahead = None, ReadAhead()

    def _plan(self, step: int, most: int) -> Callable[[], Block]:
        chunk, planned = self._chunk_with(step)
        stage, per_step, done = self._stages[chunk.stage], chunk.samples.shape[1], step - chunk.steps.start
        fitting = max(_BLOCK_TOKENS // (per_step * stage.seq_len), 1)
        steps = chunk.steps[done:][: min(most, fitting)]
        spans = planned.part(done * per_step, (done + len(steps)) * per_step)

        def read() -> Block:
            return dict(zip(steps, read_rows(stage._layout, spans, stage.mask_documents).cut(len(steps)), strict=True))

        return read

    def _chunk_with(self, step: int) -> tuple[Chunk, Spans]:
        planned = self._planned
        if planned is None or step not in planned[0].steps:
            chunk = self._chunk(step)
            layout = self._stages[chunk.stage]._layout
            planned = self._planned = chunk, layout.spans_or_filler(chunk.samples.ravel(), chunk.epoch)
        return planned

    def _item_by_item(self, step: int) -> Any:
        chunk, dataset = self._chunk(step, most=1), self._stages[0]
        dataset.set_epoch(chunk.epoch)
        batch = torch.utils.data.default_collate([dataset[index] for index in chunk.samples[0].tolist()])
        return batch if self.device is None else tree_map_only(torch.Tensor, self._move, batch)

    def _to_device(self, array: Int64s) -> "torch.Tensor":
        return self._move(torch.from_numpy(array))

    def _move(self, tensor: "torch.Tensor") -> "torch.Tensor":
        if self.device is not None and self.device.type == "cuda":
            # torch keeps a pinned block from reuse until the copy out of it is done.
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)
