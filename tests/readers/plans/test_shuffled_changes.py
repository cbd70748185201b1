"""Stages and changes of course over shuffled documents, against the passes laid out in plain Python."""

from itertools import chain, count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokmap
from tests.readers.plans.runs import counted, loader, take, warnings_of
from tests.shuffling import in_pass
from tests.support import flat, fuzz, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError

DOCS = {  # an id says which source it is from
    "a": counted([3, 0, 7, 1, 4] * 40, 0),
    "b": counted([2, 300, 0, 0, 5, 9] + [1] * 70, 10_000),
    "c": counted([30, 0, 41, 28], 20_000),
}


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    """The source a is a view, which leaves out every other stored document."""
    stored = DOCS | {"a": flat([doc, [9999]] for doc in DOCS["a"])}
    path = write_ids(tmp_path_factory.mktemp("shuffled"), stored, shard_tokens=500)
    opened = {name: tokmap.open(path, source=name) for name in DOCS}
    return opened | {"a": opened["a"].select(range(0, 400, 2))}


def mixture(caches, weights, shuffle_documents=True, seed=0):
    parts = {name: TokMapDataset(caches[name], 8, shuffle_documents=shuffle_documents, seed=seed) for name in weights}
    return Mixture(parts, weights, num_samples=10**6)


def of(name, rows):
    return [row for row in rows if "abc"[row[0] // 10_000] == name]


def passes(name, seed=0, numbers=None, epoch=()):
    return (flat(in_pass(DOCS[name], seed, name, *epoch, number)) for number in numbers or count())


def assert_follows(rows, streams, extent=8):
    """The rows use up one pass after another. Only the tail that fills no extent goes unread."""
    left, places, stream = set(), {}, []
    for row in rows:
        start = places.get(row[0])
        if start is None or stream[start : start + len(row)] != row or not left >= set(row):
            assert not left
            stream = next(streams)
            stream = stream[: (len(stream) - 1) // extent * extent]
            left, places = set(stream), {token: at for at, token in enumerate(stream)}
            start = places[row[0]]
        assert start % len(row) == 0 and stream[start : start + len(row)] == row
        left -= set(row)


weights = st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, 2, 0.37, 9]), min_size=1)


@pytest.mark.slow
@fuzz(15)
@given(st.lists(st.tuples(weights, st.integers(1, 9), st.integers(1, 3)), min_size=2, max_size=5))
@pytest.mark.filterwarnings("error:After the change")
def test_a_mixture_uses_up_each_pass_through_any_changes_on_any_ranks(caches, legs):
    state, rows = None, []
    for shares, batch_size, world in legs:
        data = mixture(caches, shares)
        ranks = [loader(data, state, batch_size, rank=rank, world_size=world) for rank in range(world)]
        rows += [row for _ in range(4) for rank in ranks for row in take(rank, 1)]
        state = ranks[-1].state_dict()
    for name in DOCS:
        assert_follows(of(name, rows), passes(name))


@pytest.mark.slow
@fuzz(15)
@given(st.lists(st.tuples(st.lists(weights, min_size=3, max_size=3), st.integers(1, 12)), min_size=2, max_size=4))
@pytest.mark.filterwarnings("error:After the change")
def test_a_curriculum_uses_up_each_pass_through_any_changes(caches, legs):
    state, rows = None, []
    for plan, steps in legs:
        stages = [Stage(shares, 8, tokens=8 * 80) for shares in plan]
        going = loader(Curriculum(caches, stages, seed=4, shuffle_documents=True), state, 5)
        rows += take(going, steps)
        state = going.state_dict()
    for name in DOCS:
        assert_follows(of(name, rows), passes(name, 4, epoch=[0]))


def test_stages_of_other_lengths_and_a_cooldown_share_a_pass_and_each_epoch_has_its_own(caches):
    def curriculum(*stages):
        return Curriculum(caches, [Stage("a", length, tokens=size) for length, size in stages], shuffle_documents=True)

    going = loader(curriculum((4, 320), (16, 640), (8, 640)))
    for epoch in (0, 1):
        assert_follows(take(going), passes("a", epoch=[epoch]), 16)
    rows = [row for step in range(23) for row in going.batch(step)[0].tolist()]
    cooldown = loader(curriculum((4, 320), (16, 192), (8, 1280)), going.state_dict(step=23))
    assert_follows(rows + take(cooldown), passes("a", epoch=[0]), 16)


@pytest.mark.filterwarnings("error:After the change")
def test_a_dataset_finishes_its_pass_as_a_mixture_and_as_a_curriculum_of_another_seed(caches):
    alone = loader(TokMapDataset(caches["b"], 8, shuffle_documents=True, seed=5))
    rows = take(alone) + take(alone, 2)
    mixed = loader(mixture(caches, {"b": 1}, seed=5), alone.state_dict())
    rows += take(mixed, 3)
    curriculum = Curriculum(caches, [Stage("b", 8, tokens=8 * 200)], seed=1, shuffle_documents=True)
    staged = loader(curriculum, mixed.state_dict())
    rows += take(staged, 2) + take(loader(curriculum, staged.state_dict(), on_change="raise"))
    assert len(rows) == 200
    assert_follows(rows, chain(passes("b", 5, [0, 1]), passes("b", 1, epoch=[0])))


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.parametrize("kinds", ["dataset mixture", "mixture mixture", "mixture curriculum", "curriculum curriculum"])
def test_turning_it_on_or_off_starts_a_fresh_pass_with_a_warning(caches, kinds, is_on):
    def make(kind, flag):
        if kind == "curriculum":
            return Curriculum(caches, [Stage("b", 8, tokens=8000)], shuffle_documents=flag)
        return (
            mixture(caches, {"b": 1}, flag)
            if kind == "mixture"
            else TokMapDataset(caches["b"], 8, shuffle_documents=flag)
        )

    before, data = loader(make(kinds.split()[0], not is_on)), make(kinds.split()[1], is_on)
    take(before, 5)
    with pytest.raises(TokMapError, match="another sample order"):
        loader(data, before.state_dict(), on_change="raise")
    after, (warning,) = warnings_of(loader, data, before.state_dict())
    assert "b starts a fresh pass" in warning and "may repeat" in warning
    rows = take(after, 4) + take(loader(data, after.state_dict(), on_change="raise"), 20)
    streams = (
        passes("b", epoch=[0]) if "curriculum" in kinds else passes("b", numbers=count(kinds == "mixture mixture"))
    )
    assert_follows(rows, streams if is_on else iter([flat(DOCS["b"])] * 2))
    assert sum(one["samples"] for one in after.progress().values()) == 36


def test_a_mixture_refuses_other_data_or_another_seed_under_the_same_name(caches):
    before = loader(mixture(caches, {"b": 1}))
    take(before, 5)
    for data, message in [
        (mixture(caches, {"b": 1}, seed=1), "b dataset seed was 0"),
        (mixture({"b": caches["c"]}, {"b": 1}, False), "b data was"),
    ]:
        with pytest.raises(TokMapError, match=message):
            loader(data, before.state_dict())
