"""A folder, a zip, a tar and a chained URL of the same files follow the same rules."""

import gzip
import io
import os
import tarfile
import threading
import zipfile
from pathlib import Path

import pyarrow
import pytest

from tests.inputs.packing import lay_out, parquet, rows, state, tar, zipped
from tokmap import Source, TokMapError
from tokmap.inputs import archives

CONTAINERS = ["d", "d.zip", "d.tar", "d.tar.gz", "zip://::d.zip", "tar://**::d.tar.gz"]


def pack(files, container):
    name = container.rpartition("::")[2]
    if name == "d":
        lay_out(name, files)
    else:
        Path(name).write_bytes(zipped(files) if name.endswith("zip") else tar(files, "w:gz" if "gz" in name else "w"))
    return container


def arrow(*texts):
    table = pyarrow.table({"text": texts})
    with pyarrow.ipc.new_stream(output := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return output.getvalue()


EVERY_RULE = {
    "urls.txt": b"a side file, but only beside rows",
    ".git/a.txt": b"hidden",
    "_temporary/a.jsonl": rows("left behind"),
    "copy/a.jsonl.gz": gzip.compress(rows("a")),
    "copy/a.jsonl": rows("a"),
    "head/b.jsonl": rows("b" * 5000),
    "head/b.jsonl.gz": gzip.compress(rows("b" * 5000, "rest")),
    "merge/w_2.jsonl": rows("w2"),
    "merge/w.jsonl": rows("w2", "w1"),
    "merge/w_1.jsonl": rows("w1"),
    "saved/data-0.arrow": arrow("listed"),
    "saved/old.arrow": arrow("unlisted"),
    "saved/state.json": state("data-0.arrow"),
    "unpacked/inner.zip": zipped({"u.txt": b"u"}),
    "unpacked/u.txt": b"u",
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_same_files_are_read_and_the_same_reasons_given(build, container):
    texts, notes = build(pack(EVERY_RULE, container))
    assert texts == ["a", "b" * 5000, "b" * 5000, "rest", "w2", "w1", "listed", "u"]
    for said in (
        "left out 8 files",
        "copy/a.jsonl.gz (a copy",
        "(merged into merge/w.jsonl)",
        "saved/old.arrow (not listed in state.json)",
        "unpacked/inner.zip (an archive whose files lie unpacked",
        "extensions differ: head/b.jsonl, head/b.jsonl.gz",
    ):
        assert said in notes


DELETED = b'{"add": {"path": "0.parquet"}}\n{"remove": {"path": "0.parquet"}}'


@pytest.mark.parametrize("container", ["d", "d.zip", "d.tar.gz", "tar://::d.tar"])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0.arrow": arrow("a"), "state.json": state("0.arrow", "1.arrow")}, "1.arrow.*: missing, though state.json"),
        ({"train/0.arrow": arrow("a"), "dataset_dict.json": b"{}"}, "holds a dataset's splits"),
        ({"t/0.parquet": parquet("a"), f"t/_delta_log/{0:020}.json": DELETED}, "is a Delta Lake table"),
        ({"0.json": b'{"url": "u"}', "0.txt": b"a"}, r"WebDataset, and has no text of its own.*\*\*/\*\.txt"),
        ({"0.txt": b"a\n", "0.meta.json": b'{"Text": "a"}'}, "WebDataset, and repeats its text"),
        ({"0.txt": b"a", "0.json": b"7"}, "WebDataset, and has no text of its own"),
    ],
    ids=["incomplete", "splits", "table", "sample", "doubled sample", "label"],
)
def test_the_same_files_are_refused(build, container, files, message):
    with pytest.raises(TokMapError, match=message):
        build(pack(files, container))


@pytest.mark.parametrize("container", ["d", "d.tar"])
def test_the_remedy_for_a_webdataset_works(build, container):
    with pytest.raises(TokMapError, match="WebDataset") as error:
        build(pack({"0.json": b"{}", "0.txt": b"a", "deep/1.json": b"{}", "deep/1.txt": b"b"}, container))
    assert build(str(error.value).split()[-1])[0] == ["a", "b"]


@pytest.mark.parametrize(
    ("about", "options", "expected", "is_noted"),
    [
        (b'[{"text": "row"}]', {}, ["row", "a"], False),
        (b'{"text": "title"}', {}, ["title", "a"], True),
        (b'["tag"]', {}, ["tag", "a"], True),
        (b'{"url": "u"}', {"on_error": "skip"}, ["a"], True),
        (b'{"url": "u"}', {"format": "text"}, ['{"url": "u"}', "a"], True),
    ],
)
def test_json_beside_a_text_is_read_if_it_does_no_harm(build, about, options, expected, is_noted):
    texts, notes = build(Source(pack({"0.json": about, "0.txt": b"a"}, "d.tar"), **options))
    assert (texts, "WebDataset" in notes) == (expected, is_noted)


@pytest.mark.parametrize("given", ["d.tar", "tar://*::d.tar"])
@pytest.mark.parametrize(("later", "expected"), [("a", ["a"]), ("b", ["a", "b"]), ("ab", ["a", "b"])])
def test_a_member_that_was_appended_again_is_a_namesake(build, given, later, expected):
    Path("d.tar").write_bytes(tar({"a.txt": b"a"}) + b"".join(tar({"./a.txt": text.encode()}) for text in later))
    texts, notes = build(given)
    assert texts == expected
    assert "a.txt" in notes


