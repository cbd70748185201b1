"""`TokMapTrainer`: transformers' `Trainer`, fed by a `TokMapLoader`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tokmap.arguments import choice
from tokmap.arrays import IGNORE
from tokmap.errors import UsageError, require
from tokmap.hf.checkpoints import LOADER_STATE, TRAINER_STATE, latest_checkpoint, read_state, save_state
from tokmap.hf.feed import Feed, has_masks, without_first_labels
from tokmap.hf.isolation import check_isolation, find_trial
from tokmap.hf.ranks import Ranks
from tokmap.hf.steps import MicroBatches, Steps
from tokmap.readers.plans.plan import Data, RunPlan, plan_of
from tokmap.readers.pytorch.optional import torch
from tokmap.readers.pytorch.samples import is_customised

if TYPE_CHECKING:
    transformers: Any
    Trainer = Any  # its methods differ from release to release
    TrainerCallback = Any
else:
    transformers = require("transformers", "transformers")
    Trainer, TrainerCallback = transformers.Trainer, transformers.TrainerCallback


@dataclass
class _Score:
    """This rank's summed loss and number of targets, so far in an evaluation."""

    has_masks: bool
    loss: float = 0.0
    targets: int = 0
    is_counted: bool = False  # whether the model is told a count to divide its loss by


