"""Warnings of repeats after a change of course. No id occurs twice, so a repeat is plain to see."""

import shutil
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tokmap
from tests.readers.plans.runs import loader, released_keys, take, warnings_of
from tests.support import flat, fuzz, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError
from tokmap.readers.cache import view_of
from tokmap.readers.plans import sharing
from tokmap.readers.plans.shards import shared_tokens


def numbered(first, documents=60):
    return np.arange(first, first + 5 * documents).reshape(-1, 5)


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    whole = tokmap.open(write_ids(folder / "whole", {"books": numbered(0), "web": numbered(1000)}, shard_tokens=100))
    other = tokmap.open(write_ids(folder / "other", {"web": numbered(2000)}, shard_tokens=100))
    grown = write_ids(shutil.copytree(folder / "other", folder / "grown"), {"web": numbered(3000)}, mode="a")
    tokmap.merge([other.path, tokmap.open(whole, source="web")], folder / "merged")
    return {
        "whole": whole,
        "books": tokmap.open(whole, source="books"),
        "web": tokmap.open(whole, source="web"),
        "even": whole.select(range(0, 120, 2)),
        "odd": whole.select(range(1, 120, 2)),
        "twice": whole.select([*range(70, 90), *range(80, 100)]),
        "other": other,
        "grown": tokmap.open(grown),
        "added": tokmap.open(grown).select(range(60, 120)),
        "merged": tokmap.open(folder / "merged"),
    }


def ids(cache):
    return set(cache.tokens().tolist())


def mixture(**caches):
    parts = {name: one if isinstance(one, Mixture) else TokMapDataset(one, 4) for name, one in caches.items()}
    return Mixture(parts, num_samples=1000)


def curriculum(*stages, **caches):
    return Curriculum(caches, stages or [Stage(dict.fromkeys(caches, 1), 4, tokens=4000)])


def repeats_told(old, new, edit=dict):
    _, said = warnings_of(loader, new, edit(loader(old).state_dict(step=5)))
    return [text for text in said if "repeat" in text]


def test_shared_tokens_are_counted_from_shards_and_documents(caches):
    for one, other in product(caches.values(), repeat=2):
        assert shared_tokens(view_of(one), view_of(other)) == len(ids(one) & ids(other))


KINDS = {
    "mixture": mixture,
    "nested": lambda **caches: mixture(**{f"inner {min(caches)}": mixture(**caches)}),
    "curriculum": curriculum,
    "dataset": lambda **caches: TokMapDataset(*caches.values(), 4),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (one, other)
        for one, other in product(KINDS, repeat=2)
        if other == "curriculum" or (one != "curriculum" and other != "dataset")
    ],
)
def test_a_new_source_is_warned_of_if_it_shares_tokens_with_an_old_one_and_not_otherwise(caches, before, after):
    # The state has only the shards of a view that has left the plan, so these cannot be ruled out.
    unknown = {("even", "odd"), ("odd", "even"), ("added", "other"), ("added", "merged")}
    for old, new in product(caches, repeat=2):
        if old != new:
            told = repeats_told(KINDS[before](old=caches[old]), KINDS[after](new=caches[new]))
            is_possible = bool(ids(caches[old]) & ids(caches[new])) or (old, new) in unknown | {("twice", "books")}
            assert bool(told) == is_possible, (old, new, told)


@pytest.mark.parametrize("kind", [mixture, curriculum])
def test_a_view_that_is_still_in_the_plan_is_compared_by_its_documents(caches, kind):
    assert not repeats_told(kind(a=caches["even"]), kind(a=caches["even"], b=caches["odd"]))
    (told,) = repeats_told(kind(a=caches["even"]), kind(a=caches["even"], b=caches["web"]))
    assert "b starts a fresh pass, and shares tokens with a" in told


@pytest.mark.parametrize("kind", [mixture, curriculum])
def test_sources_that_overlapped_all_along_are_not_warned_of_at_each_change(caches, kind):
    both = {"a": caches["whole"], "b": caches["even"]}
    assert not repeats_told(kind(**both), kind(**both, c=caches["other"]))


@pytest.mark.parametrize("kind", [mixture, curriculum])
def test_the_shards_of_a_source_that_has_left_are_remembered_through_later_changes(caches, kind):
    going = loader(kind(old=caches["even"]))
    for new in (kind(b=caches["other"]), kind(b=caches["other"], c=caches["added"])):
        going, said = warnings_of(loader, new, going.state_dict(step=going.step + 3))
        assert not said
    (said,) = warnings_of(loader, kind(d=caches["books"]), going.state_dict())[1]
    assert "d may repeat what came from old" in said


