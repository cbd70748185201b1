"""`Curriculum`: stages in order, each with its own length, mixture and replay."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from tokmap.arguments import PathLike, Size, as_index, beside, flag, read_toml, seed_number, size, table, whole
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import check_same_vocabulary
from tokmap.readers.batches import row_width
from tokmap.readers.cache import OutOfRange, TokMap, open, view_of
from tokmap.readers.plan import Plan, curriculum_report
from tokmap.readers.plans.curriculum import CurriculumPlan
from tokmap.readers.plans.dealing import Dealer, StageRecord
from tokmap.readers.plans.plan import Data, StageSpec
from tokmap.readers.sampling.layout import Transform
from tokmap.readers.sampling.modes import check_targets
from tokmap.readers.sampling.padded import PADDED_MODES, check_padding
from tokmap.readers.sampling.transform import check_transform
from tokmap.readers.stage import Stage, shares_of
from tokmap.readers.view import CacheView, check_boundaries, check_room

if TYPE_CHECKING:
    from tokmap.readers.pytorch.samples import Samples


class Curriculum(Data):
    """Stages to train on in order. A cache that several use continues on tokens it has not yet given.

    Give it to a `TokMapLoader` or `TokMapSampler`. Or iterate: each stage is a map-style dataset, shuffled.

    >>> curriculum = tokmap.Curriculum(
    ...     caches={"wiki": "data/wiki", "code": "data/code"},
    ...     stages=[
    ...         tokmap.Stage("wiki", seq_len=8, tokens=800),
    ...         tokmap.Stage("code", seq_len=16, tokens=1600, replay=["wiki"], replay_ratio=0.25),
    ...     ],
    ... )
    >>> [(stage.seq_len, len(stage)) for stage in curriculum]
    [(8, 100), (16, 100)]

    Args:
        caches: Paths or open `TokMap`s, by the names that the stages use.
        output, mask_documents, shuffle_documents: As for `TokMapDataset`.
        extent: The unit, in tokens, in which a cache is dealt out. By default, the least common multiple of
            the `seq_len`s. A stage whose `seq_len` does not divide it starts a fresh pass. Where a cache is too
            small for that default, it is 32 times the longest `seq_len`, and each extent's remainder goes unread.
        transforms: By the name of a cache, what its rows go through. Each is as `TokMapDataset`'s `transform`.

    Attributes:
        caches: The open `TokMap`s that the stages use, by name.
        stages: The `Stage`s. `curriculum.stages[loader.stage]` is the current one.
    """

    def __init__(
        self,
        caches: Mapping[str, PathLike | TokMap],
        stages: Sequence[Stage],
        *,
        output: Literal["xy", "tokens", "hf"] = "xy",
        seed: int = 0,
        extent: Size | None = None,
        shuffle_documents: bool = False,
        mask_documents: bool = False,
        transforms: Mapping[str, Transform] | None = None,
    ) -> None:
        self.stages = tuple(stages) if isinstance(stages, Iterable) else ()
        if not isinstance(caches, Mapping) or not self.stages or not all(isinstance(s, Stage) for s in self.stages):
            raise UsageError("A Curriculum takes a dict of caches by name, and a list of at least one Stage.")
        overlap = row_width(0, output, mask_documents)
        self.output, self.mask_documents, self.seed = output, mask_documents, seed_number(seed)
        given = None if extent is None else size("extent", extent)
        checked = _checked_transforms(transforms, caches)
        opened = self._open(caches)
        self.caches = self._used(opened)
        self._named: dict[str | None, CacheView] = {name: view_of(cache) for name, cache in opened.items()}
        views = {name: view_of(cache) for name, cache in self.caches.items()}
        for stage in self.stages:
            check_padding(stage.mode, output)
            for name in shares_of(stage):
                check_targets(views[name], stage.mode, output)
        records, is_shuffled = [*map(_record, self.stages)], flag("shuffle_documents", shuffle_documents)
        self._dealer = Dealer(views, records, overlap, self.seed, given, checked, is_shuffled)
        self.extent = self._dealer.extent

    @classmethod
    def from_toml(cls, path: PathLike, *, transforms: Mapping[str, Transform] | None = None) -> Self:
        """Read the same arguments, apart from `transforms`, from a file. Its paths are taken from its own folder.

        >>> _ = Path("curriculum.toml").write_text('''
        ... caches = { wiki = "data/wiki", held = { path = "data/wiki", split = "val" } }
        ... stages = [{ main = "wiki", seq_len = 8 }]
        ... ''')
        >>> tokmap.Curriculum.from_toml("curriculum.toml").stages
        (<Stage wiki: seq_len 8, wiki 100%>,)
        """
        keys = [key for key in inspect.signature(cls).parameters if key != "transforms"]
        arguments = table(str(path), read_toml(path), keys)
        caches, stages = arguments.pop("caches", None), arguments.pop("stages", None)
        if not isinstance(caches, dict) or not isinstance(stages, list):
            raise UsageError(f"{path}: needs a [caches] table and at least one [[stages]] table.")
        try:
            opened = {name: _cache_from_toml(path, name, given) for name, given in caches.items()}
            return cls(
                opened,
                [_stage_from_toml(at, given) for at, given in enumerate(stages)],
                transforms=transforms,
                **arguments,
            )
        except TokMapError as error:
            raise type(error)(f"{path}: {error}") from error

    def plan(self, batch_size: int = 32, world_size: int = 1, *, state: Mapping[str, Any] | None = None) -> Plan:
        """Steps, tokens, real shares and passes over the data, for each stage and source. Print it.

        With a loader's `state`, it is what remains from there on under `on_change="continue"`.

        >>> stages = [tokmap.Stage("wiki", seq_len=8, tokens=1600)]
        >>> tokmap.Curriculum({"wiki": "data/wiki"}, stages).plan(batch_size=10).stages[0].steps
        20
        """
        sizes = whole("batch_size", batch_size), whole("world_size", world_size)
        return curriculum_report([stage.name for stage in self.stages], self._unchecked_plan(), *sizes, state)

    def _open(self, caches: Mapping[str, PathLike | TokMap]) -> dict[str, TokMap]:
        for stage in self.stages:
            for name in shares_of(stage).keys() - caches.keys():
                raise UsageError(f"Stage {stage.name}: no cache {name!r}. Choose from: {', '.join(caches)}.")
        return {name: open(cache) for name, cache in caches.items()}

    def _used(self, opened: Mapping[str, TokMap]) -> dict[str, TokMap]:
        used = {name: opened[name] for stage in self.stages for name in shares_of(stage)}
        check_same_vocabulary({name: view_of(cache).tokenizer for name, cache in used.items()})
        for cache in used.values() if self.mask_documents else ():
            check_boundaries(view_of(cache), "mask_documents")
        return used

    def _plan(self) -> CurriculumPlan:
        check_room(map(view_of, self.caches.values()))
        return self._unchecked_plan()

    def _unchecked_plan(self) -> CurriculumPlan:
        deal = self._dealer.planned
        pairs = zip(deal.layouts, self.stages, strict=True)
        stages = tuple(
            StageSpec(layout, layout.size, stage.seq_len, frozenset([stage.mode]), stage.batch_size)
            for layout, stage in pairs
        )
        return CurriculumPlan(stages, self.output, self.mask_documents, self._named, self._dealer, deal, deal)

    @cached_property
    def _datasets(self) -> list["Samples"]:
        from tokmap.readers.pytorch.samples import StageSamples  # planning needs neither torch nor the shards

        plan = self._plan()
        return [StageSamples(plan, number) for number in range(len(self))]

    def __len__(self) -> int:
        return len(self.stages)

    def __getitem__(self, stage: int) -> "Samples":
        if not isinstance(stage, slice):
            stage = as_index(stage, "A stage", "The first is curriculum[0], and curriculum.stages lists them all.")
            if not -len(self.stages) <= stage < len(self.stages):
                raise OutOfRange(f"There is no stage {stage:,}. Choose from 0 to {len(self.stages) - 1}.")
        return self._datasets[stage]

    def __iter__(self) -> Iterator["Samples"]:
        for stage, samples in zip(self.stages, self._dealer.sizes, strict=True):
            if not samples:
                raise UsageError(f"Stage {stage.name}: {stage.tokens:,} tokens are less than one sample. Raise tokens.")
        return iter(self._datasets)

    def __repr__(self) -> str:
        tokens = sum(count * stage.seq_len for stage, count in zip(self.stages, self._dealer.sizes, strict=True))
        return f"<{type(self).__name__} of {tokens:,} tokens: {', then '.join(stage.name for stage in self.stages)}>"

    def __getitems__(self, step: Any) -> list[Any]:
        if not hasattr(step, "stage"):
            raise UsageError(
                "A DataLoader over a whole Curriculum needs batch_sampler=TokMapSampler(curriculum, ...). "
                "Or make one for each stage: for stage in curriculum."
            )
        return self[step.stage].__getitems__(step)


def _checked_transforms(given: object, caches: Mapping[str, object]) -> dict[str, Transform]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError(f"transforms must be a dict of functions by the name of a cache, not {given!r}.")
    for name, transform in given.items():
        if name not in caches:
            raise UsageError(f"transforms: no cache {name!r}. Choose from: {', '.join(caches)}.")
        check_transform(f"The transform of {name}", transform)
    return dict(given)


def _record(stage: Stage) -> StageRecord:
    overlong = stage.overlong if stage.mode in PADDED_MODES else None
    return StageRecord(stage.seq_len, shares_of(stage), stage.tokens, overlong, stage.mode)


def _cache_from_toml(file: PathLike, name: str, given: object) -> TokMap:
    keys = ("path", "split", "source", "where", "read", "version", "since")
    options = table(f"cache {name}", {"path": given} if isinstance(given, str) else given, keys)
    path = options.pop("path", None)
    if not isinstance(path, str):
        raise UsageError(f"cache {name}: needs a path.")
    return open(beside(file, path), **options)


def _stage_from_toml(number: int, given: object) -> Stage:
    options = table(f"stage {number}", given, inspect.signature(Stage).parameters)
    if not options.keys() >= {"main", "seq_len"}:
        raise UsageError(f"stage {number}: needs main (the name of a cache, or weights) and seq_len.")
    return Stage(**options)
