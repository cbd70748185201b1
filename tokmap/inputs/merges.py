"""The rules for a file that holds others end to end, as `cat` and Megatron's merge of partitions leave it."""

import posixpath
import re
from functools import partial

from tokmap.inputs.comparisons import Candidates, Result, is_concatenation
from tokmap.inputs.copies import groups_of, leak, places_of, reason_for
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing, Request, display_names
from tokmap.inputs.splits import split_of
from tokmap.notes import Note

_PART_NUMBER = re.compile(r"[-_.]?((part|partition|shard|chunk)[-_]?)?\d+([-_]of[-_]\d+)?")
_NPY_HEADER = 128  # bytes


def merged_files(listing: Listing, request: Request) -> None:
    """Where one file is proved to hold others end to end, those parts are left out.

    Where the merged file cannot stand for them, as `_gives_way` says, it is left out instead.
    """
    by_name = merges_by_name(listing.files)
    for merge, parts in (by_name or merges_by_size(listing.files)).items():
        compare = partial(_compare, merge, parts, request)
        result = request.comparisons.result("merged", merge, Candidates(parts), compare)
        if result.verdict != "differs":
            if _gives_way(merge, parts, listing, request):
                leaving, reason = [merge], reason_for(result, "a merge of files beside it", "the files beside it")
            else:
                leaving, reason = parts, reason_for(result, f"merged into {merge.relative}", merge.relative)
                listing.merged_into |= dict.fromkeys(parts, merge)
            indexes = {*map(_index_name, leaving)}
            listing.leave_out(dict.fromkeys([*leaving, *(f for f in listing.files if f.relative in indexes)], reason))
        elif by_name and (refusal := _merge_leak(merge, parts, request)):
            listing.refusals.append(refusal)
        elif by_name:
            said = f"all read: {merge.relative} has the name and size of a merge of {display_names(parts)}, but differs"
            listing.notes.append(Note("namesakes", said))


def _compare(merge: InputFile, parts: list[InputFile], request: Request) -> Result:
    if not request.comparisons.may_read:
        return Result("pending", parts)
    return Result("copy", parts) if is_concatenation(merge, parts, request.open) else Result("differs", [])


def _index_name(file: InputFile) -> str:
    """The name of the Megatron index that would go with a file of ids."""
    return posixpath.splitext(file.relative)[0] + ".idx"


def _gives_way(merge: InputFile, parts: list[InputFile], listing: Listing, request: Request) -> bool:
    """Whether the merged file must leave, and not its parts. One that is held out never does.

    A part must stay if it is held out, has a held-out namesake, or was named. So must one that would be read in another
    way than the merged file: it has another format, or it has an index and the merged file has none.
    """
    if request.is_held_out(merge):
        return False
    names = {file.relative for file in listing.files}
    if _index_name(merge) not in names and any(_index_name(part) in names for part in parts):
        return True
    held_places = {place for file in request.held_out for place in places_of(file)}
    return any(
        request.is_held_out(part)
        or not held_places.isdisjoint(places_of(part))
        or part.reached_by == "name"
        or part.format != merge.format
        for part in parts
    )


def merges_across_paths(listing: Listing, request: Request) -> None:
    """A merged file and its parts that were given by different paths are not compared.

    They are all read, with a note if all were named. If only some of them are held out, the build is refused.
    """
    files = [file for file in listing.files if file.reached_by == "name" or request.held_out]
    placed = {file._replace(relative=places_of(file)[0]): file for file in (*request.held_out, *files)}
    for merge, parts in merges_by_name([*placed]).items():
        group = [placed[file] for file in (merge, *parts)]
        if refusal := _merge_leak(group[0], group[1:], request):
            listing.refusals.append(refusal)
        elif all(file.reached_by == "name" and not request.is_held_out(file) for file in group):
            said = f"read as asked, though {merge.name} may be a merge of {display_names(group[1:])}"
            listing.notes.append(Note("asked for", said))


def _merge_leak(merge: InputFile, parts: list[InputFile], request: Request) -> str | None:
    """The refusal for a merge and its parts, if they are not all on the same side of the validation split."""
    is_held_out = request.is_held_out(merge)
    if not (others := [part for part in parts if request.is_held_out(part) != is_held_out]):
        return None
    if is_held_out:
        return leak(others, [merge], "has the name and size of a part of")
    return leak([merge], others, "has the name and size of a merge that includes")


def merges_by_name(files: list[InputFile]) -> dict[InputFile, list[InputFile]]:
    """Each file that may be a merge, with its parts: `web.bin` with `web_0.bin` and `web_1.bin`, if sizes add up."""
    named = {file.relative: file for file in files if file.size}
    groups: dict[InputFile, list[InputFile]] = {}
    for name, file in named.items():
        for number in _PART_NUMBER.finditer(name, name.rfind("/") + 1):
            if merge := named.get(name[: number.start()] + name[number.end() :]):
                groups.setdefault(merge, []).append(file)
    return {merge: parts for merge, parts in groups.items() if _adds_up(merge, parts)}


def merges_by_size(files: list[InputFile]) -> dict[InputFile, list[InputFile]]:
    """Each file whose size is that of all the others with its extension together, with those, whatever their names."""
    merges = {}
    for kind in groups_of((file for file in files if file.size), lambda file: file.extensions[-1:] or [""]):
        merge = max(kind, key=lambda file: file.size)
        parts = [file for file in kind if file is not merge]
        if _adds_up(merge, parts) and not any(_are_peers(merge, part) for part in parts):
            merges[merge] = parts
    return merges


def _adds_up(merge: InputFile, parts: list[InputFile]) -> bool:
    """Whether the parts' sizes add up to the merge's. A merge of numpy arrays keeps only one of their headers."""
    excess = sum(part.size for part in parts) - merge.size
    headers = _NPY_HEADER * (len(parts) - 1) if merge.relative.endswith(".npy") else 0
    return len(parts) > 1 and excess in (0, headers)


def _are_peers(one: InputFile, other: InputFile) -> bool:
    """Whether their names make them two of a series, or two splits."""
    splits = {split_of(file.path, file.relative) for file in (one, other)} - {None}
    return len(splits) > 1 or re.sub(r"\d+", "", one.relative) == re.sub(r"\d+", "", other.relative)
