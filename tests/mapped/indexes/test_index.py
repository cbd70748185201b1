"""Stored indexes give what those in memory give, and are found again by all that they depend on."""

import pickle
import shutil

import numpy as np
import pytest

import tokmap
from tests.mapped.indexes.cases import ROWS, VIEWS, golden, made, outcome, stored
from tests.support import GOLDEN, run, write_ids
from tokmap import Mixture, TokMapDataset, TokMapError, TokMapLoader
from tokmap.mapped.indexes import index, writer
from tokmap.mapped.reader import TokenReader
from tokmap.readers.choosing import selection

pytestmark = pytest.mark.filterwarnings("ignore:.*(has a loss mask|longer than a row)", "error:.*computed in memory")


@pytest.mark.parametrize(
    "name", [name if name in ("where", "chain") else pytest.param(name, marks=pytest.mark.slow) for name in VIEWS]
)
def test_orders_fingerprints_and_states_are_as_released_in_memory_and_stored(
    scored, indexes, name, monkeypatch, capsys
):
    def outcomes():
        view = VIEWS[name](tokmap.open(scored))
        assert {rows: outcome(view, **ROWS[rows]) for rows in ROWS} == {rows: golden(name, rows) for rows in ROWS}
        return outcome(view, 24, mode="documents", overlong="split"), outcome(view, 9, shuffle_documents=True)

    with monkeypatch.context() as patch:
        patch.setattr(index, "IN_MEMORY", 10**6)
        patch.setattr(index, "AT_ONCE", 10**6)
        in_memory = outcomes()
    assert not indexes.exists()
    monkeypatch.setattr(selection, "_MARKED_AT_ONCE", 501)
    assert outcomes() == in_memory and made(capsys) == len(stored(indexes)) >= 5
    assert outcomes() == in_memory and not made(capsys)


def test_a_mixture_of_a_stored_views_sources_locates_and_evaluates_as_in_memory(scored, indexes, monkeypatch):
    def results():
        dataset = TokMapDataset(tokmap.open(scored, where="score > 0"), 24, mode="packed", overlong="split")
        loader, scoring = TokMapLoader(Mixture(dataset), 8), TokMapLoader(dataset, 500, evaluate=True)
        return loader.state_dict(), loader.batch(9)[1].tolist(), loader.locate(9), [y.tolist() for _, y in scoring]

    from_disk = results()
    monkeypatch.setattr(index, "IN_MEMORY", 10**6)
    assert results() == from_disk and len(stored(indexes)) == 9


def test_a_masked_source_costs_the_others_no_index_and_no_scan_at_a_start(scored, indexes, monkeypatch, capsys):
    view, scanned = tokmap.open(scored, where="_source != 'c' or (_tokens > 0 and _tokens < 20)"), []
    read_mask = TokenReader.read_mask
    monkeypatch.setattr(TokenReader, "read_mask", lambda *given: scanned.append(given[1:]) or read_mask(*given))
    with pytest.warns(UserWarning, match="has a loss mask"):
        TokMapDataset(view, 24)
    masked = tokmap.open(scored, source="c", where="_tokens > 0 and _tokens < 20").num_tokens
    assert scanned == [(view.num_tokens - masked, view.num_tokens)]
    capsys.readouterr()
    TokMapDataset(view, 24, mode="packed")  # which asks whether the sources with long documents have a mask
    assert made(capsys) == 1


