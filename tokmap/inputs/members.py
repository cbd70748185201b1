"""Choosing among the members of an archive as it is read, by the rules in `select.py`.

Most archives are listed first, and give what a folder of the same files would. A large compressed or remote tar archive
is not, since that would mean reading it twice. It is judged a run of members at a time, together with their namesakes
from earlier runs. At its end all the names are judged at once, and a note gives any difference.
"""

from collections.abc import Iterator
from dataclasses import replace

from tokmap.inputs.archives import RUN_MEMBERS, Archive
from tokmap.inputs.comparisons import Comparisons
from tokmap.inputs.file import InputFile, unpacked
from tokmap.inputs.listing import Listing, Request, display_names
from tokmap.inputs.select import apply_rules, split_notes
from tokmap.inputs.side_files import holds_rows
from tokmap.inputs.unpacked_archives import is_data_member
from tokmap.inputs.walk import folders_of
from tokmap.notes import Note

_REMEMBERED = 2 * RUN_MEMBERS


def select_members(archive: Archive, request: Request) -> Iterator[tuple[list[InputFile], list[Note]]]:
    """The members to read and the notes on them, a run at a time. Read each run before asking for the next."""
    past = _Past()
    for run, is_last in archive.runs():
        if is_last and not past.count:
            listing = _listing_of(run, archive, request, is_partial=False)
            yield listing.files, listing.all_notes() + split_notes(listing.files, request.split)
            return
        listing = _listing_of([*past.bearing_on(run), *run], archive, request, is_partial=True)
        files = [file for file in listing.files if file.reached_by != "name"]
        past.add(run, files, listing.left_out)
        notes = listing.notes + split_notes(files, request.split)
        if is_last:
            notes += past.last_notes(archive, request)
        yield files, notes


class _Past:
    """What is remembered of an archive's earlier runs."""

    def __init__(self) -> None:
        self.count = 0
        self._members: list[InputFile] = []
        self._read: dict[str, list[InputFile]] = {}  # by `unpacked` name
        self._left_out: list[tuple[InputFile, str]] = []
        self._table: list[InputFile] = []  # the first file of rows, beside which more names are those of side files

    def add(self, run: list[InputFile], read: list[InputFile], left_out: list[tuple[InputFile, str]]) -> None:
        self.count += len(run)
        self._table = self._table or [file for file in read if holds_rows(file.base_name)][:1]
        if len(self._left_out) < _REMEMBERED:
            self._left_out += [pair for pair in left_out if pair[0].reached_by != "name"]
        if self.count <= _REMEMBERED:
            self._members += run
            for file in read:
                self._read.setdefault(unpacked(file.relative), []).append(file)

    def bearing_on(self, run: list[InputFile]) -> list[InputFile]:
        """The members already read that a run is judged with. They count as named outright, so that they stay."""
        namesakes = (file for member in run for file in self._read.get(unpacked(member.relative), ()))
        return [file._replace(reached_by="name") for file in dict.fromkeys([*self._table, *namesakes])]

    def last_notes(self, archive: Archive, request: Request) -> list[Note]:
        """What was left out, and what was read though the rules would have doubted it, had they seen all at once."""
        notes = Listing(left_out=self._left_out).all_notes()
        by_names = replace(request, comparisons=Comparisons(may_read=False))
        at_once = _listing_of(self._members, archive, by_names, is_partial=self.count > _REMEMBERED)
        if doubted := [file for file, _ in at_once.left_out if file in self._read.get(unpacked(file.relative), ())]:
            said = f"read, though they may be copies or side files: {display_names(doubted)}. To settle it, unpack it"
            notes.append(Note("too large to settle", said))
        return notes


def _listing_of(members: list[InputFile], archive: Archive, request: Request, is_partial: bool) -> Listing:
    """Apply all the rules to some members of an archive. A refusal is raised at once."""
    beside = archive.file.beside
    # A chained URL can hold out a member.
    splits = {file.identity: split for file, split in beside.held_out.items()} if beside else {}
    inside = replace(
        request,
        is_data=lambda member: is_data_member(member, request),
        held_out={member: splits[member.identity] for member in members if member.identity in splits},
        archive=archive.file,
        members=members,
        is_partial=is_partial,
        open=archive.peek,
    )
    listing = Listing([*members], folders=folders_of(member.relative for member in members))
    for scope in ("path", "folder", "all"):
        apply_rules(scope, listing, inside)
    listing.check()
    return listing
