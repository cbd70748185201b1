"""The inputs of a conversion: the files that the rules in `tokmap.inputs` choose, by folder, and their format."""

import os
from collections.abc import Collection
from glob import has_magic
from pathlib import Path
from typing import NamedTuple

from tokmap.errors import TokMapError, os_errors
from tokmap.inputs.listing import Listing, Request, left_out_notes
from tokmap.inputs.select import select
from tokmap.inputs.sniff import check_not_pointer
from tokmap.inputs.token_folders import Found, choose_folders, in_natural_order, may_be_tokens, one_format
from tokmap.inputs.token_formats import format_of, head
from tokmap.interop.convert_job import Folder, located
from tokmap.interop.formats.table import FORMATS
from tokmap.notes import Note, abbreviated, note_texts
from tokmap.storage.base import MANIFEST

_SUFFIXES = {name: each.reader.suffixes for name, each in FORMATS.items()}


class Inputs(NamedTuple):
    """The files that a conversion reads, and what it passed over."""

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
    listing = select([str(path)], Request(is_data=lambda file: may_be_tokens(Path(file.path), _SUFFIXES)))
    listing.check()
    files = sorted((Path(file.path) for file in listing.files), key=in_natural_order)
    left_out = {Path(file.path): why for file, why in listing.left_out if format_of(Path(file.path))}
    # A Megatron index goes with its ids.
    files = [each for each in files if each.suffix != ".idx" or each.with_suffix(".bin") not in left_out]
    found = {each: format_of(each) for each in files if not masks or located(each) not in masks}

    root = path if path.is_dir() else Path(os.path.commonpath([each.parent for each in [*files, *left_out] or [path]]))
    if path.is_file():
        kind, folders = format or one_format(path, {found.get(path)}, _SUFFIXES), [Folder(root, [path], is_whole=False)]
    else:
        whole = {Path(file.path).parent for file in listing.files if file.reached_by == "folder"}
        kind, chosen = choose_folders(path, root, found, format, _SUFFIXES)
        _check_merges_are_read(listing, chosen)
        folders = [Folder(home, own, home in whole or home == path or not own) for home, own in chosen.items()]
    for file in (file for folder in folders for file in folder.files):
        with os_errors(file):
            check_not_pointer(file, head(file, 1024))
    return Inputs(kind, root, path.is_file(), folders, found, left_out, listing.notes)


def _check_merges_are_read(listing: Listing, folders: Collection[Path]) -> None:
    """A file of a chosen folder that was left out as part of a merge is lost, unless the merge is read."""
    for part, merge in listing.merged_into.items():
        if Path(part.path).parent in folders and Path(merge.path).parent not in folders:
            raise TokMapError(
                f"{part.name}: is also a part of {merge.name}, whose folder is not a part of this dataset. "
                "Give a glob of the files that are meant."
            )
