"""The files that a path reaches. Folders and globs mean the same on disk, on any store, and in an archive."""

import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import has_magic
from typing import NamedTuple
from urllib.parse import unquote

from tokmap.errors import os_errors
from tokmap.inputs.archives import member_name
from tokmap.inputs.file import InputFile, Route
from tokmap.inputs.opening import chained_archive, file_at, is_member, remote_file
from tokmap.remote.address import Address
from tokmap.remote.retry import NotFound

Parts = tuple[str, ...]

_FEW_FOLDERS = 8  # in object storage, more are quicker to list together with all that lies beside them


class Walk(NamedTuple):
    """All that a path reaches, before any rule has left something out."""

    files: list[InputFile]  # sorted by `relative`, code point by code point
    folders: set[str]  # all that were passed on the way, whether they match or not, named as in `relative`
    damage: list[str]  # to the archives that were walked through


def walk(path: str) -> Walk:
    """What a file's name, a folder or a glob reaches. A name that exists is never taken for a glob."""
    address = Address.parse(os.path.expanduser(path))
    if not address.is_url and ("\0" in address.path or len(address.path) > 4096):
        return Walk([], set(), [])
    if address.container and has_magic(Address.parse(address.container).path):
        archives = [archive for archive in walk(address.container).files if not archive.is_hidden]
        if [archive.path for archive in archives] != [address.container]:
            return _walk_archives(address, archives)
    files, folders = _reach(address)
    try:
        return Walk(files, folders, chained_archive(address).index.damage if is_member(address) else [])
    except NotFound:
        return Walk(files, folders, [])


def folders_of(names: Iterator[str]) -> set[str]:
    """The folders at every depth that hold files of these relative names."""
    folders = deepest = {name.rpartition("/")[0] for name in names}
    while deepest := {name.rpartition("/")[0] for name in deepest} - folders:
        folders = folders | deepest
    return folders - {""}


def _walk_archives(address: Address, archives: list[InputFile]) -> Walk:
    """The same members of each archive that a glob matches, as in `zip://*.txt::books/*.zip`."""
    joined = Walk([], set(), [])
    for archive in archives:
        one = walk(f"{address.path}::{archive.path}")
        joined.files.extend(file._replace(relative=f"{archive.relative}/{file.relative}") for file in one.files)
        joined.folders.update(f"{archive.relative}/{folder}" for folder in one.folders)
        joined.damage.extend(one.damage)
    return joined


def _reach(address: Address) -> tuple[list[InputFile], set[str]]:
    """The files that an address reaches, and the folders that were passed on the way."""
    cwd = "" if address.is_url else os.getcwd()
    named = _look_up(address)
    if named and not named.is_folder:
        return [_described(named, address.name, "name", False, cwd)], set()
    top, pattern = (named, ()) if named else _glob_start(address)
    if top is None:
        return [], set()
    found = [(parts, file, _route(pattern, parts)) for parts, file in _walk(top, (), pattern, ())]
    # With ** a glob reaches the files in a folder by itself, unless folders are all that it matches.
    routes = ["glob"] if "**" in pattern and any(route == "glob" for *_, route in found) else ["glob", "folder"]
    files = [
        _described(file, "/".join(parts), route, _is_hidden(pattern, parts), cwd)
        for parts, file, route in found
        if route and route in routes
    ]
    folders = folders_of("/".join(parts) + "/" * file.is_folder for parts, file, _ in found)
    return sorted(files, key=lambda file: file.relative), folders


def _glob_start(address: Address) -> tuple[InputFile | None, Parts]:
    """The deepest folder that is named as it stands, brackets and all, and the pattern that follows it."""
    parts = address.path.split("/")

    def folder(count: int) -> Address:
        return address._replace(path="".join(f"{part}/" for part in parts[:count]))

    for at, part in enumerate(parts):
        if has_magic(part) and not (at + 1 < len(parts) and _look_up(folder(at + 1))):
            pattern = [unquote(part) if address.is_web else part for part in parts[at:] if part not in ("", ".")]
            top = _look_up(folder(at)) if at else InputFile("", 0, "", identity=os.getcwd(), is_folder=True)
            return (top if top and top.is_folder else None), (*pattern, *([""] if not parts[-1] else []))
    return None, ()


def _positions(pattern: Parts, parts: Parts) -> set[int]:
    """How many pieces of the pattern the parts of a name can have matched. With `**` there are several answers.

    >>> _positions(("d", "**", "*.txt"), ("d", "en")), _positions(("d", "**", "*.txt"), ("d", "en", "a.txt"))
    ({1, 2}, {1, 2, 3})
    """

    def past_stars(positions: set[int]) -> set[int]:
        for at, piece in enumerate(pattern):
            if piece == "**" and at in positions:
                positions.add(at + 1)
        return positions

    positions = past_stars({0})
    for part in parts:
        pieces = [(at, pattern[at]) for at in positions if at < len(pattern)]
        positions = past_stars(
            {at + (piece != "**") for at, piece in pieces if part == piece or fnmatchcase(part, piece)}
        )
    return positions


