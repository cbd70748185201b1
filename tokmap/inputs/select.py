"""Which files are read, and why the others are not. `RULES` has every rule, in order.

Builds and conversions go by it, for folders, globs, chained URLs and the members of archives alike. A rule leaves files
out with a reason, adds a note, or refuses. The summary names what was left out, and `--dry-run` lists all of it.

Two steps come after these rules. In a build, `overlaps.py` settles the files that several sources reach. A conversion
takes one dataset of one format from the files that remain, as `token_folders.py` says.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from tokmap.arguments import redact
from tokmap.inputs import copies, merges, side_files, table_logs, unpacked_archives
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing, Request
from tokmap.inputs.splits import other_split_notes, split_of
from tokmap.inputs.walk import walk
from tokmap.notes import Note


class Rule(NamedTuple):
    """One line of `RULES`: a function that narrows a listing down, and which files it is given together.

    "path": the files that one path reaches.
    "folder": the same, if the path is a folder, a glob or an archive. A file that is named outright is exempt.
    "all": the files of all the paths of a source.
    """

    among: Literal["path", "folder", "all"]
    apply: Callable[[Listing, Request], None]
    is_for_convert: bool = True


# Above each rule is the reason that the summary gives for it, and an example.
RULES = [
    # Not reported: tokmap.json and the shards of a cache.
    Rule("path", side_files.cache_files),
    # "hidden", in a dry run only: .git/, ._a.txt
    Rule("folder", side_files.hidden_files),
    # "a link": in an archive only
    Rule("folder", side_files.links),
    # "a table's log". Refuses a Delta Lake, Iceberg or Hudi table whose files are not its rows.
    Rule("folder", table_logs.table_folders),
    # "not data of a known kind": cover.png
    Rule("folder", side_files.unknown_kinds),
    # "a side file": README.md, md5sums.txt. "left behind by a tool": a.jsonl.bak, _temporary/
    Rule("folder", side_files.side_files),
    # "not listed in state.json": an old Arrow file in a folder that `datasets` saved
    Rule("folder", side_files.saved_datasets),
    # Refuses the folder of a whole DatasetDict.
    Rule("folder", side_files.saved_splits, is_for_convert=False),
    # "masks, labels or offsets, not tokens": labels.npy beside ids.npy
    Rule("folder", side_files.side_arrays),
    # "merged into web.bin": web_0.bin and web_1.bin. "a merge of files beside it": web.bin, if the parts must stay
    Rule("folder", merges.merged_files),
    # Refuses or notes 0.json beside 0.txt.
    Rule("folder", side_files.webdataset_samples, is_for_convert=False),
    # "reached a second time": by another path, or by a link
    Rule("all", copies.repeated_files),
    # "a copy of a file ...": a.jsonl.gz beside a.jsonl
    Rule("all", copies.compressed_copies, is_for_convert=False),
    # "an archive whose files lie unpacked beside it". "a copy of a member of an archive ...", if that is held out
    Rule("all", unpacked_archives.unpacked_archives, is_for_convert=False),
    # "given for the split 'val'"
    Rule("all", copies.held_out_files, is_for_convert=False),
    # The rest leave nothing out. These three note files that may repeat one another, and refuse if one is held out.
    Rule("all", copies.namesakes, is_for_convert=False),
    Rule("all", merges.merges_across_paths, is_for_convert=False),
    Rule("all", unpacked_archives.members_beside_archive, is_for_convert=False),
    # These two note files that are read only because they were named outright.
    Rule("all", table_logs.named_table_files),
    Rule("all", side_files.named_side_files),
]


def select(paths: Iterable[str], request: Request) -> Listing:
    """Walk each of a source's paths in turn, and apply the rules."""
    listing = Listing()
    for path in paths:
        found = walk(path)
        one = Listing(found.files, folders=found.folders)
        apply_rules("path", one, request)
        if one.files and one.files[0].reached_by != "name":
            apply_rules("folder", one, request)
            _keep_what_a_glob_asks_for(one)
        listing.files += one.files
        listing.left_out += one.left_out
        listing.merged_into |= one.merged_into
        listing.notes += one.notes
        listing.refusals += found.damage + one.refusals
        if not one.files:
            listing.missing.append(redact(path))
    taken = {file.path for file in listing.files}
    listing.left_out = [pair for pair in dict.fromkeys(listing.left_out) if pair[0].path not in taken]
    if _is_trial(listing, request):
        request = replace(request, held_out={})
    apply_rules("all", listing, request)
    listing.refusals = [*dict.fromkeys(listing.refusals)]
    return listing


def apply_rules(among: str, listing: Listing, request: Request) -> None:
    for rule in RULES:
        if rule.among == among and (request.is_build or rule.is_for_convert):
            rule.apply(listing, request)


def _keep_what_a_glob_asks_for(listing: Listing) -> None:
    """If the rules left nothing of a glob's matches, put them back: `**/README.md` asks for just such files."""
    if not listing.files:
        asked = {
            file for file, _ in listing.left_out if file.reached_by == "glob" and not (file.is_hidden or file.is_link)
        }
        listing.files = sorted(asked, key=lambda file: file.relative)
        listing.left_out = [pair for pair in listing.left_out if pair[0] not in asked]


def _is_trial(listing: Listing, request: Request) -> bool:
    """Whether a source has a budget and names only held-out files, as a quick trial does. Both splits read those."""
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
