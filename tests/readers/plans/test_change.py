"""Changes of course. Each id is its own place in its cache, so a row says exactly which tokens it is."""

import json
import pickle
import random
import warnings
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokmap
from tests.readers.plans.runs import loader, released_keys, take, warnings_of
from tests.support import GOLDEN, flat, fuzz, run, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapSampler

SIZES = {"a": 3073, "b": 769, "c": 385, "d": 6145}  # tokens: whole extents, and one more


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("change")
    for at, (name, size) in enumerate(SIZES.items()):
        write_ids(folder / name, np.array_split(np.arange(size) + 10_000 * at, size // 5))
    return {name: tokmap.open(folder / name) for name in SIZES}


def mixture(caches, weights, seq_len=8, **options):
    parts = {name: TokMapDataset(caches[name], seq_len) for name in weights}
    return Mixture(parts, weights, **{"num_samples": 10**6} | options)


def source(row):
    return "abcd"[row[0] // 10_000]


def assert_no_early_repeat(rows, slack=0):
    """No token comes again while more than `slack` of its source's have come less often."""
    seen = {name: np.zeros(size - 1, int) for name, size in SIZES.items()}
    for row in rows:
        counts, places = seen[source(row)], np.array(row) % 10_000
        assert (counts < counts[places].max()).sum() <= slack
        counts[places] += 1


weights = st.dictionaries(st.sampled_from("abcd"), st.sampled_from([1, 2, 3, 0.01, 0.37, 99]), min_size=1)


@pytest.mark.slow
@fuzz(25, long=1200)
@given(st.lists(st.tuples(weights, st.integers(1, 5), st.integers(1, 3), st.integers(0, 30)), min_size=2, max_size=12))
def test_a_mixture_keeps_its_orders_and_its_weights_through_any_changes(caches, legs):
    state, rows, due = None, [], Counter()
    for shares, batch_size, world_size, steps in legs:
        data = mixture(caches, shares)
        ranks = [loader(data, state, batch_size, rank=rank, world_size=world_size) for rank in range(world_size)]
        for step in range(steps):
            if step == steps // 2:  # a restart, which needs only this plan and the latest state
                unbroken = ranks[0].batch(ranks[0].step + 1)[0]
                ranks[0] = loader(
                    data, ranks[-1].state_dict(), batch_size, rank=0, world_size=world_size, on_change="raise"
                )
                assert (ranks[0].batch(ranks[0].step + 1)[0] == unbroken).all()
            rows += [row for rank in ranks for row in take(rank, 1)]
        state, counts = ranks[0].state_dict(), Counter(map(source, rows))
        for name, weight in shares.items():
            due[name] += weight / sum(shares.values()) * steps * batch_size * world_size
        assert all(abs(counts[name] - due[name]) < 4 for name in due)
        assert {name: one["samples"] for name, one in ranks[0].progress().items() if one["samples"]} == counts
    for name, count in counts.items():
        assert [row for row in rows if source(row) == name] == take(
            loader(mixture(caches, {name: 1}), batch_size=count), 1
        )


@pytest.mark.slow
def test_a_small_source_gets_its_share_though_the_weights_change_at_every_step(caches):
    chance, state, counts, due, sizes = random.Random(0), None, Counter(), Counter(), []
    for _ in range(400):
        shares = {"a": chance.uniform(20, 70), "b": chance.uniform(20, 70), "c": 1}
        going = loader(mixture(caches, shares), state, 8)
        counts.update(map(source, take(going, 1)))
        due.update({name: 8 * weight / sum(shares.values()) for name, weight in shares.items()})
        assert all(abs(counts[name] - due[name]) < 2.5 for name in due)
        state = going.state_dict()
        sizes.append(len(json.dumps(state)))
    assert counts["c"] > 30 and sizes[-1] < 1.05 * sizes[5]


stages = st.lists(st.tuples(weights, st.sampled_from([4, 8, 8, 16]), st.integers(4, 300)), min_size=3, max_size=3)


@pytest.mark.slow
@fuzz(40, long=1600)
@given(st.lists(st.tuples(stages, st.integers(1, 60)), min_size=2, max_size=6), st.booleans())
def test_a_curriculum_repeats_nothing_unannounced_through_any_changes(caches, legs, is_one_length):
    state, rows, waiting = None, [], 0
    for plan, steps in legs:
        plan = [Stage(shares, 8 if is_one_length else length, tokens=16 * size) for shares, length, size in plan]
        data = Curriculum(caches, plan, extent=8 if is_one_length else 16)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", ".*nothing is left to serve")
            going = loader(data, state, 1)
        waiting += sum(int(str(one.message).split(" tokens that")[0].split()[-1].replace(",", "")) for one in caught)
        rows += take(going, steps // 2)
        restarted = loader(data, going.state_dict(), 1, on_change="raise")
        later = take(restarted, steps - steps // 2)
        if going.epoch:
            break
        assert later == take(going, steps - steps // 2)
        rows, state = rows + later, restarted.state_dict()
        assert {name: one["tokens"] for name, one in restarted.progress().items() if one["tokens"]} == Counter(
            source(row) for row in rows for _ in row
        )
        if state["consumed"] == state["samples"]:
            break
    assert not (is_one_length and waiting)
    assert_no_early_repeat(
        rows, slack=0 if is_one_length else waiting + 3 * 16
    )  # a stage's end may leave part of an extent


@pytest.mark.parametrize("seq_len", [8, 4])
@pytest.mark.filterwarnings("error:After the change")
def test_a_cooldown_branches_from_any_step_and_gives_the_rest_of_the_pass(caches, seq_len):
    planned = loader(Curriculum(caches, [Stage("a", 8, tokens=3 * 3072)]))
    rows = take(planned, 37)
    cooldown = Curriculum(caches, [Stage("a", 8, tokens=800), Stage("a", seq_len, tokens=3072 - 37 * 32)])
    branch = loader(cooldown, planned.state_dict())
    assert (branch.step, branch.stage) == (37, 1)
    assert sorted(token for row in rows + take(branch) for token in row) == list(range(3072))
    with pytest.raises(TokMapError, match="before the change of course at step 37"):
        branch.locate(36)
    assert take(branch, 3) == [
        row.tolist() for step in range(3) for row in loader(cooldown).batch(len(branch) + step)[0]
    ]


@pytest.mark.parametrize("tokens", [1, 7, 8, 31])
@pytest.mark.parametrize("drop_last", [True, False])
def test_a_stage_cut_to_less_than_a_step_has_ended_if_a_state_says_so(caches, tokens, drop_last):
    before = loader(Curriculum(caches, [Stage("a", 8, tokens=3072)]))
    rows = take(before, 20)
    cooldown = Curriculum(caches, [Stage("a", 8, tokens=tokens), Stage("a", 8, tokens=320)])
    branch = loader(cooldown, before.state_dict(), drop_last=drop_last)
    rows += take(branch, 4)
    rows += take(loader(cooldown, branch.state_dict(), drop_last=drop_last, on_change="raise"))
    assert len({row[0] for row in rows}) == len(rows) == 120
    assert [stage.steps for stage in cooldown.plan(4, state=before.state_dict()).stages] == [0, 10]


def test_such_a_stage_is_refused_while_it_lies_ahead(caches):
    first, last = Stage("a", 8, tokens=320), Stage("b", 8, tokens=320)
    state = loader(Curriculum(caches, [first])).state_dict(step=3)
    for tokens, message in ((1, "Stage 1 has fewer tokens than one sample"), (8, "Stage 1 has 1 samples, less than")):
        stages = [first, Stage("a", 8, tokens=tokens), last]
        for use in (
            lambda: loader(Curriculum(caches, stages[:2])),  # noqa: B023
            lambda: take(loader(Curriculum(caches, stages)), 1),  # noqa: B023
            lambda: loader(Curriculum(caches, stages), state),  # noqa: B023
        ):
            with pytest.raises(TokMapError, match=message):
                use()
    with pytest.raises(TokMapError, match="1 tokens are less than one sample"):
        iter(Curriculum(caches, [Stage("a", 8, tokens=1), last]))


def test_a_change_that_leaves_nothing_to_serve_says_so(caches):
    def plan(*sizes):
        return Curriculum(caches, [Stage("a", 8, tokens=size) for size in sizes])

    for old, new, steps_left in (
        (plan(3200), plan(320), 0),
        (plan(3200), plan(640 + 24), 0),  # less than a step
        (plan(640, 640), plan(640), 0),
        (mixture(caches, {"a": 1}), plan(320), 0),
        (plan(3200), plan(640 + 32), 1),
    ):
        after, said = warnings_of(loader, new, loader(old).state_dict(step=20))
        assert len(list(after)) == steps_left and ["nothing is left" in text for text in said] == [True] * (
            1 - steps_left
        )
    assert warnings_of(loader, plan(640), loader(plan(640)).state_dict(step=20))[1] == []  # no change: the run is over


@pytest.mark.slow
def test_what_cannot_be_served_at_a_longer_length_waits_and_the_plan_says_so(caches, tmp_path):
    before = loader(Curriculum(caches, [Stage("a", 8, tokens=1600)], extent=16))
    rows = take(before, 25)
    toml = f"extent = 16\ncaches = {{ a = '{caches['a'].path}' }}\n"
    toml += "stages = [{ main = 'a', seq_len = 8, tokens = 800 }, { main = 'a', seq_len = 16, tokens = 1280 }]"
    (tmp_path / "plan.toml").write_text(toml)
    (tmp_path / "state.json").write_text(json.dumps(before.state_dict()))
    with pytest.warns(UserWarning, match="800 tokens that a was dealt cannot be served at seq_len 16"):
        after = loader(Curriculum.from_toml(tmp_path / "plan.toml"), before.state_dict())
    assert_no_early_repeat(rows + take(after))
    shown = run("plan", tmp_path / "plan.toml", "--batch-size", 4, "--state", tmp_path / "state.json").stdout
    assert "it is past" in shown and "20 steps" in shown and "800 tokens that a" in shown and "(0.68 so far)" in shown


@pytest.mark.parametrize(("planned", "repeats"), [(1600, False), (3072, True), (None, True)])
def test_tokens_that_wait_are_said_to_cause_repeats_if_the_plan_reaches_the_next_pass(caches, planned, repeats):
    old = Curriculum(caches, [Stage("a", 8, tokens=planned)], extent=16) if planned else mixture(caches, {"a": 1})
    rows = take(before := loader(old), 25)
    longer = Curriculum(caches, [Stage("a", 8, tokens=832), Stage("a", 16, tokens=1280)])
    after, (said,) = warnings_of(loader, longer, before.state_dict())
    assert "wait for its next pass" in said
    assert ("may repeat" in said) == bool({*flat(rows)} & {*flat(take(after))}) == repeats


def test_stages_that_have_not_begun_change_freely_unless_the_extent_does(caches):
    first = Stage("a", 8, tokens=800)
    before = loader(Curriculum(caches, [first, Stage("b", 8, tokens=320)]))
    rows = take(before, 10)
    edited = Curriculum(caches, [first, Stage({"a": 1, "c": 1}, 4, tokens=320)])
    after = loader(edited, before.state_dict(), on_change="raise")
    assert after.state_dict()["version"] == 1 and rows + take(after) == take(loader(edited))

    longer = Curriculum(caches, [first, Stage("a", 16, tokens=320)])
    with pytest.raises(TokMapError, match='extent=8.*on_change="continue"'):
        loader(longer, before.state_dict(), on_change="raise")
    with pytest.warns(UserWarning) as caught:
        after = loader(longer, before.state_dict())
    assert "keeps its extent of 8" in str(caught[0].message) and "stage 1, a starts a fresh pass" in str(
        caught[1].message
    )
    assert take(loader(longer, after.state_dict(), on_change="raise"), 15) == take(before, 15)


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.filterwarnings("error:After the change")
def test_a_dataset_goes_on_as_a_mixture_and_then_as_a_curriculum(caches, shuffle):
    alone = loader(TokMapDataset(caches["b"], 8), shuffle=shuffle, seed=5 * shuffle)
    rows = take(alone) + take(alone, 5)
    mixed = loader(mixture(caches, {"a": 1, "b": 1}), alone.state_dict())
    rows += take(mixed, 10)
    staged = loader(
        Curriculum(caches, [Stage("a", 8, tokens=8 * len(rows) + 320), Stage("b", 8, tokens=3200)]), mixed.state_dict()
    )
    rows += take(staged)
    assert len(rows) == 96 + 20 + 40 + 40 + 400
    assert [row for row in rows if source(row) == "b"][116:192] == take(alone)
    assert_no_early_repeat(rows)
    with pytest.warns(UserWarning, match="a starts a fresh pass, since its seq_len"):
        loader(Curriculum(caches, [Stage("a", 16, tokens=3200)]), mixed.state_dict())


def test_packed_stages_and_views_change_too(caches):
    views = {"a": caches["a"].select(range(0, 600, 2)), "b": caches["b"]}
    before = loader(Curriculum(views, [Stage({"a": 9, "b": 1}, 15, tokens=1500, mode="packed")]))
    rows = take(before, 10)
    rows += take(
        loader(Curriculum(views, [Stage({"a": 1, "b": 1}, 15, tokens=1500, mode="packed")]), before.state_dict())
    )
    assert Counter(map(source, rows)) == {"a": 66, "b": 34} and len({row[0] for row in rows}) == 100
    whole = [sorted(take(loader(data, batch_size=1))) for data in (
        Curriculum(views, [Stage("a", 15, mode="packed")]), TokMapDataset(views["a"], 15, mode="packed")
    )]  # fmt: skip
    assert whole[0] == whole[1]


def test_a_fine_ramp_shares_one_pool_of_extents(caches):
    ramp = Curriculum(caches, [Stage("d", length, tokens=600) for length in range(3, 14)][:-3])
    assert ramp.extent == 2520  # the common multiple, while it fits
    ramp = Curriculum(caches, [Stage("d", length, tokens=400) for length in range(3, 14)])
    rows = take(going := loader(ramp, batch_size=1))
    assert ramp.extent == 32 * 13 and going.state_dict()["settings"]["remainders"] == "unread"
    assert {*map(len, rows)} == {*range(3, 14)} and max(Counter(token for row in rows for token in row).values()) == 1


def test_what_cannot_be_honoured_is_refused_and_changes_nothing(caches):
    weights = {"a": 1, "b": 1}
    before = loader(mixture(caches, {"a": 3, "b": 1}))
    take(before, 5)
    state = loader(mixture(caches, weights), before.state_dict()).state_dict()
    swapped = caches | {"a": caches["d"]}
    damaged = json.loads(json.dumps(state))
    damaged["now"]["sources"]["a"]["samples"] += 1
    for after, given_state, message in [
        (loader(mixture(swapped, weights)), state, "a data was .*shard_tokens.*a name of its own"),
        (loader(Curriculum(swapped, [Stage("a", 8)])), state, "a data was"),
        (loader(mixture(caches, weights, seed=1)), state, "seed was 0"),
        (loader(mixture(caches, weights, 16)), state, "go on as a Curriculum"),
        (loader(mixture(caches, weights), shuffle=True), state, "no prefix"),
        (loader(TokMapDataset(caches["a"], 8)), state, "a Mixture or a Curriculum"),
        (loader(mixture(caches, {"a": 1}), on_change="raise"), state, 'on_change="continue"'),
        (loader(mixture(caches, {"a": 1})), damaged, "not a tokmap state"),
        (loader(mixture(caches, {"a": 1})), before.state_dict() | {"settings": {"sources": 1}}, "not a tokmap state"),
    ]:
        after.seek(2)
        was = after.state_dict()
        with pytest.raises(TokMapError, match=message):
            after.load_state_dict(given_state)
        assert after.state_dict() == was


def test_counts_come_back_exactly_from_weights_that_are_floats(caches):
    shares = {"a": Fraction(1, 3), "b": Fraction(1, 6), "c": Fraction(1, 2)}
    before = loader(mixture(caches, shares, num_samples=10**15), batch_size=3)
    before.seek(10**14 + 1)
    after = loader(mixture(caches, {"a": 1, "b": 1, "c": 1}), before.state_dict())
    assert after.progress() == before.progress()


class Doubled(Mixture):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return 2 * x, y


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_sampler_a_subclass_and_a_stateful_follow_the_change(caches, workers):
    before = loader(mixture(caches, {"a": 1}))
    take(before, 5)
    parts = {name: TokMapDataset(caches[name], 8) for name in "ab"}
    for data in (Mixture(parts), Doubled(parts), Curriculum(caches, [Stage({"a": 1, "b": 1}, 8, tokens=480)])):
        sampler, expected = TokMapSampler(data, 4, on_change="continue"), loader(data, before.state_dict())
        sampler.stateful().load_state_dict(before.stateful().state_dict())
        assert take(pickle.loads(pickle.dumps(expected)), 1) == take(loader(data, before.state_dict()), 1)
        assert take(DataLoader(data, batch_sampler=sampler, num_workers=workers)) == take(expected)


def changed_golden():
    cache = GOLDEN / "v1-built-val-input"
    parts = {name: tokmap.open(cache, source=name) for name in ("stories", "notes")}
    return mixture(parts, {"stories": 1, "notes": 2}, 4), Curriculum(
        parts, [Stage({"stories": 3, "notes": 1}, 4, tokens=800)]
    )


def test_a_state_of_version_2_goes_on_as_it_did():
    for data, golden in zip(changed_golden(), json.loads((GOLDEN / "v2-states.json").read_text()), strict=True):
        going = loader(data, golden["state"], on_change="raise")
        assert released_keys(going.state_dict()) == golden["state"] and take(going, 30) == golden["rows"]
