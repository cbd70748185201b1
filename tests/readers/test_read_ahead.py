import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import tokmap
from tokmap import Mixture, TokMapDataset, TokMapError, TokMapLoader
from tokmap.mapped.tokens import ShardedTokens


def in_order(path):
    """Step `n` starts with the id `4 * n`."""
    return TokMapLoader(TokMapDataset(path, 4), 1, shuffle=False)


def firsts(batches, count=None):
    return [int(x[0, 0]) for x, _ in islice(batches, count)]


def test_steps_in_order_are_read_together_on_another_thread_and_others_alone(cache, monkeypatch):
    calls, gather = [], ShardedTokens.gather

    def recording(tokens, starts, lengths):
        if tokens is loader.dataset.cache._view.tokens:
            calls.append((len(starts), threading.current_thread() is threading.main_thread()))
        return gather(tokens, starts, lengths)

    loader = in_order(cache)
    monkeypatch.setattr(ShardedTokens, "gather", recording)
    assert firsts(map(loader.batch, [90, 20, 70])) == [360, 80, 280]
    assert calls == [(1, True)] * 3
    assert firsts(loader, 200) == list(range(0, 800, 4))
    assert sum(rows for rows, is_main in calls if is_main) < 10
    assert len(calls) < 20


def test_a_missing_shard_stops_the_step_that_needs_it_and_no_earlier(counting):
    path = counting(1001, shard_tokens=150)
    shard = path / tokmap.open(path)._view.tokens.shards[3][1].name
    data, loader = shard.read_bytes(), in_order(path)
    shard.unlink()
    assert firsts(loader, 112) == list(range(0, 448, 4))
    with pytest.raises(TokMapError, match=shard.name):
        firsts(loader, 1)
    shard.write_bytes(data)
    assert firsts(loader) == list(range(448, 1000, 4))


def test_an_epoch_that_cannot_be_served_does_not_spoil_the_one_before(cache):
    mixture = Mixture({"a": TokMapDataset(cache, 4)}, num_samples=200, on_exhausted="raise")
    loader = TokMapLoader(mixture, 1)
    assert len(set(firsts(loader))) == 200
    with pytest.raises(TokMapError, match="reshuffle"):
        firsts(loader, 1)


def test_rows_that_were_read_ahead_are_dropped_when_a_state_is_loaded(cache):
    loader, wider = in_order(cache), TokMapLoader(TokMapDataset(cache, 4), 3, shuffle=False)
    firsts(loader, 20), firsts(wider, 20)
    loader.load_state_dict(wider.state_dict())
    assert firsts(loader, 50) == list(range(240, 440, 4))


def test_changing_a_batch_does_not_change_it_for_the_next_caller(cache):
    loader = in_order(cache)
    firsts(loader, 10)
    loader.batch(9)[0].zero_()
    assert loader.batch(np.int32(9))[0].tolist() == [[36, 37, 38, 39]]


@pytest.mark.slow
def test_several_threads_can_ask_for_batches(cache):
    loader, steps = in_order(cache), range(10_000)
    with ThreadPoolExecutor(4) as pool:
        assert firsts(pool.map(loader.batch, steps)) == [step % 250 * 4 for step in steps]


def test_a_loader_in_use_carries_on_after_pickling(cache):
    loader = in_order(cache)
    firsts(loader, 10)
    assert firsts(pickle.loads(pickle.dumps(loader))) == list(range(40, 1000, 4))


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_loader_carries_on_in_a_process_forked_during_a_read(cache, monkeypatch):
    gather, reading, forked, loader = ShardedTokens.gather, threading.Event(), threading.Event(), in_order(cache)

    def held_up(tokens, starts, lengths):
        if threading.current_thread() is not threading.main_thread():
            reading.set()
            forked.wait()
        return gather(tokens, starts, lengths)

    def child():
        monkeypatch.undo()
        sys.exit(firsts(loader) != list(range(8, 1000, 4)))

    monkeypatch.setattr(ShardedTokens, "gather", held_up)
    firsts(loader, 2)
    assert reading.wait(30)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    forked.set()
    process.join(30)
    assert process.exitcode == 0


@pytest.mark.slow
def test_a_loader_works_on_a_thread_that_outlives_the_main_one(cache):
    program = f"""
import threading, tokmap
loader = tokmap.TokMapLoader(tokmap.TokMapDataset({str(cache)!r}, 4), 1)
def train():
    threading.main_thread().join()
    print(len({{int(x[0, 0]) for x, _ in loader}}))
threading.Thread(target=train).start()
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "250\n"


@pytest.mark.slow
def test_a_program_ends_without_waiting_for_what_is_being_read_ahead(cache):
    program = f"""
import itertools, threading, time, tokmap
from tokmap.mapped.tokens import ShardedTokens
gather, reading = ShardedTokens.gather, threading.Event()
def held_up(*arguments):
    if threading.current_thread() is not threading.main_thread():
        reading.set()
        time.sleep(600)
    return gather(*arguments)
ShardedTokens.gather = held_up
list(itertools.islice(tokmap.TokMapLoader(tokmap.TokMapDataset({str(cache)!r}, 4), 1), 2))
assert reading.wait(30)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
