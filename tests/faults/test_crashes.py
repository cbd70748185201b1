import os
import random
import signal
import subprocess
import sys
import time

import pytest

import tokmap
from tests.support import LONG, TOKENIZER, documents, snapshot, texts, wait_for, write_ids, write_jsonl


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc to name a descriptor")
def test_everything_is_on_disk_before_what_depends_on_it(tmp_path, monkeypatch):
    """Killing a process cannot show this: only a power cut loses what was not synced."""
    cache = write_ids(tmp_path / "cache", [[1]])
    (old_shard,) = cache.glob("*.tokmap")
    events, fsync, replace, unlink = [], os.fsync, os.replace, os.unlink

    def synced(descriptor):
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        events.append(("sync", "folder" if path == str(cache) else (path, os.path.getsize(path))))
        fsync(descriptor)

    def renamed(source, target):
        assert events.pop() == ("sync", (str(source), os.path.getsize(source)))  # whole, and just before
        events.append(("put", os.path.splitext(target)[1]))
        replace(source, target)

    monkeypatch.setattr(os, "fsync", synced)
    monkeypatch.setattr(os, "replace", renamed)
    monkeypatch.setattr(
        os, "unlink", lambda path, **options: (events.append(("remove", path)), unlink(path, **options))
    )
    write_ids(cache, [[2, 3]], shard_tokens=1, mode="w")
    assert [event for event in events if "lock" not in str(event) and "probe" not in str(event)] == [
        ("put", ".tokmap"), ("put", ".tokmap"), ("sync", "folder"),
        ("put", ".json"), ("sync", "folder"), ("remove", old_shard),
    ]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1 + LONG // 3))
def test_a_build_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path, seed):
    corpus, out, old = write_jsonl(tmp_path / "in.jsonl", texts(8000)), tmp_path / "out", [[1, 2, 3]]
    options = {"tokenizer": TOKENIZER, "shard_tokens": 2000, "val_tokens": 5000, "workers": 1}
    expected = snapshot(tokmap.build(tmp_path / "expected", corpus, **options).path)
    write_ids(out, old)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    draw, kills = random.Random(seed), 0
    for _ in range(6 if LONG > 1 else 3):
        before = set(os.listdir(out))
        command = [sys.executable, "-m", "tokmap", "build", out, corpus, "--overwrite", *flags]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            wait_for(lambda: set(os.listdir(out)) - before - {"tokmap.lock"} or process.poll() is not None)  # noqa: B023
            time.sleep(draw.uniform(0, 0.3))
            process.send_signal(draw.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
            kills += process.wait() != 0
            assert b"Traceback" not in process.stderr.read()
        assert documents(out) == old or (out / "tokmap.json").read_bytes() == expected["tokmap.json"]
    tokmap.build(out, corpus, overwrite=True, **options)
    assert kills > 0
    assert snapshot(out) == expected
