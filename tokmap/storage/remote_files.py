"""Looking up, listing and opening remote files. All of it is retried, and raises `NotFound` or `RemoteError`.

A chained URL, such as `zip://a.jsonl::s3://bucket/corpus.zip`, names a member of an archive. The archive is read
through this module like any other file, and its stamp is that of each member.
"""

import io
import os
import threading
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, BinaryIO

import fsspec
from fsspec.utils import infer_compression

from tokmap.arguments import is_url, redact, without_caching
from tokmap.remote import files
from tokmap.remote.clients import RemoteFile
from tokmap.remote.retry import remote_errors
from tokmap.remote.stream import RemoteReader

__all__ = ["RemoteFile", "list_remote", "open_remote", "stat_remote"]

_BUFFER = 1 << 18


def stat_remote(url: str) -> RemoteFile:
    with remote_errors(url):
        return member.stat() if (member := _Member.at(url)) else files.stat_remote(url)


def list_remote(url: str, *, recursive: bool = False) -> list[RemoteFile]:
    if not (member := _Member.at(url)):
        return files.list_remote(url, recursive=recursive)
    with remote_errors(url):
        found = member.children()
    if recursive:
        nested = (list_remote(each.url, recursive=True) if each.is_folder else [each] for each in found)
        found = [file for some in nested for file in some]
    return sorted(found)


def open_remote(url: str, stamp: str | None = None) -> AbstractContextManager[BinaryIO]:
    with remote_errors(url):
        return member.open(stamp) if (member := _Member.at(url)) else files.open_remote(url, stamp)


class _Member:
    """A file or folder in a zip or tar archive."""

    def __init__(self, kind: str, name: str, archive: str) -> None:
        self._kind, self._name = kind, name.strip("/")
        self._archive = archive if is_url(archive) else "file://" + os.path.abspath(os.path.expanduser(archive))

    @classmethod
    def at(cls, url: str) -> "_Member | None":
        outer, chained, archive = without_caching(url).partition("::")
        kind, _, name = outer.partition("://")
        return cls(kind, name, archive) if chained and kind in ("zip", "tar") else None

    def stat(self) -> RemoteFile:
        archive = stat_remote(self._archive)
        top = {"name": "", "type": "directory"}
        return self._described(archive, self._members(archive.stamp).info(self._name) if self._name else top)

    def children(self) -> list[RemoteFile]:
        archive = stat_remote(self._archive)
        return [self._described(archive, info) for info in self._members(archive.stamp).ls(self._name, detail=True)]

    def open(self, stamp: str | None) -> BinaryIO:
        stream: BinaryIO = self._members(stamp or stat_remote(self._archive).stamp).open(self._name, "rb")
        return stream

    def _members(self, stamp: str) -> Any:
        return _opened_archive(self._kind, self._archive, stamp, os.getpid(), threading.get_ident())

    def _described(self, archive: RemoteFile, info: dict[str, Any]) -> RemoteFile:
        url = f"{self._kind}://{info['name'].rstrip('/')}::{self._archive}"
        return archive._replace(url=url, size=info.get("size"), has_ranges=False, is_folder=info["type"] == "directory")


@lru_cache(maxsize=4)
def _opened_archive(kind: str, url: str, stamp: str, *owner: int) -> Any:
    """Kept open, or each member would read the archive's index again. Only the `owner` thread moves its position."""
    member = _Member.at(url)
    stream = member.open(stamp) if member else io.BufferedReader(RemoteReader(url, stamp), _BUFFER)
    name = redact(url).partition("::")[0].replace(".tgz", ".gz")
    options = {"compression": infer_compression(name)} if kind == "tar" else {}
    return fsspec.filesystem(kind, fo=stream, skip_instance_cache=True, **options)
