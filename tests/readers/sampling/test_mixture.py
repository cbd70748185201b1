import pickle

import pytest
from torch.utils.data import DataLoader

import tokmap
from tests.support import TOKENIZER, write_ids
from tokmap import Mixture, TokMapDataset, TokMapError, TokMapLoader


def starts(dataset):
    return [start for x, _ in DataLoader(dataset, 64) for start in x[:, 0].tolist()]


@pytest.fixture
def parts(cache, counting):
    return {"big": TokMapDataset(cache, 2), "small": TokMapDataset(counting(21, first=5000), 2)}


def test_a_source_repeats_nothing_until_it_is_used_up_and_then_reshuffles(parts):
    found = starts(Mixture(parts, {"big": 0.8, "small": 0.2}, num_samples=150))
    small = [start for start in found if start >= 5000]
    assert len(small) == 30
    assert len(set(found)) == 130
    assert sorted(small[:10]) == sorted(small[10:20]) == sorted(small[20:]) == list(range(5000, 5020, 2))
    assert small[:10] != small[10:20]


def test_it_raises_up_front_if_asked_not_to_repeat(parts):
    with pytest.raises(TokMapError, match="'small' has 10 samples.*need 11"):
        Mixture(parts, {"big": 1, "small": 1}, num_samples=22, on_exhausted="raise")
    loader = TokMapLoader(Mixture(parts, {"big": 1, "small": 1}, num_samples=12, on_exhausted="raise"), 4)
    assert len(list(loader)) == 3
    with pytest.raises(TokMapError, match="need 12"):
        next(iter(loader))


@pytest.mark.filterwarnings("ignore:This dataset is serving")
def test_more_samples_or_more_epochs_continue_the_same_stream(parts):
    short, long = (Mixture(parts, {"big": 3, "small": 1}, num_samples=count) for count in (40, 100))
    first = starts(short)
    short.set_epoch(1)
    assert first + starts(short) == starts(long)[:80]
    before, after = TokMapLoader(short, 10), TokMapLoader(long, 10)
    before.seek(5)
    after.load_state_dict(before.state_dict())
    assert next(iter(after))[0][:, 0].tolist() == starts(long)[50:60]


@pytest.mark.filterwarnings("ignore:This dataset is serving")
def test_the_sources_of_one_cache_can_be_mixed(tmp_path):
    write_ids(tmp_path, {"a": [range(101)], "b": [range(200, 301)], "c": [[999]]})
    mixture = Mixture(TokMapDataset(tmp_path, 2), {"a": 1, "b": 3, "c": 0}, num_samples=40)
    assert sorted(start // 100 for start in starts(mixture)) == [0] * 10 + [2] * 30
    assert starts(pickle.loads(pickle.dumps(mixture))) == starts(mixture)


def test_without_weights_it_is_one_pass_over_everything_even_when_nested(parts):
    everything = sorted(starts(parts["big"]) + starts(parts["small"]))
    assert sorted(starts(Mixture(parts))) == everything
    assert sorted(starts(Mixture({"inner": Mixture({"big": parts["big"]}), "small": parts["small"]}))) == everything


def test_what_cannot_be_mixed_is_refused(parts, cache, tmp_path):
    for name, token in (("x", "<x>"), ("y", "<y>")):  # the same size, and one id that differs
        (tmp_path / f"{name}.json").write_text(TOKENIZER.read_text().replace("<pad>", token))
        tokmap.TokMapWriter(tmp_path / name, tmp_path / f"{name}.json").add_docs(["some words here"])
    for datasets, weights, message in [
        ({name: TokMapDataset(tmp_path / name, 2) for name in "xy"}, None, "different vocabularies"),
        (parts | {"x": TokMapDataset(tmp_path / "x", 2)}, None, "different vocabularies"),
        (parts | {"long": TokMapDataset(cache, 3)}, None, "seq_len is 2 in big and 3 in long"),
        (parts, {"big": 1}, "for each of: big, small"),
        (parts, {"big": 1, "small": -1}, "0 or more"),
        (parts, {"big": 1, "small": float("nan")}, "0 or more"),
        (parts, {"big": 0, "small": 0}, "All the weights are 0"),
    ]:
        with pytest.raises(TokMapError, match=message):
            Mixture(datasets, weights)
    with pytest.warns(UserWarning, match="only vocab_size was compared"):
        Mixture(parts)
