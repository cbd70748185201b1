"""`SavedPlan`: the plan that wrote a state, as far as the state's settings tell.

A state of version 1 has only those settings and a place in the order. What each source had given is worked out from
them here. Settings that are damaged raise whatever they cause, and `resume` reports that.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, ClassVar

from msgspec.structs import replace

from tokmap.differences import Difference, differences
from tokmap.errors import TokMapError
from tokmap.notes import Note
from tokmap.order.hashing import child_keys, key_text, root_key
from tokmap.readers.plans.dealing import extent_for, pool_key
from tokmap.readers.plans.extent_pool import DealtStage, position_after
from tokmap.readers.plans.position import PoolCursor, RunPosition, SourceCount, counted
from tokmap.readers.plans.state import State
from tokmap.readers.plans.weights import saved_shares
from tokmap.readers.sampling.blends import BlendSegment
from tokmap.readers.sampling.extents import padded_cut, pool_name, shuffled_cut
from tokmap.readers.sampling.mixture import PassOrder

LONE = "the dataset"  # the source name of a dataset that was read alone, until a later plan names it
AFRESH = "or start afresh without the state"
_OTHER_DATA = (
    "The same tokens under another tokenizer file name or shard_tokens count as other data, so that may be all that "
    "differs."
)


def saved_plan(state: State) -> "SavedPlan":
    """The plan that wrote a state. States do not name its kind, so this tells it from the keys of their settings."""
    if isinstance(state.settings.get("stages"), list):
        return SavedCurriculum(state)
    return SavedMixture(state) if "sources" in state.settings else SavedDataset(state)


class SavedPlan(ABC):
    """The plan that wrote a state. There is a subclass for each kind, since each stores other settings."""

    goes_on_as: ClassVar[str] = "a Mixture or a Curriculum"

    def __init__(self, state: State) -> None:
        self.state, self.settings = state, state.settings
        self.samples_done = state.epoch * state.samples + state.consumed
        self.extent: int | None = self.settings.get("extent")
        self.curriculum_seed: int | None = self.settings.get("curriculum seed")

    @abstractmethod
    def position(self, overlap: int, notes: list[Note]) -> RunPosition:
        """Where the run stood. `overlap` is the number of tokens that a row holds beyond `seq_len`."""

    @abstractmethod
    def row_width(self) -> int:
        """The width of its rows. It raises for a curriculum, whose stages each have their own."""

    @property
    def serves_prefixes(self) -> bool:
        """Whether each source has given the first so many samples of its own order, so that a count tells which."""
        return not self.settings["shuffle"]

    @property
    def is_whole(self) -> bool:
        """Whether the run read a whole plan: not one stage of a curriculum, nor a subclass with its own length."""
        return True

    def datasets(self) -> dict[str, dict[str, Any]]:
        """By name, the settings of the datasets that it read."""
        return {}

    def has_stage_source(self, number: int, stage: Mapping[str, Any], name: str) -> bool:
        """Whether its stage of this number read the named source, and cut it as the stage with these settings does."""
        return False

    def mismatch_with_curriculum(self, settings: dict[str, Any]) -> str | None:
        """Why the state does not belong to a curriculum with these settings, or None if it does."""
        return describe_mismatch(self.settings, settings)


class SavedDataset(SavedPlan):
    """A dataset that was read alone. It counts as one source, named `LONE`."""

    serves_prefixes = True  # the loader's shuffle is then the order

    def position(self, overlap: int, notes: list[Note]) -> RunPosition:
        state, seq_len, cut = self.state, self.row_width() - overlap, self.datasets()[LONE]
        lead = loader_order(self.settings["seed"] if self.settings["shuffle"] else None, state.epoch)
        tokens = self.samples_done * seq_len
        count = SourceCount(cut["data"], self.samples_done, tokens, 0, state.samples * seq_len, cut, lead)
        return RunPosition(state.step, done=tokens, sources={LONE: count})

    def row_width(self) -> int:
        return int(self.settings["row width"])

    @property
    def is_whole(self) -> bool:
        return bool(self.settings["samples"] == self.state.samples)

    def datasets(self) -> dict[str, dict[str, Any]]:
        return {LONE: _without(self.settings, "shuffle", "seed", "samples")}


class SavedMixture(SavedPlan):
    """A mixture, or one stage of a curriculum that was read alone."""

    def position(self, overlap: int, notes: list[Note]) -> RunPosition:
        seq_len, done = self.row_width() - overlap, self.samples_done
        counts = {name: SourceCount(cut.get("data"), cut=cut) for name, cut in self.datasets().items()}
        if capped := self.settings.get("capped"):
            shares = {name: Fraction(capped["samples"][name], capped["num_samples"]) for name in counts}
        else:
            shares = saved_shares(self.settings, [done], notes)
        segment = BlendSegment(seq_len, self.state.samples, shares)
        sources, seed = counted(counts, segment, done), self.settings["mixture seed"]
        return RunPosition(self.state.step, done=done * seq_len, sources=sources, mixture_seed=seed)

    def row_width(self) -> int:
        settings = self.settings
        while "sources" in settings:
            settings = next(iter(settings["sources"].values()))
        return int(settings.get("row width", 0))  # a stage's sources have none

    @property
    def is_whole(self) -> bool:
        return "mixture seed" in self.settings

    def datasets(self) -> dict[str, dict[str, Any]]:
        return {name: _without(self.settings["sources"][name], "weight") for name in self.settings["names"]}


class SavedCurriculum(SavedPlan):
    """A curriculum. Its position is found by dealing its saved stages again, on counts alone."""

    goes_on_as = "a Curriculum"

    def position(self, overlap: int, notes: list[Note]) -> RunPosition:
        state, left = self.state, self.state.consumed
        start = RunPosition(state.step, extent=self.settings["extent"], is_loose="remainders" in self.settings)
        stages, counts, pools = [], {}, set()
        for stage in self.settings["stages"]:
            seq_len, size = stage["row width"] - overlap, stage["samples"]
            shares = saved_shares(stage, [size, min(left, size)] if left > 0 else [], notes)
            dealt, extent = DealtStage(BlendSegment(seq_len, size, shares)), extent_for(seq_len, start)
            for name, count in dealt.segment.counts(size).items():
                source = stage["sources"][name]
                cut, per_extent = _pool_cut(source, seq_len, extent)
                pool = pool_name(source["data"], cut)
                key, _, first = source["order"].partition("+")  # as `DealtLayout.settings` writes it
                if pool not in pools and key != pool_key(self.settings["curriculum seed"], name, cut):
                    raise TokMapError('Its rows were cut for another output, "xy" or not. Use the output of that run.')
                dealt.deal(name, pool, PoolCursor(key, int(first) // per_extent), per_extent, count)
                pools.add(pool)
                counts[name] = SourceCount(source["data"])
            stages.append(dealt)
            left -= size
        if sum(stage.segment.size for stage in stages) != state.samples:
            raise ValueError("its stages do not add up to `samples`")
        return position_after(replace(start, sources=counts), stages, stages, state.epoch, state.consumed)

    def row_width(self) -> int:
        raise TokMapError(f"That run can only go on as {self.goes_on_as}. Give the loader one, {AFRESH}.")

    def has_stage_source(self, number: int, stage: Mapping[str, Any], name: str) -> bool:
        for saved in self.settings["stages"][number : number + 1]:
            if saved["row width"] == stage["row width"] and name in saved["sources"]:
                then, now = (_without(one["sources"][name], "weight", "order") for one in (saved, stage))
                return then == now
        return False

    def mismatch_with_curriculum(self, settings: dict[str, Any]) -> str | None:
        # Stages that have not begun may differ, as long as the extent is the same.
        if self.extent != settings["extent"]:
            remedy = f" Pass extent={self.extent} to Curriculum to keep the old order."
            return (
                f"This state was saved with an extent of {self.extent}, and the curriculum now has "
                f"{settings['extent']}.{'' if 'remainders' in self.settings else remedy}"
            )
        begun = self._stages_begun()
        then, now = (one | {"stages": one["stages"][:begun]} for one in (self.settings, settings))
        return describe_mismatch(then, now)

    def _stages_begun(self) -> int:
        if self.state.now:
            return self.state.now.stage + 1
        left = self.state.consumed
        for begun, stage in enumerate(self.settings["stages"]):
            if left <= 0 and begun:
                return begun
            left -= stage["samples"] if isinstance(stage, Mapping) and isinstance(stage.get("samples"), int) else 0
        return len(self.settings["stages"])


def _pool_cut(source: dict[str, Any], seq_len: int, extent: int) -> tuple[int | str, int]:
    """From the settings of a stage's source: the `cut` of its pool, and how many samples an extent holds."""
    if "mode" in source:  # only padded rows name theirs
        return padded_cut(source), 1
    return shuffled_cut(extent) if "shuffle_documents" in source else extent, extent // seq_len


