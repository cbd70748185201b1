"""The listing as a build needs it: files of text, less packed copies of them, with stamps that tell of a change."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xxhash import xxh3_128

from tokmap.arguments import is_url, is_web, redact
from tokmap.errors import TokMapError, os_errors
from tokmap.remote.retry import RemoteError
from tokmap.sources.archives import members
from tokmap.sources.compression import decompressed
from tokmap.sources.files import ARCHIVES, Content, File, open_stored
from tokmap.storage import naming
from tokmap.storage.listing import Listing, list_files, shown
from tokmap.storage.walking import Entry

_HASHED = 1 << 28  # the files of a source are known by content up to this many bytes in all
_COMPARED = 1 << 16  # bytes at the start of two files that may be copies


class Found(NamedTuple):
    files: list[File]
    missing: list[str]  # the paths that gave no file


def find_files(paths: list[str], any_kind: bool) -> Found:
    listing = list_inputs(paths, any_kind)
    return Found(stamped(listing.files), listing.missing)


def list_inputs(paths: list[str], any_kind: bool) -> Listing:
    listing = list_files(paths, lambda entry: any_kind or file_of(entry).format is not None)
    for entry, _ in listing.left_out:
        if entry.reached_by == "folder" and naming.base_name(entry.path) == "dataset_dict.json" and not entry.is_hidden:
            folder = redact(entry.path).replace("/dataset_dict.json", "")
            raise TokMapError(f"{folder}: holds a dataset's splits, which would be mixed. Give one of its folders.")
    listing.leave_out(_packed_copies(listing.files))
    listing.leave_out(_unpacked_archives(listing.files))
    return listing


def listing_notes(listing: Listing, split: str) -> list[str]:
    said = {shown(entry): naming.split_of(entry.path, entry.name) for entry in listing.files if not entry.is_pipe}
    notes = [*listing.notes(), naming.refiling_note(said, split)]
    # Texts that share a stem, such as a.txt and a.md, are seldom copies. Tables usually are.
    stems: dict[str, dict[str, str]] = {}
    for entry in listing.files:
        if naming.holds_rows(entry.name):
            stems.setdefault(posixpath.splitext(unpacked_name(entry))[0], {})[entry.identity] = shown(entry)
    if alike := [name for names in stems.values() if len(names) > 1 for name in names.values()]:
        notes.append(f"all read, though only their extensions differ: {naming.some(alike)}. A glob can choose one kind")
    return [*filter(None, notes)]


def file_of(entry: Entry) -> File:
    return File(
        entry.path, entry.size, entry.stamp, "" if is_url(entry.path) else os.getcwd(), entry.is_pipe, entry.has_ranges
    )


def stamped(entries: list[Entry]) -> list[File]:
    """Local files that are few enough get the hash of their content, which a copy or `touch` leaves as it is."""
    files = [*map(file_of, entries)]
    return [*map(hashed, files)] if sum(file.size for file in files) <= _HASHED else files


def hashed(file: File) -> File:
    if is_url(file.path) or file.is_pipe:
        return file
    digest = xxh3_128()
    with os_errors(file.path), open(file.path, "rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return file._replace(stamp=digest.hexdigest())


def is_blind(stamp: str) -> bool:
    """Whether it is no more than a size, or an address that names no commit."""
    return bool(re.fullmatch(r"\d{0,19}", stamp)) or (is_url(stamp) and not re.search(r"[@/][0-9a-f]{40}/", stamp))


def unpacked_name(entry: Entry) -> str:
    """What a file and its compressed copies have in common."""
    identity = entry.identity
    if "/" not in identity:  # a hard link's
        identity = os.path.realpath(entry.path)
    start, mark, rest = identity.partition("?" if is_web(identity) else "::")
    return (posixpath.splitext(start)[0] if file_of(entry).compression else start) + mark + rest


def _packed_copies(entries: list[Entry]) -> dict[str, str]:
    """Such as a.jsonl.gz beside a.jsonl, if the two start alike."""
    if not any(file_of(entry).compression for entry in entries):
        return {}
    alike: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.reached_by != "name", bool(file_of(entry).compression))):
        alike.setdefault(unpacked_name(entry), []).append(entry)
    return {
        copy.path: "a copy of a file beside it, but for compression"
        for kept, *copies in alike.values()
        for copy in copies
        if copy.reached_by != "name" and _start(copy) == _start(kept) is not None
    }


def _start(entry: Entry) -> bytes | None:
    file = file_of(entry)
    with _unless_damaged(), open_stored(file) as stored:
        return bytes(decompressed(stored, file.compression).read(_COMPARED))
    return None


def _unpacked_archives(entries: list[Entry]) -> dict[str, str]:
    """Those whose first data file is there already, under the same name and at the same size."""
    archives = [entry for entry in entries if file_of(entry).format in ARCHIVES]
    if len(archives) in (0, len(entries)):
        return {}
    loose = {(posixpath.basename(entry.name), entry.size) for entry in entries}
    reasons = {}
    for archive in archives:
        with _unless_damaged():
            if archive.reached_by != "name" and _first_member(file_of(archive)) in loose:
                reasons[archive.path] = "an archive whose files lie unpacked beside it"
    return reasons


def _first_member(archive: File) -> tuple[str, int] | None:
    with open_stored(archive) as stored:
        content = Content(archive, stored)
        content.decompress()
        for member in members(str(archive.format), content):
            if not member.why_not and File(member.name, member.size, "").format:
                return posixpath.basename(member.name), member.size
    return None


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """A file that cannot be compared is kept, and its reader then says what is wrong with it."""
    try:
        yield
    except RemoteError:
        raise
    except Exception:  # each decompressor has its own
        return
