"""The files that a path reaches. Folders and globs mean the same on disk, in object storage and on the web."""

import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import has_magic
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import unquote

from tokmap.arguments import is_url, is_web, without_caching
from tokmap.errors import os_errors
from tokmap.remote.retry import NotFound

if TYPE_CHECKING:
    from tokmap.storage.remote_files import RemoteFile

Parts = tuple[str, ...]
Route = Literal["name", "glob", "folder"]

_FEW_FOLDERS = 8  # in object storage, more are quicker to list together with all that lies beside them


class Entry(NamedTuple):
    path: str  # opens it; a URL keeps its query and credentials
    name: str  # from the folder that was given, or in which a glob starts, with "/" in it
    size: int
    stamp: str  # changes whenever the content may have
    identity: str  # the same by whichever path or link the file is reached
    reached_by: Route = "name"
    is_hidden: bool = False  # it may then stand for a whole hidden folder
    is_pipe: bool = False
    is_versioned: bool = True  # if not, a change that keeps the size leaves the stamp as it is
    has_ranges: bool = True


class _Node(NamedTuple):
    """A file or folder. A local one has not been looked at yet, since a glob may pass over it."""

    path: str
    is_folder: bool
    remote: "RemoteFile | None" = None
    real: str = ""  # a local path without links


def reach(path: str) -> list[Entry]:
    """Sorted by name, code point by code point. A name that exists is never taken for a glob."""
    path = without_caching(path) if is_url(path) else os.path.expanduser(path)
    if not is_url(path) and ("\0" in path or len(path) > 4096):
        return []
    start, end = _apart(path)
    if end.startswith("::") and has_magic(_apart(end[2:])[0]):  # a glob of archives
        archives = [archive for archive in reach(end[2:]) if not archive.is_hidden]
        if [archive.path for archive in archives] != [end[2:]]:
            return [
                entry._replace(name=f"{archive.name}/{entry.name}")
                for archive in archives
                for entry in reach(f"{start}::{archive.path}")
            ]
    node = _look_up(path)
    if node and not node.is_folder:
        return [_entry(node, _name(node), "name")]
    folder, pattern = (node, ()) if node else _glob_start(start, end)
    if folder is None:
        return []
    found = [(parts, node, _route(pattern, parts)) for parts, node in _walk(folder, (), pattern, ())]
    # With ** a glob reaches the files in a folder by itself, unless folders are all that it matches.
    routes = ["glob"] if "**" in pattern and any(route == "glob" for *_, route in found) else ["glob", "folder"]
    entries = [
        _entry(node, "/".join(parts), route)._replace(is_hidden=_is_hidden(pattern, parts))
        for parts, node, route in found
        if route and route in routes
    ]
    return sorted(entries, key=lambda entry: entry.name)


def sibling(entry: Entry, name: str) -> str:
    """The path of another file in the same folder."""
    start, end = _apart(entry.path)
    return start[: start.rfind("/") + 1] + name + end


def peek(path: str, size: int, start: int = 0) -> bytes:
    """At most so many bytes of a file."""
    if is_url(path):
        from tokmap.storage.remote_files import open_remote

        with open_remote(path) as stream:
            stream.seek(start)
            return stream.read(size)
    with os_errors(path), open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def _apart(path: str) -> tuple[str, str]:
    """A path, and the query or the rest of a chain that follows it."""
    start, mark, rest = path.partition("?" if is_web(path) else "::") if is_url(path) else (path, "", "")
    return start, mark + rest


def _glob_start(start: str, end: str) -> tuple[_Node | None, Parts]:
    """The deepest folder that is named as it stands, brackets and all, and the pattern that follows it."""
    parts = start.split("/")
    for at, part in enumerate(parts):
        if has_magic(part) and not (at + 1 < len(parts) and _look_up("/".join(parts[: at + 1]) + "/" + end)):
            folder = "".join(f"{above}/" for above in parts[:at]) + end
            pattern = [unquote(part) if is_web(start) else part for part in parts[at:] if part not in ("", ".")]
            node = _look_up(folder) if folder else _Node("", True, real=os.getcwd())
            return (node if node and node.is_folder else None), (*pattern, *([""] if not parts[-1] else []))
    return None, ()


