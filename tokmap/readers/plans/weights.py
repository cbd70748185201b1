"""Recovering exact shares from the floats that a state's settings hold, such as 1/3 from 0.3333333333333333."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from tokmap.notes import Note
from tokmap.order.blend import Blend
from tokmap.readers.sampling.blends import normalised

_UNIT = 2**192  # far finer than a float, and the same for all shares, so that their sums stay short
_UNCERTAIN = Note(
    "uncertain", "what each source gave is uncertain by a sample or two, since the state has its weights as floats"
)


def saved_shares(settings: Mapping[str, Any], totals: list[int], notes: list[Note]) -> dict[str, Fraction]:
    """The simplest fractions that round to a mixture's or stage's saved weights.

    If those add up to 1, they are the true shares. Otherwise they are only very close, which matters if a source's
    count among one of the `totals` lies on an edge. Then there is a note.
    """
    floats: dict[str, float] = {name: settings["sources"][name]["weight"] for name in settings["names"]}
    if not all(0 < weight <= 1 for weight in floats.values()) or abs(sum(floats.values()) - 1) > 1e-9:
        raise ValueError("its weights are not shares")
    shares = {name: _simplest(weight) for name, weight in floats.items()}
    if sum(shares.values()) == 1:
        return shares
    shares = {name: Fraction(math.ceil(share * _UNIT)) for name, share in shares.items()}
    weights = list(shares.values())
    counts = [Blend(weights).counts(total) for total in totals]
    if totals and any(list(map(Blend(some).counts, totals)) != counts for some in _nudged(weights)):
        notes.append(_UNCERTAIN)
    return normalised(shares)


def _nudged(weights: list[Fraction]) -> Iterator[list[Fraction]]:
    """Copies of the weights in which some have moved up or down by a float's rounding error.

    The distinct weights are numbered, and a copy moves those whose number has a certain bit set. So any two weights are
    moved apart in some copy, and 500 weights need only 18 copies.
    """
    numbers = {weight: number for number, weight in enumerate(dict.fromkeys(weights))}
    for bit in range((len(numbers) - 1).bit_length()):
        for sign in (-1, 1):
            yield [weight + sign * (numbers[weight] >> bit & 1) * (weight // 2**50) for weight in weights]


def _simplest(weight: float) -> Fraction:
    """The fraction with the smallest denominator among those that round to this float."""
    low, high = ((Fraction(weight) + Fraction(math.nextafter(weight, toward))) / 2 for toward in (0, 2))
    terms = []  # of the continued fraction that both bounds begin with
    while math.ceil(low) > high:
        terms.append(whole := math.floor(low))
        low, high = 1 / (high - whole), 1 / (low - whole)
    simplest = Fraction(math.ceil(low))
    for term in reversed(terms):
        simplest = term + 1 / simplest
    return simplest
