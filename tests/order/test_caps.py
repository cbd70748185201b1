from fractions import Fraction

from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support import fuzz
from tokmap.order.caps import within_room


def test_the_example_in_the_docstring():
    assert within_room([Fraction(5), Fraction(3), Fraction(2)], [100, 33, 10], 100) == [57, 33, 10]


@fuzz(200)
@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 300)), min_size=1, max_size=6), st.integers(1, 600))
def test_each_source_gets_its_room_or_its_part_of_what_the_full_ones_leave(sources, total):
    weights, room = zip(*sources, strict=True)
    assume(sum(room) >= total)
    low, high = 0.0, 1000.0  # samples for each unit of weight
    for _ in range(60):
        level = (low + high) / 2
        low, high = (level, high) if sum(min(w * level, r) for w, r in sources) < total else (low, level)
    counts = within_room([*map(Fraction, weights)], room, total)
    assert sum(counts) == total
    assert all(
        count <= r and abs(count - min(w * high, r)) < 2.5 for count, (w, r) in zip(counts, sources, strict=True)
    )
