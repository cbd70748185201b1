"""What the commit of new columns means for open caches, running loaders, builds and other writers."""

import itertools
import json
import shutil
from contextlib import suppress

import pytest
from torch.utils.data import DataLoader

import tokmap
from tests.support import (
    GOLDEN,
    TOKENIZER,
    column,
    documents,
    record,
    run,
    texts,
    write_documents,
    write_ids,
    write_jsonl,
)
from tokmap import TokMapDataset, TokMapError, TokMapLoader, TokMapSampler
from tokmap.readers.choosing import columns
from tokmap.storage.remote import ObjectStore

SCORES = [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5]
pytestmark = pytest.mark.filterwarnings("ignore:.*have changed")


@pytest.mark.slow
def test_an_open_cache_picks_up_the_columns_of_another_process(path, tmp_path):
    caches = [tokmap.open(path) for _ in range(8)]
    place = TokMapLoader(TokMapDataset(caches[0], 2), 1, shuffle=False).locate(0)[0]
    assert {cache.row(0)["url"] for cache in caches} == {"u0"}
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"url": f"u{number}", "score": number} for number in range(9)])
    result = run("add-columns", path, rows, "--on", "url", "--json")
    assert json.loads(result.stdout)["notes"] == ["score (int64) was given for 9 documents"]
    assert place.rows()[0]["score"] == 0
    assert caches[1].row(2)["score"] == 2
    assert column(caches[2], "score") == column(tokmap.merge([caches[3]], tmp_path / "merged").path, "score")
    assert len(caches[4].select("score > 4")) == 2
    assert tokmap.verify(caches[5]).ok and "score" in tokmap.info(caches[6]).columns
    assert "not exported: id, score, url" in str(tokmap.export(caches[7], tmp_path / "exported", format="parquet"))


def test_a_selection_that_a_commit_interrupts_starts_again(path, monkeypatch):
    original, changes = columns.passing, [{"id": range(6, -1, -1)}]

    def passing(*arguments):
        while changes:
            tokmap.add_columns(path, changes.pop(), overwrite=True)
        return original(*arguments)

    monkeypatch.setattr(columns, "_AT_ONCE", 2)
    monkeypatch.setattr(columns, "passing", passing)
    assert column(tokmap.open(path, where="id < 2"), "url") == ["u5", "u6"]


def test_a_cache_that_was_opened_before_an_append_gives_values_to_its_own_documents(tmp_path):
    old = tokmap.open(write_ids(tmp_path, [[1], [2]]))
    write_ids(tmp_path, [[3]], mode="a")
    tokmap.add_columns(old, {"score": [1, 2]})
    assert (column(tmp_path, "score"), tokmap.open(tmp_path).version) == ([1, 2, None], 2)
    tokmap.add_columns(tokmap.open(tmp_path, since=1), {"score": [3]})
    assert column(tmp_path, "score")[2:] + column(tokmap.open(tmp_path, version=1), "score") == [3, 1, 2]
    write_ids(tmp_path, [[4], [5]], mode="w")
    with pytest.raises(TokMapError, match="other documents than when it was opened"):
        tokmap.add_columns(old, {"score": [1, 2]})


def test_the_build_stays_up_to_date_and_a_damaged_column_file_is_found(tmp_path):
    rows, out = write_jsonl(tmp_path / "a.jsonl", texts(30)), tmp_path / "out"
    options = {"tokenizer": TOKENIZER, "val": 0.3, "workers": 1}
    tokmap.build(out, rows, **options)
    lines = {"_file": [str(rows)] * 30, "_row": range(1, 31), "line": range(30)}
    tokmap.add_columns(out, lines, on=["_file", "_row"])
    for cache in (tokmap.open(out), tokmap.open(out, "val")):
        assert [texts(30)[line] for line in column(cache, "line")] == [cache.text(at) for at in range(len(cache))]
    assert tokmap.build(out, rows, **options).reused
    for file in out.glob("*.columns.parquet"):
        file.write_bytes(file.read_bytes()[:-9] + b"damagPAR1")
    for action in (tokmap.verify, lambda cache: tokmap.add_columns(cache, lines, on=["_file", "_row"])):
        with pytest.raises(TokMapError, match="columns.parquet"):
            action(out)


