"""What earlier revisions of the reading rules did differently. Only builds that they began or finished need this.

Revision 0 is the first release, which recorded none, and revision 1 is the second.
"""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tokmap.arguments import is_url
from tokmap.errors import TokMapError
from tokmap.inputs.archives import open_archive
from tokmap.inputs.comparisons import content_digest
from tokmap.inputs.copies import places_of
from tokmap.inputs.file import ARCHIVES, COLUMNAR, FilePart, InputFile, partition_values
from tokmap.inputs.merges import merges_by_name, merges_by_size
from tokmap.inputs.opening import open_content, open_stored
from tokmap.inputs.side_files import why_not_data
from tokmap.sources.planning import PlannedSource
from tokmap.sources.source import ReadOptions
from tokmap.where import Where

_FIRST_KINDS = (
    "jsonl", "ndjson", "json", "csv", "tsv", "parquet", "pq", "arrow", "feather", "txt", "text", "md", "rst",
)  # fmt: skip
_COMPARED = 1 << 16  # bytes at their start by which revision 1 took two files for copies
_END_MARKER = b"\xff\xff\xff\xff\0\0\0\0"  # of an Arrow stream


class Change(NamedTuple):
    """A change to the rules that may give a file other documents."""

    revision: int  # that brought it
    reason: str
    touches: Callable[[FilePart, ReadOptions], object]


def _had_known_extension(file: InputFile) -> bool:
    """Whether revision 0 knew the file's extension. It read any other file as text, and a folder gave none."""
    extensions = file.extensions[:-1] if file.compression else file.extensions
    return file.extensions[-1:] != ["tgz"] and "".join(extensions[-1:]) in _FIRST_KINDS


def _has_corrected_types(part: FilePart, options: ReadOptions) -> bool:
    """Whether a table has JSON or INT96 in a column that is used. A condition may use any."""
    if part.format not in COLUMNAR:
        return False
    from tokmap.inputs.arrow import ParquetFile, table_in
    from tokmap.inputs.arrow_values import json_parser

    used = {name.partition(".")[0].casefold() for name in (*options.text_fields, *options.keep)}
    with open_content(part.file) as content:
        table = table_in(content, part.format)
        corrected = [field.name for field in table.schema if json_parser(field.type)]
        if isinstance(table, ParquetFile):
            corrected += [path.partition(".")[0] for path in table.int96_columns()]
    return any(options.where is not None or name.casefold() in used for name in corrected)


def _lacks_end_marker(part: FilePart, options: ReadOptions) -> bool:
    if part.format != "arrow" or part.file.compression:  # a decompressor has always noticed a cut
        return False
    with open_stored(part.file) as stored:
        stored.seek(max(part.file.size - len(_END_MARKER), 0))
        return not stored.read().endswith((_END_MARKER, b"ARROW1"))


FILE_CHANGES = [
    Change(1, "archives are now read member by member", lambda part, _: part.file.format in ARCHIVES),
    Change(
        1,
        "this kind of file was read as plain text",
        lambda part, options: part.file.format and not options.format and not _had_known_extension(part.file),
    ),
    Change(
        1,
        "damage to a later stream of a bz2 or xz file went unnoticed",
        lambda part, _: part.file.compression in ("bz2", "lzma"),
    ),
    Change(1, "an empty compressed file is now an error", lambda part, _: part.file.compression and not part.file.size),
    Change(
        1,
        "a stray quote could join rows that are now skipped one by one",
        lambda part, options: options.skip_errors and part.format == "csv",
    ),
    Change(
        1,
        "where now sees the keys in folder names",
        lambda part, options: callable(options.where) and partition_values(part.file.path),
    ),
    Change(2, "an archive's members are now chosen as a folder's files are", lambda part, _: part.format in ARCHIVES),
    Change(2, "an Arrow stream with no end marker is now an error", _lacks_end_marker),
    Change(2, "JSON columns are now parsed, and INT96 timestamps keep far dates", _has_corrected_types),
]


def _has_mixed_list(where: object) -> bool:
    """Whether a list starts with a text and goes on otherwise, as `[en, null]` does. Revision 1 went by its start."""
    mixed = (one for one in where.comparisons() if not one.wants_text) if isinstance(where, Where) else ()
    return any(one.texts.intersection(one.values[:1]) for one in mixed)


def changed_settings(revision: int, options: ReadOptions, parse_special: bool) -> list[str]:
    """Why any rows that are read in this way may have given other documents under an earlier revision."""
    has_condition = options.where is not None and not callable(options.where)
    changes = [
        (
            1,
            "where now compares floats at their stored width and dates as dates, and takes NaN for null",
            has_condition,
        ),
        (2, "the order of a list in where no longer decides if an empty text is null", _has_mixed_list(options.where)),
        (2, "the rules for chat rows were corrected", options.train_on),
        (2, "parse_special now adds no second separator, and no space after a special token", parse_special),
    ]
    return [reason for since, reason, applies in changes if since > revision and applies]


def changes_to(part: FilePart, revision: int, options: ReadOptions) -> Iterator[Change]:
    """The changes since an earlier revision that may touch a file. Some open it, and one that fails to counts."""
    for change in FILE_CHANGES:
        try:
            touches = change.revision > revision and not part.file.is_pipe and change.touches(part, options)
        except TokMapError:
            touches = True
        if touches:
            yield change


def passed_over(revision: int, source: PlannedSource, held_out: Iterable[InputFile]) -> Callable[[InputFile], bool]:
    """A test for the files that a source now reads, and that a build of an earlier revision did not.

    It is true if that revision's rules would have left the file out. If it is false, the file is a new input.
    """
    beside = [*source.listing.files, *(file for file, _ in source.listing.left_out)]
    if revision != 1:
        return lambda file: revision == 0 and _was_out_of_reach(file, source)
    merges = merges_by_name(beside) or merges_by_size(beside)
    merged = {posixpath.splitext(part.relative)[0] for parts in merges.values() for part in parts}
    held_places = {place for file in held_out for place in places_of(file)}

    def was_taken_for_a_copy(file: InputFile) -> bool:
        """Revision 1 went by names, sizes and first bytes."""
        places = set(places_of(file))
        if posixpath.splitext(file.relative)[0] in merged or places & held_places:
            return True
        with suppress(TokMapError):
            namesakes = (other for other in beside if other != file and places & {*places_of(other)})
            if any(_start(other) == _start(file) for other in namesakes):
                return True
            return file.format in ARCHIVES and _first_member(file) in {(one.base_name, one.size) for one in beside}
        return False

    def had_unknown_extension(file: InputFile) -> bool:
        """Revision 1 did not know names such as df.parquet.snappy."""
        return file.format in COLUMNAR and not file.compression and not _had_known_extension(file)

    return lambda file: had_unknown_extension(file) or was_taken_for_a_copy(file)


def _was_out_of_reach(file: InputFile, source: PlannedSource) -> bool:
    """Revision 0 knew fewer extensions, and did not look into the folders that a remote glob matched."""
    if file.reached_by != "folder":
        return False
    if not source.options.format and not _had_known_extension(file):
        return True
    given = source.settings["path"]
    return is_url(file.path) and not any(file.path.startswith(f"{path.rstrip('/')}/") for path in given)


def _start(file: InputFile) -> object:
    return content_digest(file, open_stored, _COMPARED)


def _first_member(archive: InputFile) -> tuple[str, int] | None:
    with open_content(archive) as content:
        members = open_archive(str(archive.format), content).members()
        return next(
            ((one.base_name, one.size) for one in members if one.format and not why_not_data(one.relative)), None
        )
