"""`Mixture`: several datasets, or the sources of one, in fixed proportions."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Literal

from tokmap.arguments import Size, choice, seed_number, size, weight, whole
from tokmap.errors import UsageError
from tokmap.format.manifest import check_same_vocabulary
from tokmap.order.blend import Blend
from tokmap.readers.cache import view_of
from tokmap.readers.plan import Plan, mixture_report
from tokmap.readers.plans.compat import WindowsBySize
from tokmap.readers.plans.mixture import MixturePlan
from tokmap.readers.plans.plan import RunPlan, plan_of
from tokmap.readers.pytorch.datasets import TokMapDataset
from tokmap.readers.pytorch.samples import Samples, is_customised
from tokmap.readers.sampling.blends import BlendSegment, by_size, normalised
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.sampling.mixture import MixtureLayout
from tokmap.readers.sampling.modes import Cutting
from tokmap.readers.view import CacheView, check_room


class Mixture(Samples):
    """A map-style dataset, already shuffled, in which every prefix is within 2 samples of the weights.

    >>> wiki, code = (tokmap.TokMapDataset(path, seq_len=16) for path in ("data/wiki", "data/code"))
    >>> len(tokmap.Mixture({"wiki": wiki, "code": code}, weights={"wiki": 0.8, "code": 0.2}, num_samples=1000))
    1000

    Args:
        datasets: Datasets by name, alike in `seq_len` and output. Or one `TokMapDataset`, whose sources
            are then mixed.
        weights: One for every name, on any scale; 0 leaves a source out. By default, their sizes.
        num_samples: The length of an epoch, by default the sum of the sizes. A larger number keeps the
            earlier samples, and each epoch carries on where the last one stopped.
        on_exhausted: A source repeats nothing until it is used up. Then "reshuffle" starts it again in a new
            order, while "raise" refuses any epoch that would need that.
        max_passes: The most passes over each source, or a dict of them for some. A source that its weight would take
            past that within `num_samples` gets just that much, and the others share the rest by their weights. It
            counts what came before a change of course too, and an epoch that would pass it is refused.
    """

    def __init__(
        self,
        datasets: Mapping[str, Samples] | TokMapDataset,
        weights: Mapping[str, float] | None = None,
        *,
        num_samples: Size | None = None,
        seed: int = 0,
        on_exhausted: Literal["reshuffle", "raise"] = "reshuffle",
        max_passes: float | Mapping[str, float] | None = None,
    ) -> None:
        repeat = choice("on_exhausted", on_exhausted, ("reshuffle", "raise")) == "reshuffle"
        if isinstance(datasets, TokMapDataset):
            first, names = _common({"the dataset": datasets}), datasets.cache.sources
            shares = _shares(names, weights)
            cutting, view = datasets._cutting, view_of(datasets.cache)  # noqa: SLF001
            self._named = {None: view, **{name: view.only(name) for name in names}}
            parts = {name: cutting.lay_out(self._named[name]) for name in shares}
            self._idle, modes = {}, plan_of(datasets).stages[0].modes
        else:
            first, cutting, names = _common(datasets), None, tuple(datasets)
            shares, plans = _shares(names, weights), {name: plan_of(dataset) for name, dataset in datasets.items()}
            self._named = _named_caches(plans)
            parts = {name: plans[name].stages[0].layout for name in shares}
            self._idle = {name: plan.stages[0].layout for name, plan in plans.items() if name not in shares}
            modes = frozenset(mode for name in shares for mode in plans[name].stages[0].modes)
            check_same_vocabulary({name: part.caches[0].tokenizer for name, part in parts.items()})
        total, equal_parts = sum(part.size for part in parts.values()), None
        if weights is None and cutting and cutting.num_samples:
            equal_parts, (parts, shares) = parts, _windows_by_size(cutting, parts, total)
        elif weights is None:
            shares = by_size(parts)
        count = total if num_samples is None else size("num_samples", num_samples)
        passes = _passes(names, max_passes)
        caps = {name: int(passes[name] * part.size) for name, part in parts.items() if name in passes}
        blend = parts, BlendSegment(first.seq_len, count, normalised(shares)), seed_number(seed), repeat, caps
        self._mixture = layout = WindowsBySize(equal_parts, *blend) if equal_parts else MixtureLayout(*blend)
        check_room(layout.caches)
        super().__init__(layout, first.seq_len, modes, first.output, first.mask_documents)

    def plan(self, batch_size: int = 32, world_size: int = 1) -> Plan:
        """Steps, tokens, real shares and passes over the data in the first epoch, as a `Plan` of one stage. Print it.

        >>> mixture = tokmap.Mixture({"wiki": tokmap.TokMapDataset("data/wiki", seq_len=8)}, num_samples=548)
        >>> mixture.plan(batch_size=4).stages[0].sources[0].passes
        2.0
        """
        return mixture_report(self._plan(), whole("batch_size", batch_size), whole("world_size", world_size))

    def _plan(self) -> MixturePlan:
        layout = self._mixture
        return MixturePlan(self._stages(), self.output, self.mask_documents, self._named, layout, layout, self._idle)

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {float(share):.0%}" for name, share in self._mixture.segment.shares.items())
        return f"<{type(self).__name__} of {self._mixture.size:,} samples of {self.seq_len}: {shares}>"


def _windows_by_size(
    cutting: Cutting, parts: dict[str, Layout], total: int
) -> tuple[dict[str, Layout], dict[str, Fraction]]:
    """The parts and shares for one cache's random windows, with the windows divided among its sources by size.

    As they are given, the parts all have `num_samples` windows, however small their sources.
    """
    views = {name: part.caches[0] for name, part in parts.items()}
    shares = {name: Fraction(cutting.blocks(view)) for name, view in views.items()}
    counts = zip(views.items(), Blend(list(shares.values())).counts(total), strict=True)
    return {name: replace(cutting, num_samples=max(count, 1)).lay_out(view) for (name, view), count in counts}, shares


def _named_caches(plans: Mapping[str, RunPlan]) -> dict[str | None, CacheView]:
    """The cache of each dataset by name, and those of an inner mixture by theirs where no other has that name."""
    inner = [(name, cache) for plan in plans.values() for name, cache in plan.named.items() if name]
    uses = Counter(name for name, _ in inner)
    named: dict[str | None, CacheView] = {name: plan.named[None] for name, plan in plans.items() if None in plan.named}
    return named | {name: cache for name, cache in inner if uses[name] == 1 and name not in plans}


def _passes(names: tuple[str, ...], given: float | Mapping[str, float] | None) -> dict[str, Fraction]:
    """`max_passes`, for each source that has a cap."""
    if given is None:
        return {}
    passes = {}
    for name, most in (given if isinstance(given, Mapping) else dict.fromkeys(names, given)).items():
        if name not in names:
            raise UsageError(f"max_passes: no source {name!r}. Choose from: {', '.join(map(str, names))}.")
        passes[name] = weight("max_passes", most)
    return passes


def _common(datasets: object) -> Samples:
    """The first dataset, once all have proved to give rows of one shape."""
    if not isinstance(datasets, Mapping) or not datasets:
        raise UsageError("A Mixture takes a dict of datasets by name, or one TokMapDataset with its sources.")
    first_name, first = next(iter(datasets.items()))
    for name, dataset in datasets.items():
        if not isinstance(dataset, Samples):
            raise UsageError(f"{name} is a {type(dataset).__name__}. Give a TokMapDataset(path, seq_len).")
        if is_customised(dataset):
            raise UsageError(
                f"{name} has its own __getitem__, which mixing would bypass. "
                "Pass transform= instead, or subclass Mixture."
            )
        for setting in ("seq_len", "output", "mask_documents"):
            ours, theirs = getattr(first, setting), getattr(dataset, setting)
            if ours != theirs:
                raise UsageError(f"{setting} is {ours!r} in {first_name} and {theirs!r} in {name}. Use one.")
    return first  # type: ignore[no-any-return]


def _shares(names: tuple[str, ...], weights: Mapping[str, float] | None) -> dict[str, Fraction]:
    if weights is None:
        return dict.fromkeys(names, Fraction(1))
    if not isinstance(weights, Mapping) or set(weights) != set(names):
        raise UsageError(f"weights must be a dict with a number, or 0, for each of: {', '.join(map(str, names))}.")
    shares = {name: weight(f"The weight of {name}", weights[name]) for name in names}
    if not any(shares.values()):
        raise UsageError("All the weights are 0. Raise at least one.")
    return {name: share for name, share in shares.items() if share}
