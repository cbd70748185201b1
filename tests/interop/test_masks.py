"""Loss masks, into a cache and out of it."""

import gzip

import numpy as np
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.interop.layouts import ids, parquet, put, raw, table_as, tree
from tests.support import documents, run
from tokmap.errors import TokMapError
from tokmap.interop import convert_job

ROWS = [[5, 6, 7, 3], [8, 3], [9, 0, 1, 10, 3]]
TRAINED = [[0, 0, 1, 1], [1, 1], [0, 1, 1, 0, 1]]
LABELS = [[-100, -100, 7, 3], [8, 3], [-100, 0, 1, -100, 3]]
FLAT_IDS, FLAT_TRAINED = (np.concatenate(each).tolist() for each in (ROWS, TRAINED))


def masks(path, split="train"):
    cache = tokmap.open(path, split)
    return [cache.mask(at).astype(int).tolist() for at in range(len(cache))]


@pytest.mark.parametrize("format", ["parquet", "mds", "pkl"])
@pytest.mark.parametrize(("name", "values"), [("labels", LABELS), ("completion_mask", TRAINED), ("y_mask", LABELS)])
def test_a_field_of_labels_or_flags_is_the_mask_on_request_and_noted_otherwise(folder, convert, format, name, values):
    table_as(format, folder, {"input_ids": ROWS, name: values})
    cache, _ = convert(folder, mask=name, shard_tokens=3)
    assert (documents(cache), masks(cache)) == (ROWS, TRAINED)
    cache, notes = convert(folder)
    assert masks(cache) == [[1] * len(row) for row in ROWS]
    assert f"mask={name!r}" in notes


@pytest.mark.parametrize("kind", [bool, float])
def test_flags_need_not_be_integers(folder, convert, kind):
    path = parquet(folder / "a.parquet", input_ids=ROWS, loss_mask=[[*map(kind, row)] for row in TRAINED])
    assert masks(convert(path, mask="loss_mask")[0]) == TRAINED


@pytest.mark.parametrize("format", ["parquet", "npy", "pkl"])
def test_a_mask_loses_its_padding_with_the_ids(folder, convert, format):
    def padded(rows, filler):
        return [row + [filler] * (6 - len(row)) for row in rows]

    attention = padded([[1] * len(row) for row in ROWS], 0)
    table_as(format, folder, {"input_ids": padded(ROWS, 2), "labels": padded(LABELS, 0), "attention_mask": attention})
    cache, _ = convert(folder, mask="labels")
    assert (documents(cache), masks(cache)) == (ROWS, TRAINED)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("labels", [[6, 7, 3, -100], *LABELS[1:]], "row 1: 'labels' has 6 where the id is 5"),
        ("labels", TRAINED, "row 1: 'labels' has 0 where the id is 5"),
        ("weights", [*TRAINED[:2], [0, 1, 1, 2, 1]], "row 3: 'weights' has 2 where the id is 10"),
        ("labels", [LABELS[0], [8], [3, *LABELS[2]]], "row 2: has 2 ids, but 1 values in 'labels'"),
        ("labels", [1, 0, 1], "'labels' holds int64, not a list"),
    ],
)
def test_values_that_are_no_mask_are_refused_by_row(folder, refused, name, values, message):
    refused(parquet(folder / "a.parquet", input_ids=ROWS, **{name: values}), message, mask=name)
    refused(folder, "no field 'absent'", mask="absent")


@pytest.fixture
def olmo(folder):
    """As open-instruct writes for OLMo-core. The second part has the opposite mask."""
    for number, flags in enumerate((FLAT_TRAINED, np.logical_not(FLAT_TRAINED))):
        put(folder / f"token_ids_part_000{number}.npy", raw(FLAT_IDS, "<u4"))
        put(folder / f"token_ids_part_000{number}.csv.gz", gzip.compress(b"0,4\n4,6\n6,11\n"))
        put(folder / f"labels_mask_part_000{number}.npy", raw(flags, bool))
    return folder


