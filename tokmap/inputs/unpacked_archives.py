"""The rules for an archive whose members also lie unpacked among the inputs.

The archive is left out only if every member that is data has a copy there. Otherwise both are read, with a note. An
archive that is held out for validation always stays, and the copies of its members are left out.

A member's "twins" are the files that have its base name, compression apart. Only those are compared with it.
"""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from tokmap.inputs.archives import Archive, open_archive
from tokmap.inputs.comparisons import Candidates, Result, content_digest
from tokmap.inputs.copies import leak, places_of, reason_for
from tokmap.inputs.file import ARCHIVES, Beside, InputFile, unpacked
from tokmap.inputs.listing import Listing, Request, display_names
from tokmap.inputs.opening import open_content
from tokmap.inputs.side_files import LEFTOVER, why_not_data
from tokmap.notes import Note

ByName = Mapping[str, list[InputFile]]  # files by their `unpacked` base name


def unpacked_archives(listing: Listing, request: Request) -> None:
    """Compares each archive with the files beside it, and leaves out whichever side is a copy."""
    read = {file.identity: file for file in (*request.held_out, *listing.files) if not file.is_pipe}
    archives = [file for file in read.values() if file.format in ARCHIVES]
    if len(archives) in (0, len(read)):
        return
    # A member may also lie there as a file that an earlier rule left out, such as a part of a merged file.
    passed_over = (file for file, why in listing.left_out if not (file.is_hidden or file.is_link or why == LEFTOVER))
    loose = [*read.values(), *(file for file in passed_over if request.is_data(file) and not file.is_pipe)]
    by_name, candidates = _by_name(loose), Candidates(loose)
    trained = [file for file in loose if not request.is_held_out(file)]
    trained_by_name, trained_candidates = _by_name(trained), Candidates(trained)
    # With a format, more members count as data. What was found without one then proves nothing.
    scope = ", any extension" if request.format else ""
    settled: set[InputFile] = set()
    for archive in archives:
        if request.is_held_out(archive):
            compare = partial(_held_out_members, archive, trained_by_name, request)
            result = request.comparisons.result(f"held out{scope}", archive, trained_candidates, compare)
            _settle_held_out(archive, result, listing, request)
        elif archive.reached_by != "name" or request.held_out:
            compare = partial(_members, archive, by_name, request)
            result = request.comparisons.result(f"archive{scope}", archive, candidates, compare)
            _settle(archive, result, listing, request)
            settled.update(result.matches)
    # To list every member of every archive could take as long as the build, so the rest are checked as they are read.
    others = (file for file in (*request.held_out, *listing.files) if file.format not in ARCHIVES)
    beside = Beside(_by_name(file for file in others if file not in settled), request.held_out)
    listing.files = [file._replace(beside=beside) if file.format in ARCHIVES else file for file in listing.files]


def _settle(archive: InputFile, result: Result, listing: Listing, request: Request) -> None:
    """Leave out an archive that is a copy. One that only shares some files is noted, or refused if any is held out."""
    held = [file for file in result.matches if request.is_held_out(file)]
    if result.verdict in ("copy", "pending") and (archive.reached_by != "name" or held == result.matches):
        reason = reason_for(result, "an archive whose files lie unpacked beside it", "the files beside it")
        listing.leave_out({archive: reason})
    elif held and result.verdict != "pending":
        listing.refusals.append(leak([archive], held, "holds, among other files, a copy of"))
    elif result.matches and result.verdict != "pending":
        listing.notes.append(_read_twice(archive.display_name, result.matches))


def _settle_held_out(archive: InputFile, result: Result, listing: Listing, request: Request) -> None:
    """Leave out the copies of a held-out archive's members. If one was changed after unpacking, refuse."""
    if result.verdict != "differs":
        original = f"a member of an archive that is given for the split {request.held_out_splits[archive.identity]!r}"
        listing.leave_out(dict.fromkeys(result.matches, reason_for(result, f"a copy of {original}", original)))
    elif result.matches:
        listing.refusals.append(leak(result.matches, [archive], "is no exact copy, but has the name of a member of"))


