"""`TokMapTrainer`: transformers' `Trainer`, fed by a `TokMapLoader`."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tokmap.arguments import choice
from tokmap.errors import TokMapError, UsageError, os_errors, require
from tokmap.readers.plans.plan import Data, RunPlan, plan_of
from tokmap.readers.pytorch.loader import TokMapLoader

if TYPE_CHECKING:
    transformers: Any
    Trainer = Any  # its methods differ from release to release
    TrainerCallback = Any
else:
    transformers = require("transformers", "transformers")
    Trainer, TrainerCallback = transformers.Trainer, transformers.TrainerCallback

__all__ = ["TokMapTrainer"]

_STATE = "tokmap_state.json"  # in each checkpoint


class TokMapTrainer(Trainer):
    """A `Trainer` for a `TokMapDataset`, `Mixture` or `Curriculum` with `output="hf"`.

    Each checkpoint holds the loader's state, so a run resumes with the next sample, on any number of processes.
    An optimizer step is one step of the loader: it never spans two stages, and an incomplete one is skipped.
    Without `max_steps`, the data and `num_train_epochs` give the number of steps. A curriculum runs once, unless
    `max_steps` asks for more. An `eval_dataset` is read with `evaluate=True`, and its loss is the mean over all
    targets.

    Args:
        on_change: As for `TokMapLoader`. All other arguments are `Trainer`'s.

    Attributes:
        loader: The `TokMapLoader` of the run, once that has begun.
    """

    loader: "_Steps | None" = None
    _checkpoint: Path | None = None  # that the run resumes from
    _steps_before = 0  # of the optimizer, before the loader's step 0
    _scored: list[float] | None = None  # during an evaluation: the summed loss, and the number of targets

    def __init__(self, *args: Any, on_change: Literal["raise", "continue"] = "raise", **kwargs: Any) -> None:
        self._on_change = choice("on_change", on_change, ("raise", "continue"))
        super().__init__(*args, **kwargs)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.train`."""
        if not isinstance(self.train_dataset, Data):
            return super().train(resume_from_checkpoint, *args, **kwargs)
        given = resume_from_checkpoint
        found = transformers.trainer_utils.get_last_checkpoint(self.args.output_dir) if given is True else given
        self._checkpoint = Path(found) if found else None
        self._starts_afresh, self.args.ignore_data_skip = self.args.ignore_data_skip, True  # the loader does that
        self.add_callback(callback := _Epochs(self))
        try:
            return super().train(str(found) if found else given, *args, **kwargs)
        finally:
            self.args.ignore_data_skip = self._starts_afresh
            self.remove_callback(callback)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Data):
            return super().get_train_dataloader()
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        is_shuffled = plan_of(self.train_dataset).stages[0].layout.shuffled
        self.loader = self._loader(
            self.train_dataset, self._train_batch_size, self.args.gradient_accumulation_steps,
            seed=0 if is_shuffled else seed, on_change=self._on_change,
        )  # fmt: skip
        self._steps_before = 0
        if self._checkpoint:
            if not self._starts_afresh:
                self.loader.load_state_dict(_read(self._checkpoint / _STATE))
            self._steps_before = _read(self._checkpoint / "trainer_state.json")["global_step"] - self.loader.step
        return _MicroBatches(self.loader, self._collate)

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any, **named: Any) -> Any:
        """`Trainer` assumes that every step had the present batch size, and that every epoch is whole."""
        values = list(super().set_initial_training_values(args, dataloader, *more, **named))
        if isinstance(dataloader, _MicroBatches):
            loader, done = dataloader.loader, self._steps_before + dataloader.loader.step
            epochs = 1 if loader.is_curriculum else args.num_train_epochs
            last = args.max_steps if args.max_steps > 0 else self._steps_before + loader.step_after(epochs)
            values[0] = done // len(loader) + loader.passes_until(last - self._steps_before)
            values[-1] = last
        return tuple(values)

    def num_examples(self, dataloader: Any) -> Any:
        return dataloader.loader.samples if isinstance(dataloader, _MicroBatches) else super().num_examples(dataloader)

    def _save_checkpoint(self, model: Any, trial: Any, *args: Any, **kwargs: Any) -> Any:
        if self.loader is not None and self.args.should_save:  # first, so that no finished checkpoint lacks it
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
            state = self.loader.state_dict(step=self.state.global_step - self._steps_before)
            with os_errors(folder):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / _STATE).write_text(json.dumps(state))
        return super()._save_checkpoint(model, trial, *args, **kwargs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        # Metrics by batch wait for a sign that only accelerate's own loaders give.
        if not isinstance(data, Data) or self.args.batch_eval_metrics:
            return super().get_eval_dataloader(eval_dataset)
        return _MicroBatches(self._loader(data, self.args.eval_batch_size, 1, evaluate=True), self._collate)

    def evaluation_loop(self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        """`Trainer` averages the batches' means, which gives a short row as much weight as a full one."""
        if not isinstance(dataloader, _MicroBatches):
            return super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)
        self._scored = scored = [0.0, 0.0]
        is_averaged, self.args.average_tokens_across_devices = self.args.average_tokens_across_devices, False
        try:
            output = super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)
        finally:
            self._scored, self.args.average_tokens_across_devices = None, is_averaged
        ranks = self.accelerator.gather_for_metrics([scored], use_gather_object=True)
        if targets := sum(count for _, count in ranks):
            output.metrics[f"{metric_key_prefix}_loss"] = sum(loss for loss, _ in ranks) / targets
        return output

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        targets = 0 if self._scored is None else int((inputs["labels"][:, 1:] != -100).sum())
        result = super().prediction_step(model, inputs, *args, **kwargs)
        if self._scored and targets and result[0] is not None:
            self._scored[0] += float(result[0]) * targets
            self._scored[1] += targets
        return result

    def _loader(self, data: Data, batch_size: int, parts: int, **options: Any) -> "_Steps":
        plan, args = plan_of(data), self.args
        if plan.output != "hf":
            raise UsageError(f'TokMapTrainer needs input_ids and labels. Pass output="hf", not "{plan.output}".')
        if plan.mask_documents and getattr(getattr(self.model, "config", None), "use_cache", False):
            raise UsageError(
                "position_ids keep documents apart only without a key-value cache. Set model.config.use_cache = False."
            )
        # Processes that share a model by its tensors or its sequence read the same rows.
        replicas = self.get_total_train_batch_size(args) // (self._train_batch_size * args.gradient_accumulation_steps)
        rank = args.process_index // (args.world_size // replicas)
        return _Steps(data, batch_size, parts, rank=rank, world_size=replicas, **options)

    def _collate(self, batch: Mapping[str, Any]) -> Any:
        collator = self.data_collator
        if collator is transformers.default_data_collator or type(collator) is transformers.DataCollatorWithPadding:
            return batch
        return collator([dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)])


