"""The rows of an archive: those of each member that is data, by the member's own extension."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from tokmap.inputs.archives import open_archive
from tokmap.inputs.comparisons import Comparisons
from tokmap.inputs.content import Content
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Request
from tokmap.inputs.members import select_members
from tokmap.sources.batch import Batch
from tokmap.sources.source import ReadOptions


def read_archive(
    format: str, content: Content, options: ReadOptions, read: Callable[[InputFile, BinaryIO], Iterator[Batch]]
) -> Iterator[Batch]:
    archive = open_archive(format, content)
    request = request_of(options, Comparisons(may_read=not options.is_sample))
    for members, notes in select_members(archive, request):
        yield Batch(notes=[str(note.about(content.file.name)) for note in notes])
        for member in members:
            with archive.open(member) as stream:
                for batch in read(member, stream):
                    batch.progress = archive.progress(member, batch.progress)
                    yield batch


def request_of(options: ReadOptions, comparisons: Comparisons) -> Request:
    """What the rules for choosing files need to know of a source."""
    return Request(
        is_data=lambda file: bool(options.format or file.format),
        fields=options.fields,
        format=options.format,
        skips_bad_rows=options.skip_errors,
        split=options.split,
        comparisons=comparisons,
    )
