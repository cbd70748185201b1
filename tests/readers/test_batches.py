"""Targets that are ignored, kept as a list of places or as labels for all."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

import tokmap
from tests.support import write_ids
from tokmap.readers import batches

APART = {"output": "hf", "mask_documents": True}
PACKED = {"mode": "packed"}


def backwards(tokens, rng):
    return tokens[::-1]


def served(dataset):
    loaders = [DataLoader(dataset, 5), tokmap.TokMapLoader(dataset, 2, evaluate=True)]
    loaders += [tokmap.TokMapLoader(dataset, 2, drop_last=False, rank=rank, world_size=3) for rank in range(3)]
    every = (batch for loader in loaders for batch in loader)
    return [[part.tolist() for part in (batch.values() if isinstance(batch, dict) else batch)] for batch in every]


@pytest.mark.slow
@pytest.mark.parametrize("seq_len", [7, 36, 100])
@pytest.mark.parametrize(
    "options",
    [
        PACKED,
        PACKED | {"output": "hf"},
        APART,
        PACKED | APART,
        PACKED | {"transform": backwards},
        {"mode": "documents"},
        {"mask_documents": True},
        PACKED | {"mask_documents": True, "transform": backwards},
    ],
)
def test_both_give_the_same_batches(cache, monkeypatch, options, seq_len):
    dataset = tokmap.TokMapDataset(cache, seq_len, **options)
    monkeypatch.setattr(batches, "_SPARSE", 10**9)
    by_labels = served(dataset)
    assert any(batches.IGNORE in np.ravel(batch[1]) for batch in by_labels)
    monkeypatch.setattr(batches, "_SPARSE", 0)
    assert served(dataset) == by_labels


@pytest.mark.parametrize("sparse", [0, 10**9])
def test_xy_with_positions_has_no_target_that_starts_a_document(tmp_path, monkeypatch, sparse):
    monkeypatch.setattr(batches, "_SPARSE", sparse)
    dataset = tokmap.TokMapDataset(
        write_ids(tmp_path, [[1, 2, 3], [4], [5, 6, 7, 8, 9, 10], [11, 12, 13]]), 4, mask_documents=True
    )
    wanted = [
        [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]],
        [[2, 3, -100, -100], [6, 7, 8, 9], [10, -100, 12, 13]],
        [[0, 1, 2, 0], [0, 1, 2, 3], [0, 1, 0, 1]],
    ]
    for loader in (tokmap.TokMapLoader(dataset, 3, shuffle=False), DataLoader(dataset, 3)):
        assert [part.tolist() for part in next(iter(loader))] == wanted
    assert [part.tolist() for part in dataset[2]] == [part[2] for part in wanted]
    with pytest.raises(tokmap.TokMapError, match='cu_seqlens .* output="hf"'):
        tokmap.TokMapLoader(dataset, 3, cu_seqlens=True)
