"""read="ranges", on a real HTTP server, a real S3 server, another fsspec file system and a local path."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import fsspec
import numpy as np
import pytest
from torch.utils.data import DataLoader

import tokmap
from tests import servers
from tests.servers import SECRET, Cut
from tests.support import wait_for, write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader, TokMapSampler
from tokmap.remote import ranges, signed_urls

pytestmark = pytest.mark.filterwarnings("ignore:.*has a loss mask", "ignore:.*more than one ETag")


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKMAP_CACHE_DIR", str(tmp_path / "copies"))
    chance = np.random.default_rng(0)
    docs = [chance.integers(60_000, size=length) for length in chance.integers(0, 40, 120)]
    with tokmap.TokMapWriter(tmp_path / "cache", vocab_size=60_000, shard_tokens=500) as writer:
        writer.add_docs(docs[:80], source="plain")
        writer.add_docs([{"input_ids": ids, "mask": ids % 3 > 0} for ids in docs[80:]], source="masked")
    return tmp_path / "cache"


@pytest.fixture(params=["path", *(pytest.param(name, marks=pytest.mark.slow) for name in ("web", "memory", "s3"))])
def url(request, local):
    if request.param == "web":
        return request.getfixturevalue("web").serve(local, "/cache")
    if request.param != "path":
        url = request.getfixturevalue("bucket") + "/a cache" if request.param == "s3" else f"memory://{local}"
        fs, path = fsspec.url_to_fs(url)
        fs.pipe({f"{path}/{file.name}": file.read_bytes() for file in local.iterdir()})
        return url
    return local


def everything(cache):
    apart = {"output": "hf", "mask_documents": True}
    view, plain = cache.select(range(0, 120, 2)), tokmap.open(cache, source="plain")
    yield TokMapDataset(plain, 64)
    yield TokMapDataset(cache, 16, mode="random", num_samples=40)
    yield TokMapDataset(cache, 48, mode="packed", **apart)
    yield Mixture({"view": TokMapDataset(view, 32, **apart), "plain": TokMapDataset(plain, 32, **apart)})
    yield Curriculum({"a": cache}, [Stage("a", 8, tokens=320), Stage("a", 48, tokens=480, mode="packed")])


def batches(loader):
    return [[part.tolist() for part in (batch.values() if isinstance(batch, dict) else batch)] for batch in loader]


def test_batches_and_states_are_those_of_a_local_run_and_no_shard_is_copied(local, url, tmp_path):
    remote = tokmap.open(url, read="ranges")
    for ours, theirs in zip(everything(remote), everything(tokmap.open(local)), strict=True):
        fetched, mapped = TokMapLoader(pickle.loads(pickle.dumps(ours)), 4), TokMapLoader(theirs, 4)
        mapped.seek(1)
        fetched.load_state_dict(mapped.state_dict())
        assert batches(fetched) == batches(mapped)
    assert np.array_equal(remote.tokens(), tokmap.open(local).tokens())
    assert {file.suffix for file in (tmp_path / "copies").iterdir()} == {".offsets"}


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_fetch_too_after_their_parent_has(local, bucket, s3, tmp_path, start):
    s3.put(str(local), f"{bucket}/cache", recursive=True)
    dataset = TokMapDataset(tokmap.open(f"{bucket}/cache", read="ranges"), 64)
    expected = batches(TokMapLoader(dataset, 4))
    workers = {"num_workers": 1, "multiprocessing_context": start, "timeout": 60}
    assert batches(DataLoader(dataset, batch_sampler=TokMapSampler(dataset, 4), **workers)) == expected
    assert not list((tmp_path / "copies").glob("*.tokmap"))


@pytest.mark.slow
def test_s3fs_takes_over_where_signed_urls_are_refused(local, bucket, s3, web, monkeypatch):
    s3.put(str(local), f"{bucket}/cache", recursive=True)
    web.trouble = lambda request: 403

    async def sign(self, url):
        return signed_urls.Target(f"{web.url}/refused", {})

    monkeypatch.setattr(signed_urls.S3Signer, "sign", sign)
    with pytest.warns(UserWarning, match="through s3fs"):
        assert np.array_equal(tokmap.open(f"{bucket}/cache", read="ranges").tokens(), tokmap.open(local).tokens())
    assert web.requests


@pytest.fixture
def served(web, tmp_path):
    """A loader of 20 steps over one shard, and that shard's path on the server."""
    url = web.serve(write_ids(tmp_path / "cache", [range(40_001)]), "/cache")
    loader = TokMapLoader(TokMapDataset(tokmap.open(f"{url}?key={SECRET}", read="ranges"), 1000), 2, arrays="numpy")
    return loader, next(name for name in web.files if name.endswith(".tokmap"))


def starts(batches):
    rows = [row for x, _ in batches for row in x]
    assert all((np.diff(row) == 1).all() for row in rows)
    return sorted(int(row[0]) for row in rows)


