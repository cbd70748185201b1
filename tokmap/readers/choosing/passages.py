"""A view's documents in batches that stay in the processor's cache. A long document comes in overlapping parts."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Documents, Int64s, Tokens, edges, slices_within
from tokmap.mapped.reader import TokenReader

_AT_ONCE = 1 << 18  # tokens
_CONTEXT = 16  # tokens before a part, so that its start is not decoded as that of a document


class Passages(NamedTuple):
    """A batch to search: some whole documents, or one part of a long document. None of them is empty."""

    documents: Documents
    numbers: Int64s  # of the documents in the view
    first: int = 0  # the offset of a part's first token in its document
    own: tuple[int, float] = (0, np.inf)  # a match that starts outside these offsets belongs to another part


def passages(
    tokens: TokenReader, chosen: Iterable[Int64s], holds_a_match: Callable[[Tokens], bool], pieces: list[bytes]
) -> Iterator[Passages]:
    """The chosen documents in batches. `chosen` gives their numbers, in order and a piece at a time.

    A part of a long document goes on past its own end until `holds_a_match` says that the extra ids are enough for
    any match. It is cut between characters, which are told by `pieces`, the bytes of each id.
    """
    for numbers in chosen:
        starts = tokens.starts_of(numbers)
        lengths = tokens.starts_of(numbers + 1) - starts
        numbers, starts, lengths = (array[lengths > 0] for array in (numbers, starts, lengths))
        for some in slices_within(lengths, _AT_ONCE):
            start, bounds = int(starts[some][0]), edges(lengths[some])
            if bounds[-1] > _AT_ONCE:
                yield from _parts(tokens, numbers[some], start, start + int(bounds[-1]), holds_a_match, pieces)
            elif np.array_equal(starts[some], start + bounds[:-1]):  # they lie end to end
                yield Passages(Documents(tokens.read(start, start + int(bounds[-1])), bounds), numbers[some])
            else:
                yield Passages(Documents(tokens.gather(starts[some], lengths[some]), bounds), numbers[some])


def _parts(
    tokens: TokenReader,
    number: Int64s,
    start: int,
    stop: int,
    holds_a_match: Callable[[Tokens], bool],
    pieces: list[bytes],
) -> Iterator[Passages]:
    """The parts of the one document that lies from `start` to `stop` among the tokens."""

    def between_characters(position: int) -> int:
        """The next token that does not continue a character. A part that is not UTF-8 needs the slow decoder."""
        ids = tokens.read(min(position, stop), min(position + _CONTEXT // 2, stop)).tolist()
        whole = (at for at, index in enumerate(ids) if not b"\x80" <= pieces[index] < b"\xc0")
        return min(position + next(whole, 0), stop)

    for low in range(start, stop, _AT_ONCE):
        high, margin = min(low + _AT_ONCE, stop), _CONTEXT
        while high + margin < stop and not holds_a_match(tokens.read(high, high + margin)):
            margin *= 2
        first = start if low - _CONTEXT <= start else between_characters(low - _CONTEXT)
        ids = tokens.read(first, between_characters(high + margin + _CONTEXT))
        yield Passages(Documents(ids, edges([len(ids)])), number, first - start, (low - start, high - start))
