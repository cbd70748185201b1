"""`build(append=True)`: what is added, what is passed over, and what is refused."""

import gzip
import json
import os
import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.chat import TEMPLATES, conversations, write_chats, write_tokenizer
from tests.support import BOS, TOKENIZER, documents, encoded, flat, litter, manifest, run, snapshot, texts, write_jsonl
from tokmap import Source, TokMapError, TokMapWriter
from tokmap.inputs import stamps
from tokmap.writers.dry_run.preview import preview

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OLD, NEW = texts(30, seed=1), texts(20, seed=2)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("crawl")
    write_jsonl(Path("crawl/m.jsonl"), OLD)


@pytest.fixture(params=["by content", "by size and time"])
def either_stamp(request, monkeypatch):
    monkeypatch.setattr(stamps, "_HASHED", 2**28 if request.param == "by content" else 0)


def build(sources="crawl", out="out", **options):
    return tokmap.build(out, sources, **{"tokenizer": TOKENIZER, "engine": "reference"} | options)


def append(sources="crawl", **options):
    return tokmap.build("out", sources, append=True, **options)


def arrive(name="crawl/a.jsonl", rows=NEW):
    Path(name).parent.mkdir(exist_ok=True)
    return write_jsonl(Path(name), rows)


@pytest.mark.parametrize("given", ["crawl", "crawl/a.jsonl", "./crawl/../crawl/*.jsonl"])
def test_new_files_go_to_the_end_and_no_shard_is_rewritten(either_stamp, given):
    before = snapshot(build().path)
    arrive()
    summary = append(given)
    assert documents("out") == encoded(OLD + NEW)
    assert summary.notes[0] == f"added {len(flat(encoded(NEW))):,} tokens in 20 documents, so the cache is at version 2"
    assert {name: data for name, data in before.items() if name.endswith(".tokmap")}.items() <= snapshot("out").items()
    assert litter("out") == []

    after = snapshot("out")
    assert all(again.reused for again in (append(given), append(os.path.abspath("crawl")), build()))
    assert snapshot("out") == after
    with pytest.raises(TokMapError, match="m.jsonl is no longer an input"):
        build("crawl/a.jsonl")
    arrive("crawl/z.jsonl", ["more"])
    with pytest.raises(TokMapError, match="(?s)z.jsonl is a new input.*--append"):
        build()


def test_a_path_with_no_cache_is_simply_built():
    assert snapshot(append(tokenizer=TOKENIZER, engine="reference").path) == snapshot(build(out="plain").path)
    with pytest.raises(TokMapError, match="Give one of them"):
        append(overwrite=True)


def test_new_sources_and_splits_are_added_and_metadata_is_updated():
    build({"web": "crawl"}, metadata={"a": 1, "b": 1})
    append({"books": [Source(arrive("b/b.jsonl")), Source(arrive("b/h.jsonl", ["held"]), split="val")]})
    assert (tokmap.open("out").sources, documents("out", "val")) == (("web", "books"), encoded(["held"]))
    assert not append({"web": "crawl"}, metadata={"b": 2}, progress=print).reused
    assert (tokmap.open("out").metadata, tokmap.open("out").version) == ({"a": 1, "b": 2}, 2)


def test_files_that_give_no_documents_are_recorded_and_make_no_version():
    build()
    arrive(rows=[""])
    with pytest.warns(UserWarning, match="no new documents"):
        append()
    assert (tokmap.open("out").version, append().reused) == (1, True)


def test_a_changed_file_is_an_error_that_names_it(either_stamp):
    before = snapshot(build().path)
    arrive()
    arrive("crawl/m.jsonl", [*OLD, "more"])
    with pytest.raises(TokMapError, match="crawl/m.jsonl: has changed"):
        append()
    assert snapshot("out") == before


@pytest.mark.parametrize(("then", "now"), [(2**28, 0), (0, 2**28)])
def test_each_file_is_compared_by_the_kind_of_stamp_that_it_was_recorded_with(monkeypatch, then, now):
    monkeypatch.setattr(stamps, "_HASHED", then)
    build()
    monkeypatch.setattr(stamps, "_HASHED", now)
    arrive()
    append()
    assert (documents("out"), append().reused, build().reused) == (encoded(OLD + NEW), True, True)
    Path("crawl/m.jsonl").write_text(Path("crawl/m.jsonl").read_text().replace("baker", "maker"))
    with pytest.raises(TokMapError, match="m.jsonl: has changed"):
        append()