def loader_order(seed: int | None, epoch: int, stage: int = 0) -> PassOrder:
    """The order in which a loader takes a stage's samples in an epoch."""
    return PassOrder(epoch, None if seed is None else key_text(child_keys(root_key(seed, "shuffle", stage), epoch)))


def describe_mismatch(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> str | None:
    """The message for a state whose settings are not the plan's, or None if they are."""
    if found := list(differences(saved, settings)):
        return f"This state belongs to another sample order: {_described(found)}Restore those, {AFRESH}."
    return None


def check_same(name: str, saved: object, settings: object) -> None:
    """Refuse a source that has given samples and now stands for other ones."""
    if found := list(differences(saved, settings, (name,))):
        raise TokMapError(
            f"{_described(found)}Restore {name}, or give the new one a name of its own, which then starts from its "
            "beginning."
        )


def check_seed(saved: int | None, seed: int) -> None:
    """Refuse a change of course to another seed."""
    if saved not in (None, seed):
        raise TokMapError(
            f"The seed was {saved} and is now {seed}, which gives every source another order. Restore it."
        )


def _described(found: list[Difference]) -> str:
    is_other_data = any(one.path[-1] == "data" and one.then for one in found)
    return "; ".join(map(_clause, found[:6])) + (f". {_OTHER_DATA} " if is_other_data else ". ")


def _clause(one: Difference) -> str:
    if one.path == ("stages",) and isinstance(one.then, list) and isinstance(one.now, list):
        return f"{len(one.then)} stages have begun, and now there are {len(one.now)}"
    words: Iterable[object] = ("stage", *one.path[1:]) if one.path[0] == "stages" and one.path[1:] else one.path
    width = "the row width (seq_len, plus 1 for xy)"
    return one.describe(" ".join(width if word == "row width" else str(word) for word in words))


def _without(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
