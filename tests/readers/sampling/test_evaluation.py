from collections import defaultdict
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fuzz, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader

SOURCES = {"long": range(100, 157), "one": range(200, 201), "pair": range(300, 302), "even": range(400, 425)}
TARGETS = {name: list(ids[1:]) for name, ids in SOURCES.items() if len(ids) > 1}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    docs = {name: [ids[at : at + 10] for at in range(0, len(ids), 10)] for name, ids in SOURCES.items()}
    return write_ids(tmp_path_factory.mktemp("val"), docs, shard_tokens=20)


def scored(data, batch_size=2, world_size=1):
    """By source, each target that is not -100 in the order served, with how many tokens of its row precede it."""
    loaders = [
        TokMapLoader(data, batch_size, evaluate=True, rank=rank, world_size=world_size, arrays="numpy")
        for rank in range(world_size)
    ]
    found = defaultdict(dict)
    for step, batches in enumerate(zip(*loaders, strict=True)):
        for loader, batch in zip(loaders, batches, strict=True):
            x, y = (batch["input_ids"][:, :-1], batch["labels"][:, 1:]) if isinstance(batch, dict) else batch
            for name, inputs, targets in zip(loader.sources(step), x.tolist(), y.tolist(), strict=True):
                for seen, target in enumerate(targets, 1):
                    if target != -100:
                        assert inputs[:seen] == list(range(target - seen, target))
                        assert target not in found[name]
                        found[name][target] = seen
    return found


def targets(*arguments):
    return {name: list(found) for name, found in scored(*arguments).items()}


@pytest.mark.slow
@fuzz(60)
@given(st.integers(2, 30), st.integers(1, 32), st.sampled_from(["xy", "hf"]), st.integers(1, 4), st.integers(1, 5))
def test_every_target_of_every_source_is_scored_once(path, seq_len, stride, output, batch_size, world_size):
    assert targets(TokMapDataset(path, seq_len, stride=stride, output=output), batch_size, world_size) == TARGETS


def test_a_short_stride_gives_each_later_target_the_overlap_as_context(path):
    seen = list(scored(TokMapDataset(path, 8, stride=3))["long"].values())
    assert seen == [1, 2, 3, 4, 5, 6, 7, 8] + [6, 7, 8] * 16


def test_random_windows_and_mixtures_are_evaluated_on_their_whole_sources(path):
    assert targets(TokMapDataset(path, 8, mode="random", num_samples=2)) == TARGETS
    parts = {"a": TokMapDataset(path, 8, source="even", stride=5), "b": TokMapDataset(path, 8, source="long")}
    assert targets(Mixture(parts, {"a": 9, "b": 1}, num_samples=3), 2, 3) == {
        "a": TARGETS["even"],
        "b": TARGETS["long"],
    }


@pytest.mark.parametrize("mode", ["blocks", "packed"])
def test_with_masked_documents_all_but_their_first_tokens_are_scored(path, mode):
    dataset = TokMapDataset(path, 16, mode=mode, output="hf", mask_documents=True)
    labels = [label for batch in TokMapLoader(dataset, 3, evaluate=True) for label in batch["labels"].ravel().tolist()]
    assert sorted(label for label in labels if label != -100) == [i for ids in SOURCES.values() for i in ids if i % 10]


@pytest.mark.parametrize("mode", ["packed", "documents"])
@pytest.mark.parametrize("output", ["xy", "hf"])
@pytest.mark.parametrize("seq_len", [2, 4, 5, 9, 10])
def test_padded_rows_score_the_token_after_each_cut_in_a_long_document(path, mode, output, seq_len):
    dataset = TokMapDataset(path, seq_len, mode=mode, output=output, mask_documents=True)
    pairs = []
    for batch in TokMapLoader(dataset, 3, evaluate=True, arrays="numpy"):
        x, y = (batch["input_ids"][:, :-1], batch["labels"][:, 1:]) if output == "hf" else batch[:2]
        pairs += zip(x[y != -100].tolist(), y[y != -100].tolist(), strict=True)
    assert sorted(pairs) == [(i - 1, i) for ids in SOURCES.values() for i in ids if i % 10]


def test_every_for_starts_afresh(path):
    loader = TokMapLoader(TokMapDataset(path, 8), 2, evaluate=True)
    whole = [y.tolist() for _, y in loader]
    list(islice(loader, 2))
    wider = TokMapLoader(TokMapDataset(path, 8), 3, evaluate=True)
    list(islice(wider, 2))
    loader.load_state_dict(wider.state_dict())
    assert [(loader.step, y.tolist()) for _, y in loader] == list(enumerate(whole, 1))
    assert len(whole) == len(loader) == 6


def test_sources_name_the_rows_of_training_too(path):
    caches = {
        "first": TokMapDataset(path, 4, source="long").cache,
        "second": TokMapDataset(path, 4, source="even").cache,
    }
    for data, names in (
        (TokMapDataset(path, 4), {1: "long", 4: "even"}),
        (Mixture({name: TokMapDataset(cache, 4) for name, cache in caches.items()}), {1: "first", 4: "second"}),
        (Curriculum(caches, [Stage({"first": 1, "second": 1}, 4, tokens=80)]), {1: "first", 4: "second"}),
    ):
        loader = TokMapLoader(data, 2, drop_last=False, rank=2, world_size=3)
        for step, (_, y) in enumerate(loader):
            assert loader.sources(step) == [names.get(first // 100) for first in y[:, 0].tolist()]
        assert loader.sources(step) == [None]


def test_what_cannot_be_evaluated_is_refused(path):
    class Own(TokMapDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    curriculum = Curriculum({"a": path}, [Stage("a", 4)])
    for data, options, message in (
        (TokMapDataset(path, 4), {"shuffle": True}, "in order"),
        (TokMapDataset(path, 4, output="tokens"), {}, "cannot say where"),
        (TokMapDataset(path, 1, output="hf"), {}, "no target"),
        (Own(path, 4), {}, "bypass"),
        (curriculum, {}, "TokMapDataset or a Mixture"),
        (curriculum[0], {}, "TokMapDataset or a Mixture"),
    ):
        with pytest.raises(TokMapError, match=message):
            TokMapLoader(data, evaluate=True, **options)
