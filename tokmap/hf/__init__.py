"""transformers' `Trainer` and TRL's `SFTTrainer`, fed from caches.

A batch goes from the loader (`steps`) through the user's collator to the model (`feed`). The collator is checked on
every batch (`collators`), and the model is tried once on a real row (`isolation`).
"""

from typing import TYPE_CHECKING, Any

from tokmap.hf.trainer import TokMapTrainer

if TYPE_CHECKING:
    from tokmap.hf.sft import TokMapSFTTrainer as TokMapSFTTrainer

__all__ = ["TokMapTrainer"]  # not TokMapSFTTrainer, or `import *` would need TRL


def __getattr__(name: str) -> Any:
    if name != "TokMapSFTTrainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tokmap.hf.sft import TokMapSFTTrainer

    return TokMapSFTTrainer
