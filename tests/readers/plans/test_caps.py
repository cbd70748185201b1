"""`Mixture(max_passes=)`."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.plans.runs import loader, take
from tests.support import fuzz
from tokmap import Mixture, TokMapDataset, TokMapError

SIZES = {"big": 500, "mid": 60, "small": 10}  # samples
WEIGHTS = {"big": 5, "mid": 3, "small": 2}


@pytest.fixture(scope="module")
def parts(counting):
    return {
        name: TokMapDataset(counting(2 * size + 1, 10_000 * at), 2) for at, (name, size) in enumerate(SIZES.items())
    }


def counts(rows):
    return Counter([*SIZES][row[0] // 10_000] for row in rows)


@pytest.mark.parametrize(
    ("max_passes", "expected"),
    [
        (4, [225, 135, 40]),
        ({"small": 4}, [225, 135, 40]),
        ({"small": 0.55}, [247, 148, 5]),
        (2, [260, 120, 20]),  # mid is within its cap until it gets some of small's share
        ({"small": 0, "mid": 0}, [400, 0, 0]),
    ],
)
def test_a_source_gets_just_its_cap_and_the_others_share_the_rest(parts, max_passes, expected):
    mixture = Mixture(parts, WEIGHTS, num_samples=400, max_passes=max_passes)
    rows = take(loader(mixture))
    assert [counts(rows)[name] for name in SIZES] == expected
    assert all(abs(counts(rows[:200])[name] - count / 2) < 2 for name, count in zip(SIZES, expected, strict=True))
    assert [source.tokens // 2 for source in mixture.plan(4).stages[0].sources] == expected


def test_a_cap_that_does_not_bind_changes_no_order_and_no_state(parts):
    plain, capped = (loader(Mixture(parts, WEIGHTS, num_samples=200, max_passes=cap)) for cap in (None, 4))
    assert take(plain) == take(capped) and plain.state_dict() == capped.state_dict()
    with pytest.raises(TokMapError, match="allows the source 'small' 40 samples, and 400 of the mixture need 80"):
        next(iter(capped))


def test_caps_that_cannot_fill_the_epoch_are_refused_with_both_figures(parts):
    with pytest.raises(TokMapError, match="1,140 samples, and num_samples is 1,141"):
        Mixture(parts, WEIGHTS, num_samples=1141, max_passes=2)
    assert counts(take(loader(Mixture(parts, WEIGHTS, num_samples=1140, max_passes=2)))) == Counter(SIZES) + Counter(
        SIZES
    )
    state = loader(Mixture(parts, WEIGHTS)).state_dict(step=250)  # 1,002 samples, half of them of big, in epochs of 570
    with pytest.raises(TokMapError, match="leaves the sources 99 samples, and the rest of this epoch needs 138"):
        loader(Mixture(parts, WEIGHTS, max_passes=1.2), state)
    for wrong, message in (
        ({"tiny": 1}, "no source 'tiny'"),
        (-1, "max_passes must be"),
        ("many", "max_passes must be"),
    ):
        with pytest.raises(TokMapError, match=message):
            Mixture(parts, max_passes=wrong)


def test_while_a_cap_binds_another_num_samples_is_a_change_of_course(parts):
    def mixture(num_samples):
        return Mixture(parts, WEIGHTS, num_samples=num_samples, max_passes={"small": 4})

    heavy = loader(Mixture(parts, {"big": 0, "mid": 0, "small": 1}, num_samples=100))
    earlier = take(heavy, 8)
    # In the second run, the cap binds only because of what came before.
    for before, rows in ((loader(mixture(400)), []), (loader(mixture(100), heavy.state_dict()), earlier)):
        rows += take(before, 10)
        with pytest.raises(TokMapError, match='capped .*on_change="continue"'):
            loader(mixture(180), before.state_dict(), on_change="raise")
        assert counts(rows + take(loader(mixture(600), before.state_dict())))["small"] == 40


@pytest.mark.parametrize("left", [1, 2, 3, 7])
def test_once_a_source_is_used_up_the_others_keep_their_weights_in_later_epochs(parts, left):
    before = loader(Mixture(parts, {"big": 0, "mid": 0, "small": 1}, num_samples=80), batch_size=1)
    capped = Mixture(parts, {"big": 5, "mid": 3, "small": 20}, num_samples=80, max_passes={"small": 7})
    going = loader(capped, before.state_dict(step=80 - left), 1)
    assert len(take(going)) == left
    assert counts(take(loader(capped, going.state_dict(), 1, on_change="raise"))) == {"big": 50, "mid": 30}


weights = st.fixed_dictionaries({"big": st.integers(1, 5), "mid": st.integers(0, 9), "small": st.integers(0, 9)})


@fuzz(15)
@given(st.lists(st.tuples(weights, st.integers(0, 25)), min_size=2, max_size=4))
def test_a_cap_holds_through_changes_and_restarts(parts, legs):
    state, rows = None, []
    for shares, steps in legs:
        mixture = Mixture(parts, shares, num_samples=440, max_passes=1.5)
        going = loader(mixture, state)
        rows += take(going, steps)
        state = going.state_dict()
    rest = take(loader(mixture, state, on_change="raise"))
    assert rest == take(going) and len(rows + rest) == 440
    assert all(count <= 1.5 * SIZES[name] for name, count in counts(rows + rest).items())
    assert {name: one["samples"] for name, one in going.progress().items() if one["samples"]} == counts(rows + rest)