def write_as(name):
    """The rows of crawl/m.jsonl in another file, of the kind that its name says."""
    path, data = Path(name), Path("crawl/m.jsonl").read_bytes()
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": OLD}), path)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("m.jsonl", data)
    else:
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return name


def replace_with(name):
    write_as(name)
    os.remove("crawl/m.jsonl")
    return name


def link(name):
    os.symlink("crawl/m.jsonl", name)
    return name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda name: shutil.move("crawl/m.jsonl", name), "crawl/renamed.jsonl"),
        (link, "link.jsonl"),
        *((write_as, name) for name in ("crawl/copy.jsonl", "mirror/m.jsonl", "crawl/m.jsonl.gz", "z/m.jsonl.gz")),
        (write_as, "crawl.zip"),
        *((replace_with, name) for name in ("crawl/m.jsonl.gz", "z/m.jsonl.gz", "crawl/m.parquet", "crawl/m.zip")),
    ],
)
def test_a_file_that_may_have_been_read_under_another_path_is_an_error_with_a_way_on(either_stamp, change, name):
    build()
    given = change(name)
    with pytest.raises(TokMapError, match=r"may be crawl/m.jsonl.*give only the new files.*--source"):
        append(given)
    append({"again": given})
    assert documents("out", source="again") == encoded(OLD)


def test_a_copy_that_has_gained_rows_in_another_folder_is_an_error(either_stamp):
    build()
    with pytest.raises(TokMapError, match="later/m.jsonl: may be crawl/m.jsonl.*starts with all of that one"):
        append(arrive("later/m.jsonl", OLD + NEW))
    append(arrive("later/m.jsonl", OLD[:-1] + NEW))
    assert documents("out") == encoded(OLD + OLD[:-1] + NEW)


@pytest.mark.parametrize(
    ("first", "then"),
    [("all.zip", "all/m.jsonl"), ("all.zip", "zip://m.jsonl::all.zip"), ("zip://*.jsonl::all.zip", "all.zip")],
)
def test_an_archive_and_its_members_are_not_both_read(first, then):
    write_as("all.zip"), write_as("all/m.jsonl")
    build(first)
    with pytest.raises(TokMapError, match="may be .*all.zip"):
        append(then)


@pytest.mark.parametrize("name", ["later/m.jsonl.gz", "crawl/m.parquet", "crawl/m/0.jsonl", "crawl2.zip"])
def test_other_rows_under_a_like_name_are_new_while_the_old_file_is_there(either_stamp, name):
    write_as(name)
    arrive("crawl/m.jsonl", NEW)
    build("crawl/m.jsonl")
    append(name)
    assert documents("out") == encoded(NEW + OLD)


def test_a_file_that_has_moved_is_followed_to_its_new_path(either_stamp):
    build(os.path.abspath("crawl"))
    os.rename("crawl", "moved")
    arrive("moved/a.jsonl")
    append("moved")
    arrive("moved/m.jsonl", [*OLD, "more"])
    with pytest.raises(TokMapError, match="moved/m.jsonl: has changed"):
        append("moved")