def _members(archive: InputFile, by_name: ByName, request: Request) -> Result:
    """Match each member with a file of its name and content, up to the first that has none."""
    matches: dict[InputFile, None] = {}
    for opened, member, twins in _with_twins(archive, by_name, request):
        twins = [file for file in twins if file not in matches and _may_be_equal(member, file)]
        if twins and not request.comparisons.may_read:
            return Result("pending", twins[:1])
        if (same := next(_equal_files(opened, member, twins, request), None)) is None:
            return Result("holds", [*matches])
        matches[same] = None
    return Result("copy" if matches else "holds", [*matches])


def _held_out_members(archive: InputFile, by_name: ByName, request: Request) -> Result:
    """All copies of a held-out archive's members. "differs" gives a file in a member's place that is no copy."""
    matches: list[InputFile] = []
    for opened, member, twins in _with_twins(archive, by_name, request):
        if not request.comparisons.may_read:
            if not twins:
                break
            matches += twins[:1]
            continue
        same = [*_equal_files(opened, member, [file for file in twins if _may_be_equal(member, file)], request)]
        if changed := [file for file in twins if file not in same and _is_in_place(file, member, archive)]:
            return Result("differs", changed)
        matches += same
    return Result("holds" if request.comparisons.may_read else "pending", matches)


def _with_twins(
    archive: InputFile, by_name: ByName, request: Request
) -> Iterator[tuple[Archive, InputFile, list[InputFile]]]:
    """Each member that may be data, with its twins. Those whose folders have the same names too come first."""
    with open_content(archive, request.open) as content:
        opened = open_archive(str(archive.format), content)
        for member in opened.members():
            is_left_out = member.is_hidden or member.is_link or why_not_data(member.relative)
            if is_data_member(member, request) and not is_left_out:
                name = unpacked(member.relative)
                twins = (f for f in by_name.get(posixpath.basename(name), ()) if f.identity != member.identity)
                yield opened, member, sorted(twins, key=lambda file: not unpacked(file.relative).endswith(name))


def is_data_member(member: InputFile, request: Request) -> bool:
    """Whether a member can be read. Unlike in a folder, a bare `.xz` counts: OpenWebText's are tar archives."""
    return request.is_data(member) or member.extensions == ["xz"]


def _may_be_equal(member: InputFile, file: InputFile) -> bool:
    return member.size == file.size or bool(member.compression or file.compression)


def _equal_files(opened: Archive, member: InputFile, files: list[InputFile], request: Request) -> Iterator[InputFile]:
    digest = content_digest(member, opened.open) if files else None
    return (file for file in files if content_digest(file, request.open) == digest)


def _is_in_place(file: InputFile, member: InputFile, archive: InputFile) -> bool:
    """Whether unpacking would put the member there: beside the archive, or in a folder of its name."""
    place, name = places_of(archive)[0], unpacked(member.relative)
    tops = posixpath.dirname(place), posixpath.splitext(place)[0]
    return any(posixpath.join(top, name) in places_of(file) for top in tops)


def members_beside_archive(listing: Listing, request: Request) -> None:
    """While an archive is read, notes the members that also seem to lie unpacked. If one is held out, it refuses.

    Nothing is compared here. A twin counts if it lies where unpacking would put the member, or has the member's size.
    """
    archive = request.archive
    if archive is None or archive.beside is None:
        return
    twins = []
    for member in listing.files:
        for file in archive.beside.by_name.get(unpacked(member.base_name), ()):
            is_in_place = _is_in_place(file, member, archive)
            if is_in_place and file in archive.beside.held_out:
                listing.refusals.append(leak([member], [file], "has the name of"))
            elif is_in_place or file.size == member.size:
                twins.append(file)
    if twins:
        listing.notes.append(_read_twice("it", twins))


def _read_twice(archive: str, files: list[InputFile]) -> Note:
    names = display_names(dict.fromkeys(files))
    return Note("namesakes", f"all read, though {archive} has members that also lie unpacked: {names}")


def _by_name(files: Iterable[InputFile]) -> ByName:
    by_name: dict[str, list[InputFile]] = {}
    for file in files:
        by_name.setdefault(unpacked(file.base_name), []).append(file)
    return by_name
