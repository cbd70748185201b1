"""Which files a path stands for."""

import os

import pytest

from tests.inputs.packing import lay_out, state
from tokmap.inputs.listing import Request
from tokmap.inputs.select import select
from tokmap.inputs.splits import split_of

TREE = [
    "a.jsonl", "b c.jsonl", "2024/b.jsonl", "2024/deep/é.jsonl", "2025/c.jsonl", "v[2]/d[1].jsonl", "v2/d1.jsonl",
    "README.md", "md5sums.txt", "metadata.json", "a.jsonl.bak", "_temporary/0/a.jsonl",
    ".ipynb_checkpoints/a-checkpoint.jsonl", "2024/.e.jsonl",
]  # fmt: skip
DATA = ["2024/b.jsonl", "2024/deep/é.jsonl", "2025/c.jsonl", "a.jsonl", "b c.jsonl", "v2/d1.jsonl", "v[2]/d[1].jsonl"]
FORMS = {
    "": DATA,
    "/": DATA,
    "/*": DATA,
    "/**": DATA,
    "/**/*.jsonl": DATA,
    "/*.jsonl": ["a.jsonl", "b c.jsonl"],
    "/*/": [name for name in DATA if "/" in name],
    "/202[45]/*.jsonl": ["2024/b.jsonl", "2025/c.jsonl"],
    "/**/deep": ["2024/deep/é.jsonl"],
    "/v[2]/*.jsonl": ["v[2]/d[1].jsonl"],
    "/v[2]/d[1].jsonl": ["v[2]/d[1].jsonl"],
    "/README.md": ["README.md"],
    "/**/README.md": ["README.md"],
    "/_temporary": ["_temporary/0/a.jsonl"],
    "/.ipynb*/*": [".ipynb_checkpoints/a-checkpoint.jsonl"],
    "/*.parquet": [],
    "/absent/*": [],
}


def make(folder, names):
    """Each file's size is its own, and so tells which it is."""
    return lay_out(folder, {name: b"x" * (100 + at) for at, name in enumerate(names)})


def list_files(paths):
    return select(paths, Request(fields=("text",)))


def notes(listing):
    return [*map(str, listing.all_notes())]


def taken(*paths):
    return [file.relative for file in list_files(paths).files]


def check_every_form(top):
    for form, expected in FORMS.items():
        listing = list_files([top + form])
        assert [TREE[file.size - 100] for file in listing.files] == expected, form
        assert bool(listing.missing) == (not expected), form


def test_folders_and_globs_on_disk(tmp_path):
    check_every_form(make(tmp_path / "corpus [old]", TREE))


@pytest.mark.slow
def test_the_web_gives_the_same_files(tmp_path, web):
    make(tmp_path / "in", TREE)
    check_every_form(web.serve(tmp_path / "in", "/crawl"))
    listing = list_files([f"{web.url}/crawl/*?sig=secret"])
    assert all(file.path.endswith("?sig=secret") for file in listing.files)
    assert "README.md" in notes(listing)[0]
    assert "secret" not in str(notes(listing))


@pytest.mark.slow
def test_object_storage_gives_the_same_files(tmp_path, s3, bucket):
    for at, name in enumerate(TREE):
        s3.pipe_file(f"{bucket}/crawl/{name}", b"x" * (100 + at))
    check_every_form(f"{bucket}/crawl")
    for day in range(12):  # so many folders are listed in one go
        s3.pipe_file(f"{bucket}/days/{day:02}/a.jsonl", b"x")
    assert taken(f"{bucket}/days/*/a.jsonl") == [f"{day:02}/a.jsonl" for day in range(12)]


def test_what_is_left_out_is_named_with_its_reason(tmp_path):
    (note,) = notes(list_files([make(tmp_path, TREE)]))
    assert note == (
        "left out 5 files: README.md, md5sums.txt, metadata.json (a side file); "
        "_temporary/0/a.jsonl, a.jsonl.bak (left behind by a tool)"
    )


def test_a_glob_of_prose_takes_its_readme_and_says_so(tmp_path):
    listing = list_files([make(tmp_path, ["README.md", "guide.md", "guide.md~"]) + "/*"])
    assert [file.relative for file in listing.files] == ["README.md", "guide.md"]
    assert "README.md" in notes(listing)[1]


def test_a_file_that_is_reached_twice_is_taken_once_unless_it_is_named_twice(tmp_path):
    top = make(tmp_path / "d", ["a.txt", "sub/b.txt"])
    os.symlink("a.txt", f"{top}/latest.txt")
    os.symlink("sub", f"{top}/view")
    os.symlink(top, f"{top}/sub/loop")
    os.link(f"{top}/sub/b.txt", f"{top}/z.txt")
    assert taken(top, f"{top}/sub/b.txt", f"{top}/*.txt", top) == ["a.txt", "sub/b.txt"]
    assert taken(f"{top}/a.txt", f"{top}/latest.txt") == ["a.txt"]
    listing = list_files([f"{top}/a.txt", f"{top}/./a.txt"])
    assert len(listing.files) == 2
    assert "more than once" in notes(listing)[0]


def test_a_saved_dataset_is_what_its_index_lists_in_that_order(tmp_path):
    index = state("b.arrow", "a.arrow")
    top = lay_out(tmp_path, {"a.arrow": b"1", "b.arrow": b"22", "tokenized.arrow": b"4444", "state.json": index})
    assert taken(top) == taken(f"{top}/*.arrow") == ["b.arrow", "a.arrow"]
    os.remove(f"{top}/a.arrow")
    assert list_files([top]).refusals[0].startswith(f"{top}/a.arrow: missing")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"w_0.bin": b"a", "w_0.idx": b"i", "w_1.bin": b"bb", "w.bin": b"abb", "w.idx": b"iii"}, ["w.bin", "w.idx"]),
        ({"all.txt": b"onetwo", "x.txt": b"one", "y.txt": b"two"}, ["all.txt"]),
        ({"all.txt": b"onesix", "x.txt": b"one", "y.txt": b"two"}, ["all.txt", "x.txt", "y.txt"]),
        ({"0.txt": b"aa", "1.txt": b"a", "2.txt": b"a"}, ["0.txt", "1.txt", "2.txt"]),
        ({"ids.npy": b"1", "attention_mask.npy": b"1", "labels_mask_part_0000.npy": b"1"}, ["ids.npy"]),
        ({"labels.npy": b"1"}, ["labels.npy"]),
    ],
)
def test_partitions_and_side_arrays_give_way_to_what_they_belong_to(tmp_path, files, expected):
    assert taken(lay_out(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("path", "name", "split"),
    [
        ("d/validation-00000-of-00001.parquet", "", "val"),
        ("d/dev/en/0.txt", "dev/en/0.txt", "val"),
        ("https://host/wiki.test.raw?sig=train", "", "test"),
        ("zip://train/a.txt::/val/b.zip", "", "train"),
        ("/home/dev/corpus/contest.txt", "", None),
    ],
)
def test_a_name_says_its_split(path, name, split):
    assert split_of(path, name) == split
