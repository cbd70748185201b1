"""`Stage`: what one phase of a curriculum trains on. Users' pickles name this module, and the class's attributes."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Literal

from tokmap.arguments import Size, choice, label, size, weight, whole
from tokmap.errors import UsageError
from tokmap.readers.sampling.padded import checked_overlong

Names = str | Sequence[str] | Mapping[str, float]


class Stage:
    """One phase of a `Curriculum`.

    >>> tokmap.Stage("easy", seq_len=384, tokens="50M", replay=["stories"], replay_ratio=0.2)
    <Stage easy: seq_len 384, easy 80%, stories 20%>

    Args:
        main: The name of a cache, or weights by name.
        tokens: The stage's total, replay included. Without it the stage is one pass over its main cache,
            with replay on top. A stage with weights must give it.
        replay: The caches to replay: names, which share equally, or weights by name.
        replay_ratio: The share of the stage that is replay.
        batch_size: Per rank, in place of the loader's.
        name: For plans and logs. By default, the names in `main`.
        mode: "blocks", or for whole documents, as fine-tuning needs, "packed" or "documents". It applies to the
            replay too.
        overlong: For "packed" and "documents", as for `TokMapDataset`.
    """

    mode, overlong = "blocks", "auto"  # for a pickle that lacks them

    def __init__(
        self,
        main: str | Mapping[str, float],
        seq_len: int,
        *,
        tokens: Size | None = None,
        replay: Names | None = None,
        replay_ratio: float | None = None,
        batch_size: int | None = None,
        name: str | None = None,
        mode: Literal["blocks", "packed", "documents"] = "blocks",
        overlong: Literal["auto", "split", "truncate", "drop", "raise"] = "auto",
    ) -> None:
        self.mode = choice("mode", mode, ("blocks", "packed", "documents"))
        self.overlong = checked_overlong(overlong, mode)
        self._main = _normalised("main", main)
        self.name = "+".join(self._main) if name is None else label("name", name)
        self.seq_len = whole("seq_len", seq_len)
        self.tokens = None if tokens is None else size("tokens", tokens)
        self.batch_size = None if batch_size is None else whole("batch_size", batch_size)

        ratio = weight("replay_ratio", 0 if replay_ratio is None else replay_ratio)
        replayed = _normalised("replay", replay) if replay else {}
        if (replayed and replay_ratio is None) or (ratio and not replayed):
            raise UsageError(f"Stage {self.name}: replay and replay_ratio go together. Give both, or neither.")
        if ratio >= 1:
            raise UsageError(f"Stage {self.name}: replay_ratio is a share below 1, such as 0.2, not {replay_ratio}.")
        if self.tokens is None and (len(self._main) > 1 or self._main.keys() & replayed.keys()):
            raise UsageError(f"Stage {self.name}: has no single main cache to pass over once. Give tokens.")
        shares = {
            cache: (1 - ratio) * self._main.get(cache, 0) + ratio * replayed.get(cache, 0)
            for cache in self._main | replayed
        }
        self._shares = {cache: share for cache, share in shares.items() if share}

    def __repr__(self) -> str:
        shares = ", ".join(f"{cache} {float(share):.0%}" for cache, share in self._shares.items())
        mode = "" if self.mode == "blocks" else f" {self.mode}"
        return f"<Stage {self.name}: seq_len {self.seq_len}{mode}, {shares}>"


def shares_of(stage: Stage) -> dict[str, Fraction]:
    """The share of each cache that a stage uses, replay included. An attribute would be a public name."""
    return stage._shares  # noqa: SLF001


def _normalised(argument: str, given: object) -> dict[str, Fraction]:
    if isinstance(given, str | list | tuple):
        given = {label(argument, name): 1 for name in ([given] if isinstance(given, str) else given)}
    if not isinstance(given, Mapping):
        raise UsageError(f"{argument} must be the name of a cache, or weights by name, not {given!r}.")
    weights = {label(argument, name): weight(f"The weight of {name}", value) for name, value in given.items()}
    total = sum(weights.values())
    if not total:
        raise UsageError(f"{argument} has no weight above 0. Name at least one cache.")
    return {name: value / total for name, value in weights.items() if value}