def test_a_missing_cache_is_not_made_and_an_unfinished_build_is_not_discarded(path, tmp_path):
    (path / "tokmap-build.journal").touch()
    for place, message in ((path, "unfinished build"), (tmp_path / "none", "no such cache")):
        with pytest.raises(TokMapError, match=message):
            tokmap.add_columns(place, {"score": SCORES})
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("golden", sorted(file.parent.name for file in GOLDEN.glob("*/tokmap.json")))
def test_a_cache_of_an_earlier_release_takes_columns(tmp_path, golden):
    old, path = tokmap.open(GOLDEN / golden), shutil.copytree(GOLDEN / golden, tmp_path / "cache")
    tokmap.add_columns(path, {"added": range(len(old))})
    assert tokmap.open(path).columns().drop_columns("added") == old.columns()
    assert (column(path, "added"), documents(path)) == ([*range(len(old))], documents(GOLDEN / golden))
    assert tokmap.verify(path).ok


@pytest.mark.slow
def test_a_run_with_spawned_workers_goes_on_and_its_state_loads(path):
    data = TokMapDataset(tokmap.open(path, where="id != 3"), 2, output="tokens")
    expected = [batch.tolist() for batch in TokMapLoader(data, 1)]
    sampler = TokMapSampler(data, 1)
    loader, state = DataLoader(data, batch_sampler=sampler, num_workers=1, multiprocessing_context="spawn"), None
    tokmap.add_columns(path, {"id": range(10, 17)}, overwrite=True)  # before the worker opens the cache
    served = []
    for batch in loader:
        served.append(batch.tolist())
        tokmap.add_columns(path, {"step": [len(served)] * 7}, overwrite=True)
        state = state or sampler.state_dict()
    assert served == expected
    TokMapSampler(TokMapDataset(tokmap.open(path, where="id != 13"), 2, output="tokens"), 1).load_state_dict(state)


@pytest.mark.slow
def test_on_s3_the_first_of_two_writers_wins_and_an_open_cache_follows(path, bucket, s3):
    url = tokmap.merge([path], f"{bucket}/cache").path
    cache = tokmap.open(url)
    assert cache.row(6)["url"] == "u6"
    tokmap.add_columns(url, {"score": SCORES})
    assert cache.row(6)["score"] == 6.5

    def overtaken():
        yield {"late": SCORES[:5]}
        tokmap.add_columns(tokmap.open(url, "val"), {"early": [1, 2]})
        yield {"late": SCORES[5:]}

    with pytest.raises(TokMapError, match="another writer committed first"):
        tokmap.add_columns(url, overtaken())
    assert cache.columns().column_names[:4] == ["id", "url", "score", "early"]
    assert tokmap.verify(url).files + 1 == len(s3.ls(url))


@pytest.mark.slow
@pytest.mark.parametrize("got_through", [False, True], ids=["not sent", "answer lost"])
@pytest.mark.filterwarnings("ignore:The cache is complete")
def test_on_s3_a_write_that_fails_leaves_the_old_columns_or_the_new(tmp_path, bucket, s3, got_through):
    local, outcomes = write_documents(tmp_path / "local", {"a": [record([[1], [2]], x=[0, 0])]}, 9, 1), set()
    url = tokmap.merge([local], f"{bucket}/cache").path
    for nth in itertools.count(1):
        old, new, calls = column(url, "x"), [nth, -nth], []

        def failing(real, nth=nth, calls=calls):
            def call(*arguments):
                calls.append(real)
                if len(calls) < nth or (len(calls) == nth and got_through):
                    real(*arguments)
                if len(calls) >= nth:
                    raise TokMapError("The link is down.")

            return call

        with pytest.MonkeyPatch.context() as patch, suppress(TokMapError):
            for name in ("put", "commit", "remove"):
                patch.setattr(ObjectStore, name, failing(getattr(ObjectStore, name)))
            tokmap.add_columns(url, {"x": new}, overwrite=True)
        if len(calls) < nth:
            break
        outcomes.add([old, new].index(column(url, "x")))
        tokmap.add_columns(url, {"x": new}, overwrite=True)
        assert (column(url, "x"), tokmap.verify(url).files + 1) == (new, len(s3.ls(url)))
    assert outcomes == {0, 1}
