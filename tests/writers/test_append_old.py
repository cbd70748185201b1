"""Appends and other releases. The golden caches are never regenerated."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tokmap
from tests.chat import conversations, write_chats
from tests.support import GOLDEN, TOKENIZER, documents, encoded, rewrite_manifest, texts, write_jsonl
from tokmap import Source, TokMapDataset, TokMapError, TokMapLoader

NEW = texts(20)


@pytest.fixture(autouse=True)
def among_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(GOLDEN / "inputs", "inputs")
    write_jsonl(Path("new.jsonl"), NEW)


def copy_of(name):
    return shutil.copytree(GOLDEN / name, name)


def test_each_version_of_the_golden_grown_cache_loads_its_state_and_gives_its_batches():
    for version, then in enumerate(json.loads((GOLDEN / "v1-grown-states.json").read_text()), 1):
        dataset = TokMapDataset(tokmap.open(GOLDEN / "v1-grown", version=version), 4)
        loader = TokMapLoader(dataset, 2, shuffle=True, seed=1)
        loader.load_state_dict(then["state"])
        assert [loader.batch(loader.step + ahead)[0].tolist() for ahead in range(2)] == then["next"]
    assert documents(tokmap.open(GOLDEN / "v1-grown", since=2)) == encoded(["The end."])
    assert tokmap.build(copy_of("v1-grown"), {"stories": "inputs/[sh]*.jsonl"}, append=True).reused


def test_a_cache_of_the_first_release_grows_and_its_states_and_pickles_find_their_version():
    path = copy_of("v1-built-val-input")
    stories = ["inputs/stories.jsonl", "inputs/held.jsonl", "new.jsonl"]
    tokmap.build(path, {"stories": stories}, append=True)
    assert documents(path, source="stories") == documents(GOLDEN / path, source="stories") + encoded(NEW)

    state = json.loads((GOLDEN / "v1-states.json").read_text())["weighted windows"]["state"]
    with pytest.raises(TokMapError, match="version=1"):
        TokMapLoader(
            tokmap.Mixture(TokMapDataset(path, 4, mode="random"), {"stories": 3, "notes": 1}), 4
        ).load_state_dict(state)
    cache, _, _ = pickle.loads((GOLDEN / "v1-objects.pickle").read_bytes())
    assert (cache.version, documents(cache)) == (1, documents(GOLDEN / path, source=cache.sources[0]))


def test_an_old_budget_is_met_unless_a_note_says_that_it_fell_short():
    path = copy_of("v1-built-val")
    Path("lines.txt").write_text("\n".join(NEW))
    with pytest.raises(TokMapError, match="must be read as its earlier ones were .docs was 'lines'"):
        tokmap.build(path, {"notes": "lines.txt"}, append=True)
    notes = {"notes": Source("lines.txt", docs="lines")}
    with pytest.raises(TokMapError, match="has met its budget of 80"):
        tokmap.build(path, notes, append=True)

    def fall_short(content):
        content["build"]["recipe"] |= {"stop": "exact"}
        content["build"]["notes"] = ["notes fell short: it has 70 tokens of a budget of 80"]

    rewrite_manifest(path, fall_short)
    before = tokmap.info(path).tokens
    assert tokmap.build(path, notes, append=True).tokens == before + 10


def test_a_chat_cache_of_the_second_release_grows_under_its_own_template_and_split():
    old = shutil.copy(GOLDEN / "revision-1-inputs" / "chats.jsonl", ".")
    both = {"chats": Source([old, write_chats(Path("more.jsonl"), conversations(20))], chat=True)}
    assert "read under earlier rules" in str(tokmap.build(copy_of("v1-built-chat"), both, append=True))
    template = GOLDEN / "revision-1-inputs" / "template.jinja"
    tokmap.build("whole", both, tokenizer=TOKENIZER, chat_template=template, val=0.3)
    for split in ("train", "val"):
        assert documents("v1-built-chat", split, "chats") == documents("whole", split)


@pytest.mark.skipif(
    "TOKMAP_EARLIER" not in os.environ, reason="name a checkout of an earlier release in TOKMAP_EARLIER"
)
def test_an_earlier_release_reads_a_grown_cache_whole_and_its_append_erases_the_versions():
    path = copy_of("v1-grown")
    script = f"""import tokmap
tokmap.verify({path!r})
print([[document.tolist() for document in tokmap.open({path!r}, split)] for split in ("train", "val")])
tokmap.TokMapWriter({path!r}, {str(TOKENIZER)!r}, mode="a").add_docs(["later"])"""
    environment = os.environ | {"PYTHONPATH": os.environ["TOKMAP_EARLIER"]}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout
    assert json.loads(printed) == [documents(GOLDEN / path, split) for split in ("train", "val")]
    assert (tokmap.open(path).version, len(tokmap.open(path))) == (1, len(tokmap.open(GOLDEN / path)) + 1)
