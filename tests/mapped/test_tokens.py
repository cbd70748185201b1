import resource

import numpy as np
import pytest

import tokmap
from benchmarks.synthetic import sparse_cache
from tests.support import write_ids
from tokmap.mapped import mapping, shard_maps, spans
from tokmap.storage import sink


@pytest.fixture(scope="module")
def many_shards(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)  # 5,000 of them would take most of a minute
        return write_ids(tmp_path_factory.mktemp("many"), [np.arange(50_000)], shard_tokens=10)


def check_epoch(path):
    rows = np.concatenate(list(tokmap.TokMapLoader(tokmap.TokMapDataset(path, 25, output="tokens"), 50)))
    assert np.array_equal(rows[rows[:, 0].argsort()].ravel(), np.arange(50_000))


@pytest.mark.slow
def test_5000_shards_read_under_a_limit_of_64_open_files(many_shards):
    tokmap.TokMapLoader  # noqa: B018  (imports torch, which opens files of its own)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, limits[1]))
    try:
        check_epoch(many_shards)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.slow
def test_the_number_of_maps_is_bounded(many_shards, monkeypatch):
    before = mapping.live_maps()
    monkeypatch.setattr(shard_maps, "MAX_MAPS", before + 100)
    cache = tokmap.open(many_shards)
    assert mapping.live_maps() <= before
    for start in range(0, 50_000, 500):
        assert cache.tokens(start, start + 500).tolist() == list(range(start, start + 500))
        assert mapping.live_maps() <= before + 150


def test_a_platform_without_madvise_reads_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "CAN_ADVISE", False)
    check_epoch(write_ids(tmp_path, [np.arange(50_000)], shard_tokens=7000))


def test_hints_are_given_for_scattered_cold_reads_only(tmp_path, monkeypatch):
    hints, reads = [], [0]
    monkeypatch.setattr(mapping, "will_need", lambda spans: hints.append(list(spans)))
    monkeypatch.setattr(mapping, "disk_reads", lambda: reads[0])
    dataset = tokmap.TokMapDataset(write_ids(tmp_path, [np.arange(50_000)]), 8)

    def hinted(indices):
        hints.clear()
        dataset.__getitems__(indices)
        return [size for spans in hints for _, size in spans]

    assert hinted([900, 5]) == [18, 18]
    assert hinted([900, 5]) == []  # nothing came from the disk
    reads[0] += 1 << 20
    assert [18, 18] in [hinted([900, 5]) for _ in range(600)]
    assert hinted([7, 8, 9]) == hinted([10]) == []
    assert hinted([900, 5]) == [18, 18]
    assert [hinted([900, 5]) for _ in range(300)][-1] == []


@pytest.mark.parametrize("vocab_size", [256, 2**16, 2**20])
@pytest.mark.parametrize("width", [1, 2, 7, 8, 20, spans.WIDEST, spans.WIDEST + 1])
def test_a_row_is_right_from_every_start_whichever_shards_are_mapped(tmp_path, vocab_size, width):
    ids = np.random.default_rng(0).integers(vocab_size, size=width + 60)
    shard_tokens = 7 if width < 100 else width + 30
    shards = tokmap.open(write_ids(tmp_path, [ids], vocab_size=vocab_size, shard_tokens=shard_tokens))._view.tokens
    rows = np.lib.stride_tricks.sliding_window_view(ids, width)
    for starts in (np.array([3]), np.arange(61)[::-1], np.arange(61), *np.arange(61)[:, None]):
        assert np.array_equal(shards.gather(starts, width), rows[starts])


def test_a_shard_holds_a_bounded_number_of_documents(tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "SHARD_DOCUMENTS", 3)
    docs = [[1], [], [2, 3], [], [], [], [], [4], [5]]
    write_ids(tmp_path, docs)
    assert [document.tolist() for document in tokmap.open(tmp_path)] == docs
    assert len(list(tmp_path.glob("*.tokmap"))) == 3


def test_offsets_beyond_32_bits_work_with_int32_indices(tmp_path):
    marks = {2**31 + 512: 11, 2**32: 22, 2**32 + 2**31 + 1024: 33, 2**33 - 1: 44, 2**33: 55}
    sparse_cache(tmp_path, shards=2, shard_tokens=2**33, marks=marks)
    dataset = tokmap.TokMapDataset(tmp_path, 512)
    indices = np.array([position // 512 for position in marks], np.int32)
    for (position, token), index, (x, _) in zip(marks.items(), indices, dataset.__getitems__(indices), strict=True):
        assert x[position % 512] == dataset[index][0][position % 512] == token
    assert dataset[indices[3]][1][-2:].tolist() == [44, 55]
    assert dataset.cache.tokens(np.uint32(2**32 - 1), 2**32 + 1).tolist() == [0, 22]
