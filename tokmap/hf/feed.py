"""From a micro-batch of rows to the inputs of a model: cut, collated, checked and flattened."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tokmap.arrays import Int64s
from tokmap.errors import UsageError
from tokmap.hf.collators import check_collated, refusal
from tokmap.readers.batches import IGNORE, cu_seq_lens
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.pytorch.optional import torch
from tokmap.readers.sampling.padded import PADDED_MODES

Batch = dict[str, Any]


@dataclass(frozen=True)
class Feed:
    """What one trainer does to each micro-batch of one dataset."""

    collator: Callable[[list[Batch]], Any] | None  # None if it would only stack the rows again
    has_masks: bool  # see `has_masks`
    is_flash: bool  # whether the model uses flash attention
    devices: int = 1  # among which `DataParallel` splits the rows
    multiple: int = 1  # that a batch's width stays divisible by, when its padding is cut
    is_sequence_parallel: bool = False
    needs_token_count: bool = False  # TRL counts tokens by `position_ids` or `attention_mask`, and demands one
    keeps_rows: bool = False

    def inputs(self, batch: Batch, modes: frozenset[str], lengths: Int64s | None = None) -> Batch:
        """`modes` are those of the rows. With their `lengths`, the padding that all of them share is cut."""
        if lengths is not None:
            longest = max(int(lengths.max()), 2)  # filler alone still needs an input and a target
            width = longest + -longest % self.multiple
            batch = {name: values[:, :width].contiguous() for name, values in batch.items()}
        is_shared = "position_ids" in batch and modes != {"documents"}  # whether documents must be kept apart
        if self.collator is not None:
            batch = self._collated(self.collator, batch, is_shared)
        if is_shared and self.is_flash:
            batch = self._for_flash_attention(batch, self.keeps_rows or "documents" in modes)
        if self.is_sequence_parallel and "position_ids" not in batch:
            rows, width = batch["input_ids"].shape
            batch = {**batch, "position_ids": torch.arange(width).repeat(rows, 1)}
        if self.needs_token_count and "position_ids" not in batch and "attention_mask" not in batch:
            batch = {**batch, "attention_mask": torch.ones_like(batch["input_ids"])}
        return batch

    def from_samples(self, modes: frozenset[str], samples: list[Batch]) -> Batch:
        """A `collate_fn` for `Trainer`'s own `DataLoader`, whose results must have a row for each sample."""
        return replace(self, keeps_rows=True).inputs(torch.utils.data.default_collate(samples), modes)

    def _collated(self, collator: Callable[[list[Batch]], Any], batch: Batch, is_shared: bool) -> Any:
        # Copies, as a collator may change its rows in place.
        rows = zip(*(values.clone() if torch.is_tensor(values) else values for values in batch.values()), strict=True)
        try:
            collated = collator([dict(zip(batch, row, strict=True)) for row in rows])
        except TypeError as error:
            if self.has_masks and type(collator).__module__.startswith("transformers."):  # some take only lists
                raise refusal(collator, f"cannot take these rows ({error})") from error
            raise
        if self.has_masks:
            check_collated(collator, batch, collated, is_shared)
        return collated

    def _for_flash_attention(self, batch: Batch, keeps_rows: bool) -> Batch:
        """Flash attention reads `position_ids` as borders only in a batch of one row, but `cu_seq_lens_*` in any."""
        shape = batch["input_ids"].shape
        if batch.get("attention_mask") is not None or batch["position_ids"].shape != shape:
            return batch  # the collator has its own way to mark documents
        if self.devices > 1 or self.is_sequence_parallel:  # either would split cu_seq_lens as if it held tokens
            if shape[0] > self.devices:
                raise UsageError(
                    "Under flash attention with DataParallel or sequence parallelism, documents stay apart only with "
                    'one row on each device. Set the batch sizes per device to 1, or use mode="documents".'
                )
            return batch
        borders = cu_seq_lens(batch["position_ids"].numpy(force=True), torch.from_numpy)
        if keeps_rows:
            return {**batch, **borders}
        flat = {
            name: values.flatten(0, 1)[None] if torch.is_tensor(values) and values.shape[:2] == shape else values
            for name, values in without_first_labels(batch).items()  # each would be a target of the row before
        }
        return flat | borders


def has_masks(plan: RunPlan) -> bool:
    """Whether the data itself leaves tokens untrained: by a loss mask, `mask_documents` or a padded mode."""
    return plan.mask_documents or any(
        stage.modes.intersection(PADDED_MODES) or any(cache.tokens.has_mask for cache in stage.layout.caches)
        for stage in plan.stages
    )


def without_first_labels(batch: Batch) -> Batch:
    """The batch with -100 in the first column of `labels`, which a causal model never predicts."""
    if not torch.is_tensor(batch.get("labels")) or batch["labels"].ndim != 2:
        return batch
    labels = batch["labels"].clone()
    labels[:, 0] = IGNORE
    return {**batch, "labels": labels}


def pinned(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {name: pinned(values) for name, values in inputs.items()}
    return inputs.pin_memory() if torch.is_tensor(inputs) else inputs
