"""Fail the Nth write, fsync, rename and unlink, for every N, in every way of writing.

"once" is an error that passes. "for good" fails that call and all later ones, which leaves the files as a crash
at that point would, with no clean-up. A build makes many calls, so the default run fails every fifth,
and the long run all.
"""

import builtins
import errno
import io
import itertools
import os
import shutil
import threading
from contextlib import suppress

import numpy as np
import pytest

import tokmap
from tests.support import LONG, TOKENIZER, snapshot, texts, write_ids, write_jsonl
from tokmap import TokMapError

pytestmark = pytest.mark.filterwarnings("ignore:The cache is complete")
OLD, NEW = [[1, 2, 3], [4, 5]], [[6, 7, 8, 9], [1]]


class Saboteur:
    def __init__(self, patch, folder, nth, for_good):
        self.calls, self.folder, self.nth, self.for_good = [], str(folder), nth, for_good
        for name in ("replace", "rename", "unlink", "remove", "rmdir"):
            patch.setattr(os, name, self.guard(name, getattr(os, name)))
        patch.setattr(os, "fsync", lambda descriptor: self.count("fsync"))  # a real one would only be slow
        real_open, saboteur = io.open, self

        class Raw(io.FileIO):
            def write(self, data):
                saboteur.count("write")
                return super().write(data)

        def guarded_open(file, mode="r", *arguments, **options):
            if not set(mode) & set("wxa") or not str(file).startswith(self.folder):
                return real_open(file, mode, *arguments, **options)
            buffered = (io.BufferedRandom if "+" in mode else io.BufferedWriter)(Raw(file, mode.replace("b", "")))
            return buffered if "b" in mode else io.TextIOWrapper(buffered, "utf-8")

        patch.setattr(io, "open", guarded_open)
        patch.setattr(builtins, "open", guarded_open)

    def guard(self, name, real):
        def call(path, *arguments, **options):
            if str(path).startswith(self.folder) or options.get("dir_fd"):
                self.count(name)
            return real(path, *arguments, **options)

        return call

    def count(self, name):
        self.calls.append(name)
        if len(self.calls) == self.nth or (self.for_good and len(self.calls) > self.nth):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def build(folder, **options):
    tokmap.build(folder / "out", folder / "in.jsonl", tokenizer=TOKENIZER, shard_tokens=150, val_tokens=30, **options)


def leave_unfinished(folder, operation=build, nth=24):
    with suppress(TokMapError), pytest.MonkeyPatch.context() as patch:
        Saboteur(patch, folder, nth, for_good=True)
        operation(folder)
    assert len(list((folder / "out").glob("*.journal"))) == 2


def built_cache(folder):
    build(folder)
    write_jsonl(folder / "more.jsonl", texts(4) + texts(6, seed=1))


def append_files(folder):
    tokmap.build(folder / "out", folder / "*.jsonl", append=True)


def leave_append_unfinished(folder):
    built_cache(folder)
    leave_unfinished(folder, append_files, 18)


def write_masked(folder):
    rows = [{"input_ids": ids, "mask": [token % 2 for token in ids], "score": 1} for ids in NEW]
    tokmap.TokMapWriter(folder / "out", vocab_size=256, shard_tokens=3, mode="w").add_docs(rows, keep="score")


def old_cache(folder):
    write_ids(folder / "out", OLD, shard_tokens=3)


def cache_with_columns(folder):
    rows = [{"input_ids": ids, "id": number} for number, ids in enumerate(OLD)]
    tokmap.TokMapWriter(folder / "out", vocab_size=256, shard_tokens=3).add_docs(rows, keep="id")


# What is there before, and the operation. All but a writer's append can simply be run again.
OPERATIONS = {
    "create": (None, lambda folder: write_ids(folder / "out", NEW, shard_tokens=3, mode="w")),
    "replace": (old_cache, lambda folder: write_ids(folder / "out", NEW, shard_tokens=3, mode="w")),
    "append": (old_cache, lambda folder: write_ids(folder / "out", NEW, shard_tokens=3, mode="a")),
    "masks and columns": (old_cache, write_masked),
    "add columns": (old_cache, lambda folder: tokmap.add_columns(folder / "out", {"score": [1, 2]})),
    "join columns": (cache_with_columns, lambda at: tokmap.add_columns(at / "out", {"id": [1], "a": [2]}, on="id")),
    "build": (None, build),
    "rebuild": (old_cache, lambda folder: build(folder, overwrite=True)),
    "resume": (leave_unfinished, build),
    "append files": (built_cache, append_files),
    "resume an append": (leave_append_unfinished, append_files),
    "merge": (old_cache, lambda folder: tokmap.merge([folder / "in"] * 2, folder / "out", overwrite=True)),
    "convert": (old_cache, lambda folder: tokmap.convert(folder / "in.npy", folder / "out", overwrite=True)),
}
BUILDS = ("build", "rebuild", "resume", "append files", "resume an append")


