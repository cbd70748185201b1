"""Which processes of a `Trainer` share one copy of the model, and so which of them read the same rows."""

from typing import Any, NamedTuple


class Ranks(NamedTuple):
    """This process's place among the groups of consecutive ranks that each run one copy of the model.

    Under tensor and context parallelism, all ranks of a group are given the same micro-batch. Under DeepSpeed's
    sequence parallelism (Ulysses) each brings another, and the group then works through those in order of rank.

    For example, take 8 processes with tensor parallelism of 2 and sequence parallelism of 2. `alike` is 2, a group has
    4 ranks, and the loader's `world_size` is 2. Process 6 reads as the loader's rank 1, and has turn 1: it brings the
    second, fourth and sixth micro-batch, as process 7 does.
    """

    process: int
    processes: int
    alike: int  # how many consecutive ranks are given the same rows
    sequence: int  # the size of sequence parallelism
    multiple: int  # what the width of a batch must be divisible by, to be split among a group

    @classmethod
    def of(cls, trainer: Any) -> "Ranks":
        args, config = trainer.args, getattr(trainer.accelerator, "parallelism_config", None)
        tensor, context = max(trainer.get_tp_size(), getattr(config, "tp_size", 1)), getattr(config, "cp_size", 1)
        sequence = trainer.get_sp_size() if hasattr(trainer, "get_sp_size") else 1
        # `Trainer` may know of other ways to share a model, but 4.57 overlooks context parallelism.
        each = trainer._train_batch_size * args.gradient_accumulation_steps  # noqa: SLF001
        groups = max(trainer.get_total_train_batch_size(args) // each, 1)
        alike = max(tensor * context, args.world_size // groups // sequence)
        multiple = sequence * (2 * context if context > 1 else 1)  # each context rank takes two pieces of a row
        return cls(args.process_index, args.world_size, alike, sequence, multiple)

    @property
    def group_size(self) -> int:
        return self.alike * self.sequence

    @property
    def turn(self) -> int:
        """Under sequence parallelism, which of each `sequence` micro-batches this rank brings."""
        return self.process // self.alike % self.sequence

    def of_loader(self, evaluate: bool) -> dict[str, int]:
        """A loader's `rank` and `world_size`. Sequence parallelism gathers no batches in an evaluation."""
        sharing = self.alike if evaluate else self.group_size
        return {"rank": self.process // sharing, "world_size": max(self.processes // sharing, 1)}
