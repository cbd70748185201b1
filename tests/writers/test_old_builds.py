"""Builds that the first release wrote, from inputs that are now read by other rules."""

import shutil
from pathlib import Path

import pytest

import tokmap
from tests.support import GOLDEN, TOKENIZER, documents, encoded, snapshot, write_jsonl
from tokmap import Source, TokMapError
from tokmap.inputs import stamps

SOURCES = {
    "plain": "plain",
    "side": "side",
    "twice": ["twice", "twice/a.jsonl"],
    "splits": [Source("splits"), Source("splits/val.jsonl", split="val")],
    "same": [Source("same.jsonl"), Source("same.jsonl", split="val")],
    "mixed": "mixed",
    "archive": "books.tar.gz",
    "jl": "rows.jl",
    "bz2": "a.jsonl.bz2",
    "xz": "a.jsonl.xz",
    "where": Source("scored.jsonl", where="score >= 1"),
    "pointer": "pointer.txt",
}
NAMED = {
    "side": ["CHANGELOG.md", "_temporary/a.jsonl"],
    "twice": ["twice/a.jsonl", "second time"],
    "splits": ["val.jsonl", "'val'"],
    "same": ["same.jsonl", "refused"],
    "mixed": ["more.tar.gz"],
    "archive": ["books.tar.gz", "archives"],
    "jl": ["rows.jl"],
    "bz2": ["a.jsonl.bz2"],
    "xz": ["a.jsonl.xz"],
    "where": ["floats"],
    "pointer": ["pointer.txt", "LFS"],
}


@pytest.fixture(autouse=True)
def among_copies(tmp_path, monkeypatch):
    shutil.copytree(GOLDEN / "v1-built-earlier-rules", tmp_path / "cache")
    monkeypatch.chdir(shutil.copytree(GOLDEN / "earlier-inputs", tmp_path / "inputs"))


def build(sources=SOURCES, **options):
    return tokmap.build("../cache", sources, tokenizer=TOKENIZER, workers=1, **options)


@pytest.mark.parametrize("hashed", [2**28, 0])
def test_it_is_reused_with_a_warning_for_each_source_that_would_now_differ(monkeypatch, hashed):
    monkeypatch.setattr(stamps, "_HASHED", hashed)  # other files may put a source on the other side of the limit
    with pytest.warns(UserWarning, match="--overwrite") as caught:
        summary = build()
    said = {str(warning.message).split()[0]: str(warning.message) for warning in caught}
    assert summary.reused
    assert snapshot("../cache") == snapshot(GOLDEN / "v1-built-earlier-rules")
    assert said.keys() == NAMED.keys()
    for name, words in NAMED.items():
        assert all(word in said[name] for word in [*words, "--overwrite"]), said[name]
        assert said[name] in summary.notes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: Path("side/CHANGELOG.md").write_text("edited"), "CHANGELOG.md is no longer an input"),
        (lambda: write_jsonl(Path("side/a.jsonl"), ["edited"]), "side/a.jsonl has changed"),
        (lambda: write_jsonl(Path("mixed/b.jsonl"), ["new"]), "mixed/b.jsonl is a new input"),
        (lambda: Path("plain/b.txt").unlink(), "b.txt is no longer an input"),
    ],
)
def test_a_change_to_its_files_is_still_noticed(change, message):
    change()
    with pytest.raises(TokMapError, match=message):
        build()


@pytest.mark.filterwarnings("error")
def test_once_it_is_built_again_it_follows_the_new_rules_and_warns_no_more():
    sources = {name: SOURCES[name] for name in ("side", "twice", "bz2", "where")}
    build(sources, overwrite=True)
    assert documents("../cache") == encoded(["five", "six", "seven", "fifteen", "high"])
    assert build(sources).reused


def test_its_unfinished_work_is_kept_when_bad_rows_are_then_skipped():
    shutil.copytree(GOLDEN / "v1-unfinished", "../cache2")
    summary = tokmap.build("../cache2", Source("stopped.jsonl", on_error="skip"), tokenizer=TOKENIZER, shard_tokens=40)
    assert "continued an unfinished build" in summary.notes[-1]
    assert documents("../cache2") == encoded([*(f"the baker painted lantern {n}" for n in range(12)), "last"])
    assert summary.streams[0].skipped == {"broken": 1}
