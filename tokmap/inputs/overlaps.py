"""The rules for files that several `Source`s of one build reach: which of them reads each, and with what note."""

from itertools import combinations
from typing import NamedTuple, Protocol

from tokmap.inputs.copies import drop_repeats, places_of
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing, display_names
from tokmap.notes import Note


class RowChoice(Protocol):
    """The options of a source that say which texts it takes from a file."""

    @property
    def fields(self) -> tuple[str, ...]: ...

    @property
    def where(self) -> object: ...


class SourceFiles(NamedTuple):
    """The files that one `Source` would read."""

    name: str
    split: str
    budget: int | None
    options: RowChoice
    listing: Listing


def held_out_from(options: RowChoice, held_out: list[SourceFiles]) -> dict[InputFile, str]:
    """The files that a training source must not read, each with the split that it is held out for.

    Only a held-out source with the same fields and `where` counts. Two that differ may divide one file between them.
    """
    alike = [one for one in held_out if (_fields(one.options), one.options.where) == (_fields(options), options.where)]
    return {file: one.split for one in reversed(alike) for file in one.listing.files}


def settle(sources: list[SourceFiles]) -> None:
    """Let the sources of one stream read each file once, and note the files that two streams both read."""
    if len(sources) < 2:
        return
    _read_once(sources)
    keys = [{key for file in source.listing.files for key in _keys(file)} for source in sources]
    for (earlier, these), (later, those) in combinations(zip(sources, keys, strict=True), 2):
        if _share_rows(earlier.options, later.options) and (both := these & those):
            shared = [file for file in later.listing.files if not both.isdisjoint(_keys(file))]
            said = f"{later.split}/{later.name} and {earlier.split}/{earlier.name} both read {display_names(shared)}"
            if not {file.identity for file in shared} <= {file.identity for file in earlier.listing.files}:
                said += ", or a file of that name but for compression"
            later.listing.notes.append(Note("read by two sources", said))


def _keys(file: InputFile) -> list[str]:
    """What a file has in common with itself by another path, and with a compressed namesake."""
    return [file.identity, *places_of(file)]


def _read_once(sources: list[SourceFiles]) -> None:
    """`Source`s with one name, split and options read a file once between them, as paths in one list do.

    A source with a budget takes no part in that, since it may never get to the file.
    """
    groups: list[tuple[object, dict[str, set[str]]]] = []
    for source in sources:
        if source.budget is None:
            key = source.name, source.split, source.options
            seen = next((seen for other, seen in groups if other == key), None)
            if seen is None:
                groups.append((key, seen := {}))
            drop_repeats(source.listing, seen)


def _share_rows(one: RowChoice, other: RowChoice) -> bool:
    """Whether two sources surely get the same rows from a file. Two different tests may divide it between them."""
    return _fields(one) == _fields(other) and (one.where == other.where or None in (one.where, other.where))


def _fields(options: RowChoice) -> list[str]:
    return [name.casefold() for name in options.fields]
