"""Running a build again: after it finished, after something changed, and after it was stopped."""

import gzip
import os
import shutil

import pytest

import tokmap
from tests.support import TOKENIZER, documents, encoded, manifest, snapshot, texts, write_jsonl
from tokmap import Source, TokMapError
from tokmap.encoders.encoder import Encoder
from tokmap.inputs import stamps
from tokmap.writers.jobs import unit

TEXTS = texts(300)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", TEXTS)


@pytest.fixture
def build(tmp_path):
    def build(sources, out="out", **options):
        return tokmap.build(tmp_path / out, sources, **{"tokenizer": TOKENIZER, "shard_tokens": 2000} | options)

    return build


@pytest.fixture
def tokenized(monkeypatch):
    """Every text that reaches the tokenizer."""
    seen, encode = [], Encoder.encode
    monkeypatch.setattr(
        Encoder, "encode", lambda self, texts, *rest: (seen.extend(texts), encode(self, texts, *rest))[1]
    )
    return seen


def interrupt(build, after, *arguments, **options):
    """Press Ctrl-C once this many shards are in the journal."""
    saves, save_result = iter(range(after, 0, -1)), unit.save_result

    def save_then_stop(*arguments):
        save_result(*arguments)
        if next(saves) == 1:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(unit, "save_result", save_then_stop)
        build(*arguments, **options)


def test_the_same_recipe_on_the_same_content_does_nothing(corpus, build, tokenized, monkeypatch):
    first = build(corpus, val=0.1)
    tokenized.clear()
    corpus.touch()
    monkeypatch.chdir(corpus.parent)
    again = build("corpus.jsonl", val=0.1, workers=2)
    assert (again.reused, again.streams, tokenized) == (True, first.streams, [])
    assert "up to date" in str(again)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bos": "<bos>"}, "tokenizer or its separators changed"),
        ({"val": 0.1}, "val was unset and is now 0.1"),
        ({"max_tokens": 50}, "sources.default.budget was unset and is now 50"),
        ({"metadata": {"path": 1}}, "metadata.path"),
    ],
)
def test_a_changed_setting_is_named_and_needs_overwrite(corpus, build, options, message):
    build(corpus)
    with pytest.raises(TokMapError, match=f"(?s){message}.*--overwrite"):
        build(corpus, **options)
    assert not build(corpus, overwrite=True, **options).reused
    assert build(corpus, **options).reused


@pytest.mark.parametrize("hashed", [2**28, 0])
def test_an_edit_that_keeps_size_and_time_is_still_noticed(corpus, build, monkeypatch, hashed):
    monkeypatch.setattr(stamps, "_HASHED", hashed)
    build(corpus)
    before = corpus.stat()
    corpus.write_text(corpus.read_text().replace("baker", "maker"))
    os.utime(corpus, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(TokMapError, match="corpus.jsonl has changed"):
        build(corpus)


def test_new_files_appended_documents_and_lost_shards_are_changes(corpus, build, tmp_path):
    path = build(tmp_path).path  # the cache lies among its own inputs
    assert build(tmp_path).reused
    write_jsonl(tmp_path / "more.jsonl", ["more"])
    tokmap.TokMapWriter(path, TOKENIZER, mode="a").add_docs(["appended"])
    os.remove(f"{path}/{manifest(path)['streams'][0]['shards'][0]['name']}")
    with pytest.raises(TokMapError, match="(?s)appended.*more.jsonl is a new input.*is missing"):
        build(tmp_path)


@pytest.mark.parametrize(
    "make", [lambda path, v: Source(iter(TEXTS), version=v), lambda path, v: Source(path, where=len, version=v)]
)
def test_iterables_and_functions_are_reused_only_under_a_version(corpus, build, make):
    build(make(corpus, None))
    with pytest.raises(TokMapError, match="version"):
        build(make(corpus, None))
    build(make(corpus, "1"), overwrite=True)
    assert build(make(corpus, "1")).reused
    with pytest.raises(TokMapError, match="version was '1' and is now '2'"):
        build(make(corpus, "2"))


@pytest.mark.parametrize("options", [{}, {"val": 0.1, "max_tokens": 9000}, {"val_tokens": 900}, {"val_tail": 0.2}])
@pytest.mark.parametrize(
    "kind", ["file", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("gzip", "iterable"))]
)
def test_a_stopped_build_continues_from_its_last_shard_to_the_same_bytes(corpus, build, tokenized, kind, options):
    rows = [row for text in TEXTS for row in (text, "")]
    write_jsonl(corpus, rows)
    packed = corpus.with_suffix(".jsonl.gz")
    packed.write_bytes(gzip.compress(corpus.read_bytes()))

    def source():
        return {"file": corpus, "gzip": packed, "iterable": Source(iter(rows), version=1)}[kind]

    expected = snapshot(build(source(), "unbroken", **options).path)
    for _ in range(2):
        interrupt(build, 2, source(), **options)
        with pytest.raises(TokMapError, match="unfinished"):
            tokmap.open(corpus.parent / "out")
    tokenized.clear()
    summary = build(source(), **options)
    assert snapshot(summary.path) == expected
    assert not set(tokenized) & set(TEXTS[:50])
    assert "continued an unfinished build" in summary.notes[-1]


