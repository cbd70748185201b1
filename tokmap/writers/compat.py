"""Judging a finished build that was made under another revision of the reading rules.

It stands while its files are unchanged, even where today's rules would choose other files or read them differently. A
warning then says so. A small source is built again to find out. For a large one, `sources/compat.py` says what may
differ.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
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
    """A source's files then and now, without those on which the two revisions disagree, and those in words."""

    then: Stamps
    now: Stamps
    differences: list[str]


class _RecordedFiles:
    """The files that an earlier build recorded of a source, to tick off against today's."""

    def __init__(self, old: Stamps, source: PlannedSource) -> None:
        self.stamps, self._current = dict(old), dict(source.stamps)
        self._unmatched = Counter(map(_key, old))
        self._hashed_names = {name for name, _ in self._unmatched} if any(is_hash(one) for _, one in old) else set()

    def tick_off(self, file: InputFile) -> tuple[tuple[str, str], bool]:
        """A file's name and its stamp of the kind that was recorded, and whether a record of it was left."""
        stamp, address = file.stamp, Address.parse(file.name)
        if stamp and address.name in self._hashed_names:
            stamp = hashed(file).stamp if self._current.get(file.name, stamp) == stamp else self._current[file.name]
        elif self.stamps.get(file.name) == str(file.size) and not address.is_web:
            stamp = str(file.size)  # earlier revisions did not know Azure's ETags
        self._unmatched[address.name, stamp] -= 1
        return (file.name, stamp), self._unmatched[address.name, stamp] >= 0


def compare_listings(prepared: Prepared, source: PlannedSource, old: Stamps, revision: int) -> Comparison:
    """Set aside the files that only one of the two revisions would read, and say which those are."""
    if revision == REVISION:
        return Comparison(old, source.stamps, [])
    if source.is_hub:
        unseen = {name for name, stamp in old if name == stamp}  # revision 0 knew a file at a URL by nothing but that
        return Comparison(old, [(name, name if name in unseen else stamp) for name, stamp in source.stamps], [])
    recorded = _RecordedFiles(old, source)
    others = (job.source for job in prepared.jobs if job.source is not source)
    held_out = (file for one in others if split_of(one.split) in HELD_OUT for file in one.listing.files)
    was_passed_over = passed_over(revision, source, held_out)

    now, added = [], []
    for file in source.listing.files:
        record, was_read = recorded.tick_off(file)
        if was_read or file.name in recorded.stamps or not was_passed_over(file):
            now.append(record)
        else:
            added.append((file.display_name, "it lacks files that are now read"))

    places: dict[tuple[str, str], list[int]] = {}
    for at, record in enumerate(old):
        places.setdefault(_key(record), []).append(at)
    gone, dropped = set(), []
    for file, reason in source.listing.left_out:
        record, was_read = recorded.tick_off(file)
        if was_read:
            # Of a file that was read twice, the first reading is the one that stays.
            gone.add(max((old[at] == record, at) for at in places[_key(record)] if at not in gone)[1])
            dropped.append((file.display_name, f"it holds files that are now left out, as {reason}"))
    return Comparison([record for at, record in enumerate(old) if at not in gone], now, _grouped(dropped + added))


def reading_doubts(
    prepared: Prepared, existing: Manifest, revision: int, listings: list[tuple[PlannedSource, Comparison]]
) -> Iterator[str]:
    """A warning for each source of an unchanged cache that would now be read differently, or may be."""
    if revision == REVISION:
        return
    for source, comparison in listings:
        sized = [name for name, stamp in comparison.now if stamp.isdecimal() and not is_hash(stamp)]
        if sized and not source.blind:
            yield f"{source.name}: only the size of {abbreviated(sized)} was recorded to compare"
    is_grown = existing.build and existing.build.appends  # one build would give its documents in another order
    outcomes = {} if is_grown else try_again(prepared, existing)
    for name in dict.fromkeys(job.source.name for job in prepared.jobs):
        sources = [job.source for job in prepared.jobs if job.source.name == name]
        listed = [said for source, comparison in listings if source.name == name for said in comparison.differences]
        if doubt := _doubt(sources, listed, outcomes.get(name), revision, prepared.options.parse_special):
            yield f"{name} was built under {'earlier' if revision < REVISION else 'later'} reading rules, and {doubt}"


def _doubt(
    sources: list[PlannedSource], listed: list[str], trial: bool | TokMapError | None, revision: int, parses: bool
) -> str | None:
    """The end of the warning for the `Source`s of one name, or None if they need none.

    `listed` says how their files differ. `trial` is what came of building them again: whether they gave the same
    documents, their error, or None if they were not tried. `parses` is the build's `parse_special`.
    """
    sure = listed + [f"it would now be refused ({one.refusal})" for one in sources if one.refusal]
    if isinstance(trial, TokMapError):
        sure.append(f"it would now be refused ({trial})")
    if trial is None and revision == 0 and not sure:
        sure += [reason for one in sources for reason in _refusals(one)]
    possible = []
    if trial is not True or revision == 0:
        possible = [reason for one in sources for reason in _changes(one, revision, parses)]
    if trial is False and not (sure or possible):
        sure.append("it gives other documents when it is built again")
    if sure or possible:
        verb = "would" if sure or trial is False else "may"
        return f"{verb} now be read differently: {'; '.join(dict.fromkeys(sure + possible))}"
    if revision < 2 and any(one.options.chat for one in sources):
        return (
            "the rules for chat rows were corrected since. Its documents would be the same, but only a new build "
            "counts what the template drops"
        )
    return None


def restore_unspent(build: BuildRecord, records: list[SourceRecord]) -> None:
    """Enter what is left of each budget in the records of a build from before revision 2.

    Only a note said that then. It is read by its words, which is safe because those releases can never change.
    """
    if revision_of(build) >= 2 or build.appends:
        return
    for record in records:
        if budget := record.budget:
            words = rf"{re.escape(record.name)} fell short: it has ([\d,]+) tokens of a budget of {budget:,}"
            if note := next(filter(None, (re.fullmatch(words, note) for note in build.notes)), None):
                record.set_unspent(budget - int(note[1].replace(",", "")))


def _wholes(source: PlannedSource) -> list[FilePart]:
    """The first part of each of a source's files."""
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
    """Why a source would now be refused, from the first rows of some of its files.

    No name tells of a Git LFS pointer, of JSON rows in a text file, or of a TSV that has no quoting.
    """
    doubted = (part for part in _wholes(source) if part.format in ("text", "csv") and not part.file.is_pipe)
    try:
        for part in islice(doubted, _OPENED):
            for _ in islice(read_unit([part], replace(source.options, where=None)), 2):
                pass
    except TokMapError as error:
        return [f"it would now be refused ({error})"]
    return []


def _key(record: tuple[str, str]) -> tuple[str, str]:
    """A file's base name and stamp, which stay the same when its folder moves."""
    return Address.parse(record[0]).name, record[1]


def _grouped(reasons: Iterable[tuple[str, str]]) -> list[str]:
    """Each reason once, with the names that were paired with it."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons:
        names.setdefault(reason, []).append(name)
    return [f"{reason} ({abbreviated(files)})" for reason, files in names.items()]
