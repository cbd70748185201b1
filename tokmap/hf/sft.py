"""`TokMapSFTTrainer`: TRL's `SFTTrainer`, fed as `TokMapTrainer` is."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tokmap.errors import TokMapError, UsageError, require
from tokmap.hf.feed import Feed, has_loss_mask
from tokmap.hf.trainer import TokMapTrainer, overridden
from tokmap.readers.plans.plan import Data, plan_of

if TYPE_CHECKING:
    SFTTrainer = Any
else:
    try:
        from trl import SFTTrainer
    except ModuleNotFoundError as error:
        raise TokMapError(
            f"TokMapSFTTrainer needs {error.name}, which is not installed. Run: pip install trl"
        ) from error


class TokMapSFTTrainer(TokMapTrainer, SFTTrainer):
    """TRL's `SFTTrainer` for a `TokMapDataset`, `Mixture` or `Curriculum` with `output="hf"`. It needs `trl`.

    It reads, resumes and checks as `TokMapTrainer` does. The dataset decides what a row holds and what is trained. So
    `max_length` and `padding_free` are ignored, and `packing` and `formatting_func` are refused.

    Args:
        on_change: As for `TokMapLoader`. All other arguments are `SFTTrainer`'s.
    """

    _turns_cache_off = True
    _stand_in: Any = None  # what TRL was given in place of the training data

    def __init__(
        self,
        model: Any,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        *more: Any,
        **named: Any,
    ) -> None:
        held_out = eval_dataset.values() if isinstance(eval_dataset, dict) else [eval_dataset]
        trains_on_cache = isinstance(train_dataset, Data)
        evaluates_cache = any(isinstance(data, Data) for data in held_out)
        _refuse_packing(args, trains_on_cache, evaluates_cache)
        if trains_on_cache:
            _check_targets(args, train_dataset)
            if named.get("formatting_func"):
                raise UsageError("formatting_func makes text, and a cache holds tokens already. Leave it out.")
        given, settings = train_dataset, {}
        if trains_on_cache or (train_dataset is None and evaluates_cache):
            given = self._stand_in = _stand_in(held_out)
            if getattr(args, "assistant_only_loss", False) and "input_ids" in next(iter(given)):
                settings = {"assistant_only_loss": False}  # TRL would refuse it for rows that are tokenized already
        with overridden(args, **settings):
            super().__init__(model, args, data_collator, given, eval_dataset, *more, **named)
        if self._stand_in is not None:
            self.train_dataset = train_dataset
        self._trl_collator = self.data_collator if data_collator is None else None

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, Data) or dataset is self._stand_in:
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)

    def _reject_skip_prepare_without_labels(self, datasets: dict[str, Any], *args: Any) -> None:
        theirs = {name: data for name, data in datasets.items() if not isinstance(data, Data)}
        super()._reject_skip_prepare_without_labels(theirs, *args)

    def _feed(self, data: Data) -> Feed:
        feed = replace(super()._feed(data), needs_token_count=True)
        # The collator that TRL makes for itself would drop `position_ids`.
        return replace(feed, collator=None) if self.data_collator is self._trl_collator else feed


def _stand_in(held_out: Iterable[Any]) -> Any:
    """A `datasets` object of one row, since TRL demands one for its training data.

    That row decides which tokens TRL scores in the data that it prepares itself. So it is from such data, if any is
    held out.
    """
    for data in held_out:
        if data is not None and not isinstance(data, Data):
            return data.take(1)
    return require("datasets", "datasets").Dataset.from_dict({"input_ids": [[0]], "labels": [[0]]})


def _refuse_packing(args: Any, in_training: bool, in_evaluation: bool) -> None:
    packing, eval_packing = getattr(args, "packing", False), getattr(args, "eval_packing", None)
    if (in_training and packing) or (in_evaluation and (packing if eval_packing is None else eval_packing)):
        raise UsageError(
            "TRL's packing cannot rearrange a cache. Leave packing and eval_packing out, and give the dataset "
            'mode="packed", mask_documents=True.'
        )


def _check_targets(args: Any, data: Data) -> None:
    """Refuses the settings that ask TRL to train other tokens than the cache's loss mask does."""
    has_mask = has_loss_mask(plan_of(data))
    for name in ("assistant_only_loss", "completion_only_loss"):
        if getattr(args, name, None) and not has_mask:
            raise UsageError(
                f"{name} needs a loss mask, and this data has none, so every token would be trained. Build the cache "
                f"with --chat, or leave {name} out."
            )
    if has_mask and getattr(args, "completion_only_loss", None) is False:
        raise UsageError(
            "completion_only_loss=False asks to train every token, and the cache's loss mask leaves some out. Leave "
            "the setting out, or build the cache with --train-on all."
        )
