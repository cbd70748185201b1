"""Which files of a folder are converted, and into which split and source."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.interop.layouts import DOCS, IDS, ids, jtok, mds, megatron, put, raw, streams
from tests.support import documents


def lay_out(folder, names):
    """A file for each name, whose only id is its number."""
    for number, name in enumerate(names):
        put(folder / name, jtok([number]))


def contents(cache):
    return {name: ids(cache, *name.split("/")) for name in streams(cache, "tokens")}


@pytest.mark.parametrize(
    ("names", "expected", "noted"),
    [
        (["10/a.bin", "9/a.bin"], {"train/default": [1, 0]}, ""),
        (["train_small/a.bin", "val_small/a.bin"], {"train/default": [0], "val/default": [1]}, ""),
        (["train/0/a.bin", "train/1/a.bin", "test/a.bin"], {"train/default": [0, 1], "test/default": [2]}, ""),
        (["en/train/a.bin", "de/train/a.bin", "de/val/a.bin"], {"train/en": [0], "train/de": [1], "val/de": [2]}, ""),
        (["web/train.bin", "web/val.bin"], {"train/default": [0], "val/default": [1]}, ""),
        (["training.bin", "testing.bin"], {"train/default": [0], "test/default": [1]}, ""),
        (["train/a.bin", "train_small/a.bin", "work/a.bin"], {"train/default": [0]}, "train_small/a.bin, work/a.bin"),
        (["train.bin", "old/train.bin"], {"train/default": [0]}, "look like tokens: old/train.bin"),
        (["dev.bin", "valid.bin"], {"val/default": [0, 1]}, "named differently: dev.bin, valid.bin"),
        (["x.bin", "y.bin"], {"train/default": [0, 1]}, "named differently: x.bin, y.bin"),
        (["val/train-0.bin"], {"val/default": [0]}, "whose names say train (val/train-0.bin)"),
        (["a.bin", "_temporary/0/a.bin", ".old/a.bin", "a.bin~"], {"train/default": [0]}, "_temporary/0/a.bin"),
    ],
)  # fmt: skip
def test_a_tree_is_sorted_by_its_names_and_every_doubt_is_noted(folder, convert, names, expected, noted):
    lay_out(folder, names)
    cache, notes = convert(folder)
    assert contents(cache) == expected
    assert noted in notes if noted else ".bin" not in notes


@pytest.mark.parametrize(
    ("name", "split", "is_noted"),
    [
        ("validation", "val", True),
        ("val_xsmall", "val", True),
        ("test", "test", True),
        ("c4_val", "train", True),
        ("smoke_test", "train", True),
        ("test_run", "train", False),
        ("train", "train", False),
    ],
)
def test_the_folder_of_one_split_is_not_silently_taken_for_training_data(folder, convert, name, split, is_noted):
    lay_out(folder / name, ["a.bin"])
    cache, notes = convert(folder / name)
    assert (contents(cache), "split=" in notes) == ({f"{split}/default": [0]}, is_noted)
    assert contents(convert(folder / name, split="mine")[0]) == {"mine/default": [0]}


def test_one_file_keeps_its_own_split_wherever_it_lies(folder, convert):
    cache, notes = convert(put(folder / "dev/corpus.bin", jtok(IDS)))
    assert ids(cache) == IDS
    assert "say validation (corpus.bin)" in notes


def test_a_glob_chooses_files_and_a_link_does_not_double_them(folder, convert, refused):
    lay_out(folder, ["web_train_1.bin", "web_train_2.bin", "code_train_1.bin", "web_val_1.bin"])
    (folder / "web_train_3.bin").symlink_to(folder / "web_train_2.bin")
    assert contents(convert(folder / "web_*.bin")[0]) == {"train/default": [0, 1], "val/default": [3]}
    refused(folder / "none_*.bin", "no token file")


def test_split_folders_of_mds_are_found_whatever_they_are_called(folder, convert):
    for number, name in enumerate(("train_small", "val_small")):
        mds(folder / name, {"tokens": ("ndarray:int32:1", 4, [raw([number], "<i4")])})
    for format in (None, "mds"):
        assert contents(convert(folder, format=format)[0]) == {"train/default": [0], "val/default": [1]}
    with pytest.raises(tokmap.TokMapError, match="looks like the mds format"):
        tokmap.open(folder)


def test_megatrons_partitions_and_sample_indexes_are_left_beside_the_merged_file(folder, convert):
    megatron(folder / "web_0_text_document", DOCS[:1])
    megatron(folder / "web_1_text_document", DOCS[1:])
    megatron(folder / "web_text_document", DOCS)
    np.save(folder / "web_text_document_train_indexmap_10ns_8sl_1234s_doc_idx.npy", np.arange(4))
    cache, notes = convert(folder)
    assert documents(cache) == DOCS
    assert "web_0_text_document.bin" in notes


def test_sparks_output_is_its_parts(folder, convert):
    for name in ("part-00000-1a2b3c4d.parquet", "_temporary/0/part-00001.parquet", "_metadata"):
        pq.write_table(pa.table({"input_ids": DOCS}), put(folder / name, b""))
    put(folder / "_SUCCESS", b"")
    assert documents(convert(folder)[0]) == DOCS


def test_a_file_that_is_not_really_there_is_an_error(folder, refused):
    put(folder / "a.bin", jtok(IDS))
    (folder / "b.bin").symlink_to(folder / "gone")
    refused(folder, "b.bin: No such file")
    pointer = put(folder / "c.bin", b"version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 123\n")
    refused(pointer, "c.bin: is a Git LFS pointer", dtype="uint16")


@pytest.mark.parametrize("suffix", ["bin", "npy"])
@pytest.mark.parametrize(("last", "expected"), [(4, [1, 2, 3, 4]), (5, [1, 2, 3, 4, 1, 2, 3, 5])])
def test_parts_leave_only_if_the_merged_file_holds_their_tokens(folder, convert, suffix, last, expected):
    for name, some in {"web": [1, 2, 3, 4], "web_1": [1, 2], "web_2": [3, last]}.items():
        array = np.array(some, "<u2")
        np.save(folder / name, array) if suffix == "npy" else array.tofile(folder / f"{name}.bin")
    cache, notes = convert(folder, **({"dtype": "uint16"} if suffix == "bin" else {}))
    assert ids(cache) == expected
    assert (f"merged into web.{suffix}" if last == 4 else f"web_2.{suffix}, but differs") in notes


def test_a_merge_of_train_and_val_gives_way_to_them(folder, convert):
    for name, some in {"all": [1, 2, 3], "train": [1, 2], "val": [3]}.items():
        put(folder / f"{name}.bin", raw(some, "<u2"))
    cache, notes = convert(folder, dtype="uint16")
    assert contents(cache) == {"train/default": [1, 2], "val/default": [3]}
    assert "all.bin (a merge of files beside it)" in notes


@pytest.mark.parametrize(("short", "expected"), [([1, 2], [1, 2, 3, 4]), ([1, 9], [1, 9, 1, 2, 3, 4])])
def test_a_pickle_at_another_seq_len_leaves_only_if_the_fullest_starts_with_it(folder, convert, short, expected):
    put(folder / "train_web_seq1.pkl", pickle.dumps([short]))
    put(folder / "train_web_seq3.pkl", pickle.dumps([[1, 2, 3, 4]]))
    cache, notes = convert(folder)
    assert ids(cache) == expected
    assert "train_web_seq1.pkl" in notes


def test_fields_are_found_in_any_letter_case_as_in_a_build(folder, convert):
    pq.write_table(pa.table({"Ids": [[1, 2]], "Trained": [[0, 1]], "Meta": [{"Lang": "en"}]}), folder / "a.parquet")
    cache, _ = convert(folder, field="ids", mask="trained", keep="meta.lang")
    assert documents(cache) == [[1, 2]]
    assert tokmap.open(cache).mask(0).tolist() == [False, True]
    assert len(tokmap.open(cache).select("meta.lang == en")) == 1
