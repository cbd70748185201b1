"""`Mixture`: several datasets in fixed proportions."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Literal

from tokmap.arguments import Size, choice, seed_number, size, weight
from tokmap.errors import UsageError
from tokmap.format.vocabulary import check_same_vocabulary
from tokmap.readers.blended import Mixed
from tokmap.readers.dataset import TokMapDataset
from tokmap.readers.layout import check_room
from tokmap.readers.samples import Samples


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
    """

    def __init__(
        self,
        datasets: Mapping[str, Samples] | TokMapDataset,
        weights: Mapping[str, float] | None = None,
        *,
        num_samples: Size | None = None,
        seed: int = 0,
        on_exhausted: Literal["reshuffle", "raise"] = "reshuffle",
    ) -> None:
        repeat = choice("on_exhausted", on_exhausted, ("reshuffle", "raise")) == "reshuffle"
        if isinstance(datasets, TokMapDataset):
            first = _common({"the dataset": datasets})
            shares = _shares(datasets.cache.sources, weights)
            parts = {name: datasets._lay_out(datasets.cache._only(name)) for name in shares}
        else:
            first = _common(datasets)
            shares = _shares(tuple(datasets), weights)
            parts = {name: datasets[name]._layout for name in shares}
        if weights is None:
            shares = {name: Fraction(part.size) for name, part in parts.items()}
        if not isinstance(datasets, TokMapDataset):
            check_same_vocabulary({name: part.caches[0]._info for name, part in parts.items()})
        count = sum(p.size for p in parts.values()) if num_samples is None else size("num_samples", num_samples)
        layout = Mixed(parts, shares, count, seed_number(seed), repeat)
        check_room(layout.caches)
        super().__init__(layout, first.seq_len, first.output, first.mask_documents)


def _common(datasets: object) -> Samples:
    """The first dataset, once all have proved to give rows of one shape."""
    if not isinstance(datasets, Mapping) or not datasets:
        raise UsageError("A Mixture takes a dict of datasets by name, or one TokMapDataset with its sources.")
    first_name, first = next(iter(datasets.items()))
    for name, dataset in datasets.items():
        if not isinstance(dataset, Samples):
            raise UsageError(f"{name} is a {type(dataset).__name__}. Give a TokMapDataset(path, seq_len).")
        if dataset._is_customised:
            raise UsageError(f"{name} has its own __getitem__, which mixing would bypass. Subclass Mixture.")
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
