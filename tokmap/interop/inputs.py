"""Which files a conversion reads, and in which format: the listing's files, folder by folder."""

import os
import re
from collections.abc import Collection
from glob import has_magic
from pathlib import Path
from typing import NamedTuple

from tokmap.errors import TokMapError, os_errors
from tokmap.inputs.listing import Request, left_out_notes
from tokmap.inputs.select import select
from tokmap.inputs.sniff import check_not_pointer
from tokmap.inputs.splits import SPLIT_WORDS, split_of
from tokmap.inputs.token_formats import format_of, head, index_format
from tokmap.interop.convert_job import Folder, located
from tokmap.interop.formats.table import FORMATS
from tokmap.notes import Note, abbreviated, note_texts
from tokmap.storage.base import MANIFEST

_SUFFIXES = {suffix for each in FORMATS.values() for suffix in each.reader.suffixes}

Found = dict[Path, str | None]  # files, with the format that each looks like


class Inputs(NamedTuple):
    format: str
    root: Path  # the folder that was given, or the one that holds all the files
    is_one_file: bool
    folders: list[Folder]
    found: Found
    left_out: dict[Path, str]  # by the listing, with its reasons
    doubts: list[Note]  # on the files that it took

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def notes(self, accounted_for: Collection[Path]) -> list[str]:
        """Name each file that looks like tokens, and was not read."""
        unread = [path for path, kind in self.found.items() if kind and path not in accounted_for]
        notes = [f"not converted, though they look like tokens: {abbreviated([*map(self.name, unread)])}"]
        left_out = [(self.name(path), why) for path, why in self.left_out.items() if path not in accounted_for]
        return note_texts([*(notes if unread else []), *left_out_notes(left_out), *self.doubts])


def find_inputs(path: Path, format: str | None, masks: Collection[Path]) -> Inputs:
    """`path` is a file, a folder, a glob or a Megatron prefix. `masks` are the `located` mask files."""
    if (path / MANIFEST).is_file():
        raise TokMapError(f"{path}: is a tokmap cache already. Open it, or use `tokmap export`.")
    if not path.exists() and Path(f"{path}.idx").is_file():
        path = Path(f"{path}.idx")
    if path.exists() or not has_magic(str(path)):
        path.stat()
    listing = select([str(path)], Request(is_data=lambda file: _may_be_tokens(Path(file.path))))
    listing.check()
    files = sorted((Path(file.path) for file in listing.files), key=in_natural_order)
    left_out = {Path(file.path): why for file, why in listing.left_out if format_of(Path(file.path))}
    # A Megatron index goes with its ids.
    files = [each for each in files if each.suffix != ".idx" or each.with_suffix(".bin") not in left_out]
    found = {each: format_of(each) for each in files if not masks or located(each) not in masks}

    root = path if path.is_dir() else Path(os.path.commonpath([each.parent for each in [*files, *left_out] or [path]]))
    if path.is_file():
        kind, folders = format or _recognised(path, {found.get(path)}), [Folder(root, [path], is_whole=False)]
    else:
        whole = {Path(file.path).parent for file in listing.files if file.reached_by == "folder"}
        kind, folders = _folders(path, root, found, format, whole | {path})
    for file in (file for folder in folders for file in folder.files):
        with os_errors(file):
            check_not_pointer(file, head(file, 1024))
    return Inputs(kind, root, path.is_file(), folders, found, left_out, listing.notes)


def in_natural_order(path: Path) -> list[str]:
    """A key that puts `shard_2` before `shard_10`."""
    return [re.sub(r"[0-9]+", lambda run: run[0].zfill(30), part) for part in path.parts]


def _may_be_tokens(path: Path) -> bool:
    return path.name != "meta.pkl" and (path.suffix in _SUFFIXES or format_of(path) is not None)


def _folders(given: Path, root: Path, found: Found, format: str | None, whole: set[Path]) -> tuple[str, list[Folder]]:
    """The format, and the folders that hold its files."""
    inside: dict[Path, list[Path]] = {root: []}
    for file in filter(_may_be_tokens, found):
        inside.setdefault(file.parent, []).append(file)
    if format:
        inside = {folder: _of_format(files, found, format) for folder, files in inside.items()}
    holding = {folder for folder, files in inside.items() if any(format or found[file] for file in files)}
    homes = _topmost(root, holding) if given.is_dir() else sorted(holding, key=in_natural_order)
    named = [home for home in homes if folder_split(home, root)]
    if given.is_dir() and any(folder_split(home, root) == "train" for home in named):
        # Beside train/, other folders are something else: work files, or a sample such as train_small/.
        homes = [home for home in named if not _is_variant(home, root)]

    def formats(home: Path) -> set[str | None]:
        return {indexed} if (indexed := index_format(home)) else {found[file] for file in inside[home]}

    format = format or _recognised(given, {kind for home in named or homes for kind in formats(home)})
    files = {home: _of_format(inside.get(home, []), found, format) for home in homes}
    chosen = [home for home in homes if files[home] or index_format(home) == format]
    return format, [Folder(home, files[home], home in whole or not files[home]) for home in chosen]


def _topmost(root: Path, folders: set[Path]) -> list[Path]:
    """A folder of token files, or with an index of them, is a dataset. What lies below it is not part of it."""
    chosen = set()
    for folder in folders | {root}:
        downwards = [root / above for above in reversed(folder.relative_to(root).parents)] + [folder]
        chosen.update([each for each in downwards if each in folders or index_format(each)][:1])
    return sorted(chosen, key=in_natural_order)


def _of_format(files: list[Path], found: Found, format: str) -> list[Path]:
    by_suffix = [file for file in files if file.suffix in FORMATS[format].reader.suffixes]
    return by_suffix or [file for file in files if found[file] == format]


def folder_split(folder: Path, root: Path) -> str | None:
    """What the folders from `root` down to this one say. In a saved `DatasetDict`, a split may have any name."""
    if folder != root and (folder.parent / "dataset_dict.json").is_file():
        return SPLIT_WORDS.get(folder.name, folder.name)
    name = folder.relative_to(root).as_posix()
    return split_of(name, name)


def _is_variant(folder: Path, root: Path) -> bool:
    """Whether it only shares its split's word with a folder beside it that has no other name."""
    plain = (folder.with_name(word) for word, split in SPLIT_WORDS.items() if split == folder_split(folder, root))
    return folder.name not in SPLIT_WORDS and any(each.is_dir() for each in plain)


def _recognised(path: Path, formats: set[str | None]) -> str:
    found = sorted(filter(None, formats))
    if len(found) > 1:
        raise TokMapError(
            f"{path}: holds files of several formats ({', '.join(found)}). "
            "Give one file, or choose with format= (--format)."
        )
    if not found:
        raise TokMapError(
            f"{path}: is no token file, or folder of them, that tokmap recognises. Name its format with "
            f"format= (--format): {', '.join(FORMATS)}. For text, use `tokmap build`."
        )
    return found[0]
