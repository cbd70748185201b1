"""What the loader and the sampler share: finding the rank, and the public methods of a position."""

import json
import os
from collections.abc import Mapping
from typing import Any, Literal

from tokmap.arguments import choice, flag, seed_number, whole
from tokmap.arrays import Bools
from tokmap.errors import UsageError, warn
from tokmap.readers.plans.batch_order import BatchOrder
from tokmap.readers.plans.plan import Data, RunPlan, plan_of
from tokmap.readers.plans.state import not_a_state
from tokmap.readers.pytorch.optional import HAS_TORCH, torch
from tokmap.readers.sampling.locate import Location


class Resumable:
    """The base of `TokMapLoader` and `TokMapSampler`: one rank's position in a plan's steps."""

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
        group: "torch.distributed.ProcessGroup | None" = None,
        on_change: Literal["raise", "continue"] = "raise",
    ) -> None:
        self._may_change = choice("on_change", on_change, ("raise", "continue")) == "continue"
        plan = self._plan_of(dataset)
        self.dataset: Any = dataset
        self.batch_size = whole("batch_size", batch_size)
        self.rank, self.world_size = (
            _rank_and_world(rank, world_size) if group is None else _in_group(group, rank, world_size)
        )
        if choice("shuffle", shuffle, (True, False, "auto")) == "auto":
            shuffle = not plan.stages[0].layout.shuffled
        if seed and not shuffle:
            warn("seed has no effect, as nothing is shuffled here. A Mixture or Curriculum takes its own.")
        key = seed_number(seed) if shuffle else None
        self._order = BatchOrder(plan, self.batch_size, key, flag("drop_last", drop_last), self.rank, self.world_size)

    def __len__(self) -> int:
        """The steps in a full pass."""
        return self._order.steps_per_epoch

    @property
    def step(self) -> int:
        """How many steps are done, over all epochs. It is also the number of the next one."""
        return self._order.step

    @property
    def epoch(self) -> int:
        """The epoch that a `for` is in, or that the next will be in."""
        return self._order.epoch

    @property
    def stage(self) -> int:
        """The stage, from 0, of the latest batch; before there is one, of the next."""
        return self._order.stage

    def seek(self, step: int) -> None:
        """Make `step` the next one, in constant time.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=8), batch_size=4)
        >>> loader.seek(10**9)
        """
        self._order.seek(step)
        self._moved(is_restored=False)

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """The position, as a small dict of JSON values that is the same on every rank.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=8), batch_size=4)
        >>> x, y = next(iter(loader))
        >>> loader.state_dict()["consumed"]
        4

        With `step`, it is the position once that many steps are done, wherever the present one is.
        """
        return self._order.state_at(self._delivered() if step is None else self._order.checked(step))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on with the same stream of samples, at any batch size and on any number of ranks.

        >>> dataset = tokmap.TokMapDataset("data/wiki", seq_len=8)
        >>> state = tokmap.TokMapLoader(dataset, batch_size=4).state_dict()
        >>> tokmap.TokMapLoader(dataset, batch_size=2, rank=0, world_size=2).load_state_dict(state)
        """
        self._restore(state)

    def stateful(self) -> "Stateful":
        """This position for `torch.distributed.checkpoint`, which can load only into a state of the same keys.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=8), batch_size=4)
        >>> list(loader.stateful().state_dict())
        ['state']
        """
        return Stateful(self)

    def progress(self) -> dict[str, dict[str, Any]]:
        """For each source, its `samples`, `tokens` and `passes` so far, over all ranks and all changes of course.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=8), batch_size=4)
        >>> loader.seek(3)
        >>> loader.progress()["default"]["tokens"]
        96

        What `drop_last` passed over counts too. A lone dataset is one source. `passes` is None for a source that
        left the plan before its size was recorded.
        """
        return self._order.progress(self._delivered())

    def seen(self, source: str | None = None) -> Bools:
        """For each document of a source, whether any of its tokens has been served or skipped, on any rank.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=8), 2, shuffle=False)
        >>> x, y = next(iter(loader))
        >>> loader.seen()[:3]
        array([ True,  True, False])

        `source` is a name in a mixture or curriculum, or a source of a lone dataset's cache. Leave it out if there is
        only one cache. Tokens that came through another source with the same shards count too. Where a change of
        course has lost the order of the past, all are true, with a warning.
        """
        return self._order.seen(self._delivered(), source)

    def locate(self, step: int) -> list[Location]:
        """Where this rank's rows of a step come from. A packed row has an entry for each piece; filler, none.

        >>> loader = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=4), 2, shuffle=False)
        >>> first = loader.locate(0)[0]
        >>> first.source, first.start, first.stop, first.documents, first.text()
        ('default', 0, 5, range(0, 1), 'Article 0 has a few')
        """
        return self._order.locate(step)

    def sources(self, step: int) -> list[str | None]:
        """The name of the source of each of this rank's rows at a step, and None for filler.

        >>> tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=4), 2).sources(0)
        ['default', 'default']

        In a mixture or curriculum, the names are those that it was given.
        """
        return self._order.sources(step)

    def _plan_of(self, dataset: Data) -> RunPlan:
        return plan_of(dataset)

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._order.restore(state, self._may_change)
        self._moved(is_restored=True)

    def _moved(self, is_restored: bool) -> None:
        """Forget what was worked out for the old position. After a restore, a step may hold other samples."""

    def _delivered(self) -> int:
        """The step to save."""
        return self.step


class Stateful:
    """A loader's or sampler's position for `torch.distributed.checkpoint`: one key, with the state as JSON text."""

    def __init__(self, position: Resumable) -> None:
        self._position = position

    def state_dict(self) -> dict[str, Any]:
        return {"state": json.dumps(self._position.state_dict())}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        try:
            state = json.loads(state_dict["state"])
        except (LookupError, TypeError, ValueError) as error:
            raise not_a_state(repr(error)) from error
        self._position.load_state_dict(state)


def _in_group(group: Any, rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is not None or world_size is not None:
        raise UsageError("group gives the rank and the world size. Leave those two out.")
    if hasattr(group, "get_group") and getattr(group, "ndim", 0) == 1:  # one dimension of a DeviceMesh
        group = group.get_group()
    if not HAS_TORCH or not isinstance(group, torch.distributed.ProcessGroup):
        raise UsageError(f"group must be a process group that this process belongs to, not {group!r}.")
    return group.rank(), group.size()


def _rank_and_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if HAS_TORCH and torch.distributed.is_available() and torch.distributed.is_initialized():
        if rank is None:
            rank = 0 if world_size == 1 else torch.distributed.get_rank()
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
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
