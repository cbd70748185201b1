"""Any sequence of appends gives what one build of the same files would, and leaves every earlier version as it was."""

import os
import pickle
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokmap
from tests.chat import conversations, write_chats, write_tokenizer
from tests.support import LONG, TOKENIZER, documents, encoded, fuzz, litter, texts, wait_for, write_jsonl
from tokmap import Source, TokMapDataset, TokMapLoader
from tokmap.storage.remote import ObjectStore

pytestmark = pytest.mark.filterwarnings("ignore:.*has a loss mask")

# One build or append: its new files as (source, rows), how they are given, who runs it, and when it is first killed.
STEPS = st.tuples(
    st.lists(st.tuples(st.sampled_from(["web", "code", "chat"]), st.integers(12, 60)), min_size=1, max_size=3),
    st.sampled_from(["folder", "new files"]),
    st.sampled_from(["here", "threads", *["processes"] * (LONG > 1)]),
    st.none() | st.integers(1, 40),
)
# Runs the build that it is sent, and kills itself once it has stored so many files.
KILLED = """
import os, pickle, signal, sys, tokmap
from tokmap.storage.folder import FolderStore

out, sources, options, puts = pickle.load(sys.stdin.buffer)
left, put = iter(range(puts, -10_000, -1)), FolderStore.put

def put_then_die(*arguments):
    put(*arguments)
    if next(left) == 1:
        os.kill(os.getpid(), signal.SIGKILL)

FolderStore.put = put_then_die
tokmap.build(out, sources, append=True, **options)
"""


def write_file(folder, source, count, number):
    """Later files have earlier names, so a folder's order is not the order in which they came."""
    (folder / source).mkdir(exist_ok=True)
    path = folder / source / f"{99 - number}.jsonl"
    if source == "chat":
        return write_chats(path, [{"messages": chat, "id": at} for at, chat in enumerate(conversations(count, number))])
    return write_jsonl(
        path, [{"text": text, "id": at} for at, text in enumerate([*texts(count, number), "", "a copy"])]
    )


def sources_of(paths):
    return {name: Source(given, chat=name == "chat", keep="id") for name, given in paths.items()}


def kill_once(out, sources, options, puts):
    """Append in a process that dies by SIGKILL after storing so many files, if there are that many."""
    before = {out / "tokmap.json", *out.glob("*")}
    child = subprocess.run([sys.executable, "-c", KILLED], input=pickle.dumps((out, sources, options, puts)))
    assert child.returncode in (0, -signal.SIGKILL)
    assert child.returncode or len({*out.glob("*")} - before) < puts


def contents(path, **options):
    found = {}
    for stream in tokmap.info(path).streams:
        cache = tokmap.open(path, stream.split, stream.source, **options)
        masks = [cache.mask(at).tolist() for at in range(len(cache))]
        found[stream.split, stream.source] = documents(cache), masks, cache.columns(["id", "_file", "_row"]).to_pylist()
    return found


def loader_over(cache):
    return TokMapLoader(TokMapDataset(cache, 8, mask_documents=True, output="hf"), 2, shuffle=True, seed=3)


def batches(loader, steps):
    return [{name: rows.tolist() for name, rows in loader.batch(step).items()} for step in steps]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.mark.slow
@fuzz(2)
@example([([("web", 40)], "folder", "here", None), ([("chat", 30), ("web", 50)], "folder", "processes", 12)] * 2, 0.3)
@given(st.lists(STEPS, min_size=2, max_size=4), st.sampled_from([None, 0.4]))
def test_appends_give_the_documents_of_one_build_and_keep_every_version(tmp_path_factory, tokenizer, steps, val):
    folder = tmp_path_factory.mktemp("appends")
    out, files, versions = folder / "out", {}, []
    settings = {"tokenizer": tokenizer, "val": val, "seed": 7, "shard_tokens": 500, "engine": "reference"}
    for new, form, runner, puts in steps:
        arrived = {}
        for source, count in new:
            number = sum(map(len, [*files.values(), *arrived.values()]))
            arrived.setdefault(source, []).append(write_file(folder, source, count, number))
        for source, paths in arrived.items():
            paths.sort()
            files[source] = files.get(source, []) + paths
        given = sources_of({name: folder / name for name in files} if form == "folder" else arrived)
        # The first chat rows need the tokenizer itself, for its template.
        options = {"tokenizer": tokenizer} if files.get("chat", []) == arrived.get("chat") else {}
        options = options if versions else settings
        if puts:
            kill_once(out, given, options, puts)
        with ThreadPoolExecutor(3) as threads:
            running = {"here": {}, "threads": {"executor": threads}, "processes": {"workers": 2}}[runner]
            tokmap.build(out, given, append=True, **options, **running)
        (loader := loader_over(tokmap.open(out))).seek(2)
        versions.append((loader.state_dict(), batches(loader, range(6))))

    assert contents(out) == contents(tokmap.build(folder / "whole", sources_of(files), **settings).path)
    assert (tokmap.verify(out).ok, litter(out), tokmap.open(out).version) == (True, [], len(steps))
    assert tokmap.build(out, sources_of({name: folder / name for name in files}), **settings).reused
    for version, (state, then) in enumerate(versions, 1):
        loader = loader_over(tokmap.open(out, version=version))
        assert batches(loader, range(6)) == then
        loader.load_state_dict(state)
        assert {name: rows.tolist() for name, rows in next(iter(loader)).items()} == then[2]


