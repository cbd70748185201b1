from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tokmap import Mixture, TokMapDataset, TokMapError, TokMapLoader, TokMapSampler

LAST_RANK = {"shuffle": False, "drop_last": False, "rank": 2, "world_size": 3}


class Sample(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    extra: dict


class Weighing:
    def __getitem__(self, index):
        return Sample(*super().__getitem__(int(index)), {"weight": ([0.5] * len(self))[index]})


class WeighedDataset(Weighing, TokMapDataset):
    pass


class WeighedMixture(Weighing, Mixture):
    pass


def through_a_sampler(workers):
    return lambda data: DataLoader(data, batch_sampler=TokMapSampler(data, 3, **LAST_RANK), num_workers=workers)


@pytest.mark.parametrize("read", [lambda data: TokMapLoader(data, 3, **LAST_RANK), *map(through_a_sampler, (0, 1))])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_subclass_is_given_only_its_own_indices_and_filler_has_no_targets(cache, read, mixed):
    data = WeighedMixture(TokMapDataset(cache, 100)) if mixed else WeighedDataset(cache, 100)
    whole, filler = read(data)
    assert whole.y.equal(whole.x + 1)
    assert (filler.y.tolist(), filler.extra["weight"].tolist()) == ([[-100] * 100], [0.5])
    assert data[0].y.min() > 0


def test_a_subclass_that_cannot_make_filler_is_refused(cache):
    class Direct(TokMapDataset):
        def __getitem__(self, index):
            return torch.tensor(self.cache.tokens(index, index + 4).tolist())

    with pytest.raises(TokMapError, match="filler row.*drop_last=True"):
        list(TokMapLoader(Direct(cache, 100), 3, **LAST_RANK))


def test_a_subclasss_batches_follow_arrays_dtype_and_device(cache):
    dataset = WeighedDataset(cache, 2)
    batch = TokMapLoader(dataset, 2, shuffle=False, arrays="numpy", dtype="int32").batch(1)
    assert (batch.x.dtype, batch.x.tolist(), batch.extra["weight"].dtype) == (np.int32, [[4, 5], [6, 7]], np.float64)
    assert TokMapLoader(dataset, 2, device="meta").batch(0).extra["weight"].is_meta


def test_a_subclass_may_shorten_the_dataset(cache):
    class Short(TokMapDataset):
        def __len__(self):
            return 4

    assert sorted(int(x[0, 0]) for x, _ in TokMapLoader(Short(cache, 10), 1)) == [0, 10, 20, 30]
