"""From a choice of documents to a view of them.

Pickles of large views name `meeting`, `flagged` and `sampled`, with their arguments.
"""

from collections.abc import Iterable, Iterator, Set
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from tokmap.arrays import Int64s
from tokmap.errors import TokMapError, UsageError, WrongType, warn
from tokmap.mapped.indexes.index import is_large, pieces
from tokmap.mapped.indexes.writer import Advance
from tokmap.mapped.run_index import Runs
from tokmap.order.hashing import root_key
from tokmap.order.permutation import permute
from tokmap.readers.view import CacheView

if TYPE_CHECKING:
    from tokmap.readers.choosing.columns import Columns

Bits = NDArray[np.uint8]  # one for each document, the lowest first

_MARKED_AT_ONCE = 1 << 30  # documents of a sample, at a bit each
_PLAUSIBLE_REPEATS = 8  # a longer list of only documents 0 and 1 is more likely to be flags
_AS_BOOLS = 'If they are flags, pass bools, such as np.asarray(flags) == 1, or a condition, such as "flag == 1".'


def by_condition(view: CacheView, columns: "Columns", text: str) -> CacheView:
    """The documents that meet a condition. `columns` are the view's."""
    return view.chosen(partial(meeting, text), partial(columns.inputs_of, text), is_large(view.tokens.num_documents))


def meeting(text: str, view: CacheView, advance: Advance) -> Iterator[Runs]:
    """The runs of the documents that meet a condition."""
    from tokmap.readers.choosing.columns import Columns  # which imports pyarrow

    columns = Columns(view)
    share = 1 / len(columns.pieces())
    for runs in _as_runs(view, columns.where(text)):
        yield runs
        advance(share)


def by_numbers(view: CacheView, given: Any) -> CacheView:
    """The documents that a list chooses. It has a bool for each document, or the numbers of documents."""
    total, chosen = view.tokens.num_documents, _as_array(given)
    if chosen.dtype == bool:
        if len(chosen) != total:
            raise UsageError(f"{view.path}: got {len(chosen):,} bools for {total:,} documents. Give one for each.")
        bits, count = np.packbits(chosen, bitorder="little"), int(np.count_nonzero(chosen))
        return view.chosen(partial(flagged, bits), lambda: ["bools", xxh3_128_hexdigest(bits.data)], is_large(count))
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
    return view.with_runs(Runs.joined(_as_runs(view, [numbers])))


def flagged(bits: Bits, view: CacheView, advance: Advance) -> Iterator[Runs]:
    """The runs of the documents whose bit is set."""
    return _as_runs(view, _numbers_in(bits, range(view.tokens.num_documents), advance, 1))


def _numbers_in(bits: Bits, documents: range, advance: Advance, share: float) -> Iterator[Int64s]:
    """The documents whose bit is set, a piece at a time. It advances the progress bar by `share` in all."""
    for some in pieces(range(len(documents))):
        flags = np.unpackbits(bits[some.start // 8 : -(-some.stop // 8)], bitorder="little").view(bool)
        yield np.flatnonzero(flags[some.start % 8 :][: len(some)]) + documents[some.start]
        advance(share * len(some) / len(documents))


def _as_runs(view: CacheView, chosen: Iterable[Int64s]) -> Iterator[Runs]:
    """The runs that these documents of a view make in its base. They come source by source, a piece at a time."""
    held = Runs(np.empty(0, np.int64), np.empty(0, np.int64))  # the latest run, which the next piece may continue
    for piece in chosen:
        numbers = view.in_base(piece)
        firsts, lasts = np.append(held.firsts, numbers), np.append(held.firsts + held.counts - 1, numbers)
        is_first = np.ones(len(firsts) + 1, bool)
        is_first[1:-1] = firsts[1:] != lasts[:-1] + 1
        if len(view.base_streams) > 1:
            is_first[1:-1] |= np.diff(view.base_sources(firsts)) != 0
        firsts, lasts = firsts.compress(is_first[:-1]), lasts.compress(is_first[1:])
        counts = lasts - firsts + 1
        yield Runs(firsts[:-1], counts[:-1])
        held = Runs(firsts[-1:], counts[-1:])
    yield held


def _check_for_flags(view: CacheView, numbers: Int64s) -> None:
    """Refuse or warn of a classifier's flags. As numbers, they would choose documents 0 and 1 over and over."""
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
        found = f"{array.dtype} values of shape {array.shape}" if array.ndim else type(given).__name__
        raise WrongType(
            f"select takes a condition as text, a bool for each document, or a list of document numbers, not {found}."
            + (f" {_AS_BOOLS}" if array.ndim else "")
        )
    return array


def at_random(view: CacheView, share: Fraction | None, tokens: int | None, seed: int) -> CacheView:
    """The start of one shuffle of the documents, in their own order. So a smaller sample is part of a larger one."""
    total, held = view.tokens.num_documents, view.tokens.num_tokens
    if tokens is not None and tokens > held:
        raise TokMapError(f"{view.path}: has {held:,} tokens, so a sample cannot have {tokens:,}.")
    count = total if share is None else round(share * total)
    expected = count if tokens is None else total * tokens // held
    choose = partial(sampled, count, tokens, seed)
    return view.chosen(choose, lambda: ["sample", count, tokens, str(seed)], is_large(expected))


def sampled(count: int, tokens: int | None, seed: int, view: CacheView, advance: Advance) -> Iterator[Runs]:
    """The runs of a random sample. The drawn documents are marked in a bitmap, which gives them back in order."""

    def in_order() -> Iterator[Int64s]:
        total = view.tokens.num_documents
        for low in range(0, total, _MARKED_AT_ONCE):
            documents = range(low, min(low + _MARKED_AT_ONCE, total))
            bits, half = np.zeros(-(-len(documents) // 8), np.uint8), len(documents) / total / 2
            for drawn, share in _drawn(view, count, tokens, seed):
                places = drawn[(drawn >= documents.start) & (drawn < documents.stop)] - low
                np.add.at(bits, places >> 3, np.uint8(1) << (places & 7).astype(np.uint8))  # no place comes twice
                advance(half * share)
            yield from _numbers_in(bits, documents, advance, half)

    return _as_runs(view, in_order())


def _drawn(view: CacheView, count: int, tokens: int | None, seed: int) -> Iterator[tuple[Int64s, float]]:
    """So many documents of the shuffle, or as few as reach so many tokens. Each piece has its share of them all."""
    reader, key, done = view.tokens, root_key(seed, "sample"), 0
    for some in pieces(range(count)):
        numbers = permute(np.arange(some.start, some.stop), reader.num_documents, key)
        if tokens is None:
            yield numbers, len(some) / count
            continue
        sums = (reader.starts_of(numbers + 1) - reader.starts_of(numbers)).cumsum()
        yield numbers[: sums.searchsorted(tokens - done) + 1], min(int(sums[-1]), tokens - done) / tokens
        if (done := done + int(sums[-1])) >= tokens:
            return
