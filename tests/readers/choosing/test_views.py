"""A view gives exactly the samples of a cache that was written from the same documents."""

import pickle
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokmap
from tests.support import fuzz
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapLoader, TokMapSampler

pytestmark = pytest.mark.filterwarnings("ignore:.*has a loss mask")

APART = {"output": "hf", "mask_documents": True}
READINGS = {
    "blocks": lambda cache: TokMapDataset(cache, 4, stride=3),
    "windows": lambda cache: TokMapDataset(cache, 5, mode="random", num_samples=9, **APART),
    "packed": lambda cache: TokMapDataset(cache, 7, mode="packed", overlong="split", **APART),
    "mixture": lambda cache: Mixture(TokMapDataset(cache, 4, **APART), {"a": 1, "b": 2}, num_samples=20),
    "curriculum": lambda cache: Curriculum(
        {"a": tokmap.open(cache, source="a"), "all": cache},
        [
            Stage("a", 2, tokens=12),
            Stage("all", 4, tokens=40, replay="a", replay_ratio=0.3, mode="packed", overlong="split"),
        ],
    ),
}


def view_and_written(folder, sources, is_masked, shard_tokens):
    """Each source is a list of documents: their lengths, and whether they are chosen."""
    chosen, first = [], 0
    with (
        tokmap.TokMapWriter(folder / "all", vocab_size=999, shard_tokens=shard_tokens) as everything,
        tokmap.TokMapWriter(folder / "some", vocab_size=999) as some,
    ):
        for source, documents in zip("ab", sources, strict=True):
            for length, is_chosen in [*documents, (6, True)]:
                ids, first = range(first, first + length), first + length
                row = {"input_ids": ids, "mask": [not is_masked or token % 3 > 0 for token in ids]}
                for writer in (everything, some)[: 1 + is_chosen]:
                    writer.add_docs([row], source=source)
                chosen.append(is_chosen)
    return tokmap.open(folder / "all").select(chosen), tokmap.open(folder / "some")


def batches(loader):
    return [[part.tolist() for part in (batch.values() if isinstance(batch, dict) else batch)] for batch in loader]


documents = st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=10)


@pytest.mark.slow
@fuzz(25)
@given(st.tuples(documents, documents), st.booleans(), st.integers(5, 60))
def test_in_every_reading_and_after_a_resume(sources, is_masked, shard_tokens):
    with tempfile.TemporaryDirectory() as folder:
        view, written = view_and_written(Path(folder), sources, is_masked, shard_tokens)
        for reading in READINGS.values():
            before, after = TokMapLoader(reading(view), 1), TokMapLoader(reading(pickle.loads(pickle.dumps(view))), 1)
            first = batches([next(iter(before))])
            after.load_state_dict(before.state_dict())
            assert first + batches(after) == batches(TokMapLoader(reading(written), 1))


@pytest.mark.slow
def test_in_a_spawned_worker(tmp_path):
    view, written = view_and_written(tmp_path, [[(length, length % 2 == 1) for length in range(12)]] * 2, True, 20)
    data = READINGS["curriculum"](view)
    workers = DataLoader(data, batch_sampler=TokMapSampler(data, 2), num_workers=1, multiprocessing_context="spawn")
    assert batches(workers) == batches(TokMapLoader(READINGS["curriculum"](written), 2))
