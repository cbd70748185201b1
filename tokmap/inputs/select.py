"""Which files are read, and why the others are not. `RULES` has every rule, in order.

Builds and conversions go by it, for folders, globs, chained URLs and the members of archives alike. A rule leaves files
out with a reason, adds a note, or refuses. The summary names what was left out, and `--dry-run` lists all of it.

`convert` then takes one dataset of one format from the files that remain, as `token_folders.py` says.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from tokmap.arguments import redact
from tokmap.format.file_names import is_own
from tokmap.inputs import copies, merges, side_files, table_logs, unpacked_archives
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing, Request
from tokmap.inputs.splits import other_split_notes, split_of
from tokmap.inputs.walk import walk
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
    Rule("folder", merges.merged_files),  # web_0.bin and web_1.bin beside web.bin
    Rule("folder", side_files.webdataset_samples, is_for_convert=False),  # refuses or notes 0.json beside 0.txt
    Rule("all", copies.repeated_files),  # by two paths, or by a link
    Rule("all", copies.compressed_copies, is_for_convert=False),  # a.jsonl.gz beside a.jsonl
    Rule("all", unpacked_archives.unpacked_archives, is_for_convert=False),  # corpus.tar beside all its members
    Rule("all", copies.held_out_files, is_for_convert=False),  # given for validation too
    Rule("all", copies.namesakes, is_for_convert=False),  # refuses or notes a.parquet beside a.jsonl
    Rule("all", merges.merges_across_paths, is_for_convert=False),  # likewise, a merge and parts given apart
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
            apply_rules("folder", one, request)
            _keep_what_a_glob_asks_for(one)
        listing.files += one.files
        listing.left_out += one.left_out
        listing.notes += one.notes
        listing.refusals += found.damage + one.refusals
        if not one.files:
            listing.missing.append(redact(path))
    taken = {file.path for file in listing.files}
    listing.left_out = [pair for pair in dict.fromkeys(listing.left_out) if pair[0].path not in taken]
    apply_rules("all", listing, replace(request, held_out={}) if _is_trial(listing, request) else request)
    listing.refusals = [*dict.fromkeys(listing.refusals)]
    return listing


def apply_rules(among: str, listing: Listing, request: Request) -> None:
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
