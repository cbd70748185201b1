"""`InputFile`, the one record of a file that may be read, and what its name says that it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

from tokmap.arguments import redact
from tokmap.inputs.compression import COMPRESSIONS
from tokmap.remote.address import Address

ARCHIVES, COLUMNAR = ("tar", "zip"), ("parquet", "arrow")
_FORMATS = {
    "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "jl": "jsonl", "jsonlines": "jsonl",
    "csv": "csv", "tsv": "csv",
    "parquet": "parquet", "pq": "parquet", "arrow": "arrow", "feather": "arrow",
    "txt": "text", "text": "text", "md": "text", "rst": "text",
    "wet": "wet", "tar": "tar", "zip": "zip",
}  # fmt: skip
ROW_EXTENSIONS = [extension for extension, format in _FORMATS.items() if format not in ("text", *ARCHIVES)]
_SHORTHANDS = {"tgz": "tar.gz", "tbz2": "tar.bz2", "txz": "tar.xz", "tzst": "tar.zst"}
_PAGE_CODECS = ("snappy", "brotli", "br", "lz4")  # as in df.parquet.snappy, whose pages are compressed

Route = Literal["name", "glob", "folder"]


class InputFile(NamedTuple):
    """A file on disk, at a URL, or in an archive."""

    path: str  # as it was given; a URL keeps its query and credentials
    size: int
    stamp: str  # changes whenever the content may have
    relative: str = ""  # its path from the folder or archive that was given, or from where a glob starts
    identity: str = ""  # the same by whichever path or link the file is reached
    reached_by: Route = "name"
    cwd: str = ""  # the folder that a local `path` starts from; a worker may have another
    position: int = 0  # where a member lies in its archive
    is_folder: bool = False  # in a listing, only one that was not entered, such as a hidden one
    is_hidden: bool = False
    is_link: bool = False  # only an archive's member can be one; on disk, links are followed
    is_pipe: bool = False  # it can be read once, and by this process alone
    is_versioned: bool = True  # if not, a change that keeps the size leaves the stamp as it is
    has_ranges: bool = True  # it can be read from the middle without reading up to there
    beside: "Beside | None" = None  # set on an archive: the files that its members may repeat

    @property
    def name(self) -> str:
        """Its path without credentials, as errors and the cache give it."""
        return redact(self.path) if "://" in self.path else self.path

    @property
    def address(self) -> Address:
        return Address.parse(self.path)

    @property
    def display_name(self) -> str:
        """The shorter name that notes use."""
        return self.name if self.reached_by == "name" else self.relative

    @property
    def base_name(self) -> str:
        return self.relative.rpartition("/")[2] or self.address.name

    @property
    def extensions(self) -> list[str]:
        return _kind(self).extensions

    @property
    def compression(self) -> str | None:
        return _kind(self).compression

    @property
    def format(self) -> str | None:
        return _kind(self).format

    @property
    def hints_at_rows(self) -> bool:
        """Whether an extension before the last is that of rows, as in `a.jsonl.1`."""
        return any(extension in ROW_EXTENSIONS for extension in self.extensions)


@dataclass(frozen=True, eq=False)
class Beside:
    """The other files of a build, which an archive's members are checked against when it is read."""

    by_name: Mapping[str, list[InputFile]]  # by `unpacked` base name
    held_out: Mapping[InputFile, str]  # each with the split that it is given for


@dataclass(frozen=True)
class FilePart:
    """Part `index` of a file that is cut into `count` about equal ones."""

    file: InputFile
    format: str
    index: int = 0
    count: int = 1

    @property
    def size(self) -> int:
        return self.file.size // self.count


def unpacked(name: str) -> str:
    """A name or path as it would be after decompression.

    >>> unpacked("d/a.jsonl.gz"), unpacked("a.tgz"), unpacked("a.txt")
    ('d/a.jsonl', 'a.tar', 'a.txt')
    """
    stem, dot, last = name.rpartition(".")
    if dot and last.lower() in _SHORTHANDS:
        return f"{stem}.tar"
    return stem if dot and last.lower() in COMPRESSIONS else name


def natural_order(name: str) -> str:
    """A key for sorting that puts `shard_2` before `shard_10`."""
    return re.sub(r"[0-9]+", lambda run: run[0].zfill(30), name)


def partition_values(path: str) -> dict[str, str | None]:
    """The fields that Hive keeps in the names of folders.

    >>> partition_values("crawl/lang=pt%2FBR/year=__HIVE_DEFAULT_PARTITION__/0.parquet")
    {'lang': 'pt/BR', 'year': None}
    """
    pairs = (folder.split("=", 1) for folder in Address.parse(path).parts[:-1] if "=" in folder)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


class _Kind(NamedTuple):
    """What a name says of its file. For `a.jsonl.gz` that is ["jsonl", "gz"], "gzip" and "jsonl"."""

    extensions: list[str]
    compression: str | None
    format: str | None


def _kind(file: InputFile) -> _Kind:
    name = file.relative.rpartition("/")[2] or file.base_name
    return _kind_by_ending(name.partition(".")[2] if name.rfind(".") > 0 else None)


@lru_cache(256)  # the files of a corpus share a few endings, and each is asked about many times
def _kind_by_ending(ending: str | None) -> _Kind:
    if ending is None:
        return _Kind([], None, None)
    *inner, last = ending.lower().split(".")
    extensions = [*inner, *_SHORTHANDS.get(last, last).split(".")]
    compression = COMPRESSIONS.get(extensions[-1])
    inside = _FORMATS.get(extensions[-2]) if len(extensions) > 1 else None
    is_wrapped = compression or (last in _PAGE_CODECS and inside in COLUMNAR)
    return _Kind(extensions, compression, inside if is_wrapped else _FORMATS.get(last))
