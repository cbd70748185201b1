"""Many spans at a time: cutting them at boundaries, and copying them without a Python call for each."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s, Lookup, edges, ranges

WIDEST = 2**15 - 1  # elements in a window over the whole address space: numpy describes no array of 2**63 bytes
_AT_ONCE = 1 << 20  # bytes: numpy copies through a temporary array, which then stays in the CPU's cache
_FEW = 256  # spans, for which a slice each is quicker than sorting them by length


class Pieces(NamedTuple):
    """Spans that each lie within one part of a whole, such as one shard."""

    parts: Int64s
    starts: Int64s  # within the part
    lengths: Int64s
    places: Int64s  # where each goes in the result

    def some(self, chosen: Any) -> "Pieces":
        return Pieces(*(array[chosen] for array in self))


def cut_spans(bounds: Lookup, starts: Int64s, lengths: Int64s, places: Int64s) -> Pieces:
    """Cut spans where parts end. `bounds` says where each part starts, followed by where the last one ends."""
    if len(starts) and min(starts.min(), lengths.min() - 1) < 0:
        raise IndexError("A span is empty, or starts before the first token.")
    afters, stops = bounds.searchsorted(starts, "right"), starts + lengths
    parts, crossing = afters - 1, np.flatnonzero(stops > bounds[afters])
    if not len(crossing):
        return Pieces(parts, starts - bounds[parts], lengths, places)
    counts = np.ones(len(starts), np.int64)
    counts[crossing] += bounds.searchsorted(stops[crossing]) - afters[crossing]
    parts, starts = ranges(parts, counts), starts.repeat(counts)
    firsts = bounds[parts]
    lows, highs = np.maximum(starts, firsts), np.minimum(stops.repeat(counts), bounds[parts + 1])
    pieces = Pieces(parts, lows - firsts, highs - lows, places.repeat(counts) + lows - starts)
    return pieces if pieces.lengths.all() else pieces.some(pieces.lengths > 0)


def end_to_end(starts: Int64s, lengths: int | Int64s) -> tuple[Int64s, Int64s, int]:
    """The spans' lengths as an array, their places if they are joined, and their total length."""
    if isinstance(lengths, int):
        return np.full(len(starts), lengths), np.arange(len(starts)) * lengths, len(starts) * lengths
    bounds = edges(lengths)
    return lengths, bounds[:-1], int(bounds[-1])


def groups(keys: NDArray[Any]) -> Iterator[tuple[int, Any]]:
    """Each distinct key, with an index of the places that hold it."""
    if not len(keys):
        return
    highest = keys.max()
    if keys.min() == highest:
        yield int(highest), np.s_[:]
        return
    order = keys.astype(np.min_scalar_type(highest)).argsort(kind="stable")  # a radix sort, for small keys
    for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[places[0]]), places


def copy_spans(source: NDArray[Any], starts: Int64s, lengths: Int64s, out: NDArray[Any], places: Int64s) -> None:
    """`out[place : place + length] = source[start : start + length]` for each span. Both arrays are flat.

    numpy copies windows of one width in a single call. A window of half its length or more covers a span in two
    copies, one from each end. So one width serves all the spans whose lengths lie within a factor of two.
    """
    if len(starts) < _FEW:
        _copy_slices(source, starts, lengths, out, places)
        return
    for _, some in groups(np.frexp(lengths)[1]):
        froms, tos, sizes = starts[some], places[some], lengths[some]
        longest = int(sizes.max())
        if longest > WIDEST:
            _copy_slices(source, froms, sizes, out, tos)
            continue
        width = longest if sizes.min() == longest else -(-longest // 2)
        if width < longest:
            froms, tos = (np.column_stack([at, at + sizes - width]).ravel() for at in (froms, tos))
        targets, windows = _windows(out, width), _windows(source, width)
        count = max(_AT_ONCE // (width * out.itemsize), 512)  # for fewer, numpy keeps the interpreter's lock
        for at in range(0, len(tos), count):
            targets[tos[at : at + count]] = windows[froms[at : at + count]]


def _copy_slices(source: NDArray[Any], starts: Int64s, lengths: Int64s, out: NDArray[Any], places: Int64s) -> None:
    for start, length, place in zip(starts.tolist(), lengths.tolist(), places.tolist(), strict=True):
        out[place : place + length] = source[start : start + length]


def _windows(array: NDArray[Any], width: int) -> NDArray[np.void]:
    """Element `i` is `array[i : i + width]`."""
    return np.ndarray(len(array) - width + 1, f"V{width * array.itemsize}", array, strides=(array.itemsize,))
