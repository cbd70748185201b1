"""A file leaves as a copy only on proof, and nothing that may hold validation rows is trained on."""

import gzip
import lzma
import os
from pathlib import Path

import pytest

import tokmap
from tests.inputs.packing import lay_out, parquet, rows, tar, zipped
from tests.interop.layouts import megatron, raw
from tests.support import TOKENIZER
from tokmap import Source, TokMapError
from tokmap.inputs.listing import Request
from tokmap.inputs.select import select
from tokmap.writers.dry_run.preview import preview

BIG = os.urandom(600_000).hex().encode()  # longer than one read
EDITED = BIG[:-1] + b"!"
gz = gzip.compress


def chosen(tmp_path, files):
    listing = select([lay_out(tmp_path, files)], Request(lambda file: bool(file.format), fields=("text",)))
    return [file.relative for file in listing.files], " ".join(map(str, listing.notes))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.txt": BIG, "a.txt.gz": gz(BIG, 1)}, ["a.txt"]),
        ({"a.txt": b"a", "a.txt.gz": gz(b"ab"), "a.txt.xz": lzma.compress(b"ab")}, ["a.txt", "a.txt.gz"]),
        ({"a.tar": tar({"a.txt": b"a"}), "a.tgz": gz(tar({"a.txt": b"a"}))}, ["a.tar"]),
        ({"w.txt": b"end" + BIG, "w_1.txt": BIG, "w_2.txt": b"end"}, ["w.txt"]),
        ({"w.txt": b"ab", "w_1.txt": b"a", "w_2.txt": b"b", "w_1.md": b"other"}, ["w.txt", "w_1.md"]),
        ({"w.txt": b"ab", "w_1.txt": b"a", "w_2.txt": b"b", "w_1.txt.gz": gz(b"a")}, ["w.txt"]),
        ({"all.txt.gz": gz(b"a") + gz(b"b"), "x.txt.gz": gz(b"a"), "y.csv.gz": gz(b"b")}, ["x.txt.gz", "y.csv.gz"]),
        ({"c.zip": zipped({"x/a.txt": BIG, "README.md": b"about"}), "c/x/a.txt": BIG}, ["c/x/a.txt"]),
        ({"c.tar": tar({"a.txt.gz": gz(b"a")}), "a.txt": b"a"}, ["a.txt"]),
        ({"c.tar": tar({"a.csv": b"a", "urls.txt": b"u"}), "a.csv": b"a", "urls.txt": b"u"}, ["a.csv"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_copy_leaves(tmp_path, files, expected):
    assert chosen(tmp_path, files)[0] == expected


@pytest.mark.parametrize(
    ("files", "is_noted"),
    [
        ({"a.txt": BIG, "a.txt.gz": gz(EDITED, 1)}, True),
        ({"a.txt": BIG, "a.txt.gz": gz(BIG + b"more", 1)}, True),
        ({"a.txt": BIG + b"more", "a.txt.gz": gz(BIG, 1)}, True),
        ({"a.txt": BIG, "a.txt.gz": gz(BIG, 1)[:-4]}, True),
        ({"w.txt": b"a" + BIG, "w_1.txt": b"a", "w_2.txt": EDITED}, True),
        ({"w.txt": b"aa", "w_1.txt": b"a", "w_2.txt": b"b"}, True),
        ({"all.txt": b"a" + BIG + b"z", "x.txt": b"a", "y.txt": EDITED, "z.txt": b"z"}, False),
        ({"a.txt": b"a", "c.tar": tar({"a.txt": b"a", "b.txt": b"b"})}, True),
        ({"a.txt": b"a", "b.txt": BIG, "c.zip": zipped({"a.txt": b"a", "b.txt": EDITED}, 0)}, True),
        ({"a.txt": b"a", "c.tar": tar({"x/a.txt": b"a", "y/a.txt": b"a"})}, True),
        ({".trash/a.txt": b"a", "b.txt": b"b", "c.tar": tar({"a.txt": b"a"})}, False),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_what_only_looks_like_one_is_read(tmp_path, files, is_noted):
    names, notes = chosen(tmp_path, files)
    assert (names, "all read" in notes) == ([name for name in files if name[0] != "."], is_noted)


def test_a_member_that_lies_unpacked_is_noted_wherever_it_comes_in_its_archive(build):
    texts, notes = build(lay_out("d", {"c.tar": tar({"a.txt": b"a", "b.txt": b"b"}), "b.txt": b"edited"}))
    assert texts == ["edited", "a", "b"]
    assert "d/c.tar: all read, though it has members that also lie unpacked: b.txt" in notes


def test_files_that_are_links_into_a_store_of_blobs_are_compared_too(build):
    lay_out("blobs", {"1": rows("a"), "2": gz(rows("a"))})
    os.mkdir("d")
    os.symlink("../blobs/1", "d/a.jsonl")
    os.symlink("../blobs/2", "d/a.jsonl.gz")
    assert build("d")[0] == ["a"]


T, V = rows("t"), rows("v")


@pytest.mark.parametrize(
    ("files", "val"),
    [
        ({"val.jsonl.gz": gz(V), "val.jsonl": V}, "d/val.jsonl"),
        ({"all.jsonl": T + V, "val.jsonl": V}, "d/val.jsonl"),
        ({"all.jsonl": T + V, "val.jsonl": V, "val.jsonl.gz": gz(V)}, "d/val.jsonl.gz"),
        ({"c.tar": tar({"t.jsonl": T, "val.jsonl": V}), "val.jsonl": V}, "d/val.jsonl"),
        ({"val.tar": tar({"packed.jsonl": V, "x.jsonl": V}), "x.jsonl": V}, "d/val.tar"),
        ({"val.tar": tar({"x.jsonl": V}), "x.jsonl": V, "again/x.jsonl": V}, "d/val.tar"),
        ({"c.zip": zipped({"x.jsonl": V})}, "zip://x.jsonl::d/c.zip"),
    ],
    ids=["compressed", "merged", "merged and compressed", "packed", "unpacked", "unpacked twice", "member"],
)
def test_a_copy_of_held_out_rows_is_not_trained_on(build, files, val):
    assert build([Source(lay_out("d", {"t.jsonl": T} | files)), Source(val, split="val")])[0] == ["t"]


@pytest.mark.parametrize(
    ("files", "val", "named"),
    [
        ({"v.jsonl.gz": gz(V + T), "v.jsonl": V}, "d/v.jsonl", "v.jsonl.gz"),
        ({"v.json.gz": gz(V + T), "v.json": V}, "d/v.json.gz", "v.json"),
        ({"v.parquet": parquet("v"), "v.jsonl": V}, "d/v.jsonl", "v.parquet"),
        ({"w.jsonl": V + V, "w_1.jsonl": V, "w_2.jsonl": T}, "d/w_1.jsonl", "w.jsonl"),
        ({"c.tar": tar({"v.jsonl": V, "x.jsonl": T}), "v.jsonl": V}, "d/v.jsonl", "c.tar"),
        ({"c.tar": tar({"x.jsonl": T, "v.jsonl": V + T}), "c/v.jsonl": V}, "d/c/v.jsonl", "c.tar/v.jsonl"),
        ({"v.zip": zipped({"y.jsonl": V, "x.jsonl": V}), "x.jsonl": V + T}, "d/v.zip", "x.jsonl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_namesake_of_a_held_out_file_that_differs_stops_the_build(build, files, val, named):
    with pytest.raises(TokMapError, match=f"d/{named}: .* {val}, which is held out"):
        build([Source(lay_out("d", {"t.jsonl": T} | files)), Source(val, split="val")])


def test_so_does_a_merge_that_is_given_apart_from_its_held_out_part(build):
    lay_out("d", {"w.jsonl": T + V, "w_1.jsonl": T, "w_2.jsonl": V})
    assert "d/w.jsonl may be a merge of" in build(["d/w.jsonl", "d/w_1.jsonl", "d/w_2.jsonl"])[1]
    with pytest.raises(TokMapError, match="d/w.jsonl: .* d/w_2.jsonl, which is held out"):
        build([Source(["d/w.jsonl", "d/w_1.jsonl"]), Source("d/w_2.jsonl", split="val")])


def test_parts_with_an_index_are_converted_and_not_a_merge_that_lacks_one(tmp_path):
    megatron(tmp_path / "d" / "w_0", [[1], [2]])
    megatron(tmp_path / "d" / "w_1", [[3, 4]])
    lay_out(tmp_path / "d", {"w.bin": raw([1, 2, 3, 4])})
    assert "w.bin (a merge of files beside it)" in " ".join(tokmap.convert(tmp_path / "d", tmp_path / "out").notes)
    assert [ids.tolist() for ids in tokmap.open(tmp_path / "out")] == [[1], [2], [3, 4]]


def test_parts_do_not_leave_for_a_merge_that_is_not_converted(tmp_path):
    files = {"a.bin": raw([1, 2]), "b.bin": raw([3]), "c.npy": raw([9]), "work/all.bin": raw([1, 2, 3])}
    with pytest.raises(TokMapError, match="a.bin: is also a part of .*work/all.bin"):
        tokmap.convert(lay_out(tmp_path / "d", files), tmp_path / "out", dtype="uint16")


def test_an_archive_stays_if_what_was_unpacked_from_it_would_not_be_read(tmp_path):
    member = lzma.compress(tar({"a.txt": b"a"}))
    assert chosen(tmp_path, {"a.xz": member, "b.txt": b"b", "c.tar": tar({"a.xz": member})})[0] == ["b.txt", "c.tar"]


def test_an_archive_is_compared_again_once_more_of_its_members_count(build):
    lay_out("d", {"a.txt": b"a", "c.tar": tar({"a.txt": b"a", "b.py": b"b"})})
    assert build("d", "out")[0] == ["a"]
    assert build(Source("d", format="text"), "out", overwrite=True)[0] == ["a", "a", "b"]


def test_a_copy_of_held_out_rows_is_noted_if_training_asks_for_only_some_rows(build):
    lay_out("d", {"v.jsonl": V, "v.jsonl.gz": gz(V)})
    notes = build([Source("d", where="text != x"), Source("d/v.jsonl.gz", split="val")])[1]
    assert "both read d/v.jsonl.gz, or a file of that name but for compression" in notes


def test_unfinished_work_on_an_archive_is_not_kept_once_a_member_is_held_out(build):
    lay_out("d", {"c.tar": tar({"t.jsonl": T, "v.jsonl": V}), "z.jsonl": b"{"})
    with pytest.raises(TokMapError, match="z.jsonl"):
        build("d", "out", shard_tokens=4)
    sources = [Source("d", on_error="skip"), Source("tar://v.jsonl::d/c.tar", split="val")]
    assert build(sources, "out", shard_tokens=4)[0] == ["t"]


def test_a_name_that_recurs_in_another_folder_is_no_namesake(build):
    lay_out("d", {"train.tar": tar({"0.jsonl": T}), "train/1.jsonl": T, "val/0.jsonl": V + V, "val/1.jsonl": V})
    assert build([Source("d"), Source("d/val", split="val")])[0] == ["t", "t"]


SUSPECTS = {
    "a.jsonl": rows("a"), "a.jsonl.gz": gz(rows("a")),
    "b.jsonl": rows("b"), "b.jsonl.gz": gz(rows("b2")),
    "c.tar": tar({"a.jsonl": rows("a")}), "e.zip": zipped({"e.txt": b"e"}),
    "w.jsonl": rows("1", "2"), "w_1.jsonl": rows("1"), "w_2.jsonl": rows("2"),
}  # fmt: skip
TEXTS = ["a", "b", "b2", "e", "1", "2"]


def fetched(web):
    """The files of which more was asked for than the one byte that gives their stamp."""
    names = {request.path.rpartition("/")[2] for request in web.requests if request.range != "bytes=0-0"}
    web.requests.clear()
    return names - {""}


@pytest.mark.slow
def test_a_rerun_reads_nothing_until_a_copy_changes(build, web):
    url = web.serve(Path(lay_out("d", SUSPECTS)), "/d") + "/"
    assert build(url, "out")[0] == TEXTS
    assert fetched(web) == set(SUSPECTS)
    build(url, "out")
    assert (build.summary.reused, fetched(web)) == (True, set())
    web.files["/d/a.jsonl.gz"] = gz(rows("a"), 1, mtime=1)  # the same content, packed anew
    build(url, "out")
    assert (build.summary.reused, "w_1.jsonl" in fetched(web)) == (True, False)
    web.files["/d/a.jsonl.gz"] = gz(rows("a", "more"))
    with pytest.raises(TokMapError, match="a.jsonl.gz is a new input"):
        build(url, "out")


def test_nor_does_an_unfinished_build_compare_again(build, web):
    files = {"a.jsonl": rows(*"abcdefgh"), "a.jsonl.gz": gz(rows(*"abcdefgh")), "z.jsonl": b"{"}
    url = web.serve(Path(lay_out("d", files)), "/d") + "/"
    with pytest.raises(TokMapError, match="z.jsonl"):
        build(url, "out", shard_tokens=4)
    assert "a.jsonl.gz" in fetched(web)
    assert build(Source(url, on_error="skip"), "out", shard_tokens=4)[0] == [*"abcdefgh"]
    assert "a.jsonl.gz" not in fetched(web)


def test_a_dry_run_says_what_is_to_be_compared_unless_that_is_known(build):
    def left_out():
        reasons = preview(path="out", sources="d", tokenizer=TOKENIZER).sources[0].left_out
        return {Path(name).name: reason.startswith("to be compared") for name, reason in reasons.items()}

    lay_out("d", SUSPECTS)
    copies = ["a.jsonl.gz", "c.tar", "w_1.jsonl", "w_2.jsonl"]
    assert left_out() == dict.fromkeys([*copies, "b.jsonl.gz"], True)
    build("d", "out")
    assert left_out() == dict.fromkeys(copies, False)
