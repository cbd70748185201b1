"""Sorting a conversion's files into splits and sources by their names, and saying where names were not followed."""

import re
from itertools import groupby
from pathlib import Path

from tokmap.errors import UsageError
from tokmap.inputs.splits import SPLIT_WORDS, SURELY_VAL, other_split_notes, split_in, split_of
from tokmap.inputs.token_folders import folder_split
from tokmap.interop.convert_job import Part, corpus_in, printable
from tokmap.interop.inputs import Inputs
from tokmap.notes import abbreviated

Streams = dict[tuple[str, str], list[Part]]  # by split and source


def sort_parts(parts: list[Part], inputs: Inputs, split: str | None, source: str | None, notes: list[str]) -> Streams:
    named = [
        name
        for folder, inside in groupby(parts, lambda part: part.path.parent)
        for name in _splits_in(folder_split(folder, inputs.root), [part.path for part in inside])
    ]
    splits = sorted(set(named), key=lambda name: (name != "train", name))
    if split is not None and len(splits) > 1:
        raise UsageError(
            f"{inputs.root}: holds the splits {', '.join(splits)}, which split= would mix. "
            "Leave it out, or give one file."
        )
    if split is None and (split := _given_split(parts, inputs)):
        notes.append(f"filed under the split {split!r}, as the folder's name says; choose another with split=")

    corpora = {folder: _corpus(folder, inputs.root) for folder in {part.path.parent for part in parts}}
    has_corpora = len(inputs.folders) > 1 and len(set(corpora.values())) > 1
    streams: Streams = {}
    for name, part in sorted(zip(named, parts, strict=True), key=lambda pair: splits.index(pair[0])):
        words = [corpora[part.path.parent] if has_corpora else "", "" if part.source == "default" else part.source]
        own = printable("_".join(filter(None, words))) or "default"
        streams.setdefault((split or name, source or own), []).append(part)
    for (name, _), stream in streams.items():
        notes += _doubts(name, [part.path for part in stream], inputs)
    return streams


def _splits_in(by_folder: str | None, paths: list[Path]) -> list[str]:
    """Files that name no split are training data, unless others are: then they must not leak into it."""
    named = [split_in(path.stem) for path in paths]
    if by_folder and len(set(named) - {None}) < 2:  # `datasets` calls the files of any single split "train"
        return [printable(by_folder)] * len(paths)
    if "train" in named:
        return [split or corpus_in(path) for path, split in zip(paths, named, strict=True)]
    return [split or split_of(path.name) or "train" for path, split in zip(paths, named, strict=True)]


def _given_split(parts: list[Part], inputs: Inputs) -> str | None:
    """That of a folder such as `val` or `test_set`, if it was given itself and nothing in it says otherwise."""
    names = [inputs.name(part.path) for part in parts]
    if inputs.is_one_file or any(split_of(name, name) for name in names):
        return None
    first = "".join(_words(inputs.root)[:1])
    said = _said(parts[0].path, inputs)
    return said if said != "train" and said == SPLIT_WORDS.get(first) else None


def _said(path: Path, inputs: Inputs) -> str | None:
    """The split that a file's name says, or failing that the folders that it lies in."""
    root, name = inputs.root.resolve(), inputs.name(path)
    if said := split_of(f"{root.as_posix()}/{name}", name):
        return said
    if (root.parent / "dataset_dict.json").is_file():
        return split_in(root.name)
    return "val" if SURELY_VAL & {*_words(root)[:1], *_words(root)[-2:]} else None


def _words(folder: Path) -> list[str]:
    return re.findall(r"[a-z]+", folder.resolve().name.lower())


def _corpus(folder: Path, root: Path) -> str:
    """`web` for `web/train/0`."""
    path = folder.relative_to(root)
    above = [root / each for each in reversed([path, *path.parents][:-1])]
    return "_".join(each.name for each in above if not each.name.isdigit() and not folder_split(each, each.parent))


def _doubts(split: str, paths: list[Path], inputs: Inputs) -> list[str]:
    refiled = other_split_notes({inputs.name(path): _said(path, inputs) for path in paths}, split)
    notes = [f"{note}; to change that, convert them apart with split=" for note in refiled]
    series: dict[str, str] = {}
    for name in map(inputs.name, paths):
        series.setdefault(re.sub(r"[0-9a-f]{8}[-0-9a-f]*|[0-9]+", "0", name), name)
    if len(series) > 1:
        notes.append(
            f"the split {split!r} joins files that are named differently: {abbreviated([*series.values()])}; "
            "if some are not meant, give a glob of the others"
        )
    return notes
