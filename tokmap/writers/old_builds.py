"""A finished build that was made under revision 0 of the reading rules.

It stands while its files are unchanged, even where today's rules would choose other files or read them differently.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from tokmap.arguments import is_url
from tokmap.errors import TokMapError
from tokmap.inputs.file import FilePart, InputFile
from tokmap.inputs.stamps import hashed
from tokmap.notes import abbreviated
from tokmap.remote.address import Address
from tokmap.sources.planning import PlannedSource
from tokmap.sources.revision import difference, was_known, where_differs
from tokmap.sources.units import read_unit

Stamps = list[tuple[str, str]]

_TRIED = 32  # files of a source whose start is read again


class Comparison(NamedTuple):
    """The files then and now, without those on which the two revisions disagree."""

    then: Stamps
    now: Stamps
    differences: list[str]


def compare_listings(source: PlannedSource, old: Stamps) -> Comparison:
    if source.is_hub:
        unseen = {name for name, stamp in old if name == stamp}  # a file at a URL was known by nothing but that
        return Comparison(old, [(name, name if name in unseen else stamp) for name, stamp in source.stamps], [])
    unmatched, names = Counter(map(_key, old)), {Address.parse(name).name for name, _ in old}
    by_content, current = any(re.fullmatch("[0-9a-f]{32}", stamp) for _, stamp in old), dict(source.stamps)

    def match(file: InputFile) -> tuple[tuple[str, str], bool]:
        """Its name and stamp, of the kind that was recorded, and whether they were."""
        stamp = file.stamp
        if by_content and stamp and Address.parse(file.name).name in names:
            stamp = hashed(file).stamp if current.get(file.name, stamp) == stamp else current[file.name]
        unmatched[key := _key((file.name, stamp))] -= 1
        return (file.name, stamp), unmatched[key] >= 0

    now, added = [], []
    for file in source.listing.files:
        record, was_read = match(file)
        if was_read or not _was_out_of_reach(file, source):
            now.append(record)
        else:
            added.append(file.display_name)
    places: dict[tuple[str, str], list[int]] = {}
    for at, record in enumerate(old):
        places.setdefault(_key(record), []).append(at)
    gone, dropped = set(), []
    for file, reason in source.listing.left_out:
        record, was_read = match(file)
        if was_read:
            # Of a file that was read twice, the first reading is the one that stays.
            gone.add(max((old[at] == record, at) for at in places[_key(record)] if at not in gone)[1])
            dropped.append((file.display_name, f"it holds files that are now left out, as {reason}"))
    differences = _grouped([*dropped, *((name, "it lacks files that are now read") for name in added)])
    return Comparison([record for at, record in enumerate(old) if at not in gone], now, differences)


def reading_differences(source: PlannedSource) -> list[str]:
    """Why the files that both revisions take may give other documents."""
    wholes = [part for unit in source.units for part in unit if isinstance(part, FilePart) and not part.index]
    reasons = [(part.file.name, difference(part.file, source.options)) for part in wholes]
    found = _grouped((name, reason) for name, reason in reasons if reason)
    if where_differs(source.options):
        found.append("where now compares floats at their stored width and dates as dates, and takes NaN for null")
    if source.refusal:
        found.append(f"it would now be refused ({source.refusal})")
    # No name tells of a Git LFS pointer, of JSON rows in a text file, or of a TSV that has no quoting.
    doubted = (part for part in wholes if part.format in ("text", "csv") and not part.file.is_pipe)
    try:
        for part in islice(doubted, 0 if found else _TRIED):
            for _ in islice(read_unit([part], replace(source.options, where=None)), 2):
                pass
    except TokMapError as error:
        found.append(f"it would now be refused ({error})")
    return found


def _key(record: tuple[str, str]) -> tuple[str, str]:
    return Address.parse(record[0]).name, record[1]


def _was_out_of_reach(file: InputFile, source: PlannedSource) -> bool:
    """Revision 0 knew fewer extensions, and did not look into the folders that a remote glob matched."""
    if file.reached_by != "folder":
        return False
    if not source.options.format and not was_known(file):
        return True
    given = source.settings["path"]
    return is_url(file.path) and not any(file.path.startswith(f"{path.rstrip('/')}/") for path in given)


def _grouped(reasons: Iterable[tuple[str, str]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in reasons:
        names.setdefault(reason, []).append(name)
    return [f"{reason} ({abbreviated(files)})" for reason, files in names.items()]
