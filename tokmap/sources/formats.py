"""Which reader a file goes to."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from tokmap.errors import TokMapError
from tokmap.inputs import sniff
from tokmap.inputs.content import Content
from tokmap.inputs.file import ARCHIVES, COLUMNAR, FilePart, InputFile
from tokmap.inputs.opening import open_stored
from tokmap.sources.archives import read_archive
from tokmap.sources.batch import Batch
from tokmap.sources.delimited import read_csv
from tokmap.sources.json_arrays import read_json
from tokmap.sources.lines import read_jsonl, read_text
from tokmap.sources.records import can_start_anywhere, separator_of
from tokmap.sources.source import ReadOptions
from tokmap.sources.wet import read_wet

_DEEPEST = 4  # archives within archives


def whole_of(file: InputFile, options: ReadOptions) -> FilePart:
    """A file as one part, with its format. An archive keeps its own, and a given `format` applies to its members."""
    return FilePart(file, file.format if file.format in ARCHIVES else options.format or file.format or "text")


def can_cut(whole: FilePart, options: ReadOptions) -> bool:
    """Whether the file can be read in parts, each without the others."""
    if whole.file.compression or not whole.file.has_ranges:
        return False
    if whole.format in ("text", "jsonl") and not options.encoding:
        return can_start_anywhere(separator_of(whole.format, options))
    return whole.format == "parquet"


def read_file(part: FilePart, options: ReadOptions) -> Iterator[Batch]:
    with open_stored(part.file) as stored:
        yield from _read(part, stored, options, 0)


def _read(part: FilePart, stored: BinaryIO, options: ReadOptions, depth: int) -> Iterator[Batch]:
    content = Content(part.file, stored)
    sniff.check_stored(content, part.format)
    content.decompress()
    format = _format_of(part, content.head, options)
    if format != part.format:  # it is not made of lines after all, so the first part reads all of it
        if part.index:
            return
        part = replace(part, format=format, count=1)
    if format in ARCHIVES:
        if depth == _DEEPEST:
            raise TokMapError(f"{part.file.name}: lies inside {_DEEPEST} archives, which is the limit. Unpack them.")
        yield from read_archive(format, content, options, partial(_read_member, options=options, depth=depth + 1))
    elif format in COLUMNAR:
        from tokmap.sources.tables import read_table

        yield from read_table(part, content, options)
    elif fault := sniff.why_not_text(content.head, options.encoding, options.separator or options.delimiter):
        if not options.skip_errors or separator_of(format, options):  # only a file that is one row can be skipped
            raise TokMapError(f"{part.file.name}: {fault}.")
        yield Batch(skips=[(0, "bad bytes")], progress=part.size, notes=[f"skipped {part.file.name}: {fault}"])
    else:
        is_assumed = format == "text" and not options.format and not part.index
        if is_assumed and (note := sniff.json_rows_note(content, options.encoding, options.fields)):
            yield Batch(notes=[note])
        readers = {"text": read_text, "jsonl": read_jsonl, "json": read_json, "csv": read_csv, "wet": read_wet}
        yield from readers[format](part, content, options)


def _read_member(member: InputFile, stored: BinaryIO, options: ReadOptions, depth: int) -> Iterator[Batch]:
    return _read(whole_of(member, options), stored, options, depth)


def _format_of(part: FilePart, head: bytes, options: ReadOptions) -> str:
    if sniff.is_tar(head):
        return "tar"
    if part.format == "text" and not options.format and sniff.is_warc(head):
        return "wet"
    if part.format == "jsonl" and sniff.is_json_document(head, options.encoding):
        return "json"
    return part.format