def _positions(pattern: Parts, parts: Parts) -> set[int]:
    """How much of the pattern these parts of a name can have matched."""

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


def _leads_on(pattern: Parts, folder: Parts) -> bool:
    return bool(_positions(pattern, folder) or _route(pattern, folder))


def _is_hidden(pattern: Parts, parts: Parts) -> bool:
    """As in a shell, a pattern reaches a hidden name only by spelling its dot."""
    return any(
        part.startswith(".") and not any(piece.startswith(".") and fnmatchcase(part, piece) for piece in pattern)
        for part in parts
    )


def _walk(folder: _Node, parts: Parts, pattern: Parts, above: Parts) -> Iterator[tuple[Parts, _Node]]:
    """The files in a folder, and in those below it that the pattern may lead into."""
    inside = [((*parts, _name(node)), node) for node in _children(folder)]
    folders = [(name, node) for name, node in inside if node.is_folder and _leads_on(pattern, name)]
    is_flat = folder.path.startswith(("s3://", "s3a://"))  # one listing gives the files at every depth
    if is_flat and len(folders) > _FEW_FOLDERS:
        yield from _all_files(folder, parts)
        return
    yield from ((name, node) for name, node in inside if not node.is_folder)
    above = (*above, folder.real)
    for name, node in folders:
        if is_flat:
            yield from _all_files(node, name)
        elif _is_hidden(pattern, name) or name[-1] == "lost+found":  # these can be huge, or closed to the user
            yield name, node
        elif node.remote or node.real not in above:  # a link may lead back up
            yield from _walk(node, name, pattern, above)


def _all_files(folder: _Node, parts: Parts) -> Iterator[tuple[Parts, _Node]]:
    from tokmap.storage.remote_files import list_remote

    depth = folder.path.rstrip("/").count("/") + 1
    for file in list_remote(folder.path, recursive=True):
        yield (*parts, *file.url.split("/")[depth:]), _Node(file.url, False, file)


def _look_up(path: str) -> _Node | None:
    if not is_url(path):
        return _Node(path, os.path.isdir(path), real=os.path.realpath(path)) if os.path.exists(path) else None
    from tokmap.storage.remote_files import stat_remote

    try:
        found = stat_remote(path)
    except NotFound:
        return None
    return _Node(found.url, found.is_folder, found)


def _children(folder: _Node) -> list[_Node]:
    if folder.remote:
        from tokmap.storage.remote_files import list_remote

        return [_Node(found.url, found.is_folder, found) for found in list_remote(folder.path)]

    def node(found: os.DirEntry[str]) -> _Node:
        path = os.path.join(folder.path, found.name)
        real = os.path.realpath(path) if found.is_symlink() else os.path.join(folder.real, found.name)
        return _Node(path, found.is_dir(), real=real)

    with os_errors(folder.path), os.scandir(folder.path or ".") as listed:
        return [*map(node, listed)]


def _name(node: _Node) -> str:
    name = os.path.basename(_apart(node.path)[0].rstrip("/"))
    return unquote(name) if is_web(node.path) else name


def _entry(node: _Node, name: str, route: Route) -> Entry:
    if remote := node.remote:
        is_local = node.path.startswith("file://")
        identity = os.path.realpath(node.path[7:]) if is_local else node.path.replace("s3a://", "s3://", 1)
        entry = Entry(node.path, name, remote.size or 0, remote.stamp, identity, route)
        return entry._replace(is_versioned=remote.is_versioned, has_ranges=remote.has_ranges)
    entry = Entry(node.path, name, 0, "", node.real, route)
    if node.is_folder:
        return entry
    with os_errors(node.path):
        try:
            status = os.stat(node.path)
        except FileNotFoundError:  # a broken link is an error only for whoever opens it
            return entry
    if not stat.S_ISREG(status.st_mode):
        return entry._replace(stamp=os.urandom(16).hex(), is_pipe=True)
    # A copy can keep the time of modification, but nothing can set the time of change.
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    identity = f"{status.st_dev}:{status.st_ino}" if status.st_nlink > 1 and status.st_ino else node.real
    return Entry(node.path, name, status.st_size, stamp, identity, route)
