"""A pool or a cluster must give what one process gives."""

import gzip
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

import tokmap
from tests.support import LONG, TOKENIZER, documents, encoded, run, snapshot, texts, wait_for, write_jsonl
from tokmap import Source, TokMapError


@pytest.fixture
def sources(tmp_path):
    big = write_jsonl(tmp_path / "big.jsonl", [row for text in texts(900) for row in (text, "")] + [{"text": 5}])
    (tmp_path / "small.txt.gz").write_bytes(gzip.compress("\n".join(texts(300, seed=1)).encode()))
    return {
        "big": Source(big, max_tokens=20_000),  # which ends before its broken line
        "small": Source(tmp_path / "small.txt.gz", docs="lines", max_tokens=6000),
        "filtered": Source(big, where=lambda row: "blue" in str(row), version=1, max_tokens=12_000),
    }


def build(path, sources, **options):
    return tokmap.build(path, sources, **{"tokenizer": TOKENIZER, "shard_tokens": 2000} | options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"val": 0.1, "stop": "before"}, {"val_tokens": 3000, "stop": "exact"}])
def test_every_way_of_running_gives_the_same_bytes(tmp_path, sources, options, monkeypatch):
    expected = snapshot(build(tmp_path / "one", sources, workers=1, **options).path)
    monkeypatch.setattr("tokmap.writers.jobs.scheduler._WORTH_THREADS", 0)
    monkeypatch.setenv("RAYON_NUM_THREADS", "3")
    assert snapshot(build(tmp_path / "threads", sources, workers=1, **options).path) == expected
    assert snapshot(build(tmp_path / "pool", sources, workers=3, **options).path) == expected
    spawned = [ProcessPoolExecutor(2, get_context("spawn"))] if LONG > 1 else []
    for at, executor in enumerate([ThreadPoolExecutor(5), *spawned]):
        with executor:
            assert snapshot(build(tmp_path / str(at), sources, executor=executor, **options).path) == expected


@pytest.mark.slow
def test_workers_run_a_tiktoken_encoding(tmp_path, tiktoken_gpt2):
    path = write_jsonl(tmp_path / "a.jsonl", texts(200))
    build(tmp_path / "out", path, tokenizer=tiktoken_gpt2, workers=2)
    assert documents(tmp_path / "out") == [[*tiktoken_gpt2.encode_ordinary(text), 50256] for text in texts(200)]


def test_a_budget_stops_the_work_early(tmp_path):
    class Counting(ThreadPoolExecutor):
        submitted = 0

        def submit(self, *arguments):
            self.submitted += 1
            return super().submit(*arguments)

    with Counting(16) as executor:  # the file has some 80 units
        build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", texts(4000)), max_tokens=8000, executor=executor)
    assert executor.submitted <= 6


@pytest.mark.slow
def test_a_workers_error_reaches_the_user(tmp_path, sources):
    with pytest.raises(TokMapError, match="big.jsonl, line 1801"):
        build(tmp_path / "out", sources["big"].path, workers=2)


def test_a_filter_with_a_memory_sees_every_row_in_order(tmp_path):
    seen = set()
    source = Source(
        write_jsonl(tmp_path / "a.jsonl", texts(200) * 2),
        where=lambda row: not (row["text"] in seen or seen.add(row["text"])),
    )
    summary = build(tmp_path / "out", source, workers=2)
    assert documents(summary.path) == encoded(texts(200))
    assert "ran in this process" in summary.notes[0]


@pytest.fixture(scope="module")
def slow_build(tmp_path_factory):
    """The arguments of a build that takes some seconds, less its path, and the cache that it must give."""
    folder = tmp_path_factory.mktemp("slow")
    corpus = write_jsonl(folder / "a.jsonl", texts(8000))
    options = {"tokenizer": TOKENIZER, "shard_tokens": 4000, "val": 0.05, "engine": "reference"}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    return [str(corpus), *flags], snapshot(tokmap.build(folder / "expected", corpus, workers=1, **options).path)


def start(module, *arguments):
    return subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], stderr=subprocess.DEVNULL)


def journaled(path, count):
    wait_for(lambda: len(list(path.glob("*.journal"))) > count)


@pytest.mark.slow
def test_killing_the_driver_ends_its_pool_and_a_rerun_finishes(tmp_path, slow_build):
    import psutil

    (arguments, expected), out = slow_build, tmp_path / "out"
    driver = start("tokmap", "build", out, *arguments, "--workers", 2)
    journaled(out, 10)
    children = psutil.Process(driver.pid).children()
    driver.kill()
    driver.wait()
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert "continued" in run("build", out, *arguments).stdout
    assert snapshot(out) == expected


@pytest.mark.slow
def test_a_dask_cluster_survives_losing_a_worker_and_the_driver(tmp_path, slow_build, monkeypatch):
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    (arguments, expected), card = slow_build, tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", card]
    cluster = [start("dask", "scheduler", "--port", 0, *local)]
    cluster += [start("dask", "worker", "--nthreads", 1, "--no-nanny", *local) for _ in range(2)]
    try:
        wait_for(lambda: card.exists() and card.read_text().endswith("}"))
        arguments = [*arguments, "--scheduler", json.loads(card.read_text())["address"]]

        driver = start("tokmap", "build", tmp_path / "first", *arguments)
        journaled(tmp_path / "first", 20)
        assert driver.poll() is None
        os.kill(cluster[1].pid, signal.SIGKILL)
        assert driver.wait(120) == 0
        assert snapshot(tmp_path / "first") == expected

        driver = start("tokmap", "build", tmp_path / "second", *arguments)
        journaled(tmp_path / "second", 20)
        driver.kill()
        driver.wait()
        assert "continued" in run("build", tmp_path / "second", *arguments).stdout
        assert snapshot(tmp_path / "second") == expected
    finally:
        for process in cluster:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_a_worker_in_another_folder_reads_the_drivers_file(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    write_jsonl(tmp_path / "a.jsonl", ["right"])
    write_jsonl(tmp_path / "elsewhere" / "a.jsonl", ["wrong"])
    monkeypatch.chdir(tmp_path)
    with ProcessPoolExecutor(1, get_context("spawn"), os.chdir, (tmp_path / "elsewhere",)) as executor:
        assert documents(build("out", "a.jsonl", executor=executor).path) == encoded(["right"])
