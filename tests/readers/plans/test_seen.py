"""`seen` against a plain model: the ids in the rows that were served or skipped. No id occurs twice."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokmap
from tests.readers.plans.runs import counted, loader, released_keys, warnings_of
from tests.support import fuzz, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapSampler

pytestmark = pytest.mark.filterwarnings("ignore:After the change", "ignore:.*longer than a row")


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seen")
    sources = {"a": counted([0, 3, 0, 0, 7, 1, 4, 2] * 20 + [0], 1), "b": counted([2, 70, 0, 5] + [1] * 90, 1000)}
    whole = tokmap.open(write_ids(folder / "whole", sources, shard_tokens=60))
    other = tokmap.open(write_ids(folder / "other", counted([2, 1, 3] * 40, 2000), shard_tokens=60))
    tokmap.merge([other.path, tokmap.open(whole, source="b")], folder / "merged")
    return {
        "whole": whole,
        "b": tokmap.open(whole, source="b"),
        "view": whole.select([*range(100, 20, -1), *range(30, 40), *range(162, 250, 2)]),
        "other": other,
        "merged": tokmap.open(folder / "merged"),
    }


def touched(cache, ids):
    return [not ids.isdisjoint(document.tolist()) for document in cache]


def ids_between(data, state, last, **options):
    """The ids of all samples between two states, one sample at a time, so that none is dropped."""
    one = loader(data, state, 1, **options)
    start = one.state_dict()
    count = (last["epoch"] - start["epoch"]) * last["samples"] + last["consumed"] - start["consumed"]
    batches = [one.batch(one.step + ahead) for ahead in range(count)]
    return {int(token) for x, y in batches for token in (*x.ravel(), *y.ravel())} - {0, -100}


names = st.sampled_from(["whole", "b", "view", "other", "merged"])
CUTS = [
    {},
    {"stride": 9},
    {"mode": "random", "num_samples": 14, "seed": 3},
    {"mode": "packed"},
    {"mode": "packed", "overlong": "drop"},
    {"mode": "documents"},
    {"mode": "documents", "overlong": "truncate"},
    {"shuffle_documents": True, "seed": 1},
    {"shuffle_documents": True, "mode": "random", "num_samples": 14},
]
cuts = st.sampled_from(CUTS)
weights = st.dictionaries(names, st.sampled_from([1, 2, 5, 0.37]), min_size=1, max_size=3)
ranks = st.tuples(st.integers(1, 3), st.integers(1, 2))  # batch size and world size
steps = st.sampled_from([0, 1, 2, 5, 11, 30])


def go(data, state, geometry, steps, **options):
    """A loader on the last rank after so many more steps, and the ids that any rank has had or skipped in them."""
    batch_size, world_size = geometry
    going = loader(data, state, batch_size, rank=world_size - 1, world_size=world_size, **options)
    first = going.state_dict()
    going.seek(going.step + steps)
    return going, ids_between(data, first, going.state_dict(), **options)


@pytest.mark.slow
@pytest.mark.parametrize("cut", CUTS, ids=str)
@fuzz(3)
@given(names, ranks, st.sampled_from([5, 0, 1, 2, 11, 30]), st.booleans())  # the first of each is always tried
def test_a_dataset_in_every_mode(caches, cut, name, geometry, steps, shuffle):
    going, ids = go(TokMapDataset(caches[name], 4, **cut), None, geometry, steps, shuffle=shuffle)
    assert going.seen().dtype == bool and going.seen().tolist() == touched(caches[name], ids)
    for source in caches[name].sources:
        assert going.seen(source).tolist() == touched(tokmap.open(caches[name], source=source), ids)


@pytest.mark.slow
@fuzz(12)
@given(
    st.lists(cuts, min_size=5, max_size=5), st.lists(st.tuples(weights, ranks, steps), min_size=1, max_size=3), names
)
def test_a_mixture_across_changes_of_weights(caches, some_cuts, legs, first):
    parts = {name: TokMapDataset(caches[name], 4, **cut) for name, cut in zip(caches, some_cuts, strict=True)}
    going, ids = go(parts[first], None, (2, 1), 3 * (len(legs) % 2))
    for shares, geometry, count in legs:
        data = Mixture(parts, dict.fromkeys(parts, 0) | shares, num_samples=20)
        going, more = go(data, going.state_dict(), geometry, count)
        ids |= more
        assert {name: going.seen(name).tolist() for name in caches} == {n: touched(c, ids) for n, c in caches.items()}


stage_cuts = st.sampled_from([(2, "blocks"), (4, "blocks"), (8, "blocks"), (6, "packed"), (5, "documents")])
plans = st.lists(st.tuples(weights, stage_cuts, st.integers(6, 25)), min_size=3, max_size=3)


@pytest.mark.slow
@fuzz(15, long=500)
@given(st.lists(st.tuples(plans, ranks, steps), min_size=1, max_size=3), st.booleans(), st.none() | cuts)
def test_a_curriculum_through_stages_epochs_and_changes(caches, legs, shuffle_documents, mixed_first):
    state, ids, is_exact = None, set(), True
    if mixed_first is not None:
        parts = {name: TokMapDataset(caches[name], 4, **mixed_first) for name in ("view", "other")}
        going, ids = go(Mixture(parts), None, (1, 1), 5)
        state = going.state_dict()
    for plan, geometry, count in legs:
        stages = [Stage(shares, length, tokens=length * size, mode=mode) for shares, (length, mode), size in plan]
        data = Curriculum(caches, stages, extent=8, shuffle_documents=shuffle_documents)
        is_exact &= not (state and state["epoch"])  # a state keeps no record of a curriculum's earlier epochs
        going, more = go(data, state, geometry, count)
        state, ids = going.state_dict(), ids | more
        restarted = loader(data, state, on_change="raise", batch_size=1)
        for name, cache in caches.items():
            seen, said = warnings_of(restarted.seen, name)
            assert seen.all() and not is_exact if said else seen.tolist() == touched(cache, ids)


def test_shuffled_nested_and_single_stage_plans(caches):
    inner = Mixture(TokMapDataset(caches["whole"], 4), {"a": 1, "b": 0}, num_samples=7)
    nested = Mixture({"inner": inner, "other": TokMapDataset(caches["other"], 4)}, {"inner": 2, "other": 1})
    staged = Curriculum(caches, [Stage("other", 4, tokens=40), Stage({"view": 1, "whole": 1}, 4, tokens=60)])
    for data, name, cache, options in (
        (inner, None, "whole", {}),
        (inner, "b", "b", {}),
        (nested, "inner", "whole", {}),
        (nested, "inner", "whole", {"shuffle": True}),
        (nested, "b", "b", {}),
        (staged, "whole", "whole", {"shuffle": True}),
        (staged[1], "view", "view", {}),
    ):
        going, ids = go(data, None, (2, 1), 17, **options)
        assert going.seen(name).tolist() == touched(caches[cache], ids)
    with pytest.raises(TokMapError, match="Name the source. Choose from: inner, other, a, b"):
        loader(nested).seen()
    with pytest.raises(TokMapError, match="no source 'c'"):
        loader(staged).seen("c")


def test_a_source_that_has_left_the_plan_is_traced_if_its_data_can_be_found(caches):
    def after(old):
        going, ids = go(Mixture({"old": TokMapDataset(caches[old], 4, mode="packed")}), None, (2, 1), 6)
        new = Mixture({name: TokMapDataset(caches[name], 4) for name in ("b", "other")})
        return loader(new, going.state_dict()), ids

    going, ids = after("whole")
    assert going.seen("b").tolist() == touched(caches["b"], ids) and going.seen("b").any()
    going, _ = after("view")
    with pytest.warns(UserWarning, match="order in which old was read"):
        assert going.seen("b").all()
    assert not going.seen("other").any()


def test_documents_that_came_through_a_written_out_view_cannot_be_counted_and_it_says_so(caches, tmp_path):
    both = {"written": tokmap.merge([caches["view"]], tmp_path / "written").path, "whole": caches["whole"]}
    going = loader(Curriculum(both | {"other": caches["other"]}, [Stage("written", 4)]))
    going.seek(5)
    with pytest.warns(UserWarning, match="seen cannot count those"):
        going.seen("whole")
    assert warnings_of(going.seen, "written")[1] == warnings_of(going.seen, "other")[1] == []


def test_an_earlier_version_of_a_cache_that_has_grown_is_traced(tmp_path):
    going, ids = go(Mixture({"old": TokMapDataset(write_ids(tmp_path, counted([3] * 50, 1)), 4)}), None, (2, 1), 6)
    grown = tokmap.open(write_ids(tmp_path, counted([3] * 50, 500), mode="a"))
    assert loader(Mixture({"all": TokMapDataset(grown, 4)}), going.state_dict()).seen().tolist() == touched(grown, ids)
    added = Mixture({"new": TokMapDataset(tokmap.open(tmp_path, since=1), 4)})
    assert warnings_of(loader, added, released_keys(going.state_dict()))[1] == []


def test_where_the_order_is_lost_all_count_as_seen_with_a_warning(caches):
    def mixture(**options):
        return Mixture({"b": TokMapDataset(caches["b"], 4, **options)})

    def curriculum(tokens):
        return Curriculum(caches, [Stage("b", 4, tokens=tokens)])

    first = Stage("other", 4, tokens=32)
    in_second_epoch = loader(Curriculum(caches, [first, Stage("b", 4, tokens=32)])).state_dict(step=5)
    rewritten = loader(Curriculum(caches, [first, first]), in_second_epoch)
    changed = loader(curriculum(400), loader(curriculum(200)).state_dict(step=2))
    for going in (
        loader(mixture(shuffle_documents=True), loader(mixture()).state_dict(step=2)),
        loader(curriculum(400), released_keys(changed.state_dict())),
        loader(rewritten.dataset, rewritten.state_dict()),
    ):
        with pytest.warns(UserWarning, match="every document counts as seen"):
            assert going.seen("b").tolist() == [True] * len(caches["b"])


@pytest.mark.parametrize("cut", [{}, {"mode": "random"}, {"shuffle_documents": True}])
def test_it_stops_looking_once_nothing_more_can_be_seen(caches, cut):
    going = loader(TokMapDataset(caches["whole"], 1, **cut))
    going.seek(10**12)
    assert going.seen().tolist() == [len(document) > 0 for document in caches["whole"]]


def test_the_sampler_counts_what_was_delivered(caches):
    dataset = TokMapDataset(caches["whole"], 4, output="tokens")
    sampler = TokMapSampler(dataset, 5)
    ids = set(next(iter(DataLoader(dataset, batch_sampler=sampler))).ravel().tolist())
    assert sampler.seen().tolist() == touched(caches["whole"], ids)


@pytest.mark.parametrize("kind", ["mixture", "curriculum"])
def test_a_cooldown_on_the_unseen_documents_repeats_nothing_and_gets_no_warning(caches, kind):
    going, ids = go(Mixture({"web": TokMapDataset(caches["whole"], 4)}), None, (2, 1), 20)
    unseen = ~going.seen("web")

    def cooldown(chosen):
        view = caches["whole"].select(chosen)
        if kind == "mixture":
            return Mixture({"fresh": TokMapDataset(view, 4)})
        return Curriculum({"fresh": view}, [Stage("fresh", 4, tokens=1), Stage("fresh", 4, tokens=120)])

    assert warnings_of(loader, cooldown(unseen), going.state_dict())[1] == []
    assert ids.isdisjoint(go(cooldown(unseen), going.state_dict(), (2, 1), 15)[1])
    both = {"web": caches["whole"], "fresh": caches["whole"].select(unseen)}  # web will serve those documents too
    if kind == "mixture":
        data = Mixture({name: TokMapDataset(cache, 4) for name, cache in both.items()})
    else:
        data = Curriculum(both, [Stage("web", 4, tokens=1), Stage({"web": 1, "fresh": 1}, 4, tokens=120)])
    assert "shares tokens with web" in warnings_of(loader, data, going.state_dict())[1][0]
    unseen[unseen.argmin()] = True
    assert "may repeat" in warnings_of(loader, cooldown(unseen), going.state_dict())[1][0]
