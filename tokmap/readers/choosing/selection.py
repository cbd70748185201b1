"""From a choice of documents to a view of them."""

from collections.abc import Iterable, Iterator, Set
from fractions import Fraction
from typing import Any

import numpy as np

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError, UsageError, WrongType, warn
from tokmap.mapped.runs import Runs
from tokmap.order.hashing import root_key
from tokmap.order.permutation import permute
from tokmap.readers.view import CacheView

_AT_ONCE = 1 << 20  # documents
_PLAUSIBLE_REPEATS = 8  # a longer list of only documents 0 and 1 is more likely to be flags
_AS_BOOLS = 'If they are flags, pass bools, such as np.asarray(flags) == 1, or a condition, such as "flag == 1".'


def with_documents(view: CacheView, pieces: Iterable[Int64s]) -> CacheView:
    """The view of these documents of `view`, which come source by source. Only their runs are ever held."""
    firsts, lasts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for piece in pieces:
        numbers = view.in_base(piece)
        first, last = _joined(view, numbers, numbers)
        firsts.append(first)
        lasts.append(last)
    first, last = _joined(view, np.concatenate(firsts), np.concatenate(lasts))
    return view.with_runs(Runs(first, last - first + 1))


def _joined(view: CacheView, firsts: Int64s, lasts: Int64s) -> tuple[Int64s, Int64s]:
    """The first and last documents of runs, once each has been joined to the one that it goes on from."""
    starts = np.ones(len(firsts) + 1, bool)
    starts[1:-1] = firsts[1:] != lasts[:-1] + 1
    if len(view.base_streams) > 1:
        starts[1:-1] |= np.diff(view.base_sources(firsts)) != 0
    return firsts[starts[:-1]], lasts[starts[1:]]


def by_numbers(view: CacheView, given: Any) -> CacheView:
    """`given` has a bool for each document, or the numbers of documents."""
    total, chosen = view.tokens.num_documents, _as_array(given)
    if chosen.dtype == bool:
        if len(chosen) != total:
            raise UsageError(f"{view.path}: got {len(chosen):,} bools for {total:,} documents. Give one for each.")
        return with_documents(
            view, (np.flatnonzero(chosen[at : at + _AT_ONCE]) + at for at in range(0, total, _AT_ONCE))
        )
    _check_for_flags(view, chosen)
    if len(wrong := chosen[(chosen >= total) | (chosen < -total)]):
        raise UsageError(f"{view.path}: no document {int(wrong[0]):,}. Choose from 0 to {total - 1:,}.")
    numbers = chosen.astype(np.int64) % max(total, 1)
    sources = view.base_sources(view.in_base(numbers))
    if (sources[1:] < sources[:-1]).any():
        warn(
            "These indices interleave sources, and a view goes source by source. Their order is kept within each "
            "source only. For one order throughout, open a single source with source=."
        )
        numbers = numbers[sources.argsort(kind="stable")]
    return with_documents(view, [numbers])


def _check_for_flags(view: CacheView, numbers: Int64s) -> None:
    """A classifier's 0 or 1 for each document would choose documents 0 and 1 over and over."""
    if not len(numbers) or numbers.min() < 0 or numbers.max() > 1:
        return
    cause = f"{view.path}: got {len(numbers):,} numbers that are all 0 or 1"
    if len(numbers) == view.tokens.num_documents > 2:
        raise UsageError(f"{cause}, one for each document. They would choose only documents 0 and 1. {_AS_BOOLS}")
    if len(numbers) > _PLAUSIBLE_REPEATS and numbers.min() < numbers.max():
        warn(f"{cause}, so the view has only documents 0 and 1, over and over. {_AS_BOOLS}")


def _as_array(given: Any) -> Any:
    if hasattr(given, "fill_null") and str(getattr(given, "type", "")) == "bool":  # Arrow's, where null is unknown
        given = given.fill_null(False)
    try:
        array = np.asarray(
            sorted(given) if isinstance(given, Set) else list(given) if isinstance(given, Iterator) else given
        )
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.shape == (0,) and array.dtype != bool:
        return array.astype(np.int64)
    if array.ndim != 1 or array.dtype.kind not in "biu":
        raise WrongType(
            "select takes a condition as text, a bool for each document, or a list of document numbers, "
            f"not {f'{array.dtype} values of shape {array.shape}' if array.ndim else type(given).__name__}."
        )
    return array


def at_random(view: CacheView, share: Fraction | None, tokens: int | None, seed: int) -> CacheView:
    """The start of one shuffle of the documents, in their own order. So a smaller sample is part of a larger one."""
    total, key = view.tokens.num_documents, root_key(seed, "sample")
    if tokens is not None and tokens > view.tokens.num_tokens:
        raise TokMapError(f"{view.path}: has {view.tokens.num_tokens:,} tokens, so a sample cannot have {tokens:,}.")
    count, is_chosen = total if share is None else round(share * total), np.zeros(total, bool)
    for first in range(0, count, _AT_ONCE):
        numbers = permute(np.arange(first, min(first + _AT_ONCE, count)), total, key)
        if tokens is not None:
            sums = (view.tokens.starts_of(numbers + 1) - view.tokens.starts_of(numbers)).cumsum()
            numbers, tokens = numbers[: sums.searchsorted(tokens) + 1], tokens - int(sums[-1])
        is_chosen[numbers] = True
        if tokens is not None and tokens <= 0:
            break
    return by_numbers(view, is_chosen)
