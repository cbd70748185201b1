import copy
import pickle
import shutil

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset, default_collate

import tokmap
from tests.support import rewrite_manifest, write_ids
from tokmap import TokMapDataset, TokMapError
from tokmap.readers.pytorch.samples import Samples


def starts(loader):
    return [start for x, _ in loader for start in x[:, 0].tolist()]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("output", ["xy", "tokens", "hf"])
def test_a_batch_is_what_collating_its_samples_gives(cache, output, workers):
    dataset = TokMapDataset(cache, 10, output=output, mask_documents=output == "hf")
    batches = list(DataLoader(dataset, batch_size=16, num_workers=workers))
    assert len(batches) == 7
    for at, batch in enumerate(batches):
        expected = default_collate([dataset[index] for index in range(16 * at, min(16 * at + 16, 100))])
        assert type(batch) is type(expected)
        torch.testing.assert_close(batch, expected, check_stride=True)


def test_a_stock_dataloader_takes_the_vectorised_path(cache, monkeypatch):
    monkeypatch.setattr(Samples, "_items", None)
    dataset = TokMapDataset(cache, 10)
    assert starts(DataLoader(dataset, batch_size=8)) == list(range(0, 1000, 10))
    assert starts(DataLoader(Subset(Subset(dataset, [5, 7, -1]), [2, 0]), batch_size=2)) == [990, 50]


def sorting(batch):
    batch.sort(key=lambda row: -row[0])
    return default_collate(batch)


def editing(batch):
    batch[1][:] = 0
    return default_collate(batch)


@pytest.mark.parametrize(
    "collate", [torch.stack, sorting, editing, pad_sequence, lambda batch: torch.cat(batch + batch[:1]), list]
)
def test_any_collate_fn_gets_a_plain_list_of_plain_samples(cache, collate):
    batch = next(iter(DataLoader(TokMapDataset(cache, 4, output="tokens"), batch_size=3, collate_fn=collate)))
    torch.testing.assert_close(batch, collate([torch.arange(at, at + 4) for at in (0, 4, 8)]))


def test_wrappers_and_distributed_samplers_work(cache):
    dataset = TokMapDataset(cache, 10)
    halves = [starts(DataLoader(dataset, 7, sampler=DistributedSampler(dataset, 2, rank))) for rank in (0, 1)]
    assert sorted(halves[0] + halves[1]) == list(range(0, 1000, 10))
    assert starts(DataLoader(ConcatDataset([dataset, dataset]), 7)) == 2 * list(range(0, 1000, 10))


def test_a_subclass_is_never_bypassed(cache):
    class Negated(TokMapDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return -x, y

    dataset, expected = Negated(cache, 10), list(range(0, -1000, -10))
    assert starts(DataLoader(dataset, batch_size=8)) == expected
    assert starts(tokmap.TokMapLoader(dataset, 10, shuffle=False, device="cpu")) == expected
    with pytest.raises(TokMapError, match="own __getitem__"):
        tokmap.Mixture({"negated": dataset})


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_set_epoch_reaches_persistent_workers(cache, context):
    dataset = TokMapDataset(cache, 10, mode="random", num_samples=24)
    loader = DataLoader(dataset, 8, num_workers=1, persistent_workers=True, multiprocessing_context=context)
    epochs = []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        epochs.append(starts(loader))
        assert epochs[-1] == [int(x[0]) for x, _ in dataset]
    assert epochs[0] == epochs[2] != epochs[1]


def test_random_windows_are_uniform_over_the_valid_starts_of_every_source(tmp_path):
    write_ids(tmp_path, {"a": [range(10)], "tiny": [[50]], "b": [range(100, 106)]})
    dataset = TokMapDataset(tmp_path, 3, mode="random", num_samples=20_000, seed=1)
    found, counts = np.unique(starts(DataLoader(dataset, 1000)), return_counts=True)
    assert found.tolist() == [0, 1, 2, 3, 4, 5, 6, 100, 101, 102]
    assert np.abs(counts - 2000).max() < 170
    assert len(TokMapDataset(tmp_path, 3, mode="random")) == len(TokMapDataset(tmp_path, 3)) == 4


@pytest.mark.parametrize("mode", ["blocks", "random", "packed"])
def test_it_pickles_small_and_copies_stand_alone(counting, mode):
    dataset = TokMapDataset(counting(200_000, shard_tokens=4000), 64, mode=mode)
    dataset.set_epoch(3)
    sample = dataset[5]
    assert len(pickle.dumps(dataset)) < 2000
    for twin in (pickle.loads(pickle.dumps(dataset)), copy.deepcopy(dataset)):
        torch.testing.assert_close(twin[5], sample)
        twin.set_epoch(4)
        torch.testing.assert_close(dataset[5], sample)


def test_packed_padding_has_the_ignored_target(tmp_path):
    dataset = TokMapDataset(write_ids(tmp_path, [[1, 2, 9], [3, 9]], eos=9), 7, mode="packed")
    assert [row.tolist() for row in dataset[0]] == [[1, 2, 9, 3, 9, 9, 9], [2, 9, 3, 9, -100, -100, -100]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_len": 1001}, "needs 1,002 tokens.*has 1,001. Lower seq_len"),
        ({"seq_len": 0}, "seq_len must be"),
        ({"mode": "random", "stride": 2}, "stride applies to"),
        ({"num_samples": 5}, "num_samples applies to"),
        ({"seed": 1}, "seed applies to"),
        ({"mode": "packed", "output": "tokens"}, "cannot say where"),
        ({"mode": "documents", "output": "tokens"}, "cannot say where"),
        ({"mask_documents": True, "output": "tokens"}, 'needs output="hf" or "xy"'),
        ({"output": "pairs"}, "'xy', 'tokens', 'hf'"),
    ],
)
def test_arguments_that_do_not_apply_are_refused(cache, options, message):
    with pytest.raises(TokMapError, match=message):
        TokMapDataset(cache, **{"seq_len": 8} | options)