def test_little_more_is_fetched_than_is_used_and_neighbours_are_joined(served, web, tmp_path):
    loader, shard = served
    web.sent = 0
    assert starts(loader) == list(range(0, 40_000, 1000))
    assert web.sent <= 4096 + 40 * 2002 and not (tmp_path / "copies").exists()
    web.requests.clear()
    TokMapLoader(loader.dataset, 40, shuffle=False).batch(0)
    assert [(one.path, one.range) for one in web.requests] == [(shard, "bytes=4096-84097")]


@pytest.mark.slow
def test_faults_and_hangs_are_retried(served, web, monkeypatch):
    monkeypatch.setattr(ranges, "PATIENCE", 2)
    troubles = iter([503, None, "hang", None, None, Cut(10), None, 429, "drop"])
    web.trouble = lambda request: time.sleep(30) if (trouble := next(troubles, None)) == "hang" else trouble
    began = time.monotonic()
    assert starts(served[0]) == list(range(0, 40_000, 1000)) and time.monotonic() - began < 30


def test_an_error_comes_at_its_own_step_and_the_loader_goes_on(served, web):
    loader, _ = served
    lost = 4096 + 2 * loader.locate(9)[0].start
    web.trouble = lambda request: (
        500 if int(request.range[6:].split("-")[0]) <= lost + 9 <= int(request.range.split("-")[1]) else None
    )
    seen = []
    with pytest.raises(TokMapError, match="status 500") as caught:
        seen.extend(loader)
    assert loader.step == 9 and SECRET not in str(caught.value)
    web.fail()
    assert starts([*seen, *loader]) == list(range(0, 40_000, 1000))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("etag", "damaged"),
        ("size", "has 88,"),
        ("shifted", "other bytes"),
        ("short", "other bytes"),
        ("whole", "no ranges"),
        ("gone", "missing"),
    ],
)
def test_an_answer_that_is_not_the_expected_one_never_becomes_tokens(served, web, monkeypatch, fault, message):
    loader, shard = served
    loader.batch(0)
    data, answer = web.files[shard], servers._Handler._answer

    def tampered(self, status, body=b"", headers=None, cut=None):
        if fault == "shifted":
            headers["Content-Range"] = f"bytes 2-{len(body) + 1}/{len(data)}"
        return answer(self, status, body[: -2 if fault == "short" else None], headers, cut)

    monkeypatch.setattr(servers._Handler, "_answer", tampered)
    web.files[shard] = {"etag": data[:-1] + b"x", "size": data.ljust(88_888)}.get(fault, data)
    web.ranges = fault != "whole"
    web.trouble = lambda request: 404 if fault == "gone" else None
    with pytest.raises(TokMapError, match=message):
        loader.batch(5)


def test_another_shard_under_the_name_is_refused_by_its_header(served, web, tmp_path):
    loader, shard = served
    web.files[shard] = next(write_ids(tmp_path / "other", [range(1, 40_002)]).glob("*.tokmap")).read_bytes()
    with pytest.raises(TokMapError, match="not the shard that the manifest names"):
        loader.batch(0)


def test_a_shard_that_is_local_already_is_used(served, web, monkeypatch):
    url = f"{web.url}/cache"
    tokmap.open(url, read="map")[0]
    monkeypatch.setenv("TOKMAP_READ", "ranges")
    cache = tokmap.open(url)
    web.requests.clear()
    assert cache[0].tolist() == list(range(40_001)) and not web.requests


@pytest.mark.slow
def test_requests_in_flight_are_bounded(web, tmp_path):
    url = web.serve(write_ids(tmp_path / "cache", [range(50_000)]), "/cache")
    dataset = TokMapDataset(tokmap.open(url, read="ranges"), 8, mode="random")
    release = threading.Event()
    web.requests.clear()
    web.trouble = lambda request: release.wait(20) and None
    reading = threading.Thread(target=TokMapLoader(dataset, 400).batch, args=(0,))
    reading.start()
    wait_for(lambda: len(web.requests) >= ranges.IN_FLIGHT)
    time.sleep(0.2)
    assert len(web.requests) == ranges.IN_FLIGHT
    release.set()
    reading.join()


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 20])
def test_neither_an_exit_nor_ctrl_c_waits_for_a_request_that_hangs(served, web, steps):
    release = threading.Event()
    web.requests.clear()
    web.trouble = lambda request: release.wait(60) and None if len(web.requests) > 7 else None
    program = f"""
import itertools, sys
sys.modules["torch"] = None
import tokmap
loader = tokmap.TokMapLoader(tokmap.TokMapDataset("{web.url}/cache", 1000), 2, arrays="numpy")
list(itertools.islice(loader, {steps + 1}))
"""
    environment = os.environ | {"TOKMAP_READ": "ranges"}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, stderr=subprocess.PIPE, text=True) as child:
        wait_for(lambda: len(web.requests) > 7 or child.poll() is not None)
        if steps > 1:
            child.send_signal(signal.SIGINT)
        said = child.communicate(timeout=8)[1]
    release.set()
    assert said.endswith("KeyboardInterrupt\n") if steps > 1 else (child.returncode, said) == (0, ""), said