@pytest.mark.slow
@pytest.mark.skipif(LONG == 1, reason="part of the long run; the test above kills at chosen moments")
@pytest.mark.parametrize("seed", range(6))
def test_an_append_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path, seed):
    first, second = write_jsonl(tmp_path / "b.jsonl", texts(200)), tmp_path / "a.jsonl"
    options, out = {"tokenizer": TOKENIZER, "shard_tokens": 2000, "val": 0.1}, tmp_path / "out"
    old = documents(tokmap.build(out, first, **options).path)
    write_jsonl(second, texts(6000, seed=1))
    whole = tokmap.build(tmp_path / "whole", [first, second], **options).path
    draw, kills = random.Random(seed), 0
    for _ in range(4):
        before = set(os.listdir(out))
        command = [sys.executable, "-m", "tokmap", "build", out, first, second, "--append", f"--workers={1 + seed % 2}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            wait_for(lambda: set(os.listdir(out)) - before - {"tokmap.lock"} or process.poll() is not None)  # noqa: B023
            time.sleep(draw.uniform(0, 0.3))
            process.send_signal(signal.SIGKILL)
            kills += process.wait() == -signal.SIGKILL
        assert documents(out) in (old, documents(whole))
    tokmap.build(out, [first, second], append=True)
    assert kills > 0
    assert (documents(out), documents(out, "val")) == (documents(whole), documents(whole, "val"))
    assert (tokmap.open(out).version, litter(out)) == (2, [])


@pytest.mark.slow
def test_a_run_with_spawned_workers_is_not_disturbed_by_appends_or_new_columns(tmp_path):
    files = [write_jsonl(tmp_path / f"{seed}.jsonl", texts(60, seed)) for seed in range(3)]
    out = tokmap.build(tmp_path / "out", files[0], tokenizer=TOKENIZER, shard_tokens=200).path
    tokmap.add_columns(out, {"score": [at % 3 for at in range(60)]})
    cache = tokmap.open(out, where="score > 0")
    dataset = TokMapDataset(cache, 16)
    expected = [x.tolist() for x, _ in DataLoader(dataset, 4)]

    tokmap.build(out, files[1], append=True)  # before the worker opens the cache
    run = iter(DataLoader(dataset, 4, num_workers=1, multiprocessing_context="spawn"))
    first, _ = next(run)
    tokmap.build(out, files[2], append=True)  # and while it has yet to map most of the shards
    tokmap.add_columns(out, {"flag": [True] * 180})
    assert [first.tolist(), *(x.tolist() for x, _ in run)] == expected
    assert (tokmap.verify(cache).ok, cache.version, tokmap.open(out).version) == (True, 1, 3)


@pytest.mark.slow
def test_on_s3_an_append_that_fails_at_any_upload_leaves_the_old_cache_and_is_then_finished(s3, bucket, tmp_path):
    old, new = texts(6), texts(8, seed=1)
    url, put = f"{bucket}/cache", ObjectStore.put
    tokmap.build(url, write_jsonl(tmp_path / "a.jsonl", old), tokenizer=TOKENIZER, shard_tokens=250)
    more, failures = write_jsonl(tmp_path / "b.jsonl", new), 0

    def put_or_fail(store, staged, name):
        if name not in tried:  # so each attempt gets one file further
            tried.add(name)
            raise tokmap.TokMapError("the upload failed")
        put(store, staged, name)

    tried = set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ObjectStore, "put", put_or_fail)
        while documents(url) == encoded(old):
            try:
                tokmap.build(url, more, append=True)
            except tokmap.TokMapError:
                failures += 1
                assert failures == len(tried)
    assert failures > 5
    assert (documents(url), tokmap.open(url).version) == (encoded(old + new), 2)
    assert len(s3.find(url)) == tokmap.verify(url).files + 1
