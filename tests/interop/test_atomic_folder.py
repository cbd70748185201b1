"""An export appears whole or not at all, and takes nothing with it that is not its own."""

import errno
import itertools
import os
import shutil
import signal

import pytest

import tokmap
from tests.interop.layouts import DOCS, IDS, jtok, llmc, put, tree
from tests.support import write_ids
from tokmap.errors import TokMapError
from tokmap.interop.atomic_folder import atomic_folder
from tokmap.interop.export_job import Split

OLD = {"train.bin": b"old", "val.bin": b"old", "notes.txt": b"mine"}
NEW = {"train.bin": jtok(IDS), "val.bin": jtok([1])}
STEPS = [(Split, "write_ids"), (os, "fsync"), (os, "rename"), (os, "link"), (shutil, "rmtree")]


@pytest.fixture
def cache(tmp_path):
    with tokmap.TokMapWriter(tmp_path / "cache", vocab_size=99) as writer:
        writer.add_docs(DOCS)
        writer.add_docs([[1]], split="val")
    return tmp_path / "cache"


def interrupt(patch, number, action):
    """Run `action` before the I/O step of this number."""
    steps = itertools.count()

    def counted(real):
        def step(*arguments, **options):
            if next(steps) == number:
                action()
            return real(*arguments, **options)

        return step

    for owner, name in STEPS:
        patch.setattr(owner, name, counted(getattr(owner, name)))


def disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


def fails(export, number):
    with pytest.MonkeyPatch.context() as patch:
        interrupt(patch, number, disk_full)
        try:
            export()
        except TokMapError as error:
            assert "No space left" in str(error)
            return True
    return False


def is_killed(export, number):
    if (child := os.fork()) == 0:
        try:
            interrupt(pytest.MonkeyPatch(), number, lambda: os.kill(os.getpid(), signal.SIGKILL))
            export()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("before", [{}, OLD], ids=["new", "overwrite"])
@pytest.mark.parametrize("stopped", [fails, is_killed])
def test_an_export_stopped_at_any_step_is_whole_or_absent_and_a_rerun_leaves_no_litter(
    tmp_path, cache, stopped, before
):
    out = tmp_path / "exports/out"

    def export():
        tokmap.export(cache, out, format="jtok", overwrite=True)

    for number in itertools.count():
        shutil.rmtree(out.parent, ignore_errors=True)
        for name, data in before.items():
            put(out / name, data)
        if not stopped(export, number):
            break
        between_renames = [{}] if stopped is is_killed else []
        assert tree(out) in [before, before | NEW, *between_renames]
        export()
        assert tree(out) == before | NEW
        assert os.listdir(out.parent) == ["out"]
    assert number >= 7


def test_every_file_and_folder_is_synced_before_the_rename_and_the_parent_after(tmp_path, monkeypatch, cache):
    events, rename = [], os.rename
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "rename", lambda *paths: (events.append("rename"), rename(*paths)))
    tokmap.export(cache, tmp_path / "out", format="datatrove")
    assert set(events[:-2]) == {
        each.stat().st_ino for each in (tmp_path, tmp_path / "out", *(tmp_path / "out").rglob("*"))
    }
    assert events[-2:] == ["rename", tmp_path.stat().st_ino]


def test_a_folder_set_aside_by_a_killed_export_is_not_deleted_to_make_room(tmp_path, cache):
    aside = put(tmp_path / ".out.tokmap-export/old/notes.txt", b"mine")
    put(tmp_path / ".out.tokmap-export/new/train.bin", b"new")
    put(tmp_path / "out/later.txt", b"also mine")
    with pytest.raises(TokMapError, match="before an export was killed"):
        tokmap.export(cache, tmp_path / "out", format="bin", overwrite=True)
    assert aside.read_bytes() == b"mine"


def test_files_are_never_replaced_unasked(tmp_path, cache):
    put(tmp_path / "out/train.bin", b"old")
    with pytest.raises(TokMapError, match="already holds files.*overwrite=True"):
        tokmap.export(cache, tmp_path / "out", format="jtok")
    assert tree(tmp_path / "out") == {"train.bin": b"old"}


def test_overwrite_drops_surplus_shards_and_reports_the_files_it_keeps(tmp_path):
    for name in ("train_000000.bin", "train_000001.bin", "train_2024.bin", "val_000000.bin"):
        put(tmp_path / "out" / name, b"old")
    summary = tokmap.export(write_ids(tmp_path / "cache", DOCS), tmp_path / "out", format="llmc", overwrite=True)
    assert tree(tmp_path / "out") == {"train_000000.bin": llmc(IDS), "train_2024.bin": b"old", "val_000000.bin": b"old"}
    assert summary.notes[-1].endswith("not part of this export: train_2024.bin, val_000000.bin")


def test_overwrite_keeps_other_files_in_a_splits_folder(tmp_path, cache):
    tokmap.export(cache, tmp_path / "out", format="hf")
    before = tree(put(tmp_path / "out/train/notes.txt", b"mine").parents[1])
    tokmap.export(cache, tmp_path / "out", format="hf", overwrite=True)
    assert tree(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("cache", "holds a tokmap cache"),
        ("project", "holds the folder src"),
        ("project/src/main.py", "is a file"),
        (".", "holds the working folder"),
    ],
)
def test_overwrite_refuses_a_place_that_is_no_export(tmp_path, monkeypatch, cache, place, message):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "project/src/main.py", b"mine")
    before = tree(tmp_path)
    with pytest.raises(TokMapError, match=message):
        tokmap.export(cache, place, format="bin", overwrite=True)
    assert tree(tmp_path) == before


def test_a_second_export_to_one_place_is_refused_and_does_not_disturb_the_first(tmp_path, cache):
    with atomic_folder(str(tmp_path / "out"), (), False, []) as folder:
        put(folder / "first.bin", b"1")
        with pytest.raises(TokMapError, match="another export is writing it"):
            tokmap.export(cache, tmp_path / "out", format="bin")
    assert tree(tmp_path / "out") == {"first.bin": b"1"}
