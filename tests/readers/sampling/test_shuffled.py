"""`shuffle_documents=True`. The rows themselves are compared with a model in tests/readers/test_model.py."""

import json
import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

import tokmap
from tests.readers.plans.runs import counted, loader, take
from tests.shuffling import in_pass
from tests.support import GOLDEN, flat, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader
from tokmap.errors import RepeatWarning
from tokmap.format.header import parse_header

DOCUMENTS = 20_000


def corpus(count, first=0):
    """Documents of 0 to 12 ids, which count up."""
    return counted(np.arange(count) ** 2 % 13, first)


@pytest.fixture(scope="module")
def sources():
    return {"a": corpus(300), "b": corpus(40, 10_000)}


@pytest.fixture(scope="module")
def path(tmp_path_factory, sources):
    return write_ids(tmp_path_factory.mktemp("shuffled"), sources, shard_tokens=250)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Each id is the number of its document. They have 5 on average."""
    lengths = np.random.default_rng(0).integers(1, 10, DOCUMENTS)
    return write_ids(tmp_path_factory.mktemp("numbered"), [[number] * length for number, length in enumerate(lengths)])


@pytest.mark.slow
@pytest.mark.parametrize("documents_in_a_row", [4, 200])
@pytest.mark.parametrize("kind", ["dataset", "mixture", "curriculum"])
def test_few_documents_that_share_a_row_were_neighbours_or_meet_again_in_the_next_pass(
    numbered, kind, documents_in_a_row
):
    seq_len, options = 5 * documents_in_a_row, {"output": "tokens", "shuffle_documents": True}
    data = dataset = TokMapDataset(numbered, seq_len, **options)
    if kind == "mixture":
        data = Mixture(dataset, num_samples=2 * len(dataset))
    elif kind == "curriculum":
        data = Curriculum({"a": numbered}, [Stage("a", seq_len, tokens=2 * len(dataset) * seq_len)], **options)

    going = loader(data, batch_size=len(dataset))
    rows, following = np.sort(going.batch(0)), going.batch(1)
    homes = np.full((2, DOCUMENTS), np.nan)  # the one or two rows that hold each document in the next pass
    for home, extreme in zip(homes, (np.fmin, np.fmax), strict=True):
        extreme.at(home, following.ravel(), np.arange(following.size) // seq_len)
    is_first = np.diff(rows, prepend=-1) > 0
    documents, owners = rows[is_first], is_first.nonzero()[0]
    pairs = near = again = 0
    for apart in range(1, is_first.sum(axis=1).max()):
        is_pair = owners[:-apart] == owners[apart:]
        low, high = documents[:-apart][is_pair], documents[apart:][is_pair]
        pairs, near = pairs + len(low), near + (high - low <= 100).sum()
        again += (homes[:, None, low] == homes[None, :, high]).any(axis=(0, 1)).sum()
    assert pairs > DOCUMENTS * (documents_in_a_row - 1) / 2 and near / pairs < 0.03 and again / pairs < 0.03


def golden_runs(path):
    cache, options = tokmap.open(path), {"shuffle_documents": True, "seed": 3}
    stages = [Stage("b", 4, tokens=400), Stage({"a": 1, "b": 3}, 8, tokens=480)]
    return {
        "blocks": TokMapDataset(cache, 40, **options),
        "windows": TokMapDataset(cache, 8, mode="random", num_samples=20, **options),
        "mixture": Mixture(TokMapDataset(cache, 16, **options), {"a": 1, "b": 2}, num_samples=40),
        "curriculum": Curriculum({name: tokmap.open(path, source=name) for name in "ab"}, stages, **options),
    }


def test_the_order_and_its_states_are_those_that_were_first_released(path):
    golden = json.loads((GOLDEN / "shuffled-documents.json").read_text())
    for name, data in golden_runs(path).items():
        going = loader(data)
        assert take(going, 3) + take(loader(data, golden[name]["state"], on_change="raise")) == golden[name]["rows"][0]
        take(going)
        assert take(going) == golden[name]["rows"][1]


def test_a_mixture_gives_each_pass_of_a_source_in_a_new_order_whatever_the_length(path, sources):
    for seq_len in (5, 16):
        dataset = TokMapDataset(path, seq_len, source="b", output="tokens", shuffle_documents=True, seed=2)
        mixture = Mixture({"mine": dataset}, num_samples=2 * len(dataset), seed=9)
        for number in range(5):
            stream = flat(in_pass(sources["b"], 2, "b", number))
            rows = loader(mixture, batch_size=len(dataset)).batch(number).tolist()
            assert sorted(rows) == sorted(stream[at * seq_len : (at + 1) * seq_len] for at in range(len(dataset)))


def test_locate_and_sources_name_each_stored_piece_of_a_row(path):
    view = tokmap.open(path).select(range(0, 340, 3))
    going = loader(Mixture(TokMapDataset(view, 20, output="tokens", shuffle_documents=True)), batch_size=8)
    for step in (0, 50):
        rows = [[] for _ in range(8)]
        for place in going.locate(step):
            whole = tokmap.open(path, source=place.source)
            rows[place.row] += whole.tokens(place.start, place.stop).tolist()
            assert len(place.documents) == 1 and rows[place.row][-1] in whole[place.documents[0]]
            assert going.sources(step)[place.row] == place.source
        assert rows == going.batch(step).tolist()


def test_ranges_transforms_pickles_and_a_dataloader_give_the_same_rows(path):
    dataset = TokMapDataset(path, 20, shuffle_documents=True)
    expected = take(loader(dataset, shuffle=False))
    for other in (
        TokMapDataset(tokmap.open(path, read="ranges"), 20, shuffle_documents=True),
        TokMapDataset(path, 20, shuffle_documents=True, transform=lambda tokens, rng: tokens),
        pickle.loads(pickle.dumps(dataset)),
    ):
        assert take(loader(other, shuffle=False)) == expected
    assert take(DataLoader(dataset, 4, drop_last=True)) == expected
    with pytest.warns(RepeatWarning, match="set_epoch"):
        assert take(DataLoader(dataset, 4, drop_last=True)) == expected
    dataset.set_epoch(1)
    assert take(DataLoader(dataset, 4, drop_last=True)) != expected


@pytest.mark.parametrize(("mode", "evaluate"), [("blocks", True), ("packed", False), ("documents", False)])
def test_evaluation_and_padded_rows_ignore_it(path, mode, evaluate):
    plain, shuffled = (
        TokMapLoader(TokMapDataset(path, 20, mode=mode, shuffle_documents=flag), 4, evaluate=evaluate)
        for flag in (False, True)
    )
    assert shuffled.state_dict() == plain.state_dict() and take(shuffled) == take(plain)
    if not evaluate:
        plain, shuffled = (
            loader(Curriculum({"a": path}, [Stage("a", 20, mode=mode)], shuffle_documents=flag))
            for flag in (False, True)
        )
        assert shuffled.state_dict() == plain.state_dict() and take(shuffled) == take(plain)


def test_a_state_is_refused_under_another_seed_or_without_the_option(path):
    state = loader(TokMapDataset(path, 8, shuffle_documents=True)).state_dict()
    for options, message in [
        ({}, "shuffle_documents was True"),
        ({"shuffle_documents": True, "seed": 1}, "seed was 0"),
    ]:
        with pytest.raises(TokMapError, match=message):
            loader(TokMapDataset(path, 8, **options), state, on_change="raise")


def test_a_cache_without_boundaries_is_refused(tmp_path):
    np.arange(1000, dtype=np.uint16).tofile(tmp_path / "train.bin")
    cache = tokmap.convert(tmp_path / "train.bin", tmp_path / "cache", dtype="uint16", vocab_size=1000).path
    with pytest.raises(TokMapError, match="shuffle_documents needs document boundaries"):
        TokMapDataset(cache, 8, shuffle_documents=True)
    with pytest.raises(TokMapError, match="shuffle_documents must be true or false"):
        Curriculum({"a": cache}, [Stage("a", 8)], shuffle_documents="yes")


def test_offsets_that_go_backwards_are_an_error_at_the_step_that_needs_them(tmp_path):
    docs = [[number] * 4 for number in range(6400)]
    (shard,) = write_ids(tmp_path, docs).glob("*.tokmap")
    data = bytearray(shard.read_bytes())
    np.frombuffer(data, "<i8", 6400, parse_header(bytes(data), "").sections["documents"].offset)[3000] -= 5
    shard.write_bytes(data)
    going = loader(TokMapDataset(tmp_path, 256, shuffle_documents=True), batch_size=1, shuffle=False)  # a round a step
    with pytest.raises(TokMapError, match="document offsets are damaged"):
        take(going)
    assert 0 <= in_pass(docs, 0, "default", 0).index(docs[2999]) // 64 - going.step <= 1 < going.step
