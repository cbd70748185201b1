"""The revision of the rules by which inputs are listed and read, and what revision 0 read differently.

A build records the revision. One that records none was made under revision 0.
"""

from tokmap.inputs.file import ARCHIVES, InputFile
from tokmap.remote.address import Address
from tokmap.sources.source import ReadOptions

REVISION = 1

_FIRST_KINDS = {
    "jsonl",
    "ndjson",
    "json",
    "csv",
    "tsv",
    "parquet",
    "pq",
    "arrow",
    "feather",
    "txt",
    "text",
    "md",
    "rst",
}


def was_known(file: InputFile) -> bool:
    """Whether revision 0 knew its extension. It read any other file as text, and a folder gave none."""
    extensions = file.extensions[:-1] if file.compression else file.extensions
    return file.extensions[-1:] != ["tgz"] and "".join(extensions[-1:]) in _FIRST_KINDS


def difference(file: InputFile, options: ReadOptions) -> str | None:
    """Why revision 0 may have got other documents from a file."""
    if file.format in ARCHIVES:
        return "archives are now read member by member"
    if file.format and not options.format and not was_known(file):
        return "this kind of file was read as plain text"
    if file.compression in ("bz2", "lzma"):
        return "damage to a later stream of a bz2 or xz file went unnoticed"
    if file.compression and not file.size:
        return "an empty compressed file is now an error"
    if options.skip_errors and (options.format or file.format) == "csv":
        return "a stray quote could join rows that are now skipped one by one"
    if callable(options.where) and partition_keys(file.path):
        return "where now sees the keys in folder names"
    return None


def where_differs(options: ReadOptions) -> bool:
    """Revision 0 compared floats at full width and dates as text, and took NaN for a value."""
    return options.where is not None and not callable(options.where)


def partition_keys(path: str) -> list[str]:
    """Folders such as lang=en give their files' rows a field, so a file that moves between them has changed."""
    return [folder for folder in Address.parse(path).parts[:-1] if "=" in folder]
