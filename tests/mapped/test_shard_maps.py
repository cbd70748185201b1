"""The limits on maps and on open files hold for the whole process, however its caches are used."""

import gc
import resource
from pathlib import Path

import numpy as np
import pytest

import tokmap
from tests.support import documents, write_ids
from tokmap import Curriculum, Stage, TokMapDataset, TokMapLoader
from tokmap.mapped import mapping, shard_maps, shard_ranges

SHARDS, LIMIT = 120, 20


@pytest.fixture(autouse=True)
def quick_fsync(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def path(tmp_path):
    return write_ids(tmp_path / "cache", np.arange(SHARDS * 10).reshape(-1, 5), shard_tokens=10)


@pytest.fixture
def most_maps(monkeypatch):
    """Lowers the limit, and gives the most maps that there have been at once."""
    gc.collect()
    shard_maps._held.clear()
    before, counts, map_file = mapping.live_maps(), [], mapping.map_file
    monkeypatch.setattr(shard_maps, "MAX_MAPS", before + LIMIT)
    monkeypatch.setattr(shard_maps, "_SHARDS_AT_ONCE", 4)
    monkeypatch.setattr(mapping, "map_file", lambda *given: (counts.append(mapping.live_maps()), map_file(*given))[1])
    return lambda: max(counts) + 1 - before


def everything(loader):
    return sorted(token for batch in loader for token in batch["input_ids"].flatten().tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    "read",
    [
        lambda path: tokmap.open(path).tokens().tolist(),
        lambda path: everything(map(TokMapLoader(TokMapDataset(path, 5, output="hf", mode="packed"), 240).batch, [0])),
        lambda path: everything(
            map(TokMapLoader(TokMapDataset(path, 6, output="hf", mask_documents=True), 200).batch, [0])
        ),
        lambda path: [
            t
            for at, cache in enumerate([tokmap.open(path) for _ in range(12)])
            for t in cache.tokens(100 * at, 100 * at + 100)
        ],
    ],
    ids=["one read", "packing", "masking", "many readers"],
)
def test_no_way_of_reading_passes_the_limit_on_maps(path, most_maps, read):
    assert read(path) == list(range(SHARDS * 10))
    assert most_maps() <= LIMIT + 4


def test_stages_share_the_maps_of_their_caches(path, tmp_path):
    other = write_ids(tmp_path / "other", [range(1000)])
    stage = Stage("a", 5, tokens=2000, replay=["b"], replay_ratio=0.1)
    loader = TokMapLoader(Curriculum({"a": path, "b": other}, [stage] * 8), 100)
    assert len(list(loader)) == 32
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) == SHARDS + 1


def test_maps_of_offsets_keep_to_the_limit(tmp_path, monkeypatch, most_maps):
    monkeypatch.setenv("TOKMAP_CACHE_DIR", str(tmp_path / "copies"))
    monkeypatch.setattr(shard_ranges, "_WORTH_A_MAP", 0)
    docs = [[number] * 5 for number in range(LIMIT + 5)]
    cache = tokmap.open(write_ids(tmp_path / "cache", docs, shard_tokens=5), read="ranges")
    assert [cache[number].tolist() for number in [*range(len(docs))] * 2] == docs * 2
    assert most_maps() == LIMIT


def test_a_shard_is_mapped_once_though_its_columns_change(tmp_path):
    cache = tokmap.open(write_ids(tmp_path / "cache", [[1], [2]]))
    assert cache[0].tolist() == [1]
    tokmap.add_columns(cache, {"score": [0, 1]})
    view = cache.select("score == 1")
    assert view[0].tolist() == [2] and Path("/proc/self/maps").read_text().count(str(tmp_path)) == 1


def test_maps_go_with_their_cache(path):
    cache = tokmap.open(path)
    cache.tokens()
    del cache
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.slow
def test_a_writer_takes_more_sources_than_it_may_open_files(tmp_path):
    limits, in_use = (
        resource.getrlimit(resource.RLIMIT_NOFILE),
        max(int(fd.name) for fd in Path("/proc/self/fd").iterdir()),
    )
    sources = range(in_use + 40)
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 20, limits[1]))
    try:
        with tokmap.TokMapWriter(tmp_path, vocab_size=9999) as writer:
            for turn in range(3):
                for source in sources:
                    writer.add_docs([[source, turn]], source=str(source))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert documents(tmp_path) == [[source, turn] for source in sources for turn in range(3)]
    assert tokmap.verify(tmp_path).files == len(sources)