def prepared(folder):
    folder.mkdir()
    write_jsonl(folder / "in.jsonl", texts(8))
    write_ids(folder / "in", NEW)
    np.save(folder / "in.npy", np.arange(9, dtype=np.uint16))
    return folder


def content(path):
    """The manifest's bytes, once every file that it names has proved whole. None if there is no cache."""
    if not (path / "tokmap.json").exists():
        with pytest.raises(TokMapError):
            tokmap.open(path)
        return None
    assert tokmap.verify(path).ok
    return (path / "tokmap.json").read_bytes()


def failures(folder, for_good, operation, step=1):
    """Runs the operation from the same start with each call failing in turn, and yields after each run."""
    start = shutil.copytree(folder, folder.with_name("start"))
    for nth in itertools.count(1 + for_good % step, step):
        shutil.rmtree(folder)
        shutil.copytree(start, folder)
        with pytest.MonkeyPatch.context() as patch, suppress(TokMapError):
            saboteur = Saboteur(patch, folder, nth, for_good)
            operation(folder)
        if len(saboteur.calls) < nth:
            assert {"write", "fsync"} < set(saboteur.calls)
            return
        yield


@pytest.fixture(autouse=True)
def quick_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.parametrize("for_good", [False, True], ids=["once", "for good"])
@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[pytest.mark.slow] * (one != "replace")) for one in OPERATIONS]
)
def test_the_path_holds_the_old_cache_or_the_new_and_a_rerun_leaves_no_litter(tmp_path, name, for_good):
    (prepare, operation), folder = OPERATIONS[name], prepared(tmp_path / "work")
    if prepare:
        prepare(folder)
    out, old = folder / "out", content(folder / "out")
    shutil.copytree(folder, tmp_path / "before")
    operation(folder)
    new, expected = content(out), snapshot(out)
    shutil.rmtree(folder)
    (tmp_path / "before").rename(folder)

    outcomes = set()
    for _ in failures(folder, for_good, operation, step=5 if name in BUILDS and LONG == 1 else 1):
        outcomes.add(found := content(out))
        if name != "append" or found == old:
            operation(folder)
            assert snapshot(out) == expected
    assert old != new and outcomes == {old, new}


@pytest.mark.slow
@pytest.mark.parametrize("for_good", [False, True], ids=["once", "for good"])
@pytest.mark.parametrize("existing", [False, True])
def test_an_export_appears_whole_or_not_at_all(tmp_path, existing, for_good):
    def export(folder, source="in"):
        tokmap.export(folder / source, folder / "flat", format="megatron", overwrite=True)

    folder = prepared(tmp_path / "work")
    old_cache(folder)
    export(folder)
    new, names = snapshot(folder / "flat"), set(os.listdir(folder))
    export(folder, "out")
    old = snapshot(folder / "flat")
    if not existing:
        shutil.rmtree(folder / "flat")
    for _ in failures(folder, for_good, export):
        assert not (folder / "flat").exists() or snapshot(folder / "flat") in (old, new)
        export(folder)
        assert (snapshot(folder / "flat"), set(os.listdir(folder))) == (new, names)


@pytest.mark.parametrize("later_calls", [0, 50])
def test_a_flush_that_fails_in_the_background_commits_nothing(tmp_path, monkeypatch, later_calls):
    failures = [OSError(errno.EIO, os.strerror(errno.EIO))]

    def fsync(descriptor):
        if failures and threading.current_thread() is not threading.main_thread():
            raise failures.pop()

    monkeypatch.setattr("tokmap.format.shard._FLUSH_STEP", 10_000)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(TokMapError), tokmap.TokMapWriter(tmp_path / "out", vocab_size=9) as writer:
        for _ in range(1 + later_calls):
            with suppress(TokMapError):
                writer.add_docs([[7] * 10_000])
    assert not failures
    assert not (tmp_path / "out").exists()
