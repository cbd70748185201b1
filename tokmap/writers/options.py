"""`BuildOptions`: the arguments of `build` as one checked record, which every step of a build is given."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from tokmap.arguments import PathLike, Size, choice, flag, fraction, seed_number, size, whole
from tokmap.encoders.encoder import ENGINES
from tokmap.encoders.identity import Separator
from tokmap.errors import UsageError
from tokmap.format.manifest import checked_metadata
from tokmap.storage.sink import SHARD_TOKENS

Listener = Callable[[dict[str, Any]], object]  # is told of a build's progress

# A manifest's recipe stores these, under these names and in this order. A new one must be stored only when it is not
# at its default, so that older builds stay up to date.
STORED = ("stop", "strict", "val", "val_tokens", "val_tail", "seed", "shard_tokens")


@dataclass
class BuildOptions:
    """The arguments of `build`, under the same names and with the same defaults. Sizes and shares are made exact."""

    path: PathLike
    sources: object = None
    tokenizer: object = None
    bos: Separator = "auto"
    eos: Separator = "auto"
    parse_special: bool = False
    max_tokens: Size | None = None
    scale: float = 1
    stop: str = "after"
    strict: bool = False
    val: Fraction | None = None
    val_tokens: int | None = None
    val_tail: Fraction | None = None
    seed: int = 0
    overwrite: bool = False
    shard_tokens: int = SHARD_TOKENS
    metadata: Mapping[str, Any] | None = None
    engine: str = "auto"
    workers: int | None = None
    executor: Executor | None = None
    progress: Listener | None = None
    chat_template: PathLike | None = None
    chat_options: Mapping[str, Any] | None = None
    append: bool = False

    def __post_init__(self) -> None:
        if self.workers is not None and whole("workers", self.workers) and self.executor is not None:
            raise UsageError("An executor has its own workers. Give workers or executor, not both.")
        if sum(option is not None for option in (self.val, self.val_tokens, self.val_tail)) > 1:
            raise UsageError("val, val_tokens and val_tail are three ways to make one split. Give one of them.")
        choice("stop", self.stop, ("after", "before", "exact"))
        choice("engine", self.engine, ENGINES)
        for name in ("parse_special", "strict", "overwrite", "append"):
            flag(name, getattr(self, name))
        if self.append and self.overwrite:
            raise UsageError("append adds to a cache, and overwrite replaces it. Give one of them.")
        self.val = None if self.val is None else fraction("val", self.val)
        self.val_tokens = None if self.val_tokens is None else size("val_tokens", self.val_tokens)
        self.val_tail = None if self.val_tail is None else fraction("val_tail", self.val_tail)
        self.seed = seed_number(self.seed)
        self.shard_tokens = size("shard_tokens", self.shard_tokens)
        self.metadata = checked_metadata(self.metadata)

    @property
    def wants_val(self) -> bool:
        return bool(self.val or self.val_tokens or self.val_tail)

    def stored(self) -> dict[str, Any]:
        """The options that a recipe stores as they are, as JSON values."""
        values = {name: getattr(self, name) for name in STORED}
        return {name: float(value) if isinstance(value, Fraction) else value for name, value in values.items()}
