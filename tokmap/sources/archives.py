"""The members of tar and zip archives, each read by its own extension and never unpacked to disk."""

import io
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from tokmap.errors import TokMapError
from tokmap.sources.batch import Batch
from tokmap.sources.files import Content, File
from tokmap.sources.source import ReadOptions
from tokmap.storage import naming

_MOST_HELD = 1 << 31  # bytes of a file that has to be held in memory, since it is read from its end
_REMEMBERED = 100_000  # names, for the notes
_LINK = "a link"


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]
    why_not: str | None  # if it is not data
    packing: float = 1  # the archive's bytes for each of its own


def read_archive(
    format: str, content: Content, options: ReadOptions, read: Callable[[File, BinaryIO], Iterator[Batch]]
) -> Iterator[Batch]:
    archive = content.file.name
    taken: list[str] = []
    left_out: list[tuple[str, str]] = []
    splits: set[str | None] = {None}
    for member in members(format, content):
        name = member.name.removeprefix("./")
        file = File(f"{archive}/{name}", member.size, "", has_ranges=False)
        is_known = options.format or file.format or file.extensions == ["xz"]  # OpenWebText's are tar archives
        if reason := member.why_not or (None if is_known else naming.UNKNOWN_KIND):
            left_out += [(name, reason)][: _REMEMBERED - len(left_out)]
            continue
        taken += [name][: _REMEMBERED - len(taken)]
        split = naming.split_of(name, name)
        # At once, since a budget may end the build inside it. Of many such members, the first few stand for all.
        if split and (split not in splits or len(taken) < 10) and (note := naming.split_note([name], options.split)):
            yield Batch(notes=[f"{archive}: {note}"])
        splits.add(split)
        with _faults(content):
            stream = member.open()
        with stream:
            for batch in read(file, stream):
                batch.progress = content.progress() if format == "tar" else round(batch.progress * member.packing)
                yield batch
    notes = naming.left_out_notes(left_out)
    if doubtful := list(naming.not_data(taken)):  # a tar archive has no index, so this is known only now
        notes.append(f"read, though they may not be data: {naming.some(doubtful)}. To leave them out, unpack it")
    yield Batch(notes=[f"{archive}: {note}" for note in notes])


def members(format: str, content: Content) -> Iterator[Member]:
    """In the archive's own order. Each can be opened until the next is asked for."""
    with _faults(content):
        yield from _tar_members(content) if format == "tar" else _zip_members(content)


def seekable(content: Content) -> BinaryIO:
    """For the formats that keep their index at the end. What cannot be read from there is held in memory."""
    file = content.file
    if file.has_ranges and not file.compression and content.stored.seekable():
        content.stored.seek(0)
        return content.stored
    held = io.BytesIO()
    while file.size <= _MOST_HELD and held.tell() <= _MOST_HELD and (data := content.read(1 << 24)):
        held.write(data)
    if max(file.size, held.tell()) > _MOST_HELD:
        raise TokMapError(
            f"{file.name}: can only be read from its start, so it would have to be held in memory, and it is above "
            f"the limit of {_MOST_HELD:,} bytes. Unpack or download it first."
        )
    held.seek(0)
    return held


def _zip_members(content: Content) -> Iterator[Member]:
    import zipfile

    with zipfile.ZipFile(seekable(content)) as archive:
        files = [info for info in archive.infolist() if not info.is_dir()]
        reasons = naming.not_data(info.filename for info in files)
        for info in files:
            reason = _LINK if stat.S_ISLNK(info.external_attr >> 16) else reasons.get(info.filename)
            packing = info.compress_size / max(info.file_size, 1)
            yield Member(info.filename, info.file_size, partial(archive.open, info), reason, packing)


def _tar_members(content: Content) -> Iterator[Member]:
    import tarfile

    is_closed = False  # by the block of zeros that ends an archive

    class Header(tarfile.TarInfo):
        """`tarfile` takes a damaged or missing header for the end of the archive."""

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

    stream: Any = content
    # With `ignore_zeros`, archives that were joined with `cat` are read to their end.
    with tarfile.TarFile(fileobj=stream, tarinfo=Header, ignore_zeros=True) as archive:
        while (info := archive.next()) is not None:
            if not info.isdir():
                reason = naming.why_not_data(info.name) or (None if info.isfile() else _LINK)
                yield Member(info.name, info.size, partial(archive.extractfile, info), reason)
            archive.members.clear()  # type: ignore[attr-defined]


@contextmanager
def _faults(content: Content) -> Iterator[None]:
    import tarfile
    import zipfile

    try:
        yield
    except (RuntimeError, NotImplementedError) as error:
        raise TokMapError(f"{content.file.name}: cannot be opened here ({error}). Unpack it first.") from error
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, ValueError) as error:
        raise content.damaged(error) from error
