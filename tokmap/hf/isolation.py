"""The check that a model keeps the documents of a row apart. It tries the model, and knows none by name.

The last tokens of one document and the first of the next are run together. If the two are isolated, the gradient of
the later logits by the earlier embeddings is exactly 0, in any precision and however experts are routed. Where no
gradient can be taken, the earlier tokens are changed, and the later logits compared.
"""

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tokmap.arrays import IGNORE
from tokmap.errors import TokMapError, warn
from tokmap.hf.collators import Batch
from tokmap.hf.feed import Feed
from tokmap.readers.batches import read_rows, to_batch
from tokmap.readers.plans.plan import RunPlan, StageSpec
from tokmap.readers.pytorch.optional import torch

_SEARCHED = 512  # rows of each stage that are searched for a border between documents
_AT_ONCE = 16  # rows that the search reads at a time
_REACH = 64  # tokens on each side of the border, so that the check needs little memory at any seq_len
_REMEDY = 'Use mode="documents", which gives each document a row of its own.'


class Trial(NamedTuple):
    """The part of a row that a model is tried on. A new document starts at `border`."""

    row: Batch
    border: int
    modes: frozenset[str]


def find_trial(plan: RunPlan) -> Trial | None:
    """A row of the plan with two documents that are to be kept apart, or None if there is no such row.

    Every rank finds the same one, and no loader moves.
    """
    if not plan.mask_documents or plan.output != "hf":
        return None
    trials = (_trial_in(stage) for stage in plan.stages if stage.modes != {"documents"})
    return next(filter(None, trials), None)


def _trial_in(stage: StageSpec) -> Trial | None:
    layout = stage.layout
    spread = np.linspace(layout.size - 1, 0, min(layout.size, _SEARCHED)).round().astype(np.int64)
    for at in range(0, len(spread), _AT_ONCE):
        samples = spread[at : at + _AT_ONCE]
        spans = layout.spans(samples, 0)
        batch = to_batch(read_rows(layout, spans, samples, "hf", mask_documents=True), "hf", np.asarray)
        is_real = np.arange(layout.width) < spans.filled(layout.width)[:, None]
        for row, column in np.argwhere(((batch["position_ids"] == 0) & is_real)[:, 1:])[:1].tolist():
            return Trial(*_around(batch, row, column + 1), stage.modes)
    has_other_rows = layout.size > _SEARCHED or layout.needs_epoch
    if not has_other_rows or not layout.size or layout.width < 2:
        return None
    border = layout.width // 2  # one of the other rows may have a border, so a real row is given one
    batch["position_ids"][0, border:] = np.arange(layout.width - border)
    batch["labels"][0, border] = IGNORE
    return Trial(*_around(batch, 0, border), stage.modes)


def _around(batch: Batch, number: int, border: int) -> tuple[Batch, int]:
    """The tokens of row `number` that are near a border, and the border's place among them."""
    start = max(border - _REACH, 0)
    row = {name: torch.from_numpy(values[number, start : border + _REACH]) for name, values in batch.items()}
    row["position_ids"][: border - start] = torch.arange(border - start)
    return row, border - start


