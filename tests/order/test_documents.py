import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.shuffling import shuffled_documents
from tests.support import flat, fuzz
from tokmap.arrays import edges, ranges
from tokmap.order.documents import OffsetsOutOfOrder, Passes


def rows_of(passes, numbers, starts, width):
    excerpt = passes.excerpt(np.array(numbers), np.array(starts), width)
    tokens = ranges(excerpt.starts, np.diff(excerpt.bounds))
    return [tokens[start : start + width].tolist() for start in excerpt.rows]


runs = st.tuples(st.sampled_from([0, 0, 1, 2, 7, 30]), st.integers(1, 200)) | st.just((5000, 1))  # length, documents


@fuzz(60)
@given(st.lists(runs, min_size=1, max_size=8), st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=3), st.data())
def test_a_row_from_any_token_of_any_pass_is_that_of_the_documents_laid_out_in_full(runs, keys, data):
    offsets = edges([length for length, count in runs for _ in range(count)])
    firsts = [data.draw(st.integers(0, len(offsets) - 2)) for _ in keys]
    counts = [len(offsets) - 1 - first for first in firsts]
    streams = [
        flat(range(offsets[first + at], offsets[first + at + 1]) for at in shuffled_documents(count, key))
        for first, count, key in zip(firsts, counts, keys, strict=True)
    ]
    width = data.draw(st.integers(1, 300))
    rows = [(at, start) for at, stream in enumerate(streams) for start in range(len(stream) - width + 1)]
    assume(rows)
    passes = Passes(np.array(firsts), np.array(counts), np.array(keys, np.uint64), offsets.take)
    for some in (rows[:: len(rows) // 600 + 1], rows[-1:], data.draw(st.lists(st.sampled_from(rows), min_size=1))):
        assert rows_of(passes, *zip(*some, strict=True), width) == [streams[at][s : s + width] for at, s in some]


@pytest.mark.parametrize(
    ("starts_of", "most"),
    [(lambda d: 500 * d + d * d % 499, 7), (lambda d: d + 2**50 * (d > 2**39), 2 * 34 + 7)],
    ids=["even lengths", "one document holds nearly all"],
)
def test_a_row_among_a_trillion_documents_takes_few_look_ups(starts_of, most):
    calls = []
    passes = Passes(*np.array([[0], [2**40]]), np.array([5], np.uint64), lambda d: calls.append(len(d)) or starts_of(d))
    calls.clear()
    passes.excerpt(np.zeros(20, np.int64), np.arange(20) * 2**35, 1)
    assert sum(calls) <= 20 * 64 * most


def test_offsets_that_go_backwards_are_refused():
    offsets = np.arange(1001) * 10
    offsets[500] -= 11
    passes = Passes(np.array([0]), np.array([1000]), np.array([5], np.uint64), offsets.take)
    with pytest.raises(OffsetsOutOfOrder):
        passes.excerpt(np.zeros(100, np.int64), np.arange(100) * 100, 100)


def test_rounds_that_go_backwards_are_refused_though_the_rows_own_documents_are_sound():
    offsets = np.arange(1001) * 10
    offsets[500] -= 100_000
    passes = Passes(np.array([0]), np.array([1000]), np.array([5], np.uint64), offsets.take)
    with pytest.raises(OffsetsOutOfOrder):
        passes.excerpt(np.array([0]), np.array([5000]), 1)
