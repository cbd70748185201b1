"""A finished build that was made under another revision of the reading rules.

It stands while its files are unchanged, even where today's rules would choose other files or read them differently. A
warning then says so. A small source is built again to find out. For a large one, `sources/compat.py` says what may
differ.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from tokmap.errors import TokMapError
from tokmap.format.manifest import BuildRecord, Manifest
from tokmap.inputs.file import FilePart, InputFile
from tokmap.inputs.splits import HELD_OUT, split_of
from tokmap.inputs.stamps import hashed, is_hash
from tokmap.notes import abbreviated
from tokmap.remote.address import Address
from tokmap.sources.compat import changed_settings, changes_to, passed_over
from tokmap.sources.planning import PlannedSource
from tokmap.sources.revision import REVISION
from tokmap.sources.units import read_unit
from tokmap.writers.preparation import Prepared
from tokmap.writers.record import SourceRecord, Stamps, revision_of
from tokmap.writers.trial import try_again

_OPENED = 32  # files of a source that are opened to judge it, where its files are likely to be alike


class Comparison(NamedTuple):
    """The files then and now, without those on which the two revisions disagree."""

    then: Stamps
    now: Stamps
    differences: list[str]


def compare_listings(prepared: Prepared, source: PlannedSource, old: Stamps, revision: int) -> Comparison:
    """Set aside the files that only one of the two revisions would read, and say which those are."""
    if source.is_hub:
        unseen = {name for name, stamp in old if name == stamp}  # revision 0 knew a file at a URL by nothing but that
        return Comparison(old, [(name, name if name in unseen else stamp) for name, stamp in source.stamps], [])
    recorded = dict(old)
    unmatched, names = Counter(map(_key, old)), {Address.parse(name).name for name, _ in old}
    by_content, current = any(is_hash(stamp) for _, stamp in old), dict(source.stamps)

    def match(file: InputFile) -> tuple[tuple[str, str], bool]:
        """Its name and stamp, of the kind that was recorded, and whether they were."""
        stamp = file.stamp
        if by_content and stamp and Address.parse(file.name).name in names:
            stamp = hashed(file).stamp if current.get(file.name, stamp) == stamp else current[file.name]
        elif recorded.get(file.name) == str(file.size) and not Address.parse(file.name).is_web:
            stamp = str(file.size)  # earlier revisions did not know Azure's ETags
        unmatched[key := _key((file.name, stamp))] -= 1
        return (file.name, stamp), unmatched[key] >= 0

    held_out = (
        job.source for job in prepared.jobs if split_of(job.source.split) in HELD_OUT and job.source is not source
    )
    was_passed_over = passed_over(revision, source, (file for one in held_out for file in one.listing.files))
    now, added = [], []
    for file in source.listing.files:
        record, was_read = match(file)
        if was_read or file.name in recorded or not was_passed_over(file):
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


def reading_doubts(prepared: Prepared, existing: Manifest, revision: int, listed: dict[str, list[str]]) -> list[str]:
    """A warning for each source that would be read differently, or may be. `listed` has how their listings differ."""
    is_grown = existing.build and existing.build.appends  # one build would give its documents in another order
    outcomes, doubts = {} if is_grown else try_again(prepared, existing), []
    for name in dict.fromkeys(job.source.name for job in prepared.jobs):
        sources = [job.source for job in prepared.jobs if job.source.name == name]
        sure = listed.get(name, []) + [f"it would now be refused ({one.refusal})" for one in sources if one.refusal]
        outcome, possible = outcomes.get(name), []
        if isinstance(outcome, TokMapError):
            sure.append(f"it would now be refused ({outcome})")
        if outcome is not True or revision == 0:
            possible = [reason for one in sources for reason in _changes(one, revision, prepared.options.parse_special)]
        if outcome is None and revision == 0 and not sure:
            sure += [reason for one in sources for reason in _refusals(one)]
        if outcome is False and not (sure or possible):
            sure.append("it gives other documents when it is built again")
        if sure or possible:
            verb = "would" if sure or outcome is False else "may"
            doubts.append(
                f"{name} was built under {'earlier' if revision < REVISION else 'later'} reading rules, and {verb} now "
                f"be read differently: {'; '.join(dict.fromkeys(sure + possible))}"
            )
        elif revision < 2 and any(one.options.chat for one in sources):
            doubts.append(
                f"{name} was built under earlier reading rules, and the rules for chat rows were corrected since. Its "
                "documents would be the same, but only a new build counts what the template drops"
            )
    return doubts


def restore_unspent(build: BuildRecord, records: list[SourceRecord]) -> None:
    """Before revision 2, only a note said what was left of a budget. The words of those releases can never change."""
    for record in records if revision_of(build) < 2 and not build.appends else ():
        pattern = rf"{re.escape(record.name)} fell short: it has ([\d,]+) tokens of a budget of {record.budget or 0:,}"
        if record.budget and (note := next(filter(None, (re.fullmatch(pattern, note) for note in build.notes)), None)):
            record.set_unspent(record.budget - int(note[1].replace(",", "")))


def _wholes(source: PlannedSource) -> list[FilePart]:
    return [part for unit in source.units for part in unit if isinstance(part, FilePart) and not part.index]


def _changes(source: PlannedSource, revision: int, parse_special: bool) -> list[str]:
    """The changes to the rules since `revision` that may touch a source."""
    if revision > REVISION:
        return ["this tokmap does not know those rules"]
    parquet = [part for part in _wholes(source) if part.format == "parquet"]
    parts = [part for part in _wholes(source) if part.format != "parquet"] + parquet[:_OPENED]
    found = ((part.file.name, change.reason) for part in parts for change in changes_to(part, revision, source.options))
    return _grouped(found) + changed_settings(revision, source.options, parse_special)


def _refusals(source: PlannedSource) -> list[str]:
    """No name tells of a Git LFS pointer, of JSON rows in a text file, or of a TSV that has no quoting."""
    doubted = (part for part in _wholes(source) if part.format in ("text", "csv") and not part.file.is_pipe)
    try:
        for part in islice(doubted, _OPENED):
            for _ in islice(read_unit([part], replace(source.options, where=None)), 2):
                pass
    except TokMapError as error:
        return [f"it would now be refused ({error})"]
    return []


def _key(record: tuple[str, str]) -> tuple[str, str]:
    return Address.parse(record[0]).name, record[1]


def _grouped(reasons: Iterable[tuple[str, str]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in reasons:
        names.setdefault(reason, []).append(name)
    return [f"{reason} ({abbreviated(files)})" for reason, files in names.items()]
