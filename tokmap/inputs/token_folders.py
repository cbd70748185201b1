"""Which of the selected files a conversion takes: the token files of one dataset, in one format.

1. A folder with token files, or with an index of them, is a dataset. What lies below it is not part of it.
2. Beside a folder called train, only the folders of other splits count.
3. The files are of one format. If there are several, the user must name one.
4. Where that format has an index, such as MDS's index.json, its reader takes just the files that the index lists.

A note names every other file that looks like tokens.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

from tokmap.errors import TokMapError
from tokmap.inputs.file import natural_order
from tokmap.inputs.splits import SPLIT_WORDS, split_of
from tokmap.inputs.token_formats import format_of, index_format

Found = dict[Path, str | None]  # files, with the format that each looks like
Suffixes = Mapping[str, Collection[str]]  # of the files of each format that can be converted


def may_be_tokens(path: Path, suffixes: Suffixes) -> bool:
    is_known = any(path.suffix in some for some in suffixes.values())
    return path.name != "meta.pkl" and (is_known or format_of(path) is not None)


def in_natural_order(path: Path) -> list[str]:
    """The key by which a conversion sorts files and folders."""
    return [*map(natural_order, path.parts)]


def choose_folders(
    given: Path, root: Path, found: Found, format: str | None, suffixes: Suffixes
) -> tuple[str, dict[Path, list[Path]]]:
    """The format, and its files by folder. `root` is the folder that was `given`, or the one that holds all files."""

    def of_format(files: list[Path], format: str) -> list[Path]:
        by_suffix = [file for file in files if file.suffix in suffixes[format]]
        return by_suffix or [file for file in files if found[file] == format]

    def formats(home: Path) -> set[str | None]:
        return {indexed} if (indexed := index_format(home)) else {found[file] for file in inside[home]}

    inside: dict[Path, list[Path]] = {root: []}
    for file in found:
        if may_be_tokens(file, suffixes):
            inside.setdefault(file.parent, []).append(file)
    if format:
        inside = {folder: of_format(files, format) for folder, files in inside.items()}
    holding = {folder for folder, files in inside.items() if any(format or found[file] for file in files)}
    homes = _topmost(root, holding) if given.is_dir() else sorted(holding, key=in_natural_order)
    named = [home for home in homes if folder_split(home, root)]
    if given.is_dir() and any(folder_split(home, root) == "train" for home in named):
        # Beside train/, other folders are something else: work files, or a sample such as train_small/.
        homes = [home for home in named if not _is_variant(home, root)]
    format = format or one_format(given, {kind for home in named or homes for kind in formats(home)}, suffixes)
    files = {home: of_format(inside.get(home, []), format) for home in homes}
    return format, {home: own for home, own in files.items() if own or index_format(home) == format}


def _topmost(root: Path, folders: set[Path]) -> list[Path]:
    """On the way down from `root` to each of the folders, the first that holds token files or an index of them."""
    chosen = set()
    for folder in folders | {root}:
        downwards = [root / above for above in reversed(folder.relative_to(root).parents)] + [folder]
        chosen.update([each for each in downwards if each in folders or index_format(each)][:1])
    return sorted(chosen, key=in_natural_order)


def folder_split(folder: Path, root: Path) -> str | None:
    """The split that the folders from `root` down to this one say. In a saved `DatasetDict`, it may have any name."""
    if folder != root and (folder.parent / "dataset_dict.json").is_file():
        return SPLIT_WORDS.get(folder.name, folder.name)
    name = folder.relative_to(root).as_posix()
    return split_of(name, name)


def _is_variant(folder: Path, root: Path) -> bool:
    """Whether a folder only shares its split's word with one beside it that has no other name."""
    plain = (folder.with_name(word) for word, split in SPLIT_WORDS.items() if split == folder_split(folder, root))
    return folder.name not in SPLIT_WORDS and any(each.is_dir() for each in plain)


def one_format(path: Path, formats: set[str | None], suffixes: Suffixes) -> str:
    """The only format among those that the files at `path` look like."""
    found = sorted(filter(None, formats))
    if len(found) > 1:
        raise TokMapError(
            f"{path}: holds files of several formats ({', '.join(found)}). "
            "Give one file, or choose with format= (--format)."
        )
    if not found:
        raise TokMapError(
            f"{path}: is no token file, or folder of them, that tokmap recognises. Name its format with "
            f"format= (--format): {', '.join(suffixes)}. For text, use `tokmap build`."
        )
    return found[0]
