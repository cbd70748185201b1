"""Opening an `InputFile`: on disk, at a URL, or in the archive that a chained URL names.

A chained URL such as `zip://a.jsonl::s3://bucket/corpus.zip` names a member. Its stamp is that of the archive.
"""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from tokmap.arguments import is_url
from tokmap.errors import TokMapError, os_errors
from tokmap.inputs.archives import Archive, member_name, open_archive
from tokmap.inputs.content import Content
from tokmap.inputs.file import ARCHIVES, InputFile
from tokmap.inputs.sniff import check_stored
from tokmap.remote.address import Address
from tokmap.remote.retry import NotFound, RemoteError

if TYPE_CHECKING:
    from tokmap.remote.clients import RemoteFile

Opener = Callable[[InputFile], AbstractContextManager[BinaryIO]]

_BUFFER = 1 << 18


def open_stored(file: InputFile) -> AbstractContextManager[BinaryIO]:
    """The file's bytes as they are stored. A file that changes before it is closed is an error."""
    if not is_url(file.path):
        return _open_local(file)
    if is_member(file.address):
        return chained_archive(file.address, file.stamp).open(file)
    from tokmap.remote.files import open_remote

    return open_remote(file.path, file.stamp)


@contextmanager
def open_content(file: InputFile, open: Opener = open_stored) -> Iterator[Content]:
    """What a file holds once it is decompressed."""
    with open(file) as stored:
        yield Content(file, stored).decompress()


@contextmanager
def _open_local(file: InputFile) -> Iterator[BinaryIO]:
    with os_errors(file.name):
        stream = open(os.path.join(file.cwd, file.path), "rb")  # noqa: SIM115
    with stream:
        written = os.fstat(stream.fileno()).st_mtime_ns

        def check() -> None:
            now = os.fstat(stream.fileno())
            if not file.is_pipe and (now.st_size, now.st_mtime_ns) != (file.size, written):
                raise _changed(file)

        check()
        try:
            yield stream
        finally:  # also after an error, of which the change is the likely cause
            check()


def _changed(file: InputFile) -> TokMapError:
    return TokMapError(f"{file.name}: has changed since the build began. Run it again once that has stopped.")


def is_member(address: Address) -> bool:
    """Whether it names a file or folder in an archive."""
    return address.scheme in ARCHIVES and address.container is not None


def file_at(url: str) -> InputFile:
    """The file or folder at a URL. Raises `NotFound` if there is none."""
    if is_member(address := Address.parse(url)):
        return chained_archive(address).find(address.within)
    from tokmap.remote.files import stat_remote

    return remote_file(stat_remote(url))


def remote_file(found: "RemoteFile") -> InputFile:
    """What a store said of a file, as the record that all inputs have."""
    url, on_disk = found.url, Address.parse(found.url).on_disk
    return InputFile(
        url,
        found.size or 0,
        found.stamp,
        identity=os.path.realpath(on_disk) if on_disk else url.replace("s3a://", "s3://", 1),
        is_folder=found.is_folder,
        is_versioned=found.is_versioned,
        has_ranges=found.has_ranges,
    )


def chained_archive(member: Address, stamp: str | None = None) -> "ChainedArchive":
    """The archive that holds a member, in the version of `stamp` or else as it is now."""
    url = str(member.container)
    url = url if is_url(url) else "file://" + os.path.abspath(os.path.expanduser(url))
    return _kept_open(member.scheme, url, stamp or file_at(url).stamp, os.getpid(), threading.get_ident())


@lru_cache(maxsize=4)
def _kept_open(format: str, url: str, stamp: str, *owner: int) -> "ChainedArchive":
    """An archive that stays open, or each member would read its index again.

    An open stream has one position, so each `owner`, which is a process and a thread, gets its own.
    """
    if (file := file_at(url)).stamp != stamp:
        raise _changed(file)
    return ChainedArchive(format, file)


@contextmanager
def _forgotten_on_failure() -> Iterator[None]:
    """A stream that failed in the middle of a read has lost its place, so no later build may be given it."""
    try:
        yield
    except (Exception, KeyboardInterrupt):
        _kept_open.cache_clear()
        raise


class Index(NamedTuple):
    """The list of an archive's members, as far as it can be read."""

    members: list[InputFile]
    damage: list[str]  # the error that ended the list early, if one did


class ChainedArchive:
    """The archive at the end of a chained URL, with its members' paths as such URLs."""

    def __init__(self, format: str, file: InputFile) -> None:
        from tokmap.remote.stream import RemoteReader

        stored: Any
        if is_member(file.address):
            stored = chained_archive(file.address, file.stamp).archive.open(file)
        else:
            stored = io.BufferedReader(RemoteReader(file.path, file.stamp), _BUFFER)
        content = Content(file, stored)
        check_stored(content, format)
        self._format, self._url, self._on_disk = format, file.path, file.address.on_disk
        self._first_version = self._local_version()
        self.archive: Archive = open_archive(format, content.decompress(), self._path_of)

    def _path_of(self, name: str) -> str:
        return f"{self._format}://{name}::{self._url}"

    @cached_property
    def index(self) -> Index:
        members: list[InputFile] = []
        with _forgotten_on_failure():
            try:
                for member in self.archive.members():
                    members.append(member)
            except RemoteError:
                raise
            except TokMapError as error:
                return Index(members, [str(error)])
        return Index(members, [])

    @cached_property
    def _by_name(self) -> dict[str, InputFile]:
        return {member.relative: member for member in self.index.members}

    def find(self, name: str) -> InputFile:
        """A member, or a folder of members. Of two members with one name it is the later, as unpacking leaves it."""
        relative = member_name(name)
        if member := self._by_name.get(relative):
            return member
        if not relative or any(other.startswith(f"{relative}/") for other in self._by_name):
            return InputFile(self._path_of(name.strip("/")), 0, self.archive.file.stamp, is_folder=True)
        raise NotFound(f"{self.archive.file.name}: holds no {name}. Check the address.")

    @contextmanager
    def open(self, member: InputFile) -> Iterator[BinaryIO]:
        with _forgotten_on_failure(), self.archive.open(member) as stream:
            yield stream
        if self._local_version() != self._first_version:
            raise _changed(self.archive.file)

    def _local_version(self) -> object:
        """What shows a change to an archive on disk. A server names the version in each reply."""
        if (path := self._on_disk) is None:
            return None
        with os_errors(self._url):
            status = os.stat(os.path.expanduser(path))
        return status.st_size, status.st_mtime_ns
