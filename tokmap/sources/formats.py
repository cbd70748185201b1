"""Which reader a file goes to."""

from collections.abc import Iterator

from tokmap.sources.batch import Batch
from tokmap.sources.files import ARCHIVES, COLUMNAR
from tokmap.sources.lines import read_csv, read_jsonl, read_text
from tokmap.sources.records import FilePart, can_start_anywhere, separator_of
from tokmap.sources.source import ReadOptions


def can_cut(whole: FilePart, options: ReadOptions) -> bool:
    """Whether the file can be read in parts, each without the others."""
    if whole.file.compression or whole.file.format in ARCHIVES:
        return False
    if whole.format in ("text", "jsonl") and not options.encoding:
        return can_start_anywhere(separator_of(whole.format, options))
    return whole.format == "parquet"


def read_file(part: FilePart, options: ReadOptions) -> Iterator[Batch]:
    if part.format in COLUMNAR:
        from tokmap.sources.tables import read_table

        return read_table(part, options)
    return {"text": read_text, "jsonl": read_jsonl, "csv": read_csv}[part.format](part, options)
