"""Builds that the second release wrote, under revision 1 of the reading rules."""

import gzip
import shutil
import sys
import warnings
from pathlib import Path

import pytest

import tokmap
from tests.support import GOLDEN, TOKENIZER, documents, rewrite_manifest, snapshot, texts, write_jsonl
from tokmap import Source, TokMapError
from tokmap.sources import compat
from tokmap.sources.revision import REVISION
from tokmap.sources.source import read_options
from tokmap.writers import trial

SAME = {
    "side": "side",
    "twice": ["twice", "twice/a.jsonl"],
    "splits": [Source("splits"), Source("splits/val.jsonl", split="val")],
    "packed": "packed",
    "unpacked": "unpacked",
    "joined": "joined",
    "saved": "saved",
    "hive": Source("hive", where="lang == en and score >= 1", keep="score"),
    "zip": "books.zip",
}
# Each with the words that its warning has when it is small, and when it is too large to build again.
CHANGED = {
    "head": ("head", "a.jsonl.gz", "a.jsonl.gz"),
    "member": ("member", "all.tar.gz", "all.tar.gz"),
    "sizes": ("sizes", "web_1.jsonl", "web_1.jsonl"),
    "namesake": ([Source("namesake"), Source("namesake/val.jsonl", split="val")], "refused", "refused"),
    "doubled": ("doubled.zip", "doubled.zip", "doubled.zip"),
    "samples": ("samples.tar.gz", "WebDataset", "samples.tar.gz"),
    "cut": ("cut.arrow", "end marker", "end marker"),
    "delta": ("delta", "Delta", "Delta"),
    "dates": (Source("dates.parquet", where="until > 2024-01-01"), "INT96", "INT96"),
    "typed": ("typed.parquet", "JSON", "JSON"),
}
SOURCES = SAME | {name: source for name, (source, _, _) in CHANGED.items()}
CHATS = {"chats": Source("chats.jsonl", chat=True), "calls": Source("calls.jsonl", chat=True)}


@pytest.fixture(autouse=True)
def among_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GOLDEN / "revision-1-inputs", tmp_path / "inputs"))


def rerun(golden, sources, **options):
    """The summary of a build over a copy of a golden, and its warnings by source."""
    if not Path("../cache").exists():
        shutil.copytree(GOLDEN / golden, "../cache")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        summary = tokmap.build("../cache", sources, tokenizer=TOKENIZER, workers=1, **options)
    return summary, {str(one.message).split()[0]: str(one.message) for one in caught if one.category is UserWarning}


@pytest.mark.parametrize("is_large", [False, True])
def test_it_is_reused_with_a_warning_for_just_the_sources_that_differ(monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(trial, "MOST_TOKENS", -1)
    summary, said = rerun("v1-built-revision-1", SOURCES)
    assert summary.reused
    assert snapshot("../cache") == snapshot(GOLDEN / "v1-built-revision-1")
    if is_large:  # only reading all of an archive could tell
        assert "may now be read differently" in said.pop("zip")
    assert said.keys() == CHANGED.keys()
    for name, (_, *words) in CHANGED.items():
        assert all(word in said[name] for word in (words[is_large], "--overwrite")), said[name]
        assert said[name] in summary.notes


def test_the_sources_that_get_no_warning_do_give_the_same_documents():
    fresh, golden = tokmap.build("../fresh", SAME, tokenizer=TOKENIZER), GOLDEN / "v1-built-revision-1"
    for stream in fresh.streams:
        assert documents(fresh.path, stream.split, stream.source) == documents(golden, stream.split, stream.source)


def test_a_difference_that_no_table_lists_is_found_by_building_again(monkeypatch):
    monkeypatch.setattr(compat, "FILE_CHANGES", [])
    assert "gives other documents" in rerun("v1-built-revision-1", SOURCES)[1]["typed"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda: Path("twice/a.jsonl.gz").write_bytes(gzip.compress(b'{"text": "new"}\n')),
            "a.jsonl.gz is a new input",
        ),
        (lambda: shutil.copy("books.zip", "side"), "books.zip is a new input"),
        (lambda: write_jsonl(Path("sizes/web_3.jsonl"), ["new"]), "web_3.jsonl is a new input"),
        (lambda: write_jsonl(Path("head/a.jsonl"), ["edited"]), "head/a.jsonl has changed"),
    ],
)
def test_a_new_file_is_not_taken_for_one_that_the_old_rules_left_out(change, message):
    change()
    with pytest.raises(TokMapError, match=message):
        rerun("v1-built-revision-1", SOURCES)


