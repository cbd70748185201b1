"""The one reader of zip and tar archives, whether they are given by name, lie in a folder, or end a chained URL.

It lists members and opens them, and never unpacks one to disk. Damage anywhere is an error. `select.py` decides which
members are read.
"""

import io
import stat
import tarfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from tokmap.arguments import is_url
from tokmap.errors import TokMapError
from tokmap.inputs.content import Content, seekable
from tokmap.inputs.file import InputFile

ZIP_MAGIC = b"PK\x03\x04"  # starts each member
RUN_MEMBERS = 50_000  # in one run of a tar archive
_RUN_BYTES = 1 << 24  # of members that are held in memory, where a tar archive can only be read forwards
_WINDOWS = 0  # as a zip names the system that made it
_FREE_REREAD, _MOST_PASSES = 1 << 32, 8  # how much of such an archive may be read again to compare its members


class OutOfReach(TokMapError):
    """A member cannot be looked into without being used up, or only at too great a cost."""


def open_archive(format: str, content: Content, path_of: Callable[[str], str] | None = None) -> "Archive":
    """Open the "zip" or "tar" archive in `content`, which is already decompressed.

    `path_of` makes a member's path from its name, by default as in `corpus.tar/a.txt`.
    """
    folder = content.file.name
    with _faults(content):
        kind = _Tar if format == "tar" else _Zip
        return kind(format, content, path_of or (lambda name: f"{folder}/{name.removeprefix('./')}"))


def member_name(name: str) -> str:
    """A name in an archive as a plain relative path: `a/b.txt` for `./a//b.txt`."""
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def check_zip_index(entries: list[zipfile.ZipInfo], head: bytes) -> None:
    """Raise `BadZipFile` if the index of a zip that starts with `head` may hide members. It has no checksum."""
    for entry in entries:
        # A wrong length makes later entries a comment, and a wrong name makes a file a folder.
        if b"PK\x01\x02" in entry.comment or (entry.filename.endswith("/") and entry.file_size):
            raise zipfile.BadZipFile(f"its index is damaged at {entry.filename}")
    # Readers take the last index that they find. After a cut, that can belong to a member that is a zip too.
    if head.startswith(ZIP_MAGIC) and not any(entry.header_offset == 0 for entry in entries):
        raise zipfile.BadZipFile("its index does not list its first member, as when it is cut, or joined to another")


class Archive(ABC):
    """An open zip or tar archive, whose members are `InputFile`s."""

    def __init__(self, format: str, content: Content, path_of: Callable[[str], str]) -> None:
        self.file, self._format, self._content, self._path_of = content.file, format, content, path_of

    @abstractmethod
    def members(self) -> Iterator[InputFile]:
        """Its files, in its own order. Damage is raised when the listing gets to it."""

    def runs(self) -> Iterator[tuple[list[InputFile], bool]]:
        """Its files in lists that are quick to open in any order, each with whether it is the last."""
        yield [*self.members()], True

    @abstractmethod
    def open(self, member: InputFile) -> BinaryIO:
        """A member's bytes. Several may be open at once."""

    def peek(self, member: InputFile) -> BinaryIO:
        """Open a member that may have to be opened again. Raises `OutOfReach` if that cannot be promised."""
        return self.open(member)

    @abstractmethod
    def progress(self, member: InputFile, count: int) -> int:
        """The archive's stored bytes that `count` more bytes of a member stand for."""

    def _member(self, name: str, size: int, position: int, is_link: bool) -> InputFile:
        relative, archive = member_name(name), self.file
        return InputFile(
            self._path_of(name),
            size,
            archive.stamp,
            relative,
            identity=f"{self._format}://{position}::{archive.identity}",
            reached_by="folder",
            position=position,
            is_hidden=any(part.startswith(".") and part != ".." for part in relative.split("/")),
            is_link=is_link,
            is_versioned=archive.is_versioned,
            has_ranges=False,
        )


class _Zip(Archive):
    """A zip archive. A member's `position` is its number in the index."""

    def __init__(self, format: str, content: Content, path_of: Callable[[str], str]) -> None:
        super().__init__(format, content, path_of)
        self._zip = zipfile.ZipFile(seekable(content))
        self._infos = self._zip.infolist()
        check_zip_index(self._infos, content.head)

    def members(self) -> Iterator[InputFile]:
        for number, info in enumerate(self._infos):
            # Some tools on Windows write that system's own separator, against the format.
            name = info.filename.replace("\\", "/") if info.create_system == _WINDOWS else info.filename
            if not name.endswith("/"):
                yield self._member(name, info.file_size, number, stat.S_ISLNK(info.external_attr >> 16))

    def open(self, member: InputFile) -> BinaryIO:
        if member.is_link:
            raise TokMapError(f"{member.name}: is a link. Name the file that it leads to.")
        with _faults(self._content):
            stream: Any = self._zip.open(self._infos[member.position])
        return stream  # type: ignore[no-any-return]

    def progress(self, member: InputFile, count: int) -> int:
        return round(count * self._infos[member.position].compress_size / max(member.size, 1))


