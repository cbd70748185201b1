"""Builds, loader states and pickles that a released version wrote. They are never regenerated."""

import json
import pickle
import shutil

import pytest

import tokmap
from tests.readers.plans.runs import released_keys
from tests.support import GOLDEN, TOKENIZER, manifest, snapshot
from tokmap import Curriculum, Mixture, Source, Stage, TokMapDataset, TokMapLoader

VALIDATIONS = {
    "val": {"val": 0.25, "seed": 1},
    "val-tokens": {"val_tokens": 100},
    "val-tail": {"val_tail": 0.2},
    "val-input": {},
}
STATES = json.loads((GOLDEN / "v1-states.json").read_text())
CACHE = GOLDEN / "v1-built-val-input"


@pytest.fixture(autouse=True)
def among_the_goldens(monkeypatch):
    monkeypatch.chdir(GOLDEN)


def build(path, name):
    held_out = [Source("inputs/held.jsonl", split="val")] if name == "val-input" else []
    sources = {
        "stories": [Source("inputs/stories.jsonl"), *held_out],
        "notes": Source("inputs/notes.txt", docs="lines", max_tokens=80),
    }
    return tokmap.build(path, sources, tokenizer=TOKENIZER, shard_tokens=256, **VALIDATIONS[name])


@pytest.mark.parametrize("name", VALIDATIONS)
def test_a_build_still_gives_the_same_bytes(tmp_path, name):
    build(tmp_path, name)
    golden = GOLDEN / f"v1-built-{name}"
    files = {name: data for name, data in snapshot(tmp_path).items() if not name.endswith(".columns.parquet")}
    assert files | {"tokmap.json": None} == snapshot(golden) | {"tokmap.json": None}
    made = manifest(tmp_path)
    assert all(shard.pop("columns") for stream in made["streams"] for shard in stream["shards"])
    expected = manifest(golden)
    expected["build"]["recipe"]["reading_rules"] = 2
    assert made | {"checksum": None} == expected | {"checksum": None}


@pytest.mark.parametrize("name", VALIDATIONS)
def test_a_finished_build_is_still_up_to_date(tmp_path, name):
    copy = shutil.copytree(GOLDEN / f"v1-built-{name}", tmp_path / "cache")
    assert build(copy, name).reused
    assert snapshot(copy) == snapshot(GOLDEN / f"v1-built-{name}")


def windows():
    return TokMapDataset(CACHE, 4, mode="random", num_samples=12, seed=5)


def mixture():
    stories, notes = TokMapDataset(CACHE, 4, source="stories"), TokMapDataset(CACHE, 4, source="notes", mode="packed")
    return Mixture({"stories": stories, "notes": notes}, {"stories": 2, "notes": 1}, num_samples=26, seed=3)


def curriculum(second=None):
    second = second or Stage("stories", 4, tokens=120, replay=["notes"], replay_ratio=0.3, batch_size=3)
    caches = {name: tokmap.open(CACHE, source=name) for name in ("stories", "notes")}
    return Curriculum(caches, [Stage("notes", 2, tokens=36), second], seed=4)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("mixture", mixture),
        ("curriculum", curriculum),
        ("weighted windows", lambda: Mixture(windows(), {"stories": 3, "notes": 1})),
    ],
)
def test_a_saved_state_goes_on_with_the_same_batches_and_is_still_what_is_saved(name, make):
    resumed, unbroken = TokMapLoader(make(), 4), TokMapLoader(make(), 4)
    resumed.load_state_dict(STATES[name]["state"])
    assert [resumed.batch(resumed.step + ahead)[0].tolist() for ahead in range(8)] == STATES[name]["next"]
    unbroken.seek(5)
    assert json.dumps(released_keys(unbroken.state_dict())) == json.dumps(STATES[name]["state"])


def test_a_pickled_cache_source_and_stage_still_load():
    cache, source, stage = pickle.loads((GOLDEN / "v1-objects.pickle").read_bytes())
    assert cache.text(1) == (GOLDEN / "inputs" / "notes.txt").read_text().splitlines()[1]
    assert source == Source("inputs/stories.jsonl", where="score >= 3", fallback=Source("inputs/held.jsonl"))
    assert repr(stage) == "<Stage stories: seq_len 4, stories 70%, notes 30%>"
    assert curriculum(stage).plan(3) == curriculum().plan(3)
