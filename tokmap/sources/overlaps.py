"""Files that several `Source`s of one build reach: which of them reads each, and what the user is told."""

from itertools import combinations
from typing import NamedTuple

from tokmap.inputs.copies import drop_repeats
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing, display_names
from tokmap.notes import Note
from tokmap.sources.source import ReadOptions


class SourceFiles(NamedTuple):
    """The files that one `Source` would read."""

    name: str
    split: str
    budget: int | None
    options: ReadOptions
    listing: Listing


def held_out_from(options: ReadOptions, held_out: list[SourceFiles]) -> dict[InputFile, str]:
    """The files that a training source must not read, each with its split: those whose same rows are held out."""
    alike = [one for one in held_out if (_fields(one.options), one.options.where) == (_fields(options), options.where)]
    return {file: one.split for one in reversed(alike) for file in one.listing.files}


def settle(sources: list[SourceFiles]) -> None:
    """Let the sources of one stream read each file once, and note the files that two streams both read."""
    if len(sources) < 2:
        return
    _read_once(sources)
    identities = [{file.identity for file in source.listing.files} for source in sources]
    for (earlier, these), (later, those) in combinations(zip(sources, identities, strict=True), 2):
        if _share_rows(earlier.options, later.options) and (both := these & those):
            names = display_names(file for file in later.listing.files if file.identity in both)
            said = f"{later.split}/{later.name} and {earlier.split}/{earlier.name} both read {names}"
            later.listing.notes.append(Note("read by two sources", said))


def _read_once(sources: list[SourceFiles]) -> None:
    """`Source`s that are joined into one stream and read alike are like paths in one list.

    Not so one with a budget, which may never get to the file.
    """
    groups: list[tuple[object, dict[str, set[str]]]] = []
    for source in sources:
        if source.budget is None:
            key = source.name, source.split, source.options
            seen = next((seen for other, seen in groups if other == key), None)
            if seen is None:
                groups.append((key, seen := {}))
            drop_repeats(source.listing, seen)


def _share_rows(one: ReadOptions, other: ReadOptions) -> bool:
    """Whether two sources surely get the same rows from a file. Two different tests may divide it between them."""
    return _fields(one) == _fields(other) and (one.where == other.where or None in (one.where, other.where))


def _fields(options: ReadOptions) -> list[str]:
    return [name.casefold() for name in options.fields]