class _Tar(Archive):
    """A tar archive. A member's `position` is the offset of its header."""

    def __init__(self, format: str, content: Content, path_of: Callable[[str], str]) -> None:
        super().__init__(format, content, path_of)
        self._infos: dict[int, tarfile.TarInfo] = {}  # of the current run, as are the bytes that are held
        self._held: dict[int, bytes] = {}
        self._reached = self._reported = 0
        # With `ignore_zeros`, archives that were joined with `cat` are read to their end.
        self._tar: Any = tarfile.TarFile(fileobj=content, tarinfo=_checked_header(content), ignore_zeros=True)

    def members(self) -> Iterator[InputFile]:
        return (member for member, _ in self._headers())

    def runs(self) -> Iterator[tuple[list[InputFile], bool]]:
        """A tar archive has no index, so a run is as much of it as can be looked at before it is read.

        On disk, the headers are read ahead. A compressed or remote one is read only once, so a run is the members that
        fit in memory, and the first that does not.
        """
        must_hold = not self._content.can_jump or is_url(self.file.path)
        run, room = [], _RUN_BYTES
        for member, info in self._headers():
            run.append(member)
            self._infos[member.position] = info
            if must_hold and not member.is_link and (room := room - member.size) >= 0:
                with self.open(member) as stream, _faults(self._content):
                    self._held[member.position] = stream.read()
            if room < 0 or len(run) == RUN_MEMBERS:
                yield run, False
                run, room, self._infos, self._held = [], _RUN_BYTES, {}, {}
        yield run, True

    def open(self, member: InputFile) -> BinaryIO:
        if member.position in self._held:
            return io.BytesIO(self._held[member.position])
        with _faults(self._content):
            if member.is_link:
                stream = self._target_of(member)
            else:
                stream = self._tar.extractfile(self._infos.get(member.position) or self._header_at(member.position))
        return stream  # type: ignore[no-any-return]

    def peek(self, member: InputFile) -> BinaryIO:
        """Going back in a compressed archive means starting it again, so that is rationed to avoid quadratic time."""
        is_dear = self._content.rewound > _FREE_REREAD + _MOST_PASSES * self._tar.offset
        if member.position not in self._held and (is_dear or not self._content.seekable()):
            raise OutOfReach(f"{member.name}: cannot be read twice. Unpack its archive.")
        return self.open(member)

    def progress(self, member: InputFile, count: int) -> int:
        self._reached = max(self._reached, member.position) + count
        stored = self._reached * self._content.stored_position() // max(self._content.tell(), 1)
        advance = max(stored - self._reported, 0)
        self._reported += advance
        return advance

    def _headers(self) -> Iterator[tuple[InputFile, tarfile.TarInfo]]:
        with _faults(self._content):
            while (info := self._tar.next()) is not None:
                self._tar.members.clear()
                if not info.isdir():
                    yield self._member(info.name, info.size, info.offset, not info.isfile()), info

    def _header_at(self, position: int) -> tarfile.TarInfo:
        next_header = self._tar.offset
        self._content.seek(position)
        info = tarfile.TarInfo.fromtarfile(self._tar)
        self._tar.offset = next_header
        return info

    def _target_of(self, link: InputFile) -> Any:
        """The bytes of the member that a link leads to. This reads the archive again, so it is for named links."""
        info = self._header_at(link.position)
        self._content.seek(0)
        try:
            target = tarfile.TarFile(fileobj=self._content, ignore_zeros=True).extractfile(info.name)
        except (KeyError, RecursionError):
            target = None
        if target is None:
            raise TokMapError(f"{link.name}: is a link to no file in its archive. Name a file.")
        return target


def _checked_header(content: Content) -> type[tarfile.TarInfo]:
    """A class of headers for one archive. `tarfile`'s own takes a damaged or missing header for the archive's end."""
    is_closed = False  # by the block of zeros that ends an archive

    class Header(tarfile.TarInfo):
        """A tar member's header that tells the archive's proper end from a cut, which `tarfile` takes for one."""

        @classmethod
        def fromtarfile(cls, archive: Any) -> Any:
            nonlocal is_closed
            try:
                header = super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                is_closed |= kind == "EOFHeaderError"
                if kind == "EOFHeaderError" or (kind == "EmptyHeaderError" and is_closed):
                    raise
                cause = error if kind == "InvalidHeaderError" else EOFError("the archive has no end mark")
                raise content.damaged(cause) from None
            is_closed = False
            return header

    return Header


@contextmanager
def _faults(content: Content) -> Iterator[None]:
    """Turn what `tarfile` and `zipfile` raise into an error that names the archive."""
    try:
        yield
    except (RuntimeError, NotImplementedError) as error:
        raise TokMapError(f"{content.file.name}: cannot be opened here ({error}). Unpack it first.") from error
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, ValueError) as error:
        raise content.damaged(error) from error
