"""From a micro-batch of rows to the inputs of a model: cut, collated, checked and flattened."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tokmap.arrays import IGNORE, Int64s
from tokmap.errors import UsageError, warn
from tokmap.hf.collators import Batch, check_collated, collator_error, mask_joins_documents
from tokmap.readers.batches import cu_seq_lens
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.pytorch.optional import torch
from tokmap.readers.sampling.padded import PADDED_MODES


@dataclass(frozen=True)
class Feed:
    """What one trainer does to each micro-batch of one dataset, before its model gets it."""

    collator: Callable[[list[Batch]], Any] | None  # None if it would only stack the rows again
    has_masks: bool  # whether the data leaves tokens untrained, so that the collator must be checked
    is_flash: bool  # whether the model uses flash attention
    devices: int = 1  # `DataParallel` splits the rows among so many
    multiple: int = 1  # a batch's width stays a multiple of this when its padding is cut
    is_sequence_parallel: bool = False
    turns_cache_off: bool = False  # whether rows of several documents come with `use_cache=False`
    needs_token_count: bool = False  # TRL counts tokens by `position_ids` or `attention_mask`, and demands one
    keeps_rows: bool = False  # whether the rows must not be flattened

    def inputs(self, batch: Batch, modes: frozenset[str], lengths: Int64s | None = None) -> Batch:
        """The model's inputs for rows of these modes. Given the rows' `lengths`, it cuts the padding that all share."""
        if lengths is not None:
            longest = max(int(lengths.max()), 2)  # filler rows alone still need an input and a target
            width = longest + -longest % self.multiple
            batch = {name: values[:, :width].contiguous() for name, values in batch.items()}
        must_isolate = "position_ids" in batch and modes != {"documents"}
        if self.collator is not None:
            batch = self._collated(self.collator, batch, modes)
        elif must_isolate and mask_joins_documents(batch):
            warn(
                "The dataset's __getitem__ adds an attention_mask, which overrides the position_ids that keep "
                'documents apart. Leave the mask out, or use mode="documents".'
            )
        if must_isolate and self.is_flash:
            batch = self._for_flash_attention(batch, self.keeps_rows or "documents" in modes)
        if must_isolate and self.turns_cache_off:
            batch = {**batch, "use_cache": False}
        if self.is_sequence_parallel and "position_ids" not in batch:  # DeepSpeed demands them
            rows, width = batch["input_ids"].shape
            batch = {**batch, "position_ids": torch.arange(width).repeat(rows, 1)}
        if self.needs_token_count and "position_ids" not in batch and "attention_mask" not in batch:
            batch = {**batch, "attention_mask": torch.ones_like(batch["input_ids"])}
        return batch

    def from_samples(self, modes: frozenset[str], samples: list[Batch]) -> Batch:
        """A `collate_fn` for `Trainer`'s own `DataLoader`, whose results must have a row for each sample."""
        return replace(self, keeps_rows=True).inputs(torch.utils.data.default_collate(samples), modes)

    def _collated(self, collator: Callable[[list[Batch]], Any], batch: Batch, modes: frozenset[str]) -> Any:
        # The collator gets copies, as it may change its rows in place.
        rows = zip(*(values.clone() if torch.is_tensor(values) else values for values in batch.values()), strict=True)
        try:
            collated = collator([dict(zip(batch, row, strict=True)) for row in rows])
        except TypeError as error:
            if self.has_masks and type(collator).__module__.startswith("transformers."):  # some take only lists
                raise collator_error(collator, f"cannot take these rows ({error})") from error
            raise
        if self.has_masks:
            check_collated(collator, batch, collated, modes)
        return collated

    def _for_flash_attention(self, batch: Batch, keeps_rows: bool) -> Batch:
        """Adds `cu_seq_lens_*`, and flattens the batch to one row unless it `keeps_rows`.

        Flash attention reads `position_ids` as borders only in a batch of one row, but `cu_seq_lens_*` in any.
        """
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
    is_padded = any(stage.modes.intersection(PADDED_MODES) for stage in plan.stages)
    return plan.mask_documents or is_padded or has_loss_mask(plan)


def has_loss_mask(plan: RunPlan) -> bool:
    return any(cache.tokens.has_mask for stage in plan.stages for cache in stage.layout.caches)


def without_first_labels(batch: Batch) -> Batch:
    """The batch with -100 in the first column of `labels`, which a causal model never predicts."""
    if not torch.is_tensor(batch.get("labels")) or batch["labels"].ndim != 2:
        return batch
    labels = batch["labels"].clone()
    labels[:, 0] = IGNORE
    return {**batch, "labels": labels}
