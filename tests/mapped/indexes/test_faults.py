"""Stored indexes under many processes, kills, full disks and damage."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext

import filelock
import numpy as np
import pytest

import tokmap
from tests.mapped.indexes.cases import ROWS, VIEWS, golden, made, outcome, stored
from tests.support import ROOT, wait_for, write_documents, write_ids
from tokmap import TokMapDataset, TokMapError
from tokmap.arrays import Documents, edges
from tokmap.format.header import parse_header
from tokmap.mapped.indexes import writer

# A maker stops at its first piece, with some of its arrays written, until the gate file exists.
PROGRAM = """
import json, os, sys, time
sys.modules["torch"] = None
import tokmap
from tests.mapped.indexes.cases import ROWS, VIEWS, outcome
from tokmap.mapped.indexes import index, writer

def advance(self, share):
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.01)

index.IN_MEMORY, index.AT_ONCE, writer.IndexWriter.advance = 50, 173, advance
print(json.dumps(outcome(VIEWS["share"](tokmap.open(sys.argv[1])), **ROWS["split"])))
"""


def packed_view(path):
    return outcome(VIEWS["where"](tokmap.open(path)), **ROWS["split"])


@pytest.fixture
def start(scored, indexes, tmp_path):
    """Starts a process that reads a packed view. Its stderr goes to a file, which is its `log`."""
    started = []

    def one():
        log = tmp_path / f"{len(started)}.log"
        with log.open("w") as file:
            command = [sys.executable, "-c", PROGRAM, scored, tmp_path / "gate"]
            started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, cwd=ROOT))
        started[-1].log = log
        return started[-1]

    yield one
    for process in started:
        process.kill()
        process.communicate()


def result(process):
    return json.loads(process.communicate(timeout=300)[0])


@pytest.mark.slow
def test_of_eight_processes_that_start_at_once_one_makes_each_index_and_the_others_wait(start, indexes, tmp_path):
    processes = [start() for _ in range(8)]
    wait_for(lambda: sum("tokmap: waiting for" in one.log.read_text() for one in processes) == 7, 300)
    assert not stored(indexes)
    (tmp_path / "gate").touch()
    assert [result(one) for one in processes] == [golden("share", "split")] * 8
    assert sum(one.log.read_text().count("tokmap: making") for one in processes) == len(stored(indexes)) == 2


@pytest.mark.slow
def test_another_process_takes_over_from_a_maker_that_is_killed(start, indexes, tmp_path):
    maker = start()
    wait_for(lambda: any(indexes.glob("*.partial/starts")))
    waiter = start()
    wait_for(lambda: "tokmap: waiting for" in waiter.log.read_text())
    maker.kill()
    maker.wait()
    (tmp_path / "gate").touch()
    assert result(waiter) == golden("share", "split")
    assert waiter.log.read_text().count("tokmap: making") == 2 and not any(indexes.glob("*.partial"))


def test_where_locks_do_not_reach_a_slower_maker_uses_the_quicker_ones_index(scored, indexes, monkeypatch, recwarn):
    """The second maker runs from start to end while the first has written some of its arrays."""
    advance = writer.IndexWriter.advance

    def overtaken(self, share):
        monkeypatch.setattr(writer.IndexWriter, "advance", advance)
        assert packed_view(scored) == golden("where", "split")

    monkeypatch.setattr(filelock.FileLock, "acquire", lambda self, timeout=None: nullcontext())
    monkeypatch.setattr(writer.IndexWriter, "advance", overtaken)
    assert packed_view(scored) == golden("where", "split")
    assert len(stored(indexes)) == 2 and not any(indexes.glob("*.partial"))
    assert not [warning for warning in recwarn if "in memory" in str(warning.message)]


@pytest.mark.parametrize("room", [0, 1500, 3000])
def test_without_room_it_is_computed_in_memory_with_a_warning_and_nothing_is_left(scored, indexes, room):
    """A limit on the size of files makes real writes fail part of the way through, as on a full disk."""
    multiprocessing.RawArray("b", 1 << 16)  # leaves free shared memory for the dataset, since that is a file too
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.warns(UserWarning, match="File too large, so the index of .* is computed in memory.*TOKMAP_CACHE_DIR"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            found = packed_view(scored)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert found == golden("where", "split") and len(stored(indexes)) < 2 and not any(indexes.glob("*.partial"))


def test_a_folder_that_cannot_be_written_is_no_obstacle(scored, indexes):
    indexes.parent.write_text("a file")
    with pytest.warns(UserWarning, match="Not a directory, so the index of .* is computed in memory"):
        assert packed_view(scored) == golden("where", "split")


def flip(path, share):
    """In place, so that a process which maps the file sees it."""
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, place := int(share * path.stat().st_size))
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), place)


@pytest.mark.parametrize(
    "damage",
    [lambda path: flip(path, 0.5), lambda path: os.truncate(path, path.stat().st_size - 8), os.unlink],
    ids=["a flipped bit", "cut short", "missing"],
)
@pytest.mark.slow
def test_damage_to_any_file_of_an_index_has_it_made_again_once(scored, indexes, damage, capsys):
    packed_view(scored)
    assert len(stored(indexes)) == 2
    for path in [file for folder in stored(indexes) for file in folder.iterdir()]:
        capsys.readouterr()
        damage(path)
        view = VIEWS["where"](tokmap.open(scored))
        assert len(view.columns(["_document"])) == len(view)  # the one use of a run's first document
        assert outcome(view, **ROWS["split"]) == golden("where", "split")
        assert capsys.readouterr().err.count("since the one there is damaged") == 1, path.name
    assert packed_view(scored) == golden("where", "split") and not made(capsys)


@pytest.mark.parametrize("wrong", [0, 2**31])
def test_no_search_is_misled_by_damage_that_it_only_passes_through(scored, indexes, wrong, capsys):
    view, draw = VIEWS["where"](tokmap.open(scored)), np.random.default_rng(0)
    expected = [doc.tolist() for doc in view]
    for name, dtype in (("bounds", np.int64), ("documents", np.uint32)):
        values = np.memmap(stored(indexes)[0] / name, dtype, "r+")
        values[len(values) // 2] = wrong  # the first that a binary search looks at
        del values
    readers = [VIEWS["where"](tokmap.open(scored)) for _ in range(2)]
    for number in draw.permutation(len(view))[:60]:
        assert [reader[number].tolist() for reader in readers] == [expected[number]] * 2
    assert made(capsys) == 2  # at first, and by one of the two readers


@pytest.mark.filterwarnings("ignore:.*may now choose other")
def test_a_damaged_index_whose_columns_have_changed_is_an_error_and_never_other_documents(tmp_path, indexes):
    path = write_ids(tmp_path / "cache", [[number] for number in range(400)])
    tokmap.add_columns(path, {"score": np.arange(400) % 2})
    view = tokmap.open(path, where="score == 1")
    flip(stored(indexes)[0] / "starts", 0.5)
    tokmap.add_columns(path, {"score": 1 - np.arange(400) % 2}, overwrite=True)
    with pytest.raises(TokMapError, match="is damaged, and .* cannot be made again, since the data has changed"):
        view[100]
    assert not stored(indexes)


@pytest.mark.parametrize("read", ["map", "ranges"])
@pytest.mark.parametrize(
    "make",
    [
        VIEWS["share"],
        lambda cache: cache.select("_tokens > 60"),
        lambda cache: TokMapDataset(cache, 24, mode="packed", overlong="split"),
        lambda cache: TokMapDataset(cache, 24, mode="documents", overlong="split"),
    ],
)
def test_no_index_is_made_from_offsets_that_are_wrong_but_in_order(scored, indexes, tmp_path, make, read):
    shard = max(shutil.copytree(scored, tmp_path / "cache").glob("*.tokmap"), key=lambda path: path.stat().st_size)
    data = bytearray(shard.read_bytes())
    offsets = np.frombuffer(data, "<i8", 20, parse_header(bytes(data), "").sections["documents"].offset)
    offsets[np.flatnonzero(np.diff(offsets))[0]] += 1
    shard.write_bytes(data)
    with pytest.raises(TokMapError, match=f"{shard.name}: damaged between bytes"):
        make(tokmap.open(shard.parent, read=read))
    assert not stored(indexes)


@pytest.mark.parametrize("read", ["map", "ranges"])
def test_no_index_is_made_from_a_damaged_mask(tmp_path, indexes, read):
    """The mask decides which truncated documents keep a target. Its end lies in another chunk than the offsets."""
    lengths = [150_000] * 60
    docs = Documents(np.zeros(sum(lengths), np.uint16), edges(lengths), np.arange(sum(lengths)) % 2 == 0)
    (shard,) = write_documents(tmp_path / "cache", {"a": [docs]}, shard_tokens=10**8).glob("*.tokmap")
    mask = parse_header(shard.read_bytes(), "").sections["mask"]
    flip(shard, (mask.end - 100) / shard.stat().st_size)
    with pytest.raises(TokMapError, match=f"{shard.name}: damaged between bytes"):
        TokMapDataset(tokmap.open(shard.parent, read=read), 24, mode="packed", overlong="truncate")
    assert not stored(indexes)
