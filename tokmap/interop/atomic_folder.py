"""Making a folder of files appear at once.

Foreign formats have no manifest to commit, so the files are written in a hidden folder beside their
destination, and that folder is renamed. Its name is fixed, so the next run finds what a killed one left.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokmap.errors import TokMapError, os_errors
from tokmap.storage.base import MANIFEST
from tokmap.storage.folder import fsync, locked

_SHARD_NUMBER = re.compile(r"(?<=_)[0-9]{5,6}(?=\.(bin|npy)\Z)")


@contextmanager
def atomic_folder(place: str, subfolders: Collection[str], overwrite: bool, notes: list[str]) -> Iterator[Path]:
    """Give an empty folder that becomes `place` if the block succeeds. It may get these `subfolders`."""
    with os_errors(place):
        target = Path(os.path.realpath(os.path.expanduser(place)))
        if os.path.ismount(target) or Path.cwd().is_relative_to(target):
            raise TokMapError(
                f"{place}: is a mount point or holds the working folder, so it cannot be put in place by "
                "a rename. Name a new folder inside it."
            )
        work = target.with_name(f".{target.name}.tokmap-export")
        new, old = work / "new", work / "old"
        with _held(work, place):
            _tidy(new, old, target)
            try:
                _check_target(target, place, subfolders, overwrite)
                new.mkdir()
                yield new
                _sync_tree(new, with_files=True)
                _check_target(target, place, subfolders, overwrite)  # writing may have taken hours
                if target.exists():
                    if kept := _keep_others(target, new):
                        notes.append(f"kept in {place}, but not part of this export: {', '.join(kept)}")
                    _sync_tree(new, with_files=False)
                    os.rename(target, old)
                os.rename(new, target)
                fsync(target.parent)
            finally:
                _tidy(new, old, target)


@contextmanager
def _held(work: Path, place: str) -> Iterator[None]:
    try:
        with locked(work / "lock", place, "another export is writing it"):
            yield
    finally:
        with suppress(OSError):  # also if a killed export made it
            work.rmdir()


def _tidy(new: Path, old: Path, target: Path) -> None:
    if old.exists() and new.exists():  # stopped between the two renames
        if target.exists() and any(target.iterdir()):
            raise TokMapError(
                f"{old}: holds what {target} held before an export was killed. "
                "Move it elsewhere or delete it, and run again."
            )
        os.rename(old, target)
    for folder in (old, new):
        if folder.exists():
            shutil.rmtree(folder)


def _check_target(target: Path, place: str, subfolders: Collection[str], overwrite: bool) -> None:
    if target.is_file():
        raise TokMapError(f"{place}: is a file, and an export is a folder. Choose another path.")
    entries = sorted(target.iterdir()) if target.exists() else []
    if target / MANIFEST in entries:
        raise TokMapError(f"{place}: holds a tokmap cache. Export to a new or empty folder.")
    for folder in (each for each in target.rglob("*") if each.is_dir()):
        if folder.parent != target or folder.name not in subfolders or folder.is_symlink():
            raise TokMapError(
                f"{place}: holds the folder {folder.relative_to(target)}, which is no part of this export. "
                "Nothing was touched. Choose a new or empty folder."
            )
    if entries and not overwrite:
        raise TokMapError(
            f"{place}: already holds files, such as {entries[0].name}. Choose a new or empty folder, or pass "
            "overwrite=True (--overwrite) to replace those that this export writes."
        )


def _keep_others(target: Path, new: Path) -> list[str]:
    """Link into `new` what it does not replace. Surplus shards go, since a trainer would read them."""

    def series(path: Path, root: Path) -> str:
        return _SHARD_NUMBER.sub(lambda number: "\0" * len(number[0]), str(path.relative_to(root)))

    replaced = {series(path, new) for path in new.rglob("*")}
    others = [path for path in target.rglob("*") if not path.is_dir() and series(path, target) not in replaced]
    for path in others:
        link = new / path.relative_to(target)
        link.parent.mkdir(exist_ok=True)
        os.link(path, link, follow_symlinks=False)
    shutil.copymode(target, new)
    return sorted(str(path.relative_to(target)) for path in others)


def _sync_tree(folder: Path, with_files: bool) -> None:
    for path in (*folder.rglob("*"), folder):
        if with_files or path.is_dir():
            fsync(path)
