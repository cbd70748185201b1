"""torch, if it is installed. Datasets and numpy batches can do without it."""

from typing import TYPE_CHECKING, Any

from tokmap.errors import TokMapError

__all__ = ["HAS_TORCH", "Dataset", "need_torch", "torch"]

HAS_TORCH = True
if TYPE_CHECKING:
    import torch
    from torch.utils.data import Dataset as _Dataset

    Dataset = _Dataset[Any]
else:
    try:
        import torch
        from torch.utils.data import Dataset
    except ModuleNotFoundError as error:
        if error.name != "torch":  # a broken install is not to pass for none
            raise
        HAS_TORCH, torch, Dataset = False, None, type("Dataset", (), {})


def need_torch(what: str, remedy: str) -> None:
    if not HAS_TORCH:
        raise TokMapError(
            f"{what} needs torch, which is not installed. {remedy}, or run: pip install 'tokmap[torch]' "
            "(in a clone: pip install '.[torch]')"
        )
