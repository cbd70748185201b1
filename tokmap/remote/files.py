"""Looking up, listing and opening remote files. All of it is retried, and raises `NotFound` or `RemoteError`."""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO

from tokmap.remote.address import Address
from tokmap.remote.clients import RemoteFile, client_of
from tokmap.remote.retry import remote_errors, retried
from tokmap.remote.stream import RemoteReader

_BUFFER = 1 << 18


def stat_remote(url: str) -> RemoteFile:
    """A file or a folder. On the web, a folder is an HTML page whose address ends in a slash."""
    with remote_errors(url):
        return retried(client_of(url).stat, first_contact=True)()


def list_remote(url: str, *, recursive: bool = False) -> list[RemoteFile]:
    """The files and folders in a folder, hidden ones too; with `recursive`, the files at any depth. Sorted by URL."""
    with remote_errors(url):
        if recursive and (files := retried(client_of(url).all_files, first_contact=True)()) is not None:
            return sorted(files)
        found = retried(client_of(url).children, first_contact=True)()
    if Address.parse(url).is_web:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda each: each if each.is_folder else stat_remote(each.url), found))
    if recursive:
        nested = (list_remote(each.url, recursive=True) if each.is_folder else [each] for each in found)
        found = [file for files in nested for file in files]
    return sorted(found)


@contextmanager
def open_remote(
    url: str, stamp: str | None = None, on_other_version: Callable[[], None] | None = None
) -> Iterator[BinaryIO]:
    """A buffered, seekable stream of one version of a file: that of `stamp`, if it is given. See `RemoteReader`."""
    reader = RemoteReader(url, stamp, on_other_version)
    with io.BufferedReader(reader, _BUFFER) as stream:
        try:
            yield stream
        except GeneratorExit:  # what was read so far may be used
            reader.check_unchanged()
            raise
        reader.check_unchanged()