def check_isolation(trainer: Any, feed: Feed, trial: Trial, rows: int) -> None:
    """Warns unless the trainer's model keeps documents apart in batches of so many rows."""
    is_sharded = _is_sharded(trainer)
    # DistributedDataParallel is left out, as it keeps state between calls. A wrapper that holds shards is needed.
    model = trainer.model_wrapped if is_sharded else trainer.model
    with suppress(Exception):  # a copy, in case it counts its calls or has a generator of its own
        feed = replace(feed, collator=copy.deepcopy(feed.collator, {id(trainer.model): trainer.model}))

    def run(row: Batch) -> Any:
        """The row's logits. It is run beside a copy, as flash attention treats a batch of one row differently."""
        batch = {name: values.repeat(min(rows, 1 if feed.devices > 1 else 2), 1) for name, values in row.items()}
        inputs = trainer._prepare_inputs(feed.inputs(batch, trial.modes))  # noqa: SLF001
        with trainer.compute_loss_context_manager():
            outputs = model(**inputs)
        logits = outputs["logits"] if isinstance(outputs, Mapping) else outputs[1]  # a tuple starts with the loss
        return logits[0, -inputs["input_ids"].shape[1] :].float()  # less any virtual tokens of prompt tuning

    name = type(getattr(trainer.model, "get_base_model", lambda: trainer.model)()).__name__
    with _undisturbed(model, trainer.args.device):
        try:
            depends = None if is_sharded else _by_gradient(model, run, trial)
            if depends is None:
                depends = _by_logits(run, trial, _tolerance(model, trainer.args))
        except TokMapError:
            raise
        except Exception as error:
            warn(f"Could not check that {name} keeps the documents of a row apart ({error!r}). If in doubt: {_REMEDY}")
            return
    if depends:
        warn(
            f"{name} does not keep the documents of a row apart by their position_ids, so each is trained and scored "
            f"with those before it in view, in spite of mask_documents. {_REMEDY}"
        )


def _by_gradient(model: Any, run: Callable[[Batch], Any], trial: Trial) -> bool | None:
    """Whether the later logits depend on the first document. None if no gradient tells."""
    embeddings, width = [], len(trial.row["input_ids"])

    def capture(module: Any, arguments: Any, output: Any) -> Any:
        embeddings.append(output.detach().requires_grad_())
        return embeddings[-1].clone()  # some models scale it in place

    try:
        with model.get_input_embeddings().register_forward_hook(capture), torch.enable_grad():
            later = run(trial.row)[trial.border : width].amax(-1).sum()
            gradient = torch.autograd.grad(later, embeddings[0])[0][0, :width]  # it leaves the weights' `grad` alone
    except Exception:
        return None
    if len(gradient) != width or not gradient.isfinite().all() or not gradient[trial.border :].any():
        return None
    return bool(gradient[: trial.border].any())


def _by_logits(run: Callable[[Batch], Any], trial: Trial, tolerance: float) -> bool:
    """Whether the later logits change when other tokens take the place of the first document.

    It runs the rows `first, later, other` and `other, later, first`, and compares the logits of `later`. Both rows hold
    the same tokens, so each expert of a mixture gets as many in both, and rounds in the same way.
    """
    border, width = trial.border, len(trial.row["input_ids"])
    first, later = ({name: values[part] for name, values in trial.row.items()} for part in np.s_[:border, border:])
    other = first | {"input_ids": (first["input_ids"] - 1).abs()}
    with torch.no_grad():
        one, two = (
            run({name: torch.cat([piece[name] for piece in pieces]) for name in first})[border:width]
            for pieces in ((first, later, other), (other, later, first))
        )
    if not one.numel() or not one.isfinite().all():
        raise ValueError("the model gave no finite logits")
    return bool(((one - two).norm(dim=-1) > tolerance * one.norm(dim=-1)).any())


def _tolerance(model: Any, args: Any) -> float:
    """The share by which a token's logits may differ through rounding alone."""
    is_half = args.bf16 or args.fp16 or any(weights.element_size() < 4 for weights in model.parameters())
    return 2e-2 if is_half else 1e-5


def _is_sharded(trainer: Any) -> bool:
    """Whether the weights are spread over ranks. A backward pass outside a step would then upset their hooks."""
    is_spread = any(hasattr(weights, "device_mesh") for weights in trainer.model.parameters())
    return bool(is_spread or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled)


@contextmanager
def _undisturbed(model: Any, device: Any) -> Iterator[None]:
    """Turns dropout off, and afterwards puts each module's mode and the random generators back."""
    modes = [(module, module.training) for module in model.modules()]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    on_device = {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
    try:
        for module, _ in modes:
            module.training = False  # not by `eval()`, in which some adapters merge their weights
        with torch.random.fork_rng(**on_device):
            yield
    finally:
        for module, was_training in modes:
            module.training = was_training
        random.setstate(python_state)
        np.random.set_state(numpy_state)
