"""Stamps, by which a rerun tells whether a file has changed: a hash of its content, or what its store says of it."""

import re

from tokmap.arguments import is_url
from tokmap.errors import os_errors
from tokmap.inputs.comparisons import digest_of
from tokmap.inputs.file import InputFile
from tokmap.inputs.opening import open_stored

_HASHED = 1 << 28  # the files of a source are known by content up to this many bytes in all


def stamped(files: list[InputFile]) -> list[InputFile]:
    """The files of one source, with the stamps that a build records. Those of a small source are `hashed`."""
    return [*map(hashed, files)] if sum(file.size for file in files) <= _HASHED else files


def hashed(file: InputFile) -> InputFile:
    """A local file with the hash of its content for a stamp, which a copy or `touch` leaves as it is."""
    if is_url(file.path) or file.is_pipe:
        return file
    return file._replace(stamp=stored_hash(file))


def stored_hash(file: InputFile, limit: int | None = None) -> str:
    """The hash of a file's bytes as they are stored, or of its first `limit`."""
    with os_errors(file.name), open_stored(file) as stream:
        return digest_of(stream, limit)[1].hex()


def may_be_hashed(size: int) -> bool:
    """Whether a build can have recorded a file of this size by its hash."""
    return size <= _HASHED


def is_hash(stamp: str) -> bool:
    """Whether a stamp is one that `hashed` gives."""
    return bool(re.fullmatch("[0-9a-f]{32}", stamp))


def is_blind(stamp: str) -> bool:
    """Whether a stamp cannot show a change: it is no more than a size, or an address that names no commit."""
    return bool(re.fullmatch(r"\d{0,19}", stamp)) or (is_url(stamp) and not re.search(r"[@/][0-9a-f]{40}/", stamp))
