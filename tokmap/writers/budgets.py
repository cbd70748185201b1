"""From the `sources` that `build` is given to a list of named `Source`s, each with its budget in tokens."""

import os
from collections.abc import Mapping
from fractions import Fraction

from tokmap.arguments import Size, label, size, weight
from tokmap.errors import UsageError
from tokmap.sources.source import Source


def named_sources(sources: object) -> list[tuple[str, Source]]:
    """Each `Source` with its name, in order. Several may have one name."""
    # A DatasetDict is a mapping too, but its test split must not pass for a source to train on.
    by_name = sources if isinstance(sources, Mapping) and not hasattr(sources, "column_names") else {"default": sources}
    named = []
    for name, given in by_name.items():
        if isinstance(given, list | tuple) and any(isinstance(item, Source) for item in given):
            items = list(given)
        else:
            items = [] if given is None or (isinstance(given, list | tuple) and not given) else [given]
        if not items:
            raise UsageError("There are no sources. Give at least one path or Source.")
        for item in items:
            is_path = isinstance(item, str | os.PathLike)
            if not is_path and not isinstance(item, Source) and len(items) > 1:
                raise UsageError(f"{name}: a list of sources holds {item!r:.40}. Give paths and Sources.")
            named.append((label("A source's name", name), item if isinstance(item, Source) else Source(item)))
    if not named:
        raise UsageError("There are no sources. Give at least one path or Source.")
    return named


def budgets_of(named: list[tuple[str, Source]], max_tokens: Size | None, scale: float) -> list[int | None]:
    """The tokens that each may give: its share of `max_tokens` or its own, times `scale`. None for no limit."""
    shares = [None if source.share is None else weight("share", source.share) for _, source in named]
    budgets = [None if s.max_tokens is None else Fraction(size("max_tokens", s.max_tokens)) for _, s in named]
    if max_tokens is None and any(shares):
        raise UsageError("A share is a part of max_tokens, which is not given. Give it, or remove the shares.")
    if max_tokens is not None:
        # A ready-made validation set lies outside the budget, unless it is given a share.
        covered = [at for at, (_, source) in enumerate(named) if source.split == "train" or shares[at]]
        if len(covered) == 1 and shares[covered[0]] is None and budgets[covered[0]] is None:
            shares[covered[0]] = Fraction(1)
        if lacking := [named[at][0] for at in covered if shares[at] is None]:
            raise UsageError(
                f"max_tokens is divided by share, and these sources have none: {', '.join(lacking)}. "
                "Give each a share, or give each its own max_tokens instead."
            )
        total = sum(filter(None, shares), Fraction(0))
        if abs(total - 1) > 0.011:  # three times 0.33 will do
            raise UsageError(f"The shares add up to {float(total):g}. Make them add up to 1.")
        whole = size("max_tokens", max_tokens)
        budgets = [whole * share / total if share else own for share, own in zip(shares, budgets, strict=True)]

    factor = weight("scale", scale)
    if not factor or (factor != 1 and not any(budgets)):
        raise UsageError("scale multiplies the budgets, so it must be above 0, and there must be a max_tokens.")
    rounded: list[int | None] = []
    planned = Fraction(0)
    for budget in budgets:
        # Rounding the running total, not each part, makes the parts add up exactly.
        before, planned = planned, planned + (budget or 0) * factor
        rounded.append(None if budget is None else max(round(planned) - round(before), 1))
    return rounded
