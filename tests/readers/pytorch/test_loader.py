import json
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tokmap
from tests.support import GOLDEN, LONG, TOKENIZER, flat, texts
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader, TokMapSampler


def starts(batches):
    return [x[:, 0].tolist() for x, _ in batches]


def take(loader, steps):
    found = []
    while len(found) < steps:
        found += starts(islice(loader, steps - len(found)))
    return found


@pytest.fixture(params=["blocks", "random", "mixture", "curriculum"])
def data(request, cache, counting):
    """Each has 5 steps of 4 samples in an epoch, and a tail."""
    if request.param in ("blocks", "random"):
        return TokMapDataset(cache, 45, mode=request.param)
    other = counting(500, first=5000)
    if request.param == "mixture":
        return Mixture({"a": TokMapDataset(cache, 45), "b": TokMapDataset(other, 45)}, num_samples=22)
    stages = [Stage("a", 4, tokens=36), Stage("b", 6, tokens=78, replay=["a"], replay_ratio=0.3)]
    return Curriculum({"a": cache, "b": other}, stages)


def test_the_order_for_a_seed_never_changes(cache, counting):
    blocks, other = TokMapDataset(cache, 2), counting(100, first=5000)
    mixture = Mixture({"a": blocks, "b": TokMapDataset(other, 2)}, {"a": 2, "b": 1}, seed=3)
    stages = [Stage("a", 2, tokens=12), Stage("b", 3, tokens=900, replay=["a"], replay_ratio=0.4)]
    found = [
        starts(TokMapLoader(data, 6, **options).batch(step) for step in (0, 1, 1000))
        for data, options in [
            (blocks, {}),
            (TokMapDataset(cache, 20), {"seed": 7}),
            (TokMapDataset(cache, 2, mode="random", seed=2), {"shuffle": False}),
            (TokMapDataset(cache, 80, mode="packed"), {"shuffle": False}),
            (mixture, {}),
            (Curriculum({"a": cache, "b": other}, stages, seed=4), {}),
        ]
    ]
    assert found == [
        [[648, 66, 424, 414, 938, 548], [134, 476, 610, 248, 30, 428], [8, 174, 726, 456, 90, 444]],
        [[240, 620, 500, 440, 780, 420], [880, 640, 960, 800, 980, 160], [60, 640, 320, 500, 160, 340]],
        [[470, 807, 784, 948, 356, 984], [504, 620, 653, 217, 495, 775], [33, 785, 537, 946, 514, 96]],
        [[0, 76, 150, 224, 298, 372], [446, 520, 594, 668, 742, 816], [0, 76, 150, 224, 298, 372]],
        [[596, 5018, 436, 314, 5024, 6], [420, 5064, 584, 838, 5074, 876], [712, 5072, 676, 284, 5068, 798]],
        [[790, 786, 870, 874, 788, 872], [5048, 126, 5042, 129, 5027, 5081], [5081, 147, 5045, 981, 5033, 5039]],
    ]


def test_each_epoch_is_a_new_permutation_and_ranks_are_disjoint(cache):
    ranks = [TokMapLoader(TokMapDataset(cache, 10), 5, rank=rank, world_size=4) for rank in range(4)]
    epochs = [flat(flat(starts(loader) for loader in ranks)) for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(0, 1000, 10))
    assert epochs[0] != epochs[1]
    assert [(len(loader), loader.step, loader.epoch) for loader in ranks] == [(5, 10, 2)] * 4


@pytest.mark.parametrize("world", [1, 3, 7])
def test_evaluation_covers_every_sample_once_and_in_order(cache, world):
    dataset = TokMapDataset(cache, 10)
    ranks = [TokMapLoader(dataset, 11, shuffle=False, drop_last=False, rank=r, world_size=world) for r in range(world)]
    targets = torch.cat([y for step in zip(*ranks, strict=True) for _, y in step]).flatten()
    assert targets[targets != -100].tolist() == list(range(1, 1001))
    assert (targets == -100).sum() < 10 * world