def test_a_changed_file_that_was_read_by_its_bare_name_in_another_folder_is_not_taken_for_new(monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir("crawl")
        build("m.jsonl", "../out")
    arrive("crawl/m.jsonl", [*OLD, "more"])
    with pytest.raises(TokMapError, match="crawl/m.jsonl: may be m.jsonl"):
        append()


def test_a_file_that_now_hides_the_copy_that_was_read_is_an_error():
    parts = [arrive(f"parts/web_{n}.jsonl", rows) for n, rows in enumerate([OLD, NEW])]
    build("parts")
    Path("parts/web.jsonl").write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.raises(TokMapError, match="web.jsonl: may be parts/web_"):
        append("parts")


def test_another_file_of_the_same_name_and_size_is_new(either_stamp):
    build()
    others = [text.replace("baker", "maker") for text in OLD]
    os.utime(arrive("later/m.jsonl", others), ns=(0, os.stat("crawl/m.jsonl").st_mtime_ns))
    append("later")
    assert documents("out") == encoded(OLD + others)


def test_a_folder_seen_from_elsewhere_is_known_by_its_names_and_stamps(either_stamp, monkeypatch):
    build()
    arrive()
    monkeypatch.chdir("crawl")
    assert "under another path" in str(tokmap.build("../out", ".", append=True))
    assert documents("../out") == encoded(OLD + NEW)


@pytest.mark.parametrize("how", ["moved with another", "seen from elsewhere", "rotated"])
def test_a_file_that_has_both_moved_and_changed_is_not_taken_for_new(either_stamp, monkeypatch, how):
    arrive()
    out, given = os.path.abspath(build().path), os.path.abspath("crawl/m.jsonl")
    if how == "rotated":
        given = shutil.move(given, "m.1.jsonl")
    arrive("crawl/m.jsonl", [*OLD, "more"])
    if how == "moved with another":
        given = shutil.move("crawl", "moved")
    if how == "seen from elsewhere":
        monkeypatch.chdir(out)
    with pytest.raises(TokMapError, match="may be crawl/m.jsonl"):
        tokmap.build(out, given, append=True)


def test_a_namesake_of_a_file_that_was_deleted_is_new(either_stamp):
    build()
    shutil.rmtree("crawl")
    append(arrive("later/m.jsonl"))
    assert documents("out") == encoded(OLD + NEW)


@pytest.mark.slow
def test_a_hub_dataset_is_added_whole_or_not_at_all():
    def hub(*files):
        return Source(hub="json", data_files=list(files))

    build(hub("crawl/m.jsonl"))
    arrive()
    assert append(hub("crawl/m.jsonl")).reused
    with pytest.raises(TokMapError, match="has read .*m.jsonl.*data_files"):
        append(hub("crawl/m.jsonl", "crawl/a.jsonl"))
    append(hub("crawl/a.jsonl"))
    assert documents("out") == encoded(OLD + NEW)


def test_what_is_held_out_is_never_trained_on_and_the_reverse():
    build([Source("crawl"), Source(arrive("crawl/held.jsonl", ["held"]), split="val")])
    arrive()
    assert "the cache holds out: held.jsonl" in str(append())
    assert documents("out") == encoded(OLD + NEW)
    with pytest.raises(TokMapError, match="may be crawl/held.jsonl"):
        append({"other": arrive("other/copy.jsonl", ["held"])})
    with pytest.raises(TokMapError, match="m.jsonl: is in the training data already"):
        append(Source("crawl/m.jsonl", split="val"))


def test_a_file_that_another_source_has_read_is_read_again_only_under_a_name_and_with_a_warning():
    build({"web": "crawl"})
    with pytest.raises(TokMapError, match="m.jsonl: read already by the source 'web'.*--source web"):
        append()
    with pytest.warns(UserWarning, match="train/web has read m.jsonl too"):
        append({"twice": "crawl"})
    assert documents("out") == encoded(OLD + OLD)


def test_other_settings_are_refused_for_old_files_and_warned_of_for_new_ones():
    build(Source("crawl", where="text != x"))
    arrive()
    with pytest.raises(TokMapError, match="m.jsonl: was read with other settings .where was 'text != x'"):
        append()
    with pytest.warns(UserWarning, match="other settings than its earlier ones .where was"):
        append("crawl/a.jsonl")
    assert build([Source("crawl/m.jsonl", where="text != x"), Source("crawl/a.jsonl")]).reused


def test_bad_rows_in_a_new_file_can_be_skipped():
    before = snapshot(build().path)
    arrive(rows=[{"text": 5}, "good"])
    with pytest.raises(TokMapError, match="a.jsonl, line 1"):
        append()
    assert snapshot("out") == before
    assert append(Source("crawl", on_error="skip")).streams[0].skipped == {"broken": 1}


def test_iterables_are_new_unless_their_version_has_been_added():
    build(Source(iter(["a"]), version=1))
    assert append(Source(iter(["a"]), version=1)).reused
    for source in (Source(iter(["b"]), version=2), iter(["c"]), iter(["c"])):
        append(source)
    assert documents("out") == encoded("abcc")


def test_separators_and_validation_come_from_the_cache():
    options = {"bos": "<bos>", "eos": None, "val": 0.3, "seed": 5, "parse_special": True}
    build(**options)
    arrive("crawl/n.jsonl", [*NEW, "a <eos> b"])
    append()
    whole = build(out="whole", **options).path
    assert [documents("out", split) for split in ("train", "val")] == [documents(whole), documents(whole, "val")]
    assert append(tokenizer=TOKENIZER).reused
    assert append(tokenizer=TOKENIZER, **options).reused


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val": 0.2}, "val was 0.3 and is now 0.2"),
        ({"val_tokens": 9}, "val_tokens was unset"),
        ({"seed": 1}, "seed was 0"),
        ({"parse_special": True}, "parse_special was False"),
        ({"bos": BOS}, "separators differ"),
        ({"eos": None}, "separators differ"),
        ({"tokenizer": "chat"}, "tokenizer or its separators differ"),
    ],
)
def test_what_comes_from_the_cache_must_match_if_it_is_given(options, message):
    build(val=0.3)
    write_tokenizer(Path("chat"))
    with pytest.raises(TokMapError, match=message):
        append(**options)