def test_unknown_boundaries_refuse_packing_and_masking(counting):
    path = counting(100)
    rewrite_manifest(path, lambda m: m["streams"][0].update(boundaries="none"))
    for options in ({"mode": "packed"}, {"mode": "documents"}, {"output": "hf", "mask_documents": True}):
        with pytest.raises(TokMapError, match="needs document boundaries"):
            TokMapDataset(path, 8, **options)


def test_indices_out_of_range_are_refused(cache):
    opened, dataset = tokmap.open(cache), TokMapDataset(cache, 10)
    for attempt in (lambda: dataset[100], lambda: dataset[-101], lambda: opened[27], lambda: opened.tokens(5, 1002)):
        with pytest.raises(IndexError):
            attempt()
    with pytest.raises(OverflowError):
        dataset[np.uint64(2**64 - 1)]
    assert (dataset[-1][1][-1], opened[-1][-1]) == (1000, 1000)


def test_an_open_cache_stands_for_its_path_and_keeps_its_split(tmp_path):
    with tokmap.TokMapWriter(tmp_path, vocab_size=99) as writer:
        writer.add_docs([[1, 2]])
        writer.add_docs([[3, 4]], split="val", source="a")
        writer.add_docs([[5, 6]], split="val", source="b")
    assert starts(DataLoader(TokMapDataset(tokmap.open(tmp_path, "val"), 1))) == [3, 5]
    assert starts(DataLoader(TokMapDataset(tokmap.open(tmp_path), 1, split="val", source="b"))) == [5]
    assert starts(DataLoader(TokMapDataset(tokmap.open(tmp_path, "val"), 1, split="train"))) == [1]


def test_a_cache_replaced_while_it_is_read_gives_old_data_or_a_clear_error(counting):
    path = counting(1000, shard_tokens=500)
    opened = tokmap.open(path)
    opened.tokens(0, 1)
    saved = pickle.dumps(opened)
    write_ids(path, [np.full(1000, 7)], vocab_size=2**20, shard_tokens=500, mode="w")
    assert opened.tokens(0, 500).tolist() == list(range(500))
    with pytest.raises(TokMapError, match="replaced after it was opened"):
        opened.tokens(500, 501)
    with pytest.raises(TokMapError, match="changed since it was opened"):
        pickle.loads(saved)


def test_reading_writes_nothing_to_the_cache(cache, tmp_path):
    folder = shutil.copytree(cache, tmp_path / "copy")
    for path in (*folder.iterdir(), folder):
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}  # root ignores the mode
    assert len(starts(DataLoader(TokMapDataset(folder, 50, mode="packed"), 4))) == 27
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())} == before
    folder.chmod(0o755)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dataset: dataset[1:3], "A sample .* not by slice.*TokMapLoader"),
        (lambda dataset: dataset["input_ids"], "not by 'input_ids'.*tokmap.open"),
        (lambda dataset: next(iter(DataLoader(dataset, 2, sampler=[1, 2.0]))), "not by 2.0"),
        (lambda dataset: next(iter(DataLoader(dataset, sampler=tokmap.TokMapSampler(dataset, 2)))), "batch_sampler="),
    ],
)
def test_an_index_of_the_wrong_kind_is_a_type_error_that_says_what_to_pass(cache, call, message):
    with pytest.raises(TypeError, match=message) as caught:
        call(TokMapDataset(cache, 10))
    assert isinstance(caught.value, TokMapError)


def test_a_stage_is_chosen_by_its_number_and_not_by_its_name(cache):
    curriculum = tokmap.Curriculum({"web": cache}, [tokmap.Stage("web", 10)])
    assert curriculum[:1] == [curriculum[np.int64(0)]]
    with pytest.raises(TypeError, match=r"A stage .* not by 'web'.*curriculum\[0\]"):
        curriculum["web"]
    with pytest.raises(IndexError, match="no stage 1. Choose from 0 to 0") as caught:
        curriculum[1]
    assert isinstance(caught.value, TokMapError)
