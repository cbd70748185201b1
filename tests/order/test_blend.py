import random
from fractions import Fraction

import numpy as np
import pytest

from tokmap.order.blend import Blend

draw = random.Random(0)
WEIGHTS = [
    [1],
    [8, 2],
    [1] * 64,
    [int(1.62**n) + 1 for n in range(40)],
    *([draw.randint(1, 10 ** draw.randint(1, 4)) for _ in range(64)] for _ in range(6)),
]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_every_prefix_is_within_two_samples_of_the_weights(weights):
    blend = Blend([Fraction(weight) for weight in weights])
    sources, numbers = blend.assign(np.arange(30_000))
    for source, weight in enumerate(weights):
        is_ours = sources == source
        assert np.abs(is_ours.cumsum() - np.arange(1, 30_001) * weight / sum(weights)).max() < 2
        assert numbers[is_ours].tolist() == list(range(is_ours.sum()))
    assert blend.counts(30_000) == np.bincount(sources, minlength=len(weights)).tolist()


def test_one_in_a_million_gets_its_share():
    sources, _ = Blend([Fraction(1, 10**6), Fraction(999_999, 10**6)]).assign(np.arange(3 * 10**6))
    assert (sources == 0).sum() == 3


@pytest.mark.parametrize("start", [2**32 - 50, 10**13, 2**62])
def test_nothing_overflows_far_into_the_stream(start):
    weights = [Fraction(n, 1000) for n in (1, 333, 666)]
    blend = Blend(weights)
    sources, numbers = blend.assign(start + np.arange(100))
    counts = blend.counts(start)
    assert all(abs(count - weight * start) < 2 for count, weight in zip(counts, weights, strict=True))
    for source, number in zip(sources.tolist(), numbers.tolist(), strict=True):
        assert number == counts[source]
        counts[source] += 1
