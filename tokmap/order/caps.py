"""Sharing samples out by weight among sources that each have only so much room."""

from collections.abc import Sequence
from fractions import Fraction

from tokmap.order.blend import Blend


def within_room(weights: Sequence[Fraction], room: Sequence[int], total: int) -> list[int]:
    """How many of `total` samples each source gives. Their room must add up to that many at least.

    A source whose weight asks for more than its room gets just that, and the others share the rest by their weights.
    That may fill another, so it is repeated. With weights 5:3:2, room for 100, 33 and 10, and a total of 100, the third
    is held to 10. The second would then get 34 of the other 90, and is held to 33. That leaves 57 for the first.
    """
    free = list(range(len(weights)))
    while True:
        wanted = dict(zip(free, Blend([weights[at] for at in free]).counts(total), strict=True))
        free = [at for at in free if wanted[at] <= room[at]]
        if len(free) == len(wanted):
            return [wanted.get(at, count) for at, count in enumerate(room)]
        total -= sum(room[at] for at in wanted.keys() - free)
