import warnings
from contextlib import contextmanager

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, Subset

from tokmap import Mixture, TokMapDataset, TokMapLoader, TokMapSampler, TokMapWriter
from tokmap.errors import RepeatWarning

LOADERS = {
    "in order": lambda data: DataLoader(data, 6),
    "shuffled": lambda data: DataLoader(data, 6, shuffle=True, drop_last=True),
    "own collate_fn": lambda data: DataLoader(data, 6, collate_fn=list),
    "one rank of three": lambda data: DataLoader(data, 4, sampler=DistributedSampler(data, 3, 1)),
    "workers": lambda data: DataLoader(data, 4, num_workers=2),
    "persistent workers": lambda data: DataLoader(data, 4, num_workers=1, persistent_workers=True),
    "subset": lambda data: DataLoader(Subset(data, range(60)), 6),
}


@pytest.fixture(params=["windows", "mixture"])
def data(request, cache):
    if request.param == "windows":
        return TokMapDataset(cache, 4, mode="random", num_samples=64)
    return Mixture(TokMapDataset(cache, 4), num_samples=64)


@contextmanager
def repeat_warnings(count):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    found = [str(each.message) for each in caught if each.category is RepeatWarning]
    assert len(found) == count, found
    assert all("set_epoch(epoch)" in message for message in found)


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) if "workers" in n else n for n in LOADERS])
def test_a_second_pass_without_set_epoch_warns_once_and_a_correct_loop_never(data, name):
    loader = LOADERS[name](data)
    with repeat_warnings(0):
        next(iter(loader)), data[0], len(loader)
        list(loader)
        for epoch in (1, 1):
            data.set_epoch(epoch)
            list(loader)
    with repeat_warnings(1):
        list(loader)
    with repeat_warnings(0):
        list(loader)


def test_tokmaps_own_loader_and_sampler_do_not_warn(data):
    with repeat_warnings(0):
        for loader in (TokMapLoader(data, 8), DataLoader(data, batch_sampler=TokMapSampler(data, 8))):
            list(loader), list(loader), list(loader)


def test_blocks_and_validation_may_repeat(data, cache, tmp_path):
    with TokMapWriter(tmp_path, vocab_size=99) as writer:
        writer.add_docs([range(99)], split="val")
    with repeat_warnings(0):
        for _ in range(3):
            with torch.no_grad():
                list(DataLoader(data, 8))
        for fixed in (TokMapDataset(cache, 4), TokMapDataset(tmp_path, 4, split="val", mode="random")):
            list(DataLoader(fixed, 8)), list(DataLoader(fixed, 8))
