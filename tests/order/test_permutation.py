from collections import Counter

import numpy as np
import pytest

from tokmap.order.hashing import child_keys, root_key
from tokmap.order.permutation import permute


def shuffled(size, seed=0, epoch=0):
    return permute(np.arange(size), size, child_keys(root_key(seed), epoch))


def assert_uniform(counts):
    """A chi-squared test at five standard deviations, on both sides."""
    counts = np.ravel(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("size", [1, 2, 3, 255, 256, 257, 289, 290, 1000, 65_537])
def test_it_is_a_permutation(size):
    assert sorted(shuffled(size).tolist()) == list(range(size))


def test_huge_sizes_give_distinct_values_over_the_whole_range():
    values = permute(np.arange(64_000), 2**62 - 57, root_key(0))
    assert len(set(values.tolist())) == 64_000
    assert_uniform(np.bincount(values >> 56))


def test_sizes_and_keys_for_each_index_agree_with_separate_calls():
    sizes, epochs = np.array([5, 1000, 5, 300, 7, 1000]), np.array([0, 1, 2, 3, 4, 5])
    together = permute(sizes - 2, sizes, child_keys(root_key(0), epochs))
    assert together.tolist() == [shuffled(size, 0, epoch)[-2] for size, epoch in zip(sizes, epochs, strict=True)]


@pytest.mark.parametrize("size", [257, 290, 1000, 65_537])
def test_an_index_has_the_same_place_alone_and_among_many(size):
    key = child_keys(root_key(0), 0)
    assert shuffled(size)[:257].tolist() == [permute(np.array([index]), size, key)[0] for index in range(257)]


def test_every_order_of_a_small_set_is_equally_likely():
    rows = permute(np.tile(np.arange(5), 24_000), 5, child_keys(root_key(0), np.arange(24_000).repeat(5)))
    counts = Counter(map(tuple, rows.reshape(-1, 5).tolist()))
    assert len(counts) == 120
    assert_uniform(np.array(list(counts.values())))


@pytest.mark.parametrize("size", [257, 1024])
def test_two_neighbours_land_independently_anywhere(size):
    keys = child_keys(root_key(1), np.arange(200_000))
    first, second = (permute(np.full(200_000, index), size, keys) for index in (0, 1))
    assert_uniform(np.bincount(first))
    assert_uniform(np.bincount((second - first) % size)[1:])


def test_one_shuffle_has_no_pattern_in_high_or_low_bits():
    index, values = np.arange(2**18), shuffled(2**18)
    for ours, theirs in [(index, values), (index >> 13, values >> 13), (values[:-1], values[1:])]:
        assert_uniform(np.bincount(ours % 32 * 32 + theirs % 32))
    assert abs((values[1:] > values[:-1]).mean() - 0.5) < 0.003


def test_seed_and_epoch_do_not_collide():
    assert (shuffled(10_000, seed=0, epoch=1) == shuffled(10_000, seed=1, epoch=0)).sum() < 10