def test_the_chat_template_its_variables_and_its_named_tokens_come_from_the_cache():
    template = "{{ bos_token }}" + TEMPLATES["reads the clock"]
    options = {"tokenizer": write_tokenizer(Path("chat"), template), "chat_options": {"mood": "calm"}}
    files = [write_chats(Path(f"{n}.jsonl"), conversations(5, seed=n)) for n in range(3)]
    build(Source(files[0], chat=True), **options)
    append(Source(files[1], chat=True))
    append(Source(files, chat=True), tokenizer=write_tokenizer(Path("edited"), TEMPLATES["trims"]))
    grown, whole = tokmap.open("out"), tokmap.open(build(Source(files, chat=True), "whole", **options).path)
    assert documents(grown) == documents(whole)
    assert all((grown.mask(at) == whole.mask(at)).all() for at in range(len(whole)))
    for other in ({"chat_template": TEMPLATES["plain"]}, {"chat_options": {"mood": "wild"}}):
        with pytest.raises(TokMapError, match=f"{next(iter(other))}.*leave it out"):
            append(Source(files, chat=True), **other)


def test_a_template_that_prints_tokens_which_the_cache_did_not_keep_needs_the_tokenizer():
    build(tokenizer=write_tokenizer(Path("chat")))
    chats = {"chats": Source(write_chats(Path("c.jsonl"), conversations(2)), chat=True)}
    with pytest.raises(TokMapError, match="uses bos_token.*--tokenizer"):
        append(chats, chat_template=TEMPLATES["plain"])
    append(chats, tokenizer="chat")
    assert documents("out", source="chats")[0][0] == BOS


@pytest.mark.parametrize("option", [{"val_tokens": 200}, {"val_tail": 0.2}])
def test_a_validation_split_of_a_fixed_size_stays_as_it_is(option):
    build(**option)
    train, val = documents("out"), documents("out", "val")
    arrive(rows=[*NEW, *OLD])
    summary = append()
    copies = val if "val_tokens" in option else []
    assert documents("out") == train + [one for one in encoded(NEW + OLD) if one not in copies]
    assert documents("out", "val") == val != []
    assert summary.streams[0].skipped == ({"held out": len(val)} if copies else {})
    assert "the validation split stays as it is" in str(summary)


@pytest.mark.parametrize("stop", ["after", "before", "exact"])
def test_a_budget_counts_the_whole_source(stop):
    budget = len(flat(encoded(OLD + NEW))) + 101
    with pytest.warns(UserWarning, match="fell short"):
        build(max_tokens=budget, stop=stop, val=0.2)
    arrive("crawl/n.jsonl")
    with pytest.warns(UserWarning, match=f"it has {budget - 101:,} tokens of a budget of {budget:,}"):
        append()
    arrive("crawl/o.jsonl", texts(30, seed=3))
    append(max_tokens=budget)
    whole = build(out="whole", max_tokens=budget, stop=stop, val=0.2).path
    assert (documents("out"), documents("out", "val")) == (documents(whole), documents(whole, "val"))
    assert not tokmap.info("out").notes

    assert append().reused
    with pytest.raises(TokMapError, match="cannot change to 99"):
        append(max_tokens=99)
    with pytest.raises(TokMapError, match="has met its budget"):
        append(arrive("crawl/p.jsonl", ["more"]))


def test_a_source_with_no_budget_cannot_be_given_one_but_a_new_source_can():
    build()
    with pytest.raises(TokMapError, match="has no budget"):
        append(arrive(), max_tokens=50)
    assert append({"new": "crawl/a.jsonl"}, max_tokens=50, stop="exact").streams[1].tokens == 50


def test_a_cache_that_a_writer_made_can_be_added_to():
    TokMapWriter("out", TOKENIZER, parse_special=True, vocab_size=70_000).add_docs(["first"])
    with pytest.warns(UserWarning, match="does not say which files it holds"):
        append()
    TokMapWriter("out", "out", mode="a", parse_special=True).add_docs(["last"])
    assert (documents("out"), tokmap.open("out").version) == (encoded(["first", *OLD, "last"]), 3)
    assert append().reused