@pytest.mark.filterwarnings("ignore:.*may now choose other")
def test_an_index_follows_its_columns_and_the_names_of_its_sources(tmp_path, indexes):
    docs = [[number] for number in range(200)]
    first, second = (write_ids(tmp_path / name, {name: docs}) for name in ("x", "y"))
    assert [len(tokmap.open(path, where="_source == 'x'")) for path in (first, second)] == [200, 0]
    for scores, expected in ((np.arange(200) % 2, docs[1::2]), (np.arange(200) // 100, docs[100:])):
        tokmap.add_columns(first, {"score": scores}, overwrite=True)
        assert [doc.tolist() for doc in tokmap.open(first, where="score == 1")] == expected


def test_a_copy_of_a_cache_shares_its_indexes(scored, indexes, tmp_path, capsys):
    outcome(VIEWS["chain"](tokmap.open(scored)), **ROWS["split"])
    assert made(capsys) == 4
    outcome(VIEWS["chain"](tokmap.open(shutil.copytree(scored, tmp_path / "copy"), read="ranges")), **ROWS["split"])
    assert not made(capsys)


@pytest.mark.parametrize("name", ["where", "share", "tokens", "chain", "source", "bools", "numbers"])
def test_a_large_view_pickles_its_recipe_and_follows_it_only_if_its_index_is_missing(scored, indexes, name, capsys):
    view = VIEWS[name](tokmap.open(scored))
    pickled, count = pickle.dumps(view), made(capsys)
    assert (b"numpy" in pickled) == (name in ("bools", "numbers")) and len(pickled) < 3000
    assert outcome(pickle.loads(pickled), **ROWS["blocks"]) == golden(name, "blocks") and not made(capsys)
    shutil.rmtree(indexes)
    assert outcome(pickle.loads(pickled), **ROWS["blocks"]) == golden(name, "blocks") and made(capsys) == count


def test_a_pickled_dataset_maps_the_indexes_that_are_there(scored, indexes, capsys):
    dataset = TokMapDataset(VIEWS["where"](tokmap.open(scored)), 24, mode="packed", overlong="split")
    assert made(capsys) == 2
    assert pickle.loads(pickle.dumps(dataset))[500][1].tolist() == dataset[500][1].tolist() and not made(capsys)


def test_a_small_view_of_a_large_cache_pickles_its_runs(scored, indexes, capsys):
    view = tokmap.open(scored, where="_document < 40 and score == 0")
    assert made(capsys) == 1
    shutil.rmtree(indexes)
    assert [doc.tolist() for doc in pickle.loads(pickle.dumps(view))] == [doc.tolist() for doc in view]
    assert not indexes.exists()


@pytest.mark.filterwarnings("ignore:.*may now choose other")
def test_a_pickle_keeps_its_documents_while_its_index_lasts_and_is_refused_rather_than_choose_others(tmp_path, indexes):
    path = write_ids(tmp_path / "cache", [[number] for number in range(200)])
    tokmap.add_columns(path, {"score": np.arange(200) % 2})
    pickled = pickle.dumps(tokmap.open(path, where="score == 1"))
    tokmap.add_columns(path, {"other": np.arange(200)})
    shutil.rmtree(indexes)
    assert pickle.loads(pickled)[1].tolist() == [3]
    tokmap.add_columns(path, {"score": np.arange(200) // 100}, overwrite=True)
    assert pickle.loads(pickled)[1].tolist() == [3]
    write_ids(path, [[1000]] * 3, mode="a")  # a later version
    assert pickle.loads(pickled)[1].tolist() == [3]
    shutil.rmtree(indexes)
    with pytest.raises(TokMapError, match="has changed since it was opened"):
        pickle.loads(pickled)
    assert not stored(indexes)


def test_a_pickle_is_refused_once_its_cache_holds_other_tokens(tmp_path, indexes):
    pickled = pickle.dumps(tokmap.open(write_ids(tmp_path / "cache", [[1]] * 200)).sample(0.5))
    shutil.rmtree(tmp_path / "cache")
    write_ids(tmp_path / "cache", [[2]] * 200)
    with pytest.raises(TokMapError, match="has changed since it was opened"):
        pickle.loads(pickled)


def test_pickled_recipes_still_open(scored, indexes, tmp_path, monkeypatch):
    """They were written with the cache at the relative path that they name."""
    shutil.copytree(scored, tmp_path / "scored")
    monkeypatch.chdir(tmp_path)
    for name, view in pickle.loads((GOLDEN / "view-recipes.pickle").read_bytes()).items():
        assert outcome(view, **ROWS["blocks"]) == golden(name, "blocks")


@pytest.mark.slow
def test_the_plan_command_makes_the_indexes_beforehand_at_the_real_threshold(tmp_path, monkeypatch, capsys):
    from benchmarks.synthetic import many_documents

    monkeypatch.setenv("TOKMAP_CACHE_DIR", str(tmp_path / "local"))
    many_documents(tmp_path / "web", 1_500_000, distinct=1)
    toml = "caches = { web = { path = 'web', where = 'score >= 2' } }\n"
    (tmp_path / "plan.toml").write_text(toml + "stages = [{ main = 'web', seq_len = 2048, mode = 'packed' }]")
    planned = run("plan", tmp_path / "plan.toml", "--json")
    assert planned.stderr.count("tokmap: making") == planned.stderr.count(": 100%") == 2 and planned.stdout[0] == "{"
    loader = TokMapLoader(tokmap.Curriculum.from_toml(tmp_path / "plan.toml"), 4)
    assert next(iter(loader))[0].shape == (4, 2048) and not made(capsys)


def test_progress_goes_to_stderr(scored, indexes, monkeypatch, capsys):
    monkeypatch.setattr(writer, "_SECONDS_BETWEEN_LINES", 0)
    for make in (*(VIEWS[name] for name in ("where", "share", "tokens", "bools", "numbers")), None):
        make(tokmap.open(scored)) if make else TokMapDataset(scored, 24, mode="packed", overlong="split")
        out, err = capsys.readouterr()
        shares = [int(line.rpartition(": ")[2].partition("%")[0]) for line in err.splitlines()[1:]]
        assert not out and shares == sorted(shares) and shares[0] < 50 and shares[-2:] == [99, 100]