class TokMapTrainer(Trainer):
    """A `Trainer` for a `TokMapDataset`, `Mixture` or `Curriculum` with `output="hf"`.

    Each checkpoint holds the loader's state, so a run resumes with the next sample, on any number of processes.
    An optimizer step is one step of the loader: it never spans two stages, and an incomplete one is skipped.
    Without `max_steps`, the data and `num_train_epochs` give the number of steps. A curriculum runs once, unless
    `max_steps` asks for more. An `eval_dataset` is read with `evaluate=True`, and its loss is the mean over all
    targets.

    With `mask_documents`, it tries the model on a real row first, and warns if documents can see each other. Under
    flash attention it flattens each micro-batch. With `mode="documents"` it cuts the padding that a micro-batch shares
    instead. A collator that undoes the data's masks is an error.

    Args:
        on_change: As for `TokMapLoader`. All other arguments are `Trainer`'s.

    Attributes:
        loader: The `TokMapLoader` of the run, once that has begun.
    """

    loader: Steps | None = None
    _checkpoint: Path | None = None  # the one that the run resumes from
    _starts_afresh = False  # the user's `ignore_data_skip`: whether a resumed run reads the data from its start
    _steps_before = 0  # the optimizer's steps before the loader's step 0; not 0 once a run has started afresh
    _score: _Score | None = None  # set during an evaluation
    _to_try: tuple[Data, RunPlan] | None = None  # set until the first step of an evaluation
    _is_tried = False  # whether the model's isolation has been checked
    _turns_cache_off = False  # whether `compute_loss` passes `use_cache=False`

    def __init__(self, *args: Any, on_change: Literal["raise", "continue"] = "raise", **kwargs: Any) -> None:
        self._on_change = choice("on_change", on_change, ("raise", "continue"))
        super().__init__(*args, **kwargs)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.train`."""
        if not isinstance(self.train_dataset, Data):
            return super().train(resume_from_checkpoint, *args, **kwargs)
        given = resume_from_checkpoint
        found = latest_checkpoint(self.args.output_dir) if given is True else given
        self._checkpoint, self._starts_afresh = Path(found) if found else None, self.args.ignore_data_skip
        self.add_callback(callback := _Progress(self))
        try:
            with overridden(self.args, ignore_data_skip=True):  # the loader resumes by itself, without reading
                return super().train(str(found) if found else given, *args, **kwargs)
        finally:
            self.remove_callback(callback)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Data):
            self.loader = None
            return super().get_train_dataloader()
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        is_shuffled = plan_of(self.train_dataset).stages[0].layout.shuffled
        batches = self._micro_batches(self.train_dataset, seed=0 if is_shuffled else seed, on_change=self._on_change)
        self.loader, self._steps_before = batches.loader, 0
        if self._checkpoint:
            if not self._starts_afresh:
                self.loader.load_state_dict(read_state(self._checkpoint / LOADER_STATE))
            self._steps_before = read_state(self._checkpoint / TRAINER_STATE)["global_step"] - self.loader.step
        return batches

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any, **named: Any) -> Any:
        """Takes the numbers of epochs and steps from the loader.

        `Trainer` assumes that every step had the present batch size, and that every epoch is whole.
        """
        values = list(super().set_initial_training_values(args, dataloader, *more, **named))
        if isinstance(dataloader, MicroBatches):
            loader, done = dataloader.loader, self._steps_before + dataloader.loader.step
            epochs = 1 if loader.is_curriculum else args.num_train_epochs
            last = args.max_steps if args.max_steps > 0 else self._steps_before + loader.step_after(epochs)
            values[0] = done // len(loader) + loader.passes_until(last - self._steps_before)
            values[1], values[-2], values[-1] = len(loader), len(dataloader), last  # steps, micro-batches, last step
        return tuple(values)

    def num_examples(self, dataloader: Any) -> Any:
        return dataloader.loader.samples if isinstance(dataloader, MicroBatches) else super().num_examples(dataloader)

    def _save_checkpoint(self, model: Any, trial: Any, *args: Any, **kwargs: Any) -> Any:
        if self.loader is not None and self.args.should_save:  # first, so that no finished checkpoint lacks it
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
            save_state(folder, self.loader.state_dict(step=self.state.global_step - self._steps_before))
        return super()._save_checkpoint(model, trial, *args, **kwargs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        # Metrics by batch wait for a sign that only accelerate's own loaders give.
        if not isinstance(data, Data) or self.args.batch_eval_metrics:
            return super().get_eval_dataloader(eval_dataset)
        return self._micro_batches(data, evaluate=True)

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """`predict` and metrics by batch keep `Trainer`'s own loader, but its batches go through the same checks."""
        if not isinstance(dataset, Data) or not has_masks(plan := plan_of(dataset)) or plan.output != "hf":
            return super()._get_dataloader(dataset, *args, **kwargs)
        collate = partial(self._feed(dataset).from_samples, plan.stages[0].modes)
        with overridden(self, data_collator=collate), overridden(self.args, remove_unused_columns=False):
            return super()._get_dataloader(dataset, *args, **kwargs)

    def evaluation_loop(self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        """Reports the mean loss over all targets.

        `Trainer` averages the batches' means, which gives a short row as much weight as a full one.
        """
        if not isinstance(dataloader, MicroBatches):
            data = getattr(dataloader, "dataset", None)
            self._to_try = (data, plan_of(data)) if isinstance(data, Data) else None
            return super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)
        self._to_try = dataloader.loader.dataset, dataloader.loader.run_plan  # an evaluation cuts rows of its own
        score = _Score(dataloader.loader.has_masks)
        with overridden(self, _score=score), overridden(self.args, average_tokens_across_devices=False):
            output = super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)
        ranks = self.accelerator.gather_for_metrics([(score.loss, score.targets)], use_gather_object=True)
        if targets := sum(count for _, count in ranks):
            output.metrics[f"{metric_key_prefix}_loss"] = sum(loss for loss, _ in ranks) / targets
        return output

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Adds each batch's loss and targets to the evaluation's sums."""
        if self._to_try is not None:  # only now is the model on its device, and wrapped
            (data, plan), self._to_try = self._to_try, None
            self._try_model(data, plan, self.args.eval_batch_size)
        if self._score is None or inputs.get("labels") is None:
            return super().prediction_step(model, inputs, *args, **kwargs)
        inputs = self._prepare_inputs(inputs)
        labels = inputs["labels"]
        targets, size = _targets(labels), labels.numel()
        result = super().prediction_step(model, inputs, *args, **kwargs)
        if targets and result[0] is not None:
            # Context parallelism shrinks the labels in place, and leaves each rank the loss of its own share.
            shares = size / labels.numel() if self._score.is_counted else 1
            self._score.loss += float(result[0]) * targets * shares
            self._score.targets += targets
        return result

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        """The count that a loss is divided by. `Trainer` may count a row's first label, which is never predicted."""
        score = self._score
        source = score or (self.loader if self.is_in_train else None)
        if source is not None and source.has_masks:
            batch_samples = [without_first_labels(batch) for batch in batch_samples]
        count = super()._get_num_items_in_batch(batch_samples, device)
        if score is None or count is None:
            return count
        score.is_counted = True
        # `Trainer` divides by the ranks that share the model, though an evaluation adds no other rank's count.
        is_divided = Ranks.of(self).group_size > 1
        return torch.full_like(count, _targets(batch_samples[0]["labels"])) if is_divided else count

    def _micro_batches(self, data: Data, evaluate: bool = False, **options: Any) -> MicroBatches:
        plan, args, ranks = plan_of(data), self.args, Ranks.of(self)
        if plan.output != "hf":
            raise UsageError(f'TokMapTrainer needs input_ids and labels. Pass output="hf", not "{plan.output}".')
        uses_cache = getattr(getattr(self.model, "config", None), "use_cache", False) and not self._turns_cache_off
        if uses_cache and plan.mask_documents and any(stage.modes != {"documents"} for stage in plan.stages):
            raise UsageError(
                "position_ids keep documents apart only without a key-value cache. Set model.config.use_cache = False, "
                "and leave use_cache out of the training arguments."
            )
        rows = args.eval_batch_size if evaluate else self._train_batch_size
        parts = 1 if evaluate else args.gradient_accumulation_steps
        loader = Steps(data, rows, parts, evaluate=evaluate, **ranks.of_loader(evaluate), **options)
        pins = args.dataloader_pin_memory and args.device.type != "mps"  # as torch's DataLoader has it
        return MicroBatches(loader, self._feed(data), pins, ranks.turn, 1 if evaluate else ranks.sequence)

    def _feed(self, data: Data) -> Feed:
        collator, ranks, config = self.data_collator, Ranks.of(self), getattr(self.model, "config", None)
        if collator is transformers.default_data_collator or type(collator) is transformers.DataCollatorWithPadding:
            collator = None
        text_config = getattr(config, "get_text_config", lambda: config)()
        # A model with several parts, such as one that also sees images, has a setting that `Trainer` leaves on.
        has_inner_cache = text_config is not config and getattr(text_config, "use_cache", False)
        return Feed(
            collator,
            has_masks(plan_of(data)),
            is_flash="flash" in str(getattr(text_config, "_attn_implementation", None)),
            devices=max(self.args.n_gpu, 1),
            multiple=ranks.multiple,
            is_sequence_parallel=ranks.sequence > 1,
            turns_cache_off=has_inner_cache,
        )

    def _try_model(self, data: Data, plan: RunPlan, rows: int) -> None:
        """Checks that the model keeps documents apart, the first time that a plan's rows ask for that."""
        if not self._is_tried and (trial := find_trial(plan)):
            feed = self._feed(data)
            if self._turns_cache_off:  # the trial does not go through `compute_loss`
                feed = replace(feed, turns_cache_off=True)
            if is_customised(data):  # the trial is a stored row, which a collator for the subclass's may not take
                feed = replace(feed, collator=None)
            check_isolation(self, feed, trial, rows)
            self._is_tried = True


class _Progress(TrainerCallback):
    """What a `TokMapTrainer` does at the start of a run and after each step."""

    def __init__(self, trainer: TokMapTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Tries the model, which by now is wrapped and has the weights of any checkpoint."""
        data = self._trainer.train_dataset
        self._trainer._try_model(data, plan_of(data), args.train_batch_size)  # noqa: SLF001

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Sets the epoch from the loader. After a resume, `Trainer` would count it from its start again."""
        if self._trainer.loader is not None:
            state.epoch = self._trainer.loader.epochs_done()


def _targets(labels: Any) -> int:
    return int((labels[:, 1:] != IGNORE).sum())


@contextmanager
def overridden(owner: Any, **values: Any) -> Iterator[None]:
    """Gives some attributes other values for a while."""
    before = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)
