"""Which files are read, and why the others are not. `RULES` is the whole answer, in order.

Builds and conversions go by it, for folders, globs, chained URLs and the members of archives alike. A rule leaves files
out with a reason, adds a note, or refuses. The summary names what was left out, and `--dry-run` lists all of it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from tokmap.arguments import redact
from tokmap.format.file_names import is_own
from tokmap.inputs import copies, side_files, table_logs, unpacked_archives
from tokmap.inputs.archives import RUN_MEMBERS, Archive
from tokmap.inputs.comparisons import Comparisons
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing, Request, display_names
from tokmap.inputs.splits import other_split_notes, split_of
from tokmap.inputs.walk import folders_of, walk
from tokmap.notes import Note


class Rule(NamedTuple):
    # "folder": what one folder, glob or archive gives; no file that is named outright is put to such a rule.
    # "all": the files of all the paths of a source together.
    among: Literal["folder", "all"]
    apply: Callable[[Listing, Request], None]
    is_for_convert: bool = True


RULES = [
    Rule("folder", side_files.hidden_files),  # .git, ._a.txt
    Rule("folder", side_files.links),  # in an archive
    Rule("folder", table_logs.table_folders),  # Delta Lake, Iceberg and Hudi
    Rule("folder", side_files.unknown_kinds),  # cover.png; a glob that matches such a file gets it
    Rule("folder", side_files.side_files),  # README.md, md5sums.txt, a.jsonl.bak, _temporary/
    Rule("folder", side_files.saved_datasets),  # what the state.json of `datasets` does not list
    Rule("folder", side_files.saved_splits, is_for_convert=False),  # refuses a whole DatasetDict
    Rule("folder", side_files.side_arrays),  # labels.npy beside ids.npy
    Rule("folder", copies.merged_files),  # web_0.bin and web_1.bin beside web.bin
    Rule("folder", side_files.webdataset_samples, is_for_convert=False),  # refuses or notes 0.json beside 0.txt
    Rule("all", copies.repeated_files),  # by two paths, or by a link
    Rule("all", copies.compressed_copies, is_for_convert=False),  # a.jsonl.gz beside a.jsonl
    Rule("all", unpacked_archives.unpacked_archives, is_for_convert=False),  # corpus.tar beside all its members
    Rule("all", copies.held_out_files, is_for_convert=False),  # given for validation too
    Rule("all", copies.namesakes, is_for_convert=False),  # refuses or notes a.parquet beside a.jsonl
    Rule("all", unpacked_archives.members_beside_archive, is_for_convert=False),  # likewise, some of an archive's
    Rule("all", table_logs.named_table_files),  # notes them
    Rule("all", side_files.named_side_files),  # notes them
]


def select(paths: Iterable[str], request: Request) -> Listing:
    """The files of each path in turn. The files of a tokmap cache that lies among them are never inputs."""
    listing = Listing()
    for path in paths:
        found = walk(path)
        one = Listing([file for file in found.files if not is_own(file.base_name)], folders=found.folders)
        if one.files and one.files[0].reached_by != "name":
            _apply("folder", one, request)
            _keep_what_a_glob_asks_for(one)
        listing.files += one.files
        listing.left_out += one.left_out
        listing.notes += one.notes
        listing.refusals += found.damage + one.refusals
        if not one.files:
            listing.missing.append(redact(path))
    taken = {file.path for file in listing.files}
    listing.left_out = [pair for pair in dict.fromkeys(listing.left_out) if pair[0].path not in taken]
    _apply("all", listing, replace(request, held_out={}) if _is_trial(listing, request) else request)
    listing.refusals = [*dict.fromkeys(listing.refusals)]
    return listing


def _apply(among: str, listing: Listing, request: Request) -> None:
    for rule in RULES:
        if rule.among == among and (request.is_build or rule.is_for_convert):
            rule.apply(listing, request)


def _keep_what_a_glob_asks_for(listing: Listing) -> None:
    """A glob such as `**/README.md` asks for just what would be left out."""
    if not listing.files:
        asked = {
            file for file, _ in listing.left_out if file.reached_by == "glob" and not (file.is_hidden or file.is_link)
        }
        listing.files = sorted(asked, key=lambda file: file.relative)
        listing.left_out = [pair for pair in listing.left_out if pair[0] not in asked]


def _is_trial(listing: Listing, request: Request) -> bool:
    """Whether so many tokens are asked for of held-out files alone, each named outright. Both splits then read them."""
    if not (request.has_budget and request.held_out):
        return False
    places = {place for file in request.held_out for place in copies.places_of(file)}
    return all(
        file.reached_by == "name" and (request.is_held_out(file) or not places.isdisjoint(copies.places_of(file)))
        for file in listing.files
    )


def split_notes(files: list[InputFile], split: str) -> list[Note]:
    """A note for those of the files whose names say another split."""
    said = {file.display_name: split_of(file.path, file.relative) for file in files if not file.is_pipe}
    return other_split_notes(said, split)


def select_members(archive: Archive, request: Request) -> Iterator[tuple[list[InputFile], list[Note]]]:
    """An archive's members to read, and the notes on them, a run at a time. Read each before asking for the next.

    Most archives are one run, and get what a folder of the same files would. In a larger one, a run is judged together
    with its namesakes from earlier runs. At the end all names are judged at once, and a note gives any difference.
    """
    seen: list[InputFile] = []
    taken: dict[str, list[InputFile]] = {}  # by `sample_key`
    rows: list[InputFile] = []  # the first table, beside which more names are those of side files
    whole, is_remembered = Listing(), True
    for run, is_last in archive.runs():
        namesakes = (file for key in {*map(side_files.sample_key, run)} for file in taken.get(key, ())) if taken else ()
        earlier = [file._replace(reached_by="name") for file in dict.fromkeys([*rows, *namesakes])]  # so that they stay
        listing = _among_members([*earlier, *run], archive, request, is_partial=bool(seen) or not is_last)
        files = [file for file in listing.files if file.reached_by != "name"]
        notes = listing.notes + split_notes(files, request.split)
        whole.left_out += [pair for pair in listing.left_out if pair[0].reached_by != "name"][
            : RUN_MEMBERS - len(whole.left_out)
        ]
        is_only_run = is_last and not seen
        if not is_only_run and (is_remembered := is_remembered and len(seen) + len(run) <= 2 * RUN_MEMBERS):
            seen += run
            for file in files:
                taken.setdefault(side_files.sample_key(file), []).append(file)
            rows = rows or [file for file in files if side_files.holds_rows(file.base_name)][:1]
        if is_last and not is_only_run:
            unread = replace(request, comparisons=Comparisons(may_read=False))
            at_once = _among_members(seen, archive, unread, is_partial=not is_remembered)
            was_read = {file for files in taken.values() for file in files}
            if doubted := [file for file, _ in at_once.left_out if file in was_read]:
                said = (
                    f"read, though they may be copies or side files: {display_names(doubted)}. To settle it, unpack it"
                )
                notes.append(Note("too large to settle", said))
        yield files, whole.all_notes() + notes if is_last else notes


def _among_members(members: list[InputFile], archive: Archive, request: Request, is_partial: bool) -> Listing:
    """All the rules, for some members of an archive. A refusal is raised."""
    beside = archive.file.beside
    splits = {file.identity: split for file, split in beside.held_out.items()} if beside else {}  # by chained URLs
    inside = replace(
        request,
        is_data=lambda member: unpacked_archives.is_data_member(member, request),
        held_out={member: splits[member.identity] for member in members if member.identity in splits},
        archive=archive.file,
        members=members,
        is_partial=is_partial,
        open=archive.open,
    )
    files = [member for member in members if not is_own(member.base_name)]
    listing = Listing(files, folders=folders_of(member.relative for member in members))
    _apply("folder", listing, inside)
    _apply("all", listing, inside)
    listing.check()
    return listing
