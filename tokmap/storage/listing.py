"""The one listing: which of the files that some paths reach are a dataset's data, and why the others are not.

`build` and `convert` both go by it. A file that is named outright is always taken.
"""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from tokmap.arguments import is_url, redact
from tokmap.storage import naming
from tokmap.storage.base import is_own
from tokmap.storage.walking import Entry, peek, reach, sibling

REPEATED, UNLISTED = "reached a second time", f"not listed in {naming.STATE}"
_COMPARED = 1 << 16  # bytes at the start of a partition

Reasons = dict[str, str]  # why a file is left out, by its name


@dataclass
class Listing:
    files: list[Entry] = field(default_factory=list)
    left_out: list[tuple[Entry, str]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # the paths that gave no file
    absent: list[str] = field(default_factory=list)  # files that a dataset's index lists, but that are not there

    def leave_out(self, reasons: Mapping[str, str]) -> None:
        """By path."""
        self.left_out += [(entry, reasons[entry.path]) for entry in self.files if entry.path in reasons]
        self.files = [entry for entry in self.files if entry.path not in reasons]

    def notes(self) -> list[str]:
        """What was left out, and what was taken though it may not be meant."""
        notes = naming.left_out_notes((shown(entry), reason) for entry, reason in self.left_out)
        counts = Counter(entry.identity for entry in self.files)
        if twice := {entry.identity: shown(entry) for entry in self.files if counts[entry.identity] > 1}:
            notes.append(f"named more than once, and read each time: {naming.some([*twice.values()])}")
        asked = {entry.name: entry for entry in self.files if entry.reached_by != "folder"}
        doubted = [*naming.not_data(asked), *(part for parts in _merges(asked).values() for part in parts)]
        if doubted and len(doubted) < len(self.files):
            names = naming.some([shown(asked[name]) for name in doubted])
            notes.append(f"read as asked, though a folder would leave them out as side files or leftovers: {names}")
        return notes


def shown(entry: Entry) -> str:
    """Its name in a note."""
    return redact(entry.path) if entry.reached_by == "name" else entry.name


def list_files(paths: Iterable[str], is_data: Callable[[Entry], bool] = lambda entry: True) -> Listing:
    """The files of each path in turn. A folder gives only those that pass `is_data`."""
    listing = Listing()
    for path in paths:
        entries = [entry for entry in reach(path) if not is_own(posixpath.basename(entry.name))]  # a cache among them
        chosen = _choose(entries, is_data) if entries and entries[0].reached_by != "name" else Listing(entries)
        listing.files += chosen.files
        listing.left_out += chosen.left_out
        listing.absent += chosen.absent
        if not chosen.files:
            listing.missing.append(redact(path))
    taken = {entry.path for entry in listing.files}
    listing.left_out = [pair for pair in dict.fromkeys(listing.left_out) if pair[0].path not in taken]
    drop_repeats(listing, {})
    return listing


def drop_repeats(listing: Listing, seen: dict[str, set[str]]) -> None:
    """Leave out each file that has been reached before, unless the same name was given outright both times.

    `seen` holds the outright names of each file that has been taken, and is brought up to date.
    """
    files, listing.files = listing.files, []
    for entry in files:
        name = entry.reached_by == "name" and (entry.path if is_url(entry.path) else os.path.abspath(entry.path))
        if entry.identity not in seen or name in seen[entry.identity]:
            listing.files.append(entry)
        else:
            listing.left_out.append((entry, REPEATED))
        seen.setdefault(entry.identity, set()).update([name] if name else [])


def _choose(entries: list[Entry], is_data: Callable[[Entry], bool]) -> Listing:
    """Among the files of one folder or glob."""
    listing = Listing(entries)
    listing.leave_out({entry.path: naming.HIDDEN for entry in entries if entry.is_hidden})
    foreign = [entry for entry in listing.files if entry.reached_by == "folder" and not is_data(entry)]
    listing.leave_out({entry.path: naming.why_not_data(entry.name) or naming.UNKNOWN_KIND for entry in foreign})
    candidates = list(listing.files)

    def apply(rule: Callable[[dict[str, Entry]], Reasons]) -> None:
        by_name = {entry.name: entry for entry in listing.files}
        listing.leave_out({by_name[name].path: reason for name, reason in rule(by_name).items()})

    apply(_by_name)
    _follow_indexes(listing, entries)
    apply(lambda files: dict.fromkeys(naming.side_arrays(files), naming.SIDE_ARRAY))
    apply(_partitions)
    if not listing.files:  # a glob such as "**/README.md" asks for just what would be left out
        listing.files = [entry for entry in candidates if entry.reached_by == "glob"]
        taken = set(listing.files)
        listing.left_out = [pair for pair in listing.left_out if pair[0] not in taken]
    return listing


def _by_name(files: dict[str, Entry]) -> Reasons:
    # What is still here with a leading dot was asked for by a glob that spells it.
    names = {f"/{name}".replace("/.", "/dot.")[1:]: name for name in files}
    reasons = {names[name]: reason for name, reason in naming.not_data(names).items()}
    if any(naming.holds_rows(name) for name in files if name not in reasons):
        return reasons
    return {
        name: reason
        for name, reason in reasons.items()
        if not (reason == naming.SIDE_FILE and files[name].reached_by == "glob" and naming.is_prose(name))
    }


def _follow_indexes(listing: Listing, reached: list[Entry]) -> None:
    """A folder that `datasets` saved holds what its index lists, in that order, whatever else was left there."""
    arrow = {posixpath.dirname(entry.name): entry for entry in listing.files if entry.name.endswith(".arrow")}
    for folder, sample in arrow.items():
        states = reach(sibling(sample, naming.STATE))
        listed = naming.indexed_files(peek(states[0].path, states[0].size)) if states else None
        if listed is None:
            continue
        order = {posixpath.join(folder, name): at for at, name in enumerate(listed)}
        inside = [entry for entry in listing.files if posixpath.dirname(entry.name) == folder]
        listing.leave_out({entry.path: UNLISTED for entry in inside if entry.name not in order})
        in_order = iter(sorted((entry for entry in inside if entry.name in order), key=lambda entry: order[entry.name]))
        listing.files = [next(in_order) if entry.name in order else entry for entry in listing.files]
        if sample.reached_by == "folder":
            present = {entry.name for entry in reached}
            gone = [name for name in listed if posixpath.join(folder, name) not in present]
            listing.absent += [redact(sibling(sample, name)) for name in gone]


def _partitions(files: dict[str, Entry]) -> Reasons:
    """With each partition go the files that share its stem, such as its index."""
    merges = _merges(files) or _joined(files)
    stems = {posixpath.splitext(part)[0]: merge for merge, parts in merges.items() for part in parts}
    stems_of = {name: posixpath.splitext(name)[0] for name in files}
    return {name: f"merged into {stems[stem]}" for name, stem in stems_of.items() if stem in stems}


def _merges(files: dict[str, Entry]) -> dict[str, list[str]]:
    return naming.partitions({name: entry.size for name, entry in files.items() if entry.size})


def _joined(files: dict[str, Entry]) -> dict[str, list[str]]:
    """Whatever its name, a file that `cat` made of all the others of its kind."""
    kinds: dict[str, list[Entry]] = {}
    for name, entry in files.items():
        if entry.size:
            kinds.setdefault(posixpath.splitext(name)[1], []).append(entry)
    merges = {}
    for entries in kinds.values():
        merge = max(entries, key=lambda entry: entry.size)
        parts = [entry for entry in entries if entry is not merge]
        is_as_large = len(parts) > 1 and sum(part.size for part in parts) == merge.size
        if not is_as_large or any(_is_peer(merge, part) for part in parts):
            continue
        if _holds(merge, parts[0], 0) and _holds(merge, parts[-1], merge.size - parts[-1].size):
            merges[merge.name] = [part.name for part in parts]
    return merges


def _is_peer(one: Entry, other: Entry) -> bool:
    """Whether their names make them two of a series, or two splits."""
    splits = {naming.split_of(entry.path, entry.name) for entry in (one, other)} - {None}
    return len(splits) > 1 or re.sub(r"\d+", "", one.name) == re.sub(r"\d+", "", other.name)


def _holds(merge: Entry, part: Entry, start: int) -> bool:
    size = min(part.size, _COMPARED)
    return peek(merge.path, size, start) == peek(part.path, size)