def test_olmos_mask_files_are_paired_by_name_however_they_are_given(olmo, convert, monkeypatch):
    monkeypatch.setattr(convert_job, "CHUNK_TOKENS", 3)
    backwards = sorted(olmo.glob("labels*"), reverse=True)
    for mask in ("labels_mask_part_*.npy", olmo / "labels_*", "labels_mask", backwards, olmo):
        cache, _ = convert(olmo, mask=mask)
        assert (documents(cache), masks(cache)) == (ROWS * 2, TRAINED + [[1 - on for on in row] for row in TRAINED])
    cache, notes = convert(olmo)
    assert ids(cache) == FLAT_IDS * 2
    assert "name them with mask= (--mask): labels_mask_part_0000.npy" in notes


@pytest.mark.parametrize("size", [10, 12])
def test_a_mask_file_that_is_absent_or_of_another_size_is_refused(olmo, refused, size):
    refused(olmo, "no mask file matches", mask="*.mask")
    refused(olmo, "part_0001.npy: has no mask among", mask="labels_mask_part_0000.npy")
    put(olmo / "labels_mask_part_0001.npy", bytes(size))
    refused(olmo, f"has 11 tokens, but 'labels_mask_part_0001.npy' has {size} values", mask="labels_*")


def test_datatroves_loss_files_are_masks(folder, convert):
    for split in ("train", "val"):
        put(folder / split / "00000.ds", raw(FLAT_IDS))
        put(folder / split / "00000.ds.index", raw([4, 6, 11], "<u8"))
    put(folder / "train/00000.ds.loss", raw(FLAT_TRAINED, bool))
    cache, notes = convert(folder, mask="*.loss")
    assert (masks(cache), masks(cache, "val")) == (TRAINED, [[1] * len(row) for row in ROWS])
    assert "val/default has no mask file" in notes


@pytest.fixture
def masked(folder, convert):
    parquet(folder / "train.parquet", input_ids=ROWS, labels=LABELS)
    parquet(folder / "val.parquet", input_ids=ROWS[:1], labels=ROWS[:1])
    return convert(folder, mask="labels", eos=3, shard_tokens=5)[0]


@pytest.mark.parametrize(("format", "mask"), [("hf", "labels"), ("parquet", "labels"), ("bin", "*_mask.bin")])
def test_an_exported_mask_converts_back(tmp_path, masked, convert, format, mask):
    tokmap.export(masked, tmp_path / "out", format=format, dtype="uint16")
    back, _ = convert(tmp_path / "out", mask=mask)
    assert (documents(back), masks(back), masks(back, "val")) == (ROWS, TRAINED, [[1] * 4])
    if format == "parquet":
        assert pq.read_table(tmp_path / "out/train.parquet").to_pydict() == {"input_ids": ROWS, "labels": LABELS}
    if format == "bin":
        assert (tmp_path / "out/train_mask.bin").read_bytes() == bytes(FLAT_TRAINED)


def test_a_mask_is_dropped_only_on_request(tmp_path, masked):
    with pytest.raises(TokMapError, match=r"has a loss mask.*mask=False \(--no-mask\)"):
        tokmap.export(masked, tmp_path / "out", format="megatron")
    tokmap.export(masked, tmp_path / "val", format="megatron", split="val")
    tokmap.export(masked, tmp_path / "out", format="bin", mask=False)
    assert sorted(tree(tmp_path / "out")) == ["meta.json", "train.bin", "val.bin"]


@pytest.mark.slow
def test_the_commands_take_masks_columns_and_filters(tmp_path):
    parquet(tmp_path / "a.parquet", input_ids=ROWS, labels=LABELS, score=[1, 5, 4])
    assert run("convert", "a.parquet", "cache", "--mask", "labels", "--keep", "score", cwd=tmp_path).returncode == 0
    assert masks(tmp_path / "cache") == TRAINED
    run("export", "cache", "out", "--format", "parquet", "--no-mask", "--where", "score > 3", cwd=tmp_path)
    assert pq.read_table(tmp_path / "out/train.parquet").to_pydict() == {"input_ids": ROWS[1:]}