def _route(pattern: Parts, parts: Parts) -> Route | None:
    """Whether the pattern matches a file, or a folder above it. One that ends in a slash matches only folders."""
    if not pattern:
        return "folder"
    if len(pattern) in _positions(pattern, parts):
        return "glob"
    pattern = tuple(filter(None, pattern))
    return "folder" if any(len(pattern) in _positions(pattern, parts[:at]) for at in range(len(parts))) else None


def _is_hidden(pattern: Parts, parts: Parts) -> bool:
    """As in a shell, a pattern reaches a hidden name only by spelling its dot."""
    return any(
        part.startswith(".") and not any(piece.startswith(".") and fnmatchcase(part, piece) for piece in pattern)
        for part in parts
    )


def _walk(folder: InputFile, parts: Parts, pattern: Parts, above: Parts) -> Iterator[tuple[Parts, InputFile]]:
    """The files in a folder and in those below it that the pattern may lead into, and the folders not entered."""
    address = folder.address
    if is_member(address):
        yield from _all_members(address, folder.stamp)
        return
    inside = [((*parts, name), file) for name, file in _children(folder, address)]
    folders = {name: file for name, file in inside if file.is_folder}
    folders = {name: file for name, file in folders.items() if _positions(pattern, name) or _route(pattern, name)}
    if address.is_s3 and len(folders) > _FEW_FOLDERS:
        yield from _all_objects(folder, parts)
        return
    yield from ((name, file) for name, file in inside if not (file.is_folder and name in folders))
    above = (*above, folder.identity)
    for name, file in folders.items():
        if address.is_s3:
            yield from _all_objects(file, name)
        elif _is_hidden(pattern, name) or name[-1] == "lost+found":  # these can be huge, or closed to the user
            yield name, file
        elif address.is_url or file.identity not in above:  # a link may lead back up
            yield from _walk(file, name, pattern, above)


def _all_members(folder: Address, stamp: str) -> Iterator[tuple[Parts, InputFile]]:
    top = tuple(filter(None, member_name(folder.within).split("/")))
    for member in chained_archive(folder, stamp).index.members:
        if (parts := tuple(member.relative.split("/")))[: len(top)] == top:
            yield parts[len(top) :], member


def _all_objects(folder: InputFile, parts: Parts) -> Iterator[tuple[Parts, InputFile]]:
    """In object storage, one listing gives the files at every depth."""
    from tokmap.remote.files import list_remote

    depth = folder.path.rstrip("/").count("/") + 1
    for found in list_remote(folder.path, recursive=True):
        yield (*parts, *found.url.split("/")[depth:]), remote_file(found)


def _look_up(address: Address) -> InputFile | None:
    path = str(address)
    if not address.is_url:
        is_there = os.path.exists(path)
        return InputFile(path, 0, "", "", os.path.realpath(path), is_folder=os.path.isdir(path)) if is_there else None
    try:
        return file_at(path)
    except NotFound:
        return None


def _children(folder: InputFile, address: Address) -> list[tuple[str, InputFile]]:
    """What a folder holds, by name. Local files get their size and stamp later, since a glob may pass over them."""
    if address.is_url:
        from tokmap.remote.files import list_remote

        return [(Address.parse(found.url).name, remote_file(found)) for found in list_remote(folder.path)]

    def child(found: os.DirEntry[str]) -> tuple[str, InputFile]:
        path = os.path.join(folder.path, found.name)
        real = os.path.realpath(path) if found.is_symlink() else os.path.join(folder.identity, found.name)
        return found.name, InputFile(path, 0, "", "", real, is_folder=found.is_dir())

    with os_errors(folder.path), os.scandir(folder.path or ".") as listed:
        return [*map(child, listed)]


def _described(file: InputFile, relative: str, route: Route, is_hidden: bool, cwd: str) -> InputFile:
    """A file that the path does reach, with how it was reached and, if it is local, its size and stamp."""
    status = None
    if cwd and not file.is_folder:
        with os_errors(file.path):
            try:
                status = os.stat(file.path)
            except FileNotFoundError:  # a broken link is an error only for whoever opens it
                status = None
    if status is None:
        return file._replace(relative=relative, reached_by=route, is_hidden=is_hidden, cwd=cwd)
    if not stat.S_ISREG(status.st_mode):
        stamp = os.urandom(16).hex()
        return InputFile(file.path, 0, stamp, relative, file.identity, route, cwd, is_hidden=is_hidden, is_pipe=True)
    # A copy can keep the time of modification, but nothing can set the time of change.
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    identity = f"{status.st_dev}:{status.st_ino}" if status.st_nlink > 1 and status.st_ino else file.identity
    return InputFile(file.path, status.st_size, stamp, relative, identity, route, cwd, is_hidden=is_hidden)