@pytest.mark.parametrize("kind", [mixture, curriculum])
def test_a_view_that_merge_wrote_out_is_warned_of_beside_its_origin_and_nothing_else(caches, tmp_path, kind):
    written = tokmap.open(tokmap.merge([caches["even"]], tmp_path / "written").path)
    again = tokmap.open(tokmap.merge([written.path], tmp_path / "again").path, source="web")
    books = tokmap.open(written, source="books")
    for one, other in (
        (written, caches["whole"]),
        (written, caches["other"]),
        (again, caches["twice"]),
        (again, caches["books"]),
        (again, books),
    ):
        is_shared = bool(ids(one) & ids(other))
        assert bool(repeats_told(kind(a=one), kind(b=other))) == is_shared
        assert bool(repeats_told(kind(a=other), kind(b=one))) == is_shared
        assert any("may share tokens" in note for note in kind(a=one, b=other).plan().stages[0].notes) == is_shared


def test_many_views_of_one_cache_are_not_compared_pair_by_pair(caches, monkeypatch):
    compared = []
    monkeypatch.setattr(sharing, "shared_tokens", lambda *pair: compared.append(pair) or shared_tokens(*pair))
    views = {f"v{first}": caches["whole"].select(range(first, 120, 30)) for first in range(30)}
    state = loader(mixture(**views)).state_dict(step=15)
    _, (told,) = warnings_of(loader, curriculum(**views, new=caches["whole"].select([3, 34])), state)
    assert "new starts a fresh pass, and shares tokens with v3, v4, so" in told and len(compared) <= len(views)
    packed = curriculum(Stage("v3", 4, tokens=1), Stage("v3", 5, tokens=100, mode="packed"), **views)
    (told,) = repeats_told(curriculum(Stage("v3", 4, tokens=4000), **views), packed)  # a view does overlap itself
    assert "v3 starts a fresh pass, and is cut in another way" in told


def test_an_earlier_releases_state_is_warned_of_unless_its_data_can_be_found(caches):
    assert repeats_told(mixture(a=caches["even"]), mixture(b=caches["whole"]), released_keys)
    assert repeats_told(mixture(a=caches["other"]), mixture(b=caches["whole"]), released_keys)
    assert not repeats_told(mixture(a=caches["books"]), mixture(b=caches["web"]), released_keys)


@pytest.mark.filterwarnings("ignore:.*longer than a row")
def test_a_stage_that_is_cut_in_another_way_is_warned_of_if_and_only_if_it_repeats(caches):
    cuts = [{}, {"mode": "packed"}, {"mode": "documents"}, {"mode": "packed", "overlong": "truncate"}]
    for old, new in product(cuts, repeat=2):
        first, second = (curriculum(Stage("a", 3, tokens=336, **cut), a=caches["whole"]) for cut in (old, new))
        before = loader(first)
        rows = take(before, 20)
        after, said = warnings_of(loader, second, before.state_dict())
        assert any("may repeat" in text for text in said) == bool({*flat(rows)} & {*flat(take(after))}) == (old != new)


any_plan = st.tuples(
    st.sampled_from(["whole", "whole", "web", "even", "merged"]),
    st.sampled_from(["a", "b"]),  # its name
    st.sampled_from([{}, {}, {"mode": "packed"}, {"mode": "documents"}]),
    st.booleans(),  # shuffle_documents
    st.sampled_from(["mixture", "nested", "sources", 4, 8, 12]),  # or a curriculum's seq_len
)


@fuzz(40)
@example([("web", "a", {}, False, 8), ("web", "a", {"mode": "packed"}, False, 8)] * 2)  # cut in another way
@given(st.lists(any_plan, min_size=2, max_size=4))
@pytest.mark.filterwarnings("ignore:.*longer than a row")
def test_no_sequence_of_plans_repeats_a_token_early_without_a_warning(caches, plans):
    state, served, is_warned = None, set(), False
    plans = sorted(plans, key=lambda plan: isinstance(plan[-1], int))  # only a curriculum can follow a curriculum
    for cache, name, cut, is_shuffled, kind in plans:
        data = TokMapDataset(caches[cache], 8, shuffle_documents=is_shuffled, **cut)
        if isinstance(kind, int):
            stages = [Stage(name, kind, tokens=2400, **cut)]
            data = Curriculum({name: caches[cache]}, stages, shuffle_documents=is_shuffled)
        else:
            parts = {"mixture": {name: data}, "nested": {name: Mixture(data)}, "sources": data}
            data = Mixture(parts[kind], num_samples=1000)
        try:
            going, said = warnings_of(loader, data, state, 2)
        except TokMapError as error:  # a refusal repeats nothing
            assert "a name of its own" in str(error)
            continue
        is_warned |= any("may repeat" in text for text in said)
        tokens = set(flat(take(going, 2)))  # too few to use up a pass
        assert is_warned or tokens.isdisjoint(served)
        state, served = going.state_dict(), served | tokens


def test_a_fresh_pass_is_warned_of_when_an_edit_brings_it_in_and_not_again(caches):
    def plan(tokens, **later):
        return curriculum(Stage("a", 4, tokens=tokens), Stage("a", 4, tokens=80, **later), a=caches["whole"])

    (told,) = repeats_told(plan(400), plan(400, mode="packed"))
    assert "in stage 1, a starts a fresh pass" in told
    assert not repeats_told(plan(400, mode="packed"), plan(200, mode="packed"))
