"""Rows that are not documents: packed ones, and padded ones."""

import pickle

import numpy as np
import pytest

from tests.interop.layouts import ids, megatron, parquet, put, streams, table_as
from tests.support import documents

TEXTS = [[10 + number] * (number % 3 + 1) + [3] for number in range(24)]
PACKED = np.concatenate(TEXTS).reshape(-1, 8).tolist()


@pytest.mark.parametrize("format", ["parquet", "mds", "megatron"])
def test_packed_rows_are_cut_at_their_separators(folder, convert, format):
    megatron(folder / "a", PACKED) if format == "megatron" else table_as(format, folder, {"input_ids": PACKED})
    cache, notes = convert(folder, eos=3)
    assert documents(cache) == TEXTS
    assert (streams(cache, "boundaries"), streams(cache, "row_length")) == (
        {"train/default": "inferred"},
        {"train/default": 8},
    )
    assert "packed rows of 8" in notes

    cache, notes = convert(folder)
    assert documents(cache) == PACKED
    assert "if they are packed, pass eos=" in notes


def test_a_short_row_among_packed_ones_leaves_no_row_length(folder, convert):
    cache, _ = convert(parquet(folder / "a.parquet", input_ids=[*PACKED, [9, 3], *PACKED]), eos=3)
    assert documents(cache) == [*TEXTS, [9, 3], *TEXTS]
    assert streams(cache, "row_length") == {"train/default": None}


@pytest.mark.parametrize(
    "rows",
    [[[5, 6, 7, 3], [8, 9, 9, 9], [5, 5, 6, 3]], [[5, 3, 6, 7, 3], [8, 3], [9, 3, 9, 3, 9, 3]]],
    ids=["cut", "turns"],
)
def test_other_rows_stay_documents(folder, convert, rows):
    cache, _ = convert(parquet(folder / "a.parquet", input_ids=rows), eos=3)
    assert (documents(cache), streams(cache, "boundaries")) == (rows, {"train/default": "exact"})


def test_the_lengths_that_trl_packs_beside_a_row_are_its_documents(folder, convert, refused):
    rows = [[5, 6, 7, 8], [9]]
    cache, _ = convert(parquet(folder / "a.parquet", input_ids=rows, seq_lengths=[[3, 1], [1]]))
    assert documents(cache) == [[5, 6, 7], [8], [9]]
    refused(parquet(folder / "a.parquet", input_ids=rows, seq_lengths=[[3], [2]]), "does not add up")


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("format", ["parquet", "mds", "npy", "pkl"])
def test_padding_that_an_attention_mask_marks_is_left_out(folder, convert, format, side):
    def padded(row, filler):
        return row + [filler] * (8 - len(row)) if side == "right" else [filler] * (8 - len(row)) + row

    attention = [padded([1] * len(row), 0) for row in TEXTS]
    table_as(format, folder, {"input_ids": [padded(row, 3) for row in TEXTS], "attention_mask": attention})
    cache, notes = convert(folder, eos=3)
    assert documents(cache) == TEXTS
    assert "padding was left out" in notes


def test_an_attention_mask_is_never_tokens_and_one_without_padding_changes_nothing(folder, convert):
    cache, _ = convert(table_as("npy", folder, {"input_ids": PACKED, "attention_mask": np.ones_like(PACKED)}), eos=3)
    assert (documents(cache), streams(cache, "row_length")) == (TEXTS, {"train/default": 8})


def test_padding_that_nothing_marks_is_kept_and_remarked(folder, convert):
    rows = [row + [0] * (8 - len(row)) for row in TEXTS]
    for path in (parquet(folder / "a.parquet", input_ids=rows), put(folder / "a.pkl", pickle.dumps(rows))):
        cache, notes = convert(path, eos=3)
        assert ids(cache) == np.ravel(rows).tolist()
        assert "filled up with the id 0" in notes
