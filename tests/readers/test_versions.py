"""Opening a cache that has grown, at any of its versions."""

import pickle

import pytest

import tokmap
from tests.support import documents, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader
from tokmap.readers.cache import view_of
from tokmap.readers.versions import earlier_fingerprints
from tokmap.readers.view import reopen

COMMITS = [{"a": [[1, 2], [3]], "b": [[4]]}, {"b": [[5], [6, 7]], "c": [[8]]}, {"a": [[9, 10]]}]


def grow(path, commits=COMMITS):
    for commit in commits:
        write_ids(path, commit, mode="a")
    return path


def test_each_version_is_the_cache_as_it_was(tmp_path):
    then = [tokmap.open(grow(tmp_path, [commit])) for commit in COMMITS]
    assert [cache.version for cache in then] == [1, 2, 3]
    assert documents(then[1]) == [[1, 2], [3], [4], [5], [6, 7], [8]]
    for cache in then:
        for given in (tmp_path, then[-1]):
            again = tokmap.open(given, version=cache.version)
            assert (documents(again), again.sources, again.version) == (documents(cache), cache.sources, cache.version)
            assert view_of(again).fingerprint == view_of(cache).fingerprint


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"since": 1}, [[9, 10], [5], [6, 7], [8]]),
        ({"since": 1, "version": 2}, [[5], [6, 7], [8]]),
        ({"since": 1, "source": "b", "where": "_tokens > 1"}, [[6, 7]]),
        ({"since": 0, "version": 1}, [[1, 2], [3], [4]]),
        ({"since": 3}, []),
    ],
)
def test_since_gives_what_later_versions_added(tmp_path, options, expected):
    assert documents(tokmap.open(grow(tmp_path), **options)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": 4}, "no version 4; it is at version 3"),
        ({"version": 0}, "version must be a whole number"),
        ({"version": "1"}, "version must be a whole number"),
        ({"version": 2, "since": 3}, "since can be that at most"),
        ({"since": -1}, "since must be a whole number"),
        ({"version": 1, "source": "c"}, "no source 'c'"),
    ],
)
def test_a_version_that_the_cache_lacks_is_refused(tmp_path, options, message):
    with pytest.raises(TokMapError, match=message):
        tokmap.open(grow(tmp_path), **options)


def test_a_view_cannot_be_moved_to_another_version(tmp_path):
    with pytest.raises(TokMapError, match="a view keeps its documents"):
        tokmap.open(tokmap.open(grow(tmp_path)).select([0]), version=1)


def test_an_open_cache_does_not_deny_a_version_that_came_after_it(tmp_path):
    cache = tokmap.open(grow(tmp_path), version=1)
    with pytest.raises(TokMapError, match="is open at version 1. For a later one, give its path"):
        tokmap.open(cache, version=2)


def test_pickles_keep_to_their_version_and_those_without_one_find_it(tmp_path):
    cache = tokmap.open(grow(tmp_path, COMMITS[:2]))
    views = [cache, cache.select([0, 3, 5]), tokmap.open(cache, source="a"), tokmap.open(tmp_path, since=1)]
    pickles = [*map(pickle.dumps, views)]
    grow(tmp_path, COMMITS[2:])
    for view, data in zip(views, pickles, strict=True):
        for again in (pickle.loads(data), tokmap.open(view, read="ranges")):
            assert (documents(again), again.version) == (documents(view), 2)
        assert documents(tokmap.TokMap(reopen(*view_of(view).reference()[:6]))) == documents(view)


def test_what_a_condition_chose_at_earlier_versions_is_known_from_its_view(tmp_path):
    view = view_of(tokmap.open(grow(tmp_path), where="_tokens == 1"))
    then = [view_of(tokmap.open(tmp_path, version=version, where="_tokens == 1")) for version in (1, 2)]
    assert [fingerprint for _, fingerprint in earlier_fingerprints(view)] == [one.fingerprint for one in then]


def plans_over(cache):
    dataset = TokMapDataset(cache, 2)
    return [
        dataset,
        Mixture({"web": dataset}, {"web": 1}, num_samples=8),
        Curriculum({"web": cache}, [Stage("web", 2)]),
    ]


@pytest.mark.parametrize("on_change", ["raise", "continue"])
@pytest.mark.parametrize(
    "choose",
    [lambda cache: cache, lambda cache: cache.select("_tokens > 3"), lambda cache: cache.sample(0.5)],
    ids=["whole", "condition", "sample"],
)
def test_a_state_of_an_earlier_version_is_refused_with_the_version_that_it_needs(tmp_path, choose, on_change):
    def commit(start):
        write_ids(tmp_path, [list(range(start + at, start + at + at % 7 + 1)) for at in range(40)], mode="a")

    commit(0), commit(100)
    loaders = [TokMapLoader(plan, 2) for plan in plans_over(choose(tokmap.open(tmp_path)))]
    commit(200)
    grown, pinned = (plans_over(choose(tokmap.open(tmp_path, version=version))) for version in (None, 2))
    for loader, later, same in zip(loaders, grown, pinned, strict=True):
        loader.seek(2)
        with pytest.raises(TokMapError, match="has grown since this state was saved. Open it with version=2.$"):
            TokMapLoader(later, 2, on_change=on_change).load_state_dict(loader.state_dict())
        resumed = TokMapLoader(same, 2)
        resumed.load_state_dict(loader.state_dict())
        assert next(iter(resumed))[0].tolist() == loader.batch(2)[0].tolist()


def test_a_state_that_no_version_would_accept_names_none(tmp_path):
    state = TokMapLoader(TokMapDataset(write_ids(tmp_path / "other", [[1, 2, 3, 4]]), 1), 1).state_dict()
    with pytest.raises(TokMapError, match="^This state belongs to another sample order"):
        TokMapLoader(TokMapDataset(grow(tmp_path / "grown"), 1), 1).load_state_dict(state)


def test_a_view_of_only_later_documents_is_not_sent_back_to_a_version_that_lacks_them(tmp_path):
    write_ids(tmp_path, [range(40)])
    loader = TokMapLoader(Curriculum({"old": tmp_path}, [Stage("old", 2)]), 2)
    loader.seek(2)
    write_ids(tmp_path, [range(100, 140)], mode="a")
    plan = Curriculum({"new": tokmap.open(tmp_path, since=1)}, [Stage("new", 2)])
    with pytest.raises(TokMapError, match='pass on_change="continue"'):
        TokMapLoader(plan, 2).load_state_dict(loader.state_dict())


def test_a_curriculum_in_toml_takes_both_keys(tmp_path):
    grow(tmp_path / "web")
    caches = 'old = { path = "web", version = 1 }\nnew = { path = "web", version = 2, since = 1 }'
    stage = "main = { old = 1, new = 1 }\nseq_len = 1\ntokens = 4"
    (tmp_path / "plan.toml").write_text(f"[caches]\n{caches}\n[[stages]]\n{stage}\n")
    curriculum = Curriculum.from_toml(tmp_path / "plan.toml")
    assert [documents(cache) for cache in curriculum.caches.values()] == [[[1, 2], [3], [4]], [[5], [6, 7], [8]]]
