"""Targets that are ignored, kept as a list of places or as labels for all."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

import tokmap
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


@pytest.mark.parametrize("seq_len", [7, 36, 100])
@pytest.mark.parametrize(
    "options", [PACKED, PACKED | {"output": "hf"}, APART, PACKED | APART, PACKED | {"transform": backwards}]
)
def test_both_give_the_same_batches(cache, monkeypatch, options, seq_len):
    dataset = tokmap.TokMapDataset(cache, seq_len, **options)
    monkeypatch.setattr(batches, "_SPARSE", 10**9)
    by_labels = served(dataset)
    assert any(batches.IGNORE in np.ravel(batch[1]) for batch in by_labels)
    monkeypatch.setattr(batches, "_SPARSE", 0)
    assert served(dataset) == by_labels
