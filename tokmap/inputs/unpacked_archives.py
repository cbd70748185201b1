"""The rules for an archive whose members also lie unpacked among the inputs.

It leaves as a copy only if every member does. Otherwise it is read, and so are they, with a note.
"""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from tokmap.inputs.archives import Archive, open_archive
from tokmap.inputs.comparisons import Candidates, Result, content_digest
from tokmap.inputs.content import Content
from tokmap.inputs.copies import leak, places_of, reason_for
from tokmap.inputs.file import ARCHIVES, Beside, InputFile, unpacked
from tokmap.inputs.listing import Listing, Request, display_names
from tokmap.inputs.side_files import LEFTOVER, why_not_data
from tokmap.notes import Note

ByName = Mapping[str, list[InputFile]]  # files by their `unpacked` base name


def unpacked_archives(listing: Listing, request: Request) -> None:
    read = {file.identity: file for file in (*request.held_out, *listing.files) if not file.is_pipe}
    archives = [file for file in read.values() if file.format in ARCHIVES]
    if len(archives) in (0, len(read)):
        return
    # A member may also lie there as a file that an earlier rule left out, such as a part of a merged file.
    passed_over = (file for file, why in listing.left_out if not (file.is_hidden or file.is_link or why == LEFTOVER))
    loose = [*read.values(), *(file for file in passed_over if request.is_data(file) and not file.is_pipe)]
    by_name, candidates = _by_name(loose), Candidates(loose)
    settled: set[InputFile] = set()
    for archive in archives:
        if request.is_held_out(archive):
            compare = partial(_held_out_members, archive, by_name, request)
            _settle_held_out(
                archive, request.comparisons.result("held out", archive, candidates, compare), listing, request
            )
        elif archive.reached_by != "name" or request.held_out:
            result = request.comparisons.result(
                "archive", archive, candidates, partial(_members, archive, by_name, request)
            )
            _settle(archive, result, listing, request)
            settled.update(result.matches)
    # To list every member of every archive could take as long as the build, so the rest are checked as they are read.
    others = (file for file in (*request.held_out, *listing.files) if file.format not in ARCHIVES)
    beside = Beside(_by_name(file for file in others if file not in settled), request.held_out)
    listing.files = [file._replace(beside=beside) if file.format in ARCHIVES else file for file in listing.files]


def _settle(archive: InputFile, result: Result, listing: Listing, request: Request) -> None:
    held = [file for file in result.matches if request.is_held_out(file)]
    if result.verdict in ("copy", "pending") and (archive.reached_by != "name" or held == result.matches):
        reason = reason_for(result, "an archive whose files lie unpacked beside it", "the files beside it")
        listing.leave_out({archive: reason})
    elif held and result.verdict != "pending":
        listing.refusals.append(leak([archive], held, "holds, among other files, a copy of"))
    elif result.matches and result.verdict != "pending":
        listing.notes.append(_read_twice(archive.display_name, result.matches))


def _settle_held_out(archive: InputFile, result: Result, listing: Listing, request: Request) -> None:
    trained = [file for file in result.matches if not request.is_held_out(file)]
    if result.verdict != "differs":
        original = f"a member of an archive that is given for the split {request.held_out_splits[archive.identity]!r}"
        listing.leave_out(dict.fromkeys(trained, reason_for(result, f"a copy of {original}", original)))
    elif trained:
        listing.refusals.append(leak(trained, [archive], "is no exact copy, but has the name of a member of"))


def _members(archive: InputFile, by_name: ByName, request: Request) -> Result:
    """Match each member with a file of its name and content, up to the first that has none."""
    matches: dict[InputFile, None] = {}
    for opened, member, twins in _with_twins(archive, by_name, request):
        twins = [file for file in twins if file not in matches and _may_be_equal(member, file)]
        if twins and not request.comparisons.may_read:
            return Result("pending", twins[:1])
        if (same := _first_equal(opened, member, twins, request)) is None:
            return Result("holds", [*matches])
        matches[same] = None
    return Result("copy" if matches else "holds", [*matches])


def _held_out_members(archive: InputFile, by_name: ByName, request: Request) -> Result:
    """The files that were unpacked from it: those that are still the same, unless one has been changed since."""
    matches: list[InputFile] = []
    for opened, member, twins in _with_twins(archive, by_name, request):
        twins = [file for file in twins if not request.is_held_out(file)]
        if not request.comparisons.may_read:
            if not twins:
                break
            matches += twins[:1]
        elif same := _first_equal(opened, member, [file for file in twins if _may_be_equal(member, file)], request):
            matches.append(same)
        elif changed := [file for file in twins if _is_in_place(file, member, archive)]:
            return Result("differs", changed)
    return Result("holds" if request.comparisons.may_read else "pending", matches)


def _with_twins(
    archive: InputFile, by_name: ByName, request: Request
) -> Iterator[tuple[Archive, InputFile, list[InputFile]]]:
    """Each member that may be data, with the other files of its name: first those with its folders too."""
    with request.open(archive) as stored:
        opened = open_archive(str(archive.format), Content(archive, stored).decompress())
        for member in opened.members():
            if is_data_member(member, request) and not (
                member.is_hidden or member.is_link or why_not_data(member.relative)
            ):
                name = unpacked(member.relative)
                twins = (f for f in by_name.get(posixpath.basename(name), ()) if f.identity != member.identity)
                yield opened, member, sorted(twins, key=lambda file: not unpacked(file.relative).endswith(name))


def is_data_member(member: InputFile, request: Request) -> bool:
    """As for a file in a folder, but a bare `.xz` counts too: OpenWebText's are tar archives."""
    return request.is_data(member) or member.extensions == ["xz"]


def _may_be_equal(member: InputFile, file: InputFile) -> bool:
    return member.size == file.size or bool(member.compression or file.compression)


def _first_equal(opened: Archive, member: InputFile, files: list[InputFile], request: Request) -> InputFile | None:
    digest = content_digest(member, opened.open) if files else None
    return next((file for file in files if content_digest(file, request.open) == digest), None)


def _is_in_place(file: InputFile, member: InputFile, archive: InputFile) -> bool:
    """Whether unpacking would put the member there: beside the archive, or in a folder of its name."""
    place, name = places_of(archive)[0], unpacked(member.relative)
    tops = posixpath.dirname(place), posixpath.splitext(place)[0]
    return any(posixpath.join(top, name) in places_of(file) for top in tops)


def members_beside_archive(listing: Listing, request: Request) -> None:
    """For an archive that is being read. A file is a member's namesake if it is in its place, or has its size."""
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