def test_a_zip_is_not_taken_for_a_zip_that_lies_at_its_end(build):
    inner = zipped({"b.txt": b"b"})
    outer = zipped({"a.txt": b"a", "inner.zip": inner}, zipfile.ZIP_STORED)
    for damaged in (outer[: outer.index(inner) + len(inner)], outer + inner):  # cut, and joined
        Path("d.zip").write_bytes(damaged)
        with pytest.raises(TokMapError, match="d.zip: .*does not list its first member"):
            build("d.zip")
    Path("d.zip").write_bytes(b"#!/bin/sh\n" + outer)  # one that unpacks itself
    assert build("d.zip")[0] == ["a", "b"]


def test_backslashes_divide_the_names_in_a_zip_from_windows(build):
    with zipfile.ZipFile("d.zip", "w") as archive:
        for name in ("d\\a.txt", "d\\README.md", "d\\.git\\b.txt"):
            info = zipfile.ZipInfo(name)
            info.create_system = 0
            archive.writestr(info, name[2:])
    assert build("d.zip")[0] == build("zip://d/a.txt::d.zip")[0] == ["a.txt"]


def test_a_link_in_an_archive_is_read_only_if_it_is_named(build):
    lay_out("d", {"a.txt": b"a"})
    os.symlink("a.txt", "d/latest.txt")
    with tarfile.open("d.tar.gz", "w:gz") as archive:
        archive.add("d")
    for given in ("d.tar.gz", "tar://d/*.txt::d.tar.gz"):
        texts, notes = build(given)
        assert (texts, "latest.txt (a link)" in notes) == (["a"], True)
    assert build("tar://d/latest.txt::d.tar.gz")[0] == ["a"]


LARGE = {
    "notes_meta.txt": b"text",
    "urls.txt": b"early",
    "0.txt": b"0" * 200,
    "a.jsonl.gz": gzip.compress(rows("a" * 200)),
    "1.txt": b"1" * 200,
    "a.jsonl": rows("a" * 200),
    "requirements.txt": b"late",
}


def test_a_tar_too_large_to_hold_still_proves_copies_and_owns_up_to_the_rest(build, monkeypatch):
    monkeypatch.setattr(archives, "_RUN_BYTES", 100)
    texts, notes = build(pack(LARGE, "d.tar.gz"))
    assert texts == ["text", "early", "0" * 200, "a" * 200, "1" * 200]
    assert "a.jsonl (a copy" in notes
    assert "requirements.txt (a side file)" in notes
    assert "may be copies or side files: urls.txt" in notes
    assert build(pack(LARGE, "d.tar"))[0] == ["text", "0" * 200, "1" * 200, "a" * 200]  # on disk, it is listed first


def test_it_is_read_again_only_so_often_and_the_copies_that_remain_are_named(build, monkeypatch):
    for name, value in {"_RUN_BYTES": 1, "_FREE_REREAD": 0, "_MOST_PASSES": 1}.items():
        monkeypatch.setattr(archives, name, value)
    files = {
        f"{n}.txt{ending}": pack(b"%d" % n) for n in range(6) for ending, pack in ((".gz", gzip.compress), ("", bytes))
    }
    Path("d.tgz").write_bytes(tar(files, "w:gz"))
    texts, notes = build("d.tgz")
    doubled = [text for text in set(texts) if texts.count(text) == 2]
    assert set(texts) == set("012345")
    assert 0 < len(doubled) < 6
    assert all(f"{text}.txt.gz, {text}.txt. A glob" in notes for text in doubled)


def test_a_table_in_a_tar_too_large_to_hold_is_still_judged_as_a_whole(build, monkeypatch):
    monkeypatch.setattr(archives, "_RUN_BYTES", 100)
    log = b'{"add": {"path": "0.parquet"}}\n{"add": {"path": "1.parquet"}}'
    files = {f"_delta_log/{0:020}.json": log, "0.parquet": parquet("a"), "1.parquet": parquet("b")}
    assert build(pack(files, "d.tar.gz"))[0] == ["a", "b"]
    with pytest.raises(TokMapError, match="Delta Lake"):
        build(pack(files | {"2.parquet": parquet("orphan")}, "d.tar.gz"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
@pytest.mark.parametrize(("held", "expected"), [(1000, ["a"]), (0, ["u", "a", "a"])])
def test_a_tar_from_a_pipe_follows_the_rules_as_far_as_it_can_be_held(build, monkeypatch, held, expected):
    monkeypatch.setattr(archives, "_RUN_BYTES", held)
    os.mkfifo("pipe.tar")
    files = {"urls.txt": b"u", "a.jsonl": rows("a"), "a.jsonl.gz": gzip.compress(rows("a"))}
    threading.Thread(target=Path("pipe.tar").write_bytes, args=[tar(files)], daemon=True).start()
    texts, notes = build("pipe.tar")
    assert texts == expected
    assert "urls.txt" in notes and "a.jsonl.gz" in notes