def test_a_for_finishes_the_epoch_and_break_keeps_the_position(data):
    loader = TokMapLoader(data, 4)
    expected = starts(map(loader.batch, range(10)))
    assert (loader.step, len(loader)) == (0, 5)
    assert starts(islice(loader, 2)) + starts(loader) == expected[:5]
    assert [(x[:, 0].tolist(), loader.epoch) for x, _ in loader] == [(batch, 1) for batch in expected[5:]]
    loader.seek(7)
    assert starts(loader) == expected[7:]


def test_resuming_works_at_every_step_and_repeatedly(data):
    expected = take(TokMapLoader(data, 4), 16)
    state = TokMapLoader(data, 4).state_dict()
    for step in range(12):
        loader = TokMapLoader(data, 4)
        loader.load_state_dict(json.loads(json.dumps(state)))
        assert starts([loader.batch(0), loader.batch(step + 4)]) == [expected[0], expected[step + 4]]
        assert take(loader, 1) == [expected[step]]
        state = loader.state_dict()
    assert len(json.dumps(state)) < 1000


def test_steps_count_on_after_a_change_of_batch_size(cache):
    dataset = TokMapDataset(cache, 10)
    before, after = TokMapLoader(dataset, 4), TokMapLoader(dataset, 6)
    stream = flat(take(before, 3)) + flat(starts(map(before.batch, (3, 4))))
    after.batch(3)  # what it has read ahead must not survive the restore
    after.load_state_dict(before.state_dict())
    assert (after.step, starts([after.batch(3)])) == (3, [stream[12:18]])
    with pytest.raises(TokMapError, match="another global batch size"):
        after.locate(2)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_sampler_gives_the_loaders_batches_and_counts_only_what_was_delivered(data, workers):
    expected = take(TokMapLoader(data, 4), 15)
    sampler = TokMapSampler(data, 4)
    loader = DataLoader(data, batch_sampler=sampler, num_workers=workers, persistent_workers=workers > 0)
    assert starts(islice(loader, 2)) == expected[:2]
    resumed = TokMapLoader(data, 4)
    resumed.load_state_dict(sampler.state_dict())
    assert take(resumed, 2) == expected[2:4]
    assert [(x[:, 0].tolist(), sampler.step) for x, _ in loader] == [(expected[s], s + 1) for s in (2, 3, 4)]
    assert starts(loader) + starts(loader) == expected[5:]
    assert sampler.epoch == 3


STOPS = [2, 5, "a whole loop", 0, 7]  # with workers, the last two are left to the long run


@pytest.mark.parametrize(
    ("workers", "steps"),
    [(0, steps) for steps in STOPS]
    + [pytest.param(2, steps, marks=pytest.mark.slow) for steps in (STOPS if LONG > 1 else STOPS[:3])],
)
def test_a_stateful_dataloader_resumes(data, workers, steps):
    def make():
        return StatefulDataLoader(data, batch_sampler=TokMapSampler(data, 4), num_workers=workers)

    expected, first, second = take(TokMapLoader(data, 4), 14), make(), make()
    found = starts(first) if isinstance(steps, str) else take(first, steps)
    second.load_state_dict(first.state_dict())
    assert found + take(second, 14 - len(found)) == expected


@pytest.mark.slow
def test_the_sampler_gives_filler_rows_too(cache):
    dataset = TokMapDataset(cache, 100, output="hf", mask_documents=True)
    options = {"drop_last": False, "rank": 2, "world_size": 3}
    batches = list(DataLoader(dataset, batch_sampler=TokMapSampler(dataset, 3, **options)))
    torch.testing.assert_close(batches, list(TokMapLoader(dataset, 3, **options)))
    assert batches[-1]["labels"].tolist() == [[-100] * 100]


def test_state_from_other_data_or_settings_is_refused_with_what_differs(cache, counting):
    state = TokMapLoader(TokMapDataset(cache, 10), 4).state_dict()
    for loader, message in [
        (TokMapLoader(TokMapDataset(cache, 10), 4, seed=1), "seed was 0 and is now 1"),
        (TokMapLoader(TokMapDataset(cache, 11), 4), "seq_len.*was 11 and is now 12"),
        (TokMapLoader(TokMapDataset(cache, 10, mode="random"), 4), "mode was 'blocks'"),
        (TokMapLoader(TokMapDataset(counting(1001, first=1), 10), 4), "data was"),
    ]:
        with pytest.raises(TokMapError, match=message):
            loader.load_state_dict(state)
    for broken, message in [
        ({}, "not a tokmap state"),
        (state | {"consumed": -1}, "not a"),
        ({"version": 3}, "Upgrade"),
    ]:
        with pytest.raises(TokMapError, match=message):
            TokMapLoader(TokMapDataset(cache, 10), 4).load_state_dict(broken)


