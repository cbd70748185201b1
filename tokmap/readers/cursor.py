"""What the sampler and the loader share: a position in the order, and this rank's samples at each step."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from tokmap.arguments import choice, flag, seed_number, whole
from tokmap.errors import TokMapError, UsageError
from tokmap.format.arrays import Int64s
from tokmap.order.hashing import child_keys, root_key
from tokmap.order.permutation import permute
from tokmap.order.schedule import Position, Schedule
from tokmap.readers.blended import Mixed
from tokmap.readers.curriculum import Curriculum
from tokmap.readers.dataloader import torch
from tokmap.readers.layout import FILLER
from tokmap.readers.locate import Location, locate
from tokmap.readers.samples import Samples
from tokmap.readers.state import load_state, save_state

# Order arithmetic has a fixed cost per call, so it is done for many steps at once.
_CHUNK_ROWS, _CHUNK_TOKENS = 1 << 13, 1 << 25


class Chunk(NamedTuple):
    steps: range
    epoch: int
    stage: int
    samples: Int64s  # this rank's, a row for each step


class Cursor:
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
    ) -> None:
        if not isinstance(dataset, Samples | Curriculum):
            kind = type(dataset).__name__
            raise UsageError(f"Give a TokMapDataset, a Mixture, a Curriculum or one of its stages, not a {kind}.")
        self.dataset = dataset
        self.batch_size = whole("batch_size", batch_size)
        self.rank, self.world_size = _rank_and_world(rank, world_size)
        self._stages = list(dataset) if isinstance(dataset, Curriculum) else [dataset]
        own_sizes = [s.batch_size for s in dataset.stages] if isinstance(dataset, Curriculum) else [None]
        if choice("shuffle", shuffle, (True, False, "auto")) == "auto":
            shuffle = not self._stages[0]._layout.shuffled
        self._seed = seed_number(seed) if shuffle else None
        if seed and not shuffle:
            warnings.warn(
                "seed has no effect, as nothing is shuffled here. A Mixture or Curriculum takes its own.", stacklevel=2
            )
        batches = [(size or self.batch_size) * self.world_size for size in own_sizes]
        sizes = [len(stage) for stage in self._stages]
        self._schedule = Schedule(sizes, batches, flag("drop_last", drop_last), Position())
        self._check_batches()
        self.seek(0)

    def _check_batches(self) -> None:
        schedule = self._schedule
        for number, (size, batch) in enumerate(zip(schedule.sizes, schedule.batches, strict=True)):
            if schedule.drop_last and size < batch:
                raise TokMapError(
                    f"{f'Stage {number}' if len(self._stages) > 1 else 'The dataset'} has {size:,} samples, "
                    f"less than one step of {batch:,} over all ranks. Lower batch_size, or pass drop_last=False."
                )
            if not schedule.drop_last and size % self.world_size and self.dataset.output == "tokens":
                raise UsageError(
                    'With drop_last=False some rank needs filler rows, and output="tokens" has no targets '
                    'to mark them by. Use "xy" or "hf".'
                )

    def __len__(self) -> int:
        """The steps in a full pass."""
        return self._schedule.steps_per_epoch

    @property
    def step(self) -> int:
        """How many steps are done, over all epochs. It is also the number of the next one."""
        return self._step

    @property
    def epoch(self) -> int:
        """The epoch that a `for` is in, or that the next will be in."""
        return self._schedule.run(self._step).epoch if self._epoch is None else self._epoch

    @property
    def stage(self) -> int:
        """The stage, from 0, of the latest batch; before there is one, of the next."""
        return self._schedule.run(self._step - (self._step > self._since)).stage

    def seek(self, step: int) -> None:
        """Make `step` the next one, in constant time.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=8), batch_size=4)
        >>> loader.seek(10**9)
        """
        self._step = self._since = self._checked(step)
        self._epoch: int | None = None
        self._finished = False  # whether a `for` has run to its end at this step

    def state_dict(self) -> dict[str, Any]:
        """The position, as a small dict of JSON values that is the same on every rank.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=8), batch_size=4)
        >>> x, y = next(iter(loader))
        >>> loader.state_dict()["consumed"]
        4
        """
        return self._state_at(self._step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on with the same stream of samples, at any batch size and on any number of ranks.

        >>> dataset = tokmap.TokMapDataset("data/wiki", seq_len=8)
        >>> state = tokmap.TokMapLoader(dataset, batch_size=4).state_dict()
        >>> tokmap.TokMapLoader(dataset, batch_size=2, rank=0, world_size=2).load_state_dict(state)
        """
        position, samples = load_state(state, self._settings())
        if isinstance(self._stages[0]._layout, Mixed) and self._seed is None:
            # Its epochs are cuts of one stream, so the position holds under another num_samples.
            epoch, consumed = divmod(position.epoch * samples + position.consumed, self._schedule.sizes[0])
            position = Position(position.step, epoch, consumed)
        self._schedule = self._schedule.resumed(position)
        self._rescheduled()
        self.seek(position.step)

    def locate(self, step: int) -> list[Location]:
        """Where this rank's rows of a step come from. A packed row has an entry for each piece; filler, none.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=4), 2, shuffle=False)
        >>> first = loader.locate(0)[0]
        >>> first.source, first.start, first.stop, first.documents, first.text()
        ('default', 0, 5, range(0, 1), 'Article 0 has a few')
        """
        chunk = self._chunk(self._checked(step), most=1)
        layout = self._stages[chunk.stage]._layout
        return locate(layout, layout.spans_or_filler(chunk.samples[0], chunk.epoch))

    def _rescheduled(self) -> None:
        """Forget whatever was worked out ahead: the same step may now hold other samples."""

    def _checked(self, step: int) -> int:
        first = self._schedule.start.step
        if whole("step", step, 0) < first:
            raise TokMapError(
                f"Step {step:,} was taken with another global batch size, before the restored step {first:,}. "
                "To look at it, make a loader with the batch size and world size of that time."
            )
        return int(step)

    def _settings(self) -> dict[str, Any]:
        order: dict[str, Any] = {"shuffle": self._seed is not None, "seed": self._seed}
        if isinstance(self.dataset, Curriculum):
            return order | self.dataset._settings()
        layout = self.dataset._layout
        if self._seed is not None or not isinstance(layout, Mixed):
            order["samples"] = layout.size
        return order | layout.settings()

    def _state_at(self, step: int) -> dict[str, Any]:
        schedule = self._schedule
        position = schedule.position(step)
        # A mixture or curriculum can be lengthened, so the end of one is not saved as the next epoch's start.
        if not self._stages[0]._layout.shuffled and step == schedule.end_of(position.epoch):
            position = Position(step, position.epoch + 1, 0)
        return save_state(position, sum(schedule.sizes), self._settings())

    def _begin_pass(self) -> int:
        """Start a `for`, and give the step at which it ends."""
        self._epoch = self._schedule.run(self._step).epoch
        if isinstance(self.dataset, Curriculum) and not self._finished:
            # Resuming from a final checkpoint must not train the whole curriculum again.
            self._epoch = self._schedule.position(self._step).epoch
        self._finished = False
        return self._schedule.end_of(self._epoch)

    def _end_pass(self) -> None:
        self._epoch, self._finished = None, True

    def _chunk(self, step: int, most: int = _CHUNK_ROWS) -> Chunk:
        epoch, stage, first, _ = self._schedule.run(step)
        size, batch = self._schedule.sizes[stage], self._schedule.batches[stage]
        rows, count = batch // self.world_size, (size - first) // batch
        if not count:  # an incomplete last batch, shared out evenly
            rows = -(-(size - first) // self.world_size)
        fitting = min(_CHUNK_ROWS, _CHUNK_TOKENS // self._stages[stage].seq_len) // rows
        count = max(min(count, most, fitting), 1)
        index = first + self.rank * rows + np.arange(count, dtype=np.int64)[:, None] * batch + np.arange(rows)
        real = index < size
        if self._seed is not None and real.any():
            index[real] = permute(index[real], size, child_keys(root_key(self._seed, "shuffle", stage), epoch))
        index[~real] = FILLER
        return Chunk(range(step, step + count), epoch, stage, index)


def _rank_and_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        if rank is None:
            rank = 0 if world_size == 1 else distributed.get_rank()
        world_size = distributed.get_world_size() if world_size is None else world_size
    elif world_size is None and os.environ.get("WORLD_SIZE", "1") != "1":
        raise UsageError(
            "WORLD_SIZE is set but torch.distributed is not initialised, so every rank would read the same "
            "samples. Call init_process_group first, or pass rank and world_size."
        )
    world_size = 1 if world_size is None else whole("world_size", world_size)
    if rank is None and world_size > 1:
        raise UsageError(f"world_size is {world_size}, so give this process's rank too.")
    if whole("rank", rank or 0, 0) >= world_size:
        raise UsageError(f"rank {rank} is not below the world_size of {world_size}. Ranks count from 0.")
    return int(rank or 0), world_size
