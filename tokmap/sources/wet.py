"""Common Crawl's WET files. Each page is a row with the fields `text`, `url`, `date`, `language` and `id`."""

import io
from collections.abc import Iterator
from itertools import count
from typing import Any

from tokmap.errors import TokMapError
from tokmap.inputs.content import Content
from tokmap.inputs.file import FilePart
from tokmap.sources.batch import BATCH_SIZE, Batch, Origin
from tokmap.sources.collector import Collector
from tokmap.sources.source import ReadOptions

_HEADERS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
    "id": "WARC-Record-ID",
}


def read_wet(part: FilePart, content: Content, options: ReadOptions) -> Iterator[Batch]:
    collector = Collector(options, Origin(part.file.name, "record"), part.file)

    def batches() -> Iterator[Batch]:
        for number, (record, page) in enumerate(_records(content, options.limit)):
            if record.rec_type in ("response", "revisit"):
                raise TokMapError(
                    f"{collector.place(number)}: is a raw page of a WARC file, not its text. Give the crawl's WET "
                    "files, or extract the text first."
                )
            if page is None:
                collector.reject_long(number)
            elif record.rec_type == "conversion":
                row = {field: record.rec_headers.get_header(header) for field, header in _HEADERS.items()}
                collector.add_row({"text": page, **row}, number)
            if collector.is_full():
                yield collector.take(content.progress())

    return collector.all_of(batches(), content.progress)


def _records(content: Content, limit: int) -> Iterator[tuple[Any, bytes | None]]:
    """Each with its content, unless that is too long. warcio's own iterator passes over a truncated record."""
    from warcio.exceptions import ArchiveLoadFailed
    from warcio.recordloader import ArcWarcRecordLoader

    stream, loader = io.BufferedReader(content, 1 << 16), ArcWarcRecordLoader()
    for number in count(1):
        content.place = f" at record {number}"
        while (line := stream.readline(1 << 10)).isspace():
            pass
        if not line:
            return
        try:
            record = loader.parse_record_stream(stream, line, "warc", no_record_parse=True)
        except ArchiveLoadFailed:
            raise content.damaged("a record does not start there") from None
        if record.length is None:
            raise content.damaged(EOFError("it has no Content-Length"))
        page = record.raw_stream.read() if record.length <= limit else None
        while record.raw_stream.read(BATCH_SIZE):
            pass
        ending = stream.readline(2)
        if not ending.isspace():
            raise content.damaged("its Content-Length is wrong" if ending else EOFError("the record has no end"))
        yield record, page
