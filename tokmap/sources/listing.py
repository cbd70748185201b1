"""Which files a path stands for, and stamps that tell when they change."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

from xxhash import xxh3_128

from tokmap.arguments import is_url, redact
from tokmap.errors import TokMapError, os_errors
from tokmap.sources.files import File
from tokmap.storage.base import is_own

_NOT_DATA = re.compile(r"(readme|license)(\.\w+)?|(dataset_info|dataset_infos|state)\.json")
_HASHED = 1 << 28  # the files of a source are known by content up to this many bytes in all


class Found(NamedTuple):
    files: list[File]
    missing: list[str]  # the paths that gave no file
    left_out: list[File]  # in folders, but not of a known kind


def find_files(paths: list[str], any_kind: bool) -> Found:
    """The files of each path in turn. Those of a glob or folder are sorted by name, code point by code point."""
    found = Found([], [], [])
    for path in paths:
        before = len(found.files)
        for file, in_folder in sorted(set((_remote if is_url(path) else _local)(path))):
            name = os.path.basename(file.path)
            if is_own(name):  # the cache may lie among its inputs
                continue
            if in_folder and name == "dataset_dict.json":
                raise TokMapError(f"{path}: holds a dataset's splits, which would be mixed. Give one of its folders.")
            wanted = not in_folder or ((any_kind or file.format) and not _NOT_DATA.fullmatch(name.lower()))
            (found.files if wanted else found.left_out).append(file)
        if len(found.files) == before:
            found.missing.append(redact(path))
    if sum(file.size for file in found.files) <= _HASHED:
        found.files[:] = [file if is_url(file.path) or file.is_pipe else _hashed(file) for file in found.files]
    return found


def _local(path: str) -> Iterator[tuple[File, bool]]:
    path = os.path.expanduser(path)
    if "\0" in path or len(path) > 4096:
        return
    for match in [path] if os.path.exists(path) else glob.glob(path, recursive=True):
        if os.path.isdir(match):
            if match == path or "**" not in path:  # otherwise the glob lists its files too
                inside = glob.glob(os.path.join(glob.escape(match), "**"), recursive=True)
                yield from ((_stat(name), True) for name in inside if not os.path.isdir(name))
        else:
            yield _stat(match), False


def _stat(path: str) -> File:
    with os_errors(path):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return File(path, 0, os.urandom(8).hex(), os.getcwd(), is_pipe=True)
    # A copy can keep the time of modification, but nothing can set the time of change.
    return File(path, status.st_size, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}", os.getcwd())


def _hashed(file: File) -> File:
    digest = xxh3_128()
    with os_errors(file.path), open(file.path, "rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return file._replace(stamp=digest.hexdigest())


def _remote(url: str) -> list[tuple[File, bool]]:
    from tokmap.storage.remote import connected

    def described(name: str, info: dict[str, Any]) -> File:
        marks = [info.get(key) for key in ("size", "ETag", "md5Hash", "blob_id", "mtime", "Last-Modified")]
        return File(name, info.get("size") or 0, ":".join(str(mark) for mark in marks if mark is not None))

    with connected(url) as (fs, path):
        is_web = url.startswith(("http://", "https://"))
        is_glob = not is_web and glob.has_magic(path)
        if not is_glob and (is_web or not fs.isdir(path)):
            return [(described(url, fs.info(path)), False)] if fs.exists(path) else []
        listing = fs.glob(path, detail=True) if is_glob else fs.find(path, detail=True)
        return [
            (described(fs.unstrip_protocol(name), info), not is_glob)
            for name, info in listing.items()
            if info["type"] == "file" and not os.path.basename(name).startswith(".")
        ]
