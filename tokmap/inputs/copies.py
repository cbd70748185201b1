"""The rules for files that would be read twice: one file by two paths, compressed copies, and held-out files.

Names and sizes only say which files are worth comparing. `comparisons.py` has the proof. Namesakes that differ are both
read, with a note. If one of them is held out, the other may hold some of its rows, so the build is refused.
"""

import os
import posixpath
from collections.abc import Callable, Iterable
from urllib.parse import unquote

from tokmap.arguments import is_url
from tokmap.inputs.archives import member_name
from tokmap.inputs.comparisons import Candidates, Result, have_same_content
from tokmap.inputs.file import InputFile, unpacked
from tokmap.inputs.listing import Listing, Request, display_names
from tokmap.notes import Note, abbreviated
from tokmap.threads import in_order, thread_count


def reason_for(result: Result, proved: str, compared_with: str) -> str:
    """The reason that is given for leaving out a copy: `proved`, or in a dry run that it is still to be compared."""
    is_pending = result.verdict == "pending"
    return f"to be compared with {compared_with}, and left out if it is a copy" if is_pending else proved


def leak(trained: Iterable[InputFile], held: Iterable[InputFile], relation: str) -> str:
    """The refusal for files that may share rows with held-out ones, but are no plain copies of them."""
    trained_names, held_names = (abbreviated([file.name for file in side]) for side in (trained, held))
    return (
        f"{trained_names}: {relation} {held_names}, which is held out, so validation rows might be trained on. "
        "Remove or rename one of them, or give a glob that leaves it out."
    )


def places_of(file: InputFile) -> list[str]:
    """The absolute path that a file would have once it is decompressed. Files that share one are namesakes.

    So `d/a.jsonl` and `d/a.jsonl.gz` are namesakes. A symbolic link has two places: its own, and its target's.
    """
    if is_url(file.identity):
        address = file.address
        within = unquote(address.within) if address.is_web else address.within
        return [f"{address.ending}:/{unpacked(member_name(within))}"]
    if file.identity.endswith(f"/{file.base_name}"):
        return [unpacked(file.identity)]
    folder, name = os.path.split(os.path.join(file.cwd, file.address.within))
    own = os.path.join(os.path.realpath(folder), name)
    return [*dict.fromkeys(map(unpacked, (own, os.path.realpath(own))))]


def repeated_files(listing: Listing, request: Request) -> None:
    """A file that overlapping folders, globs or links reach again is read once. One named twice is read twice."""
    drop_repeats(listing, {})
    twice = [group[0] for group in groups_of(listing.files, lambda file: [file.identity])]
    if twice:
        listing.notes.append(Note("named twice", f"named more than once, and read each time: {display_names(twice)}"))


def drop_repeats(listing: Listing, seen: dict[str, set[str]]) -> None:
    """Leave out each file that has been reached before, unless the same name was given outright both times.

    `seen` holds the outright names of each file that has been taken, and is brought up to date.
    """
    files, listing.files = listing.files, []
    for file in files:
        name = file.reached_by == "name" and (file.path if is_url(file.path) else os.path.abspath(file.path))
        if file.identity not in seen or name in seen[file.identity]:
            listing.files.append(file)
        else:
            listing.left_out.append((file, "reached a second time"))
        seen.setdefault(file.identity, set()).update([name] if name else [])


def compressed_copies(listing: Listing, request: Request) -> None:
    """Namesakes that hold the same once they are decompressed are read once.

    The one that stays is the held-out one, or else one that was named outright, or else the one that is not compressed.
    A part that is read through a merged file counts as read, so its copies leave too.
    """
    taken = {file.identity for file in listing.files} if listing.merged_into else set()
    merged = dict.fromkeys(part for part in listing.merged_into if part.identity not in taken)

    def rank(file: InputFile) -> tuple[bool, ...]:
        return not request.is_held_out(file), file not in merged, file.reached_by != "name", bool(file.compression)

    def compared(file: InputFile, kept: list[InputFile]) -> Result:
        def compare() -> Result:
            if not request.comparisons.may_read:
                return Result("pending", kept[:1])
            same = next((other for other in kept if have_same_content(file, other, request.open)), None)
            return Result("copy", [same]) if same else Result("differs", [])

        return request.comparisons.result("compressed", file, Candidates(kept), compare)

    def copies_among(namesakes: list[InputFile]) -> dict[InputFile, str]:
        kept: list[InputFile] = []
        reasons = {}
        for file in sorted(namesakes, key=rank):
            originals = [other for other in kept if file.reached_by != "name" or request.is_held_out(other)]
            may_leave = not request.is_held_out(file) and file not in merged
            result = compared(file, originals) if originals and may_leave else None
            if result is None or result.verdict == "differs":
                kept.append(file)
            elif split := request.held_out_splits.get(result.matches[0].identity):
                original = f"a file that is given for the split {split!r}"
                reasons[file] = reason_for(result, f"a copy of {original}", original)
            else:
                original = "a file beside it"
                reasons[file] = reason_for(result, f"a copy of {original}, but for compression", original)
        return reasons

    files = (*request.held_out, *merged, *listing.files)
    groups = groups_of((file for file in files if not file.is_pipe), places_of)
    threads = 1 if request.archive else min(thread_count(), 8)  # the members of an archive share one stream
    listing.leave_out({file: why for found in in_order(copies_among, groups, threads) for file, why in found.items()})


def held_out_files(listing: Listing, request: Request) -> None:
    """A file that is given for a validation or test split is not read for training."""
    splits = request.held_out_splits
    given = (file for file in listing.files if file.identity in splits)
    listing.leave_out({file: f"given for the split {splits[file.identity]!r}" for file in given})
    if splits and not listing.files and not request.archive:
        listing.refusals.append(
            f"{request.source}: every file of the split {request.split!r} is also given for "
            f"{next(iter(splits.values()))!r} ({display_names(request.held_out)}), which leaves none to train on. "
            "Give each split its own files, or hold out a part of them with val= (--val)."
        )


def namesakes(listing: Listing, request: Request) -> None:
    """Namesakes that were not proved to be copies are all read, with a note. If one is held out, the build stops.

    Here `a.parquet` counts as a namesake of `a.jsonl`, since tables and archives that share a stem usually hold the
    same rows. Texts such as `a.txt` and `a.md` seldom do.
    """

    def stems(file: InputFile) -> list[str]:
        is_table = file.format not in (None, "text")
        return [posixpath.splitext(place)[0] + "." if is_table else place for place in places_of(file)]

    alike: list[InputFile] = []
    for group in groups_of({file.identity: file for file in (*request.held_out, *listing.files)}.values(), stems):
        held = [file for file in group if request.is_held_out(file)]
        read = [file for file in group if file not in held]
        places = {place for file in held for place in places_of(file)}
        # Two files of different formats that are both named outright are meant to be two.
        doubted = [file for file in read if file.reached_by != "name" or not places.isdisjoint(places_of(file))]
        if held and doubted:
            listing.refusals.append(leak(doubted, held, "is no exact copy, but has the name of"))
        alike += read if len(read) > 1 else []
    if alike:
        names = display_names(dict.fromkeys(alike))
        said = f"all read, though at most their extensions differ: {names}. A glob can choose one kind"
        listing.notes.append(Note("namesakes", said))


def groups_of(files: Iterable[InputFile], keys: Callable[[InputFile], list[str]]) -> list[list[InputFile]]:
    """For each key that two or more files share, those files."""
    groups: dict[str, list[InputFile]] = {}
    for file in files:
        for key in keys(file):
            groups.setdefault(key, []).append(file)
    return [group for group in groups.values() if len(group) > 1]
