"""The check that a user's collator keeps a batch's masks. It compares what went in with what came out."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tokmap.errors import UsageError
from tokmap.readers.batches import IGNORE
from tokmap.readers.pytorch.optional import torch

Tensors = Mapping[str, Any]


def check_collated(collator: Any, given: Tensors, collated: Tensors, is_shared: bool) -> None:
    """Refuses a collator that trains more, or joins documents. `is_shared` says whether a row may hold several."""
    if _trains_more(given, collated):
        fault = "trains tokens that the data leaves untrained, such as prompts or padding"
    elif "position_ids" in given and _loses_positions(given, collated):
        fault = "drops or replaces the position_ids that keep documents apart"
    elif is_shared and _mask_joins_documents(collated):
        fault = "adds an attention_mask, which overrides the position_ids that keep documents apart"
    else:
        return
    raise refusal(collator, fault)


def refusal(collator: Any, fault: str) -> UsageError:
    function = getattr(collator, "func", collator)  # of a `partial`
    return UsageError(
        f"The data collator {getattr(function, '__name__', type(function).__name__)} {fault}. The rows are padded and "
        "masked already, so leave data_collator out."
    )


def _trains_more(given: Tensors, collated: Tensors) -> bool:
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


def _loses_positions(given: Tensors, collated: Tensors) -> bool:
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


def _mask_joins_documents(collated: Tensors) -> bool:
    """With a mask over tokens, transformers ignores the positions. A mask over pairs of tokens may be right."""
    if collated.get("attention_mask") is None:
        return False
    mask, positions = collated["attention_mask"], torch.as_tensor(collated["position_ids"])
    if not torch.is_tensor(mask) or positions.ndim != 2:  # such as one for each kind of layer
        return False
    if mask.ndim != 4:
        return True
    to_previous = mask.diagonal(-1, -2, -1)  # by row, head and token from the second on
    is_open = to_previous == 0 if mask.is_floating_point() else to_previous != 0
    return bool((is_open & (positions[:, None, 1:] == 0)).any())


def _has_moved(given: Tensors, collated: Tensors) -> bool:
    """Whether tokens may stand in other places now, as after sorting, padding or flattening."""
    return "input_ids" not in collated or not torch.as_tensor(collated["input_ids"]).cpu().equal(given["input_ids"])


def _counted(labels: Any, *beside: Any) -> Counter[tuple[int, ...]]:
    """How often each target occurs, together with its values in the other arrays. It holds wherever they are moved."""
    is_target = labels != IGNORE
    return Counter(zip(*(values[is_target].tolist() for values in (labels, *beside)), strict=True))