def test_the_old_cache_stays_until_its_replacement_is_finished(corpus, build):
    path = build(corpus).path
    interrupt(build, 3, corpus, overwrite=True, eos=None)
    assert documents(path) == encoded(TEXTS)
    assert build(corpus).reused
    with pytest.raises(TokMapError, match="unfinished build"):
        tokmap.TokMapWriter(path, TOKENIZER, mode="a").add_docs(["x"])
    assert "continued" in build(corpus, overwrite=True, eos=None).notes[-1]
    assert documents(path) == [document[:-1] for document in encoded(TEXTS)]


def test_mending_one_file_keeps_the_work_on_the_others_and_nothing_stale(tmp_path, build, tokenized):
    paths = [write_jsonl(tmp_path / f"{n}.jsonl", texts(100, seed=n)) for n in range(3)]
    paths[2].write_text("{broken")
    with pytest.raises(TokMapError, match="2.jsonl, line 1"):
        build(paths)
    write_jsonl(paths[1], texts(100, seed=8))
    write_jsonl(paths[2], ["mended"])
    tokenized.clear()
    assert documents(build(paths).path) == encoded([*texts(100, seed=0), *texts(100, seed=8), "mended"])
    assert texts(1, seed=0)[0] not in tokenized


def test_an_unversioned_iterable_is_never_resumed(build, tmp_path):
    interrupt(build, 2, iter(TEXTS))
    assert not (tmp_path / "out").exists()
    assert documents(build(iter(TEXTS[::-1])).path) == encoded(TEXTS[::-1])


def test_a_truncated_shard_is_neither_resumed_from_nor_called_up_to_date(corpus, build, tmp_path):
    interrupt(build, 2, corpus)
    os.truncate(next((tmp_path / "out").glob("*.tokmap")), 100)
    assert documents(build(corpus).path) == encoded(TEXTS)
    os.truncate(next((tmp_path / "out").glob("*.tokmap")), 100)
    with pytest.raises(TokMapError, match="cut short"):
        build(corpus)


def test_skipping_bad_rows_after_an_error_keeps_the_finished_work(corpus, build, tokenized):
    write_jsonl(corpus, [*TEXTS[:250], {"text": 5}, *TEXTS[250:]])
    expected = snapshot(build(Source(corpus, on_error="skip"), "unbroken").path)
    with pytest.raises(TokMapError, match="on_error"):
        build(corpus)
    tokenized.clear()
    assert snapshot(build(Source(corpus, on_error="skip")).path) == expected
    assert not set(tokenized) & set(TEXTS[:180])


def test_work_that_skipped_a_bad_row_does_not_hide_it_from_a_build_that_would_stop(corpus, build):
    write_jsonl(corpus, [{"text": 5}, *TEXTS])
    interrupt(build, 4, Source(corpus, on_error="skip"))
    with pytest.raises(TokMapError, match="line 1:"):
        build(corpus)


@pytest.mark.parametrize("given", ["file", "folder"])
def test_a_name_that_is_not_utf8_is_stored_and_known_again(tmp_path, build, given):
    folder = tmp_path / os.fsdecode(b"donn\xe9es")
    folder.mkdir()
    file = write_jsonl(folder / os.fsdecode(b"caf\xe9.jsonl"), TEXTS)
    (folder / os.fsdecode(b"caf\xe9.png")).write_bytes(b"\x89PNG")  # left out, with a note
    source = file if given == "file" else folder
    tokenizer = shutil.copy(TOKENIZER, tmp_path / os.fsdecode(b"caf\xe9.json"))
    assert not build(source, tokenizer=tokenizer).reused
    assert documents(tmp_path / "out") == encoded(TEXTS)
    assert build(source, tokenizer=tokenizer).reused


@pytest.mark.parametrize("name", ["path", "tokenizer", "fallback", "metadata", "a.path"])
def test_a_source_is_compared_whatever_it_is_called(corpus, build, name):
    build({name: Source(corpus, max_tokens=100)})
    assert build({name: Source(f"{corpus.parent}/./{corpus.name}", max_tokens=100)}).reused
    with pytest.raises(TokMapError, match=f"sources.{name}.max_tokens was 100 and is now 1000"):
        build({name: Source(corpus, max_tokens=1000)})


@pytest.mark.parametrize(
    ("then", "now"), [({"path": 1}, {"path": 2}), ({"think": 1}, {"think": True}), ({}, {"a": None})]
)
def test_any_change_to_a_variable_of_the_template_is_noticed(tmp_path, build, then, now):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "a", "completion": "b"}])
    build(Source(rows, chat=True), chat_options=then)
    with pytest.raises(TokMapError, match="chat.options"):
        build(Source(rows, chat=True), chat_options=now)
