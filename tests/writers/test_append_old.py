"""Appends and other releases. The golden caches are never regenerated."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tokmap
from tests.chat import conversations, write_chats
from tests.inputs.packing import flipped
from tests.support import (
    GOLDEN,
    ROOT,
    TOKENIZER,
    column,
    documents,
    encoded,
    flat,
    manifest,
    rewrite_manifest,
    texts,
    write_jsonl,
)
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


def test_the_versions_of_the_golden_grown_cache_can_be_read_by_the_specification_alone():
    folder = GOLDEN / "v1-grown"
    for version, split in product((1, 2, 3), ("train", "val")):
        streams = [one for one in manifest(folder)["streams"] if one.get("added_in", 1) <= version]
        streams = [one for one in streams if one["split"] == split]
        shards = [shard for one in streams for shard in one["shards"] if shard.get("added_in", 1) <= version]
        ids = [np.fromfile(folder / one["name"], "<u2", one["tokens"], offset=4096).tolist() for one in shards]
        cache = tokmap.open(folder, split, version=version)
        assert (flat(documents(cache, split)), cache.sources) == (flat(ids), tuple(one["source"] for one in streams))


def test_the_same_three_writes_still_give_the_golden_grown_cache():
    tokmap.build("out", {"stories": "inputs/stories.jsonl"}, tokenizer=TOKENIZER, val=0.25, seed=1)
    more = {"stories": "inputs/held.jsonl", "notes": Source("inputs/notes.txt", docs="lines")}
    tokmap.build("out", more, append=True)
    tokmap.TokMapWriter("out", TOKENIZER, mode="a").add_docs(["The end."], source="stories")

    made, golden = manifest("out"), manifest(GOLDEN / "v1-grown")
    for content in (made, golden):  # the bytes of a Parquet file name the release of pyarrow that wrote it
        del content["checksum"]
        for shard in (shard for stream in content["streams"] for shard in stream["shards"]):
            shard.pop("columns", None)
    assert made == golden


@pytest.mark.parametrize("suffix", [".tokmap", ".inputs.json", ".columns.parquet"])
def test_verify_covers_what_an_append_wrote(suffix):
    path = Path(copy_of("v1-grown"))
    before = set(path.iterdir())
    tokmap.build(path, {"stories": "new.jsonl"}, append=True)
    file = min(file for file in set(path.iterdir()) - before if file.name.endswith(suffix))
    file.write_bytes(flipped(file.read_bytes(), file.stat().st_size - 1))
    with pytest.raises(TokMapError, match=file.name):
        tokmap.verify(path)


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


@pytest.fixture(params=["cee84a8", "f31c54b"])
def released(request, tmp_path):
    """A function that runs a script under a real earlier release, taken from git, and gives its output."""
    command = ["git", "-C", ROOT, "archive", "--format=zip", request.param, "tokmap"]
    archive = shutil.which("git") and subprocess.run(command, capture_output=True).stdout
    if not archive:
        pytest.skip("needs the repository's history")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / "release")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "release")}

    def run(script):
        opening = f"import tokmap\nassert not hasattr(tokmap, 'add_columns')\nTOKENIZER = {str(TOKENIZER)!r}\n"
        command = [sys.executable, "-W", "ignore", "-c", opening + script]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout

    return run


@pytest.mark.slow
def test_a_real_release_reads_its_cache_whole_once_it_has_grown_and_its_own_append_erases_the_versions(released):
    released("tokmap.build('out', 'inputs/stories.jsonl', tokenizer=TOKENIZER, val=0.3, max_tokens=700)")
    first = documents("out")
    tokmap.add_columns("out", {"score": range(len(first))})
    files = ["inputs/stories.jsonl", "new.jsonl"]
    tokmap.build("out", files, append=True)
    tokmap.build("whole", files, tokenizer=TOKENIZER, val=0.3, max_tokens=700)
    expected = [documents("whole", split) for split in ("train", "val")]
    assert [documents("out", split) for split in ("train", "val")] == expected
    assert documents(tokmap.open("out", version=1)) == first != expected[0]
    assert column("out", "score") == [*range(len(first)), *[None] * (len(expected[0]) - len(first))]

    printed = released(
        "print([[document.tolist() for document in tokmap.open('out', split)] for split in ('train', 'val')])\n"
        "tokmap.TokMapWriter('out', TOKENIZER, mode='a').add_docs(['later'])"
    )
    assert json.loads(printed) == expected
    assert (tokmap.open("out").version, documents("out")) == (1, expected[0] + encoded(["later"]))