def test_a_merged_cache_passes_on_the_validation_rule_and_the_template_that_its_inputs_share():
    files = [write_chats(Path(f"{n}.jsonl"), conversations(20, seed=n)) for n in range(3)]
    options = {"tokenizer": write_tokenizer(Path("chat")), "chat_template": TEMPLATES["trims"], "val": 0.4, "seed": 2}
    parts = [build(Source(files[n], chat=True), f"part{n}", **options).path for n in range(2)]
    tokmap.merge([tokmap.merge(parts[:1], "first").path, parts[1]], "out")
    with pytest.raises(TokMapError, match="val was 0.4"):
        append(Source(files[2], chat=True), val=0.1)
    with pytest.warns(UserWarning, match="does not say which files it holds"):
        append(Source(files[2], chat=True))
    whole = build(Source(files, chat=True), "whole", **options).path
    assert (documents("out"), documents("out", "val")) == (documents(whole), documents(whole, "val"))


def test_a_cache_with_no_one_validation_rule_says_that_it_holds_nothing_out():
    tokmap.merge([build(out=f"part{seed}", val=0.3, seed=seed).path for seed in range(2)], "out")
    val = documents("out", "val")
    with pytest.warns(UserWarning, match="does not say which files it holds"):
        assert "no training document is moved to validation" in str(append(arrive()))
    assert documents("out", "val") == val


def test_a_validation_split_of_a_fixed_size_cannot_be_started_by_an_append():
    TokMapWriter("out", TOKENIZER).add_docs(["first"])
    with pytest.raises(TokMapError, match="has no validation split"):
        append(val_tokens=50)


def test_a_cache_of_bare_ids_takes_no_text():
    TokMapWriter("out", vocab_size=600).add_docs([[1]])
    with pytest.raises(TokMapError, match="not made by one known tokenizer"):
        append(tokenizer=TOKENIZER)


@pytest.mark.parametrize("form", [str, Path, tokmap.open])
def test_a_cache_stands_for_its_tokenizer_and_separators(form):
    first = build(bos="<bos>", eos=None).path
    second = build(out="second", tokenizer=form(first)).path
    assert manifest(second)["tokenizer"] == manifest(first)["tokenizer"]
    assert documents(second) == documents(first)


def test_a_dry_run_shows_only_what_would_be_added():
    before = snapshot(build().path)
    assert "is up to date" in preview(path="out", sources="crawl", append=True).notes[0]
    arrive()
    result = preview(path="out", sources="crawl", append=True)
    assert (list(result.sources[0].files), result.tokens) == (["crawl/a.jsonl"], len(flat(encoded(NEW))))
    assert snapshot("out") == before


@pytest.mark.slow
def test_the_command_and_a_recipe_append():
    build()
    arrive()
    assert json.loads(run("build", "out", "crawl", "--append", "--json").stdout)["documents"] == 50
    Path("recipe.toml").write_text('path = "out"\nsources = "crawl"\nappend = true\n')
    assert "is up to date" in run("build", "--recipe", "recipe.toml").stdout


def test_columns_that_were_added_later_are_kept_and_are_null_for_new_documents(tmp_path):
    files = [write_jsonl(tmp_path / f"{name}.jsonl", [name]) for name in "abc"]
    out = tokmap.build(tmp_path / "out", files[0], tokenizer=TOKENIZER).path
    tokmap.add_columns(out, {"score": [0.5]})
    tokmap.build(out, files[:2], append=True)
    tokmap.add_columns(out, {"flag": [True, False]})
    assert tokmap.build(out, files[:2], append=True).reused
    tokmap.build(out, files, append=True)
    assert documents(out) == encoded("abc")
    assert tokmap.open(out).columns(["score", "flag"]).to_pydict() == {
        "score": [0.5, None, None],
        "flag": [True, False, None],
    }
    assert tokmap.open(out, version=1).row(0)["flag"] is True


def test_of_two_appends_that_were_prepared_at_once_the_second_is_refused(tmp_path):
    files = [write_jsonl(tmp_path / f"{name}.jsonl", [name]) for name in "ab"]
    out = tokmap.build(tmp_path / "out", files[0], tokenizer=TOKENIZER).path

    def overtaken(prepared):
        patch.undo()
        tokmap.build(out, files, append=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokmap.writers.preparation.Prepared.check_sources", overtaken)
        with pytest.raises(TokMapError, match="another writer has just changed this cache"):
            tokmap.build(out, files, append=True)
    assert documents(out) == encoded("ab")
