"""A mixture of one cache's random windows: its corrected order, and states that were saved before the correction."""

import json
import warnings
from itertools import chain, islice, repeat

import pytest
from torch.utils.data import DataLoader

from tests.support import GOLDEN, write_ids
from tokmap import Mixture, TokMapDataset, TokMapError, TokMapLoader, TokMapSampler

STATES = json.loads((GOLDEN / "v1-states.json").read_text())
CACHE = GOLDEN / "v1-built-val-input"


def windows(seed=5):
    return TokMapDataset(CACHE, 4, mode="random", num_samples=12, seed=seed)


class Subclass(Mixture):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize("num_samples", [None, 2000])
def test_without_weights_windows_follow_the_sizes_of_their_sources(tmp_path, num_samples):
    write_ids(tmp_path, {"large": [[1] * 9901], "small": [[2] * 101]})
    mixture = Mixture(TokMapDataset(tmp_path, 10, mode="random", num_samples=num_samples), on_exhausted="raise")
    x, _ = TokMapLoader(mixture, len(mixture)).batch(0)
    assert (len(x), int((x[:, 0] == 2).sum())) == ((4000, 40) if num_samples else (1000, 10))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 0, 1], ids=["loader", "sampler", "worker"])
@pytest.mark.parametrize(
    ("name", "make", "options"),
    [
        ("unweighted windows", lambda: Mixture(windows()), {}),
        ("unweighted windows", lambda: Subclass(windows()), {}),
        ("unweighted windows, shuffled", lambda: Mixture(windows()), {"shuffle": True, "seed": 2}),
        (
            "unweighted windows, nested",
            lambda: Mixture({"inner": Mixture(windows()), "blocks": TokMapDataset(CACHE, 4, split="val")}),
            {},
        ),
    ],
)
def test_an_old_state_goes_on_at_its_saved_weights_with_a_warning(name, make, options, workers):
    data, old = make(), STATES[name]
    reader = (TokMapLoader if workers is None else TokMapSampler)(data, 4, **options)
    batches = reader if workers is None else DataLoader(data, batch_sampler=reader, num_workers=workers)
    with pytest.warns(UserWarning, match="saved weights") as caught:
        reader.load_state_dict(old["state"])
    assert caught[0].filename == __file__
    assert [x.tolist() for x, _ in islice(chain.from_iterable(repeat(batches)), 8)] == old["next"]
    assert reader.state_dict()["settings"] == old["state"]["settings"]


def test_a_new_state_brings_the_corrected_order_back():
    loader, corrected = TokMapLoader(Mixture(windows()), 4), TokMapLoader(Mixture(windows()), 4)
    with pytest.warns(UserWarning, match="saved weights"):
        loader.load_state_dict(STATES["unweighted windows"]["state"])
    assert not loader.batch(6)[0].equal(corrected.batch(6)[0])
    with warnings.catch_warnings(action="error"):
        loader.load_state_dict(corrected.state_dict())
    assert loader.batch(6)[0].equal(corrected.batch(6)[0])


def test_an_old_state_of_other_windows_is_still_refused():
    with pytest.raises(TokMapError, match="another sample order"):
        TokMapLoader(Mixture(windows(seed=6)), 4).load_state_dict(STATES["unweighted windows"]["state"])
