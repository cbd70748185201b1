"""A cache in object storage, mapped from checked copies on local disk."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import fsspec

from tokmap.arguments import redact
from tokmap.errors import TokMapError, require
from tokmap.format.manifest import FileEntry
from tokmap.storage.base import MANIFEST, Store
from tokmap.storage.local_copies import LocalCopies

_S3 = ("s3://", "s3a://")


@contextmanager
def connected(url: str) -> Iterator[tuple[Any, str]]:
    """The file system behind `url` and the path within it. Whatever goes wrong is reported about `url`."""
    if url.startswith(_S3):
        require("s3fs", "s3")
    try:
        # Looked up on every use: fsspec keeps one per process, and one inherited through a fork is dead.
        yield fsspec.url_to_fs(url, **({"use_listings_cache": False} if url.startswith(_S3) else {}))
    except TokMapError:
        raise
    except Exception as error:  # each back end has exceptions of its own
        cause = redact(f"{type(error).__name__}: {error}")
        raise TokMapError(
            f"{redact(url)}: {cause}. Check the address, the credentials and the network, then run it again."
        ) from error


class ObjectStore(Store):
    def __init__(self, url: str) -> None:
        url = url.rstrip("/")
        super().__init__(redact(url), url)
        self._copies = LocalCopies(self.place)
        self._etag: str | None = None

    def staging(self) -> Path:
        return self._copies.folder()

    def sizes(self) -> dict[str, int]:
        with connected(self.location) as (fs, path), suppress(FileNotFoundError):
            listed = {file["name"].rstrip("/"): file["size"] for file in fs.ls(path, detail=True)}
            return {name.rpartition("/")[2]: size for name, size in listed.items() if name != path}
        return {}

    def read(self, name: str) -> bytes | None:
        with connected(f"{self.location}/{name}") as (fs, path), suppress(FileNotFoundError):
            return bytes(fs.cat_file(path))
        return None

    @contextmanager
    def open(self, entry: FileEntry) -> Iterator[tuple[BinaryIO, int]]:
        with connected(f"{self.location}/{entry.name}") as (fs, path):
            if not fs.exists(path):
                raise self.missing(entry)
            with fs.open(path, "rb") as file:
                yield file, fs.size(path)

    def local(self, entry: FileEntry) -> Path:
        return self._copies.get(entry, self._download)

    def _download(self, entry: FileEntry, target: Path) -> None:
        with connected(f"{self.location}/{entry.name}") as (fs, path):
            try:
                fs.get_file(path, str(target))
            except FileNotFoundError:
                raise self.missing(entry) from None

    def check_room(self, entries: Iterable[FileEntry]) -> None:
        self._copies.check_room(entries)

    def put(self, staged: Path, name: str) -> None:
        with connected(f"{self.location}/{name}") as (fs, path):
            self.added.add(name)
            fs.put_file(str(staged), path)
        staged.unlink()

    def remove(self, name: str) -> None:
        with connected(f"{self.location}/{name}") as (fs, path), suppress(FileNotFoundError):
            fs.rm_file(path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        if not self.location.startswith(_S3):
            raise TokMapError(
                f"{self.place}: only folders and s3:// can be written to, because a commit needs a lock or a "
                "conditional write. Write to a folder and upload it."
            )
        with connected(f"{self.location}/{MANIFEST}") as (fs, path), suppress(FileNotFoundError):
            self._etag = fs.info(path)["ETag"]
        yield

    def commit(self, manifest: bytes) -> None:
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        with connected(f"{self.location}/{MANIFEST}") as (fs, path):
            bucket, key, _ = fs.split_path(path)
            try:
                fs.call_s3("put_object", Bucket=bucket, Key=key, Body=manifest, **condition)
            except OSError as error:
                response = getattr(error.__cause__, "response", {})
                if response.get("ResponseMetadata", {}).get("HTTPStatusCode") not in (409, 412):
                    raise
                # A retry of a request that did get through is refused too.
                if self.read(MANIFEST) != manifest:
                    raise TokMapError(
                        f"{self.place}: another writer committed first, and its cache stands. "
                        "Run this again if you still need it."
                    ) from error