class _Steps(TokMapLoader):
    """A loader whose step is that of the optimizer, so that the samples do not depend on how it is divided."""

    def __init__(self, data: Data, batch_size: int, parts: int, **options: Any) -> None:
        self.parts = parts
        super().__init__(data, batch_size * parts, **options)
        self.is_curriculum = self._order.plan.has_an_end
        self.samples = sum(stage.size for stage in self._order.plan.stages)

    def _plan_of(self, dataset: Data) -> RunPlan:
        plan = super()._plan_of(dataset)
        stages = (
            replace(stage, batch_size=stage.batch_size and stage.batch_size * self.parts) for stage in plan.stages
        )
        return replace(plan, stages=tuple(stages))

    def step_after(self, epochs: float) -> int:
        whole = math.ceil(epochs)
        return max(self._order.end_of(whole - 1) - math.floor((whole - epochs) * len(self)), self.step)

    def passes_until(self, step: int) -> int:
        """The `for` loops that it takes to get there."""
        return 1 + math.ceil((step - self._order.end_of(self.epoch)) / len(self)) if step > self.step else 0

    def epochs_done(self) -> float:
        return self.epoch + 1 - (self._order.end_of(self.epoch) - self.step) / len(self)


class _MicroBatches:
    def __init__(self, loader: _Steps, collate: Any) -> None:
        self.loader, self._collate = loader, collate

    def __len__(self) -> int:
        return len(self.loader) * self.loader.parts

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.loader)
        first = list(islice(batches, 1))  # a curriculum that was restored at its end first gives an empty pass
        for batch in chain(first, batches) if first else self.loader:
            parts = {name: values.chunk(self.loader.parts) for name, values in batch.items()}
            for values in zip(*parts.values(), strict=True):
                yield self._collate(dict(zip(parts, values, strict=True)))


class _Epochs(TrainerCallback):
    """After a resume, `Trainer` would count the epoch from its start again."""

    def __init__(self, trainer: TokMapTrainer) -> None:
        self._trainer = trainer

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._trainer.loader is not None:
            state.epoch = self._trainer.loader.epochs_done()


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TokMapError(
            f"{path}: cannot be read ({error}). Resume from a whole checkpoint of TokMapTrainer, or set "
            "ignore_data_skip=True to read the data from its start."
        ) from None
