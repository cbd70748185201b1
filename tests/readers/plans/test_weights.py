import random
from fractions import Fraction

import pytest

from tokmap.order.blend import Blend
from tokmap.readers.plans.weights import saved_shares


def recovered(weights, *totals):
    sources = {str(at): {"weight": float(Fraction(weight) / sum(weights))} for at, weight in enumerate(weights)}
    notes = []
    return list(saved_shares({"names": list(sources), "sources": sources}, list(totals), notes).values()), notes


def test_shares_with_small_denominators_come_back_exactly():
    chance = random.Random(0)
    for _ in range(200):
        weights = [chance.randint(1, 10 ** chance.randint(0, 6)) for _ in range(chance.randint(1, 6))]
        assert recovered(weights, 10**15) == ([Fraction(weight, sum(weights)) for weight in weights], [])


@pytest.mark.slow
def test_hundreds_of_arbitrary_weights_give_the_true_counts_with_a_few_blends(monkeypatch):
    chance, made = random.Random(0), []
    weights = [Fraction(chance.random()) for _ in range(300)]
    monkeypatch.setattr("tokmap.readers.plans.weights.Blend", lambda some: made.append(1) or Blend(some))
    shares, notes = recovered(weights, 10**6)
    assert Blend(shares).counts(10**6) == Blend(weights).counts(10**6) and not notes
    assert len(made) < 20 and max(share.denominator for share in shares) < 2**200


def test_a_count_that_the_floats_cannot_settle_gets_a_note():
    weights = [10**12 + 39, 3 * 10**12 + 1, 5 * 10**12 + 7]
    assert recovered(weights, 1000)[1] == []
    assert [note.kind for note in recovered(weights, 10**17)[1]] == ["uncertain"]