def test_a_state_saved_by_version_1_still_loads():
    loader = TokMapLoader(TokMapDataset(GOLDEN / "v1-uint16", 2), 2)
    loader.load_state_dict(
        {
            "version": 1,
            "step": 20,
            "epoch": 1,
            "consumed": 18,
            "samples": 23,
            "settings": {
                "shuffle": True,
                "seed": 0,
                "samples": 23,
                "data": "83380459d013adf1",
                "mode": "blocks",
                "row width": 3,
                "stride": 2,
            },
        }
    )
    assert take(loader, 1) == [[224, 36]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 101}, "100 samples, less than one step of 101"),
        ({"rank": 2, "world_size": 2}, "not below"),
        ({"world_size": 2}, "rank too"),
        ({"rank": 0, "world_size": 3, "drop_last": False}, "filler rows"),
    ],
)
def test_impossible_batches_are_refused_up_front(cache, options, message):
    with pytest.raises(TokMapError, match=message):
        TokMapLoader(TokMapDataset(cache, 10, output="tokens"), **options)


def test_a_launcher_without_a_process_group_is_refused(cache, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(TokMapError, match="init_process_group"):
        TokMapLoader(TokMapDataset(cache, 10))


@pytest.mark.parametrize("mode", ["blocks", "packed"])
def test_locate_names_the_tokens_and_documents_of_each_row(tmp_path, mode):
    with tokmap.TokMapWriter(tmp_path, TOKENIZER, shard_tokens=90) as writer:
        writer.add_docs(texts(20, 1, (1, 9)), source="a")
        writer.add_docs(texts(20, 2, (1, 9)), source="b")
    loader = TokMapLoader(Mixture(TokMapDataset(tmp_path, 40, output="hf", mode=mode)), 8)
    rows = [[] for _ in range(8)]
    for place in loader.locate(1):
        source = tokmap.open(place.cache, place.split, place.source)
        owners = [number for number, document in enumerate(source) for _ in document]
        assert list(place.documents) == sorted(set(owners[place.start : place.stop]))
        assert place.text() == source.decode(source.tokens(place.start, place.stop))
        rows[place.row] += source.tokens(place.start, place.stop).tolist()
    assert rows == [[token for token in row if token != -100] for row in loader.batch(1)["labels"].tolist()]
    assert ({place.source for place in loader.locate(1)}, loader.step) == ({"a", "b"}, 0)


@pytest.mark.parametrize(
    "device", ["meta", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_batches_arrive_on_the_device(cache, device):
    dataset = TokMapDataset(cache, 10)
    for moved, plain in zip(list(TokMapLoader(dataset, 4, device=device)), TokMapLoader(dataset, 4), strict=True):
        assert {tensor.device.type for tensor in moved} == {device}
        torch.testing.assert_close(moved, tuple(tensor.to(device) for tensor in plain))


def test_seeking_inside_a_loop_takes_effect_or_is_refused(cache):
    dataset = TokMapDataset(cache, 10)
    sampler = TokMapSampler(dataset, 4, shuffle=False)
    batches = iter(DataLoader(dataset, batch_sampler=sampler))
    next(batches)
    sampler.seek(24)
    assert starts(batches) == [[960, 970, 980, 990]]
    batches = iter(DataLoader(dataset, batch_sampler=sampler, num_workers=1))
    sampler.seek(3)
    with pytest.raises(TokMapError, match="reading ahead"):
        next(batches)


@pytest.mark.slow
def test_the_sampler_refuses_to_be_sharded_again_by_accelerate(cache):
    from accelerate.data_loader import prepare_data_loader

    dataset = TokMapDataset(cache, 10)
    loader = DataLoader(dataset, batch_sampler=TokMapSampler(dataset, 4))
    with pytest.raises(TokMapError, match="accelerator.prepare"):
        next(iter(prepare_data_loader(loader, num_processes=2, process_index=0)))