def test_a_chat_cache_is_reused_with_a_warning_that_says_whether_its_rows_are_now_rendered_differently():
    summary, said = rerun("v1-built-chat", CHATS, chat_template="template.jinja", val=0.3)
    assert summary.reused
    assert all(words in said["chats"] for words in ("would be the same", "chat rows were corrected"))
    assert all(words in said["calls"] for words in ("would now", "chat rows", "--overwrite"))


def test_a_build_of_a_later_release_is_reused_too(monkeypatch):
    tokmap.build("../cache", "side", tokenizer=TOKENIZER)
    rewrite_manifest("../cache", lambda content: content["build"]["recipe"].update(reading_rules=99))
    summary, said = rerun(None, "side")
    assert (summary.reused, said) == (True, {})
    monkeypatch.setattr(trial, "MOST_TOKENS", -1)
    assert "later reading rules" in rerun(None, "side")[1]["default"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_once_the_revision_is_raised_todays_builds_are_reused_and_their_unfinished_work_is_kept(monkeypatch):
    options = {"tokenizer": TOKENIZER, "shard_tokens": 1000}
    write_jsonl(Path("stopped.jsonl"), [*texts(100), {"text": 5}])
    tokmap.build("../finished", "side", **options)
    with pytest.raises(TokMapError, match="on_error"):
        tokmap.build("../stopped", "stopped.jsonl", **options)
    for name, module in list(sys.modules.items()):
        if name.startswith("tokmap.") and vars(module).get("REVISION") == REVISION:
            monkeypatch.setattr(module, "REVISION", REVISION + 1)

    assert tokmap.build("../finished", "side", **options).reused
    summary = tokmap.build("../stopped", Source("stopped.jsonl", on_error="skip"), **options)
    assert "continued an unfinished build" in summary.notes[-1]
    assert tokmap.info("../stopped").recipe["reading_rules"] == REVISION + 1


@pytest.mark.parametrize(
    ("where", "differs"),
    [
        ("score > 1 and not lang in [en, null]", True),
        ("lang not in [en, 3]", True),
        ("lang in [null, en]", False),
        ("lang in [en, de] or lang in []", False),
    ],
)
def test_a_list_that_was_judged_by_its_first_value_counts_as_changed(where, differs):
    options = read_options(Source("hive", where=where))
    assert bool(compat.changed_settings(1, options, parse_special=False)) == differs
    assert not compat.changed_settings(REVISION, options, parse_special=False)


def test_unfinished_work_is_kept_only_where_the_rules_give_the_same_documents():
    sources = {"side": "side", "calls": CHATS["calls"], "doubled": "doubled.zip"}
    sources["stopped"] = Source("stopped.jsonl", on_error="skip")
    options = {"chat_template": "template.jinja", "shard_tokens": 40}
    summary, _ = rerun("v1-unfinished-revision-1", sources, **options)
    fresh = tokmap.build("../fresh", sources, tokenizer=TOKENIZER, **options)
    assert documents(summary.path) == documents(fresh.path)
    kept = documents(fresh.path, source="side")  # the journal has the chat rows and the archive too
    assert summary.notes[-1] == f"continued an unfinished build, which had {sum(map(len, kept))} tokens done"
