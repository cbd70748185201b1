"""The check that a user's collator keeps a batch's masks. It compares what went in with what came out."""

from collections import Counter
from typing import Any

from tokmap.arrays import IGNORE
from tokmap.errors import UsageError
from tokmap.readers.pytorch.optional import torch

Batch = dict[str, Any]


def check_collated(collator: Any, given: Batch, collated: Batch, modes: frozenset[str]) -> None:
    """Refuses a collator that trains more tokens than rows of these modes do, or that joins their documents."""
    has_positions = "position_ids" in given
    if _trains_more(given, collated):
        fault = "trains tokens that the data leaves untrained, such as prompts or padding"
    elif has_positions and _loses_positions(given, collated):
        fault = "drops or replaces the position_ids that keep documents apart"
    elif has_positions and modes != {"documents"} and mask_joins_documents(collated):
        fault = "adds an attention_mask, which overrides the position_ids that keep documents apart"
    elif "documents" in modes and _has_fewer_rows(given, collated):
        fault = 'joins or drops rows, where mode="documents" gives each document a row of its own'
    else:
        return
    raise collator_error(collator, fault)


def collator_error(collator: Any, fault: str) -> UsageError:
    function = getattr(collator, "func", collator)  # of a `partial`
    return UsageError(
        f"The data collator {getattr(function, '__name__', type(function).__name__)} {fault}. The rows are padded and "
        "masked already, so leave data_collator out."
    )


def _trains_more(given: Batch, collated: Batch) -> bool:
    """Whether there is a target now that was none before. A row's first label does not count, as it is never predicted.

    Labels are compared place by place while the tokens stay where they were. Otherwise the targets are counted.
    """
    if given.get("labels") is None:
        return False
    labels, shifted = collated.get("labels"), collated.get("shift_labels")
    if shifted is not None:  # a model prefers these
        labels = torch.nn.functional.pad(torch.as_tensor(shifted)[..., :-1], (1, 0), value=IGNORE)
    if labels is None:
        return False
    labels = torch.as_tensor(labels)
    if labels.shape == given["labels"].shape:
        is_added = (labels != IGNORE) & (given["labels"] == IGNORE)
        if not is_added[:, 1:].any():
            return False
        if not _has_moved(given, collated):
            return True
        # The rows may have been sorted. The ids tell that from masked language modelling, which changes them.
        ids = torch.as_tensor(collated.get("input_ids", labels))
        return bool(_counted(labels[:, 1:], ids[:, 1:]) - _counted(given["labels"], given["input_ids"]))
    return bool(_counted(labels[..., 1:]) - _counted(given["labels"]))


def _loses_positions(given: Batch, collated: Batch) -> bool:
    """Whether `position_ids` are gone, or any target has another position than it had."""
    if collated.get("position_ids") is None:
        return True
    positions = torch.as_tensor(collated["position_ids"])
    # Some models take several sets of positions, in a further dimension.
    if positions.shape[-2:] == given["position_ids"].shape and (positions == given["position_ids"]).all():
        return False
    if not _has_moved(given, collated) or collated.get("labels") is None or given.get("labels") is None:
        return True
    labels = torch.as_tensor(collated["labels"])
    if labels.shape != positions.shape:
        return True
    return bool(_counted(labels[..., 1:], positions[..., 1:]) - _counted(given["labels"], given["position_ids"]))


def mask_joins_documents(batch: Batch) -> bool:
    """Whether the batch has an `attention_mask` that lets a document see the one before it.

    Any mask over tokens does, since transformers then ignores `position_ids`. A mask over pairs of tokens does if it
    lets a document's first token see the token before. Other forms are left to the trial of the model.
    """
    if batch.get("attention_mask") is None:
        return False
    mask, positions = batch["attention_mask"], torch.as_tensor(batch["position_ids"])
    if not torch.is_tensor(mask) or positions.ndim != 2:  # such as a mask for each kind of layer
        return False
    if mask.ndim != 4:
        return True
    to_previous = mask.diagonal(-1, -2, -1)  # by row, head and token from the second on
    is_open = to_previous == 0 if mask.is_floating_point() else to_previous != 0
    return bool((is_open & (positions[:, None, 1:] == 0)).any())


def _has_fewer_rows(given: Batch, collated: Batch) -> bool:
    return "input_ids" in given and "input_ids" in collated and len(collated["input_ids"]) < len(given["input_ids"])


def _has_moved(given: Batch, collated: Batch) -> bool:
    """Whether tokens may stand in other places now, as after sorting, padding or flattening."""
    return "input_ids" not in collated or not torch.as_tensor(collated["input_ids"]).cpu().equal(given["input_ids"])


def _counted(labels: Any, *beside: Any) -> Counter[tuple[int, ...]]:
    """How often each target occurs with its values in the other arrays. Moving tokens about does not change that."""
    is_target = labels != IGNORE
    return Counter(zip(*(values[is_target].tolist() for values in (labels, *beside)), strict=True))
