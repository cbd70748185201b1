"""What a sampler can and cannot see of the `DataLoader` that draws from it."""

from itertools import chain, islice, repeat

import pytest
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from tokmap import TokMapDataset, TokMapError, TokMapLoader, TokMapSampler


class Wrapped:
    def __init__(self, sampler, wrap):
        self.sampler, self.wrap = sampler, wrap

    def __iter__(self):
        return self.wrap(self.sampler)


def generator(sampler):
    yield from sampler


class GeneratingSampler(TokMapSampler):
    def __iter__(self):
        yield from super().__iter__()


HIDING = {
    "generator": lambda sampler: {"batch_sampler": Wrapped(sampler, generator)},
    "islice": lambda sampler: {"batch_sampler": Wrapped(sampler, lambda sampler: islice(sampler, 4))},
    "subclass": lambda sampler: {"batch_sampler": sampler},
    "out of order": lambda sampler: {"batch_sampler": sampler, "in_order": False},
}


@pytest.fixture
def dataset(cache):
    return TokMapDataset(cache, 10)


def starts(batches, count=None):
    return [x[:, 0].tolist() for x, _ in islice(batches, count)]


@pytest.mark.slow
@pytest.mark.parametrize("way", HIDING)
def test_a_position_that_workers_hide_is_refused_until_the_step_is_given(dataset, way):
    sampler = (GeneratingSampler if way == "subclass" else TokMapSampler)(dataset, 10)
    loader, plain = DataLoader(dataset, num_workers=1, **HIDING[way](sampler)), TokMapLoader(dataset, 10)
    assert starts(loader, 3) == starts(plain, 3)
    with pytest.raises(TokMapError, match=r"state_dict\(step=n\)"):
        sampler.state_dict()
    assert sampler.state_dict(step=3) == plain.state_dict()
    with pytest.raises(TokMapError, match=r"sampler.seek\(n\)"):
        starts(loader, 1)
    sampler.seek(3)
    rest = starts(loader)
    assert rest == starts(plain, len(rest))
    assert sampler.state_dict() == plain.state_dict()  # all that was drawn has been delivered


@pytest.mark.parametrize(("wrap", "workers"), [(generator, 0), (iter, 0), (iter, 2)])
def test_a_wrapper_that_hides_nothing_keeps_the_position(dataset, wrap, workers):
    sampler = TokMapSampler(dataset, 10)
    starts(DataLoader(dataset, batch_sampler=Wrapped(sampler, wrap), num_workers=workers), 3)
    assert sampler.state_dict()["step"] == 3


def test_a_wrapper_may_run_one_epoch_into_the_next(dataset):
    sampler, plain = TokMapSampler(dataset, 10), TokMapLoader(dataset, 10)
    endless = Wrapped(sampler, lambda sampler: chain.from_iterable(repeat(sampler)))
    assert starts(DataLoader(dataset, batch_sampler=endless, num_workers=1), 25) == starts(map(plain.batch, range(25)))
    with pytest.raises(TokMapError, match="step=n"):
        sampler.state_dict()


def test_a_stateful_dataloader_may_deliver_out_of_order(dataset):
    loader = StatefulDataLoader(dataset, batch_sampler=TokMapSampler(dataset, 10), num_workers=2, in_order=False)
    assert sorted(starts(loader)) == sorted(starts(TokMapLoader(dataset, 10)))


class Inner(IterableDataset):
    def __init__(self, dataset, by_hand):
        self.dataset, self.by_hand = dataset, by_hand

    def __iter__(self):
        sampler = TokMapSampler(self.dataset, 10)
        for batch in sampler if self.by_hand else DataLoader(self.dataset, batch_sampler=sampler):
            yield [10 * index for index in batch] if self.by_hand else batch[0][:, 0], sampler.state_dict()["step"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_inside_a_worker_batches_and_positions_are_as_outside(dataset, by_hand):
    found = DataLoader(Inner(dataset, by_hand), batch_size=None, num_workers=1)
    expected = zip(starts(TokMapLoader(dataset, 10)), range(1, 11), strict=True)
    assert [([*map(int, firsts)], step) for firsts, step in found] == list(expected)
