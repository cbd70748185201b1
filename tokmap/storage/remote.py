"""A cache on a web server or in object storage, read from checked copies on local disk or by ranges."""

import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from tokmap.errors import TokMapError, warn
from tokmap.format.manifest import ColumnsFile, FileEntry
from tokmap.remote.address import Address
from tokmap.remote.clients import client_of
from tokmap.remote.files import list_remote, open_remote
from tokmap.remote.retry import NotFound, RemoteError, remote_errors, retried, status_of
from tokmap.remote.stream import Changed
from tokmap.storage.base import MANIFEST, Range, Store, require_room
from tokmap.storage.local_copies import LocalCopies

if TYPE_CHECKING:
    from tokmap.storage.ranges import RemoteRanges


@contextmanager
def connected(url: str) -> Iterator[tuple[Any, str]]:
    """The file system behind `url` and the path within it. Whatever goes wrong is reported about `url`."""
    with remote_errors(url):
        client = client_of(url)
        yield client.fs, client.path


class ObjectStore(Store):
    """The `Store` for a URL. Any fsspec URL can be read, and s3:// can also be written."""

    def __init__(self, url: str) -> None:
        self._address = Address.parse(url)
        url = str(self._address)
        super().__init__(self._address.shown.rstrip("/"), url if "?" in url else url.rstrip("/"))
        self._copies = LocalCopies(self.place)
        self._etag: str | None = None
        self._ranges: RemoteRanges | None = None
        self._warned: set[str] = set()
        self._is_writer = False

    def _url(self, name: str) -> str:
        return str(self._address.child(name))

    def staging(self) -> Path:
        return self._copies.folder()

    def sizes(self) -> dict[str, int]:
        if not self._address.is_web:  # a web server need not list its folders
            with suppress(NotFound):
                return {Address.parse(file.url).name: file.size or 0 for file in list_remote(self.location)}
        return {}

    def read(self, name: str) -> bytes | None:
        def attempt() -> bytes | None:
            # Each mirror may have its own ETag. The manifest has a checksum, and holds those of the other files.
            with suppress(NotFound), open_remote(self._url(name), on_other_version=lambda: None) as file:
                return file.read()
            return None

        # A commit may replace the manifest between two requests, and that must not stop a rank that is starting.
        return retried(attempt, transient=lambda error: isinstance(error, Changed))()

    @contextmanager
    def open(self, entry: FileEntry) -> Iterator[tuple[BinaryIO, int]]:
        with self._opened(entry) as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            yield file, size

    def read_ranges(self, ranges: Sequence[Range]) -> Future[list[bytes]]:
        from tokmap.remote.ranges import run_all
        from tokmap.storage.ranges import RemoteRanges

        self._ranges = self._ranges or RemoteRanges(self._address, self._notice_other_version)
        return run_all(self._ranges.read, ranges)

    def _notice_other_version(self, name: str) -> None:
        self._warn_once(
            "version",
            f"{self.place}/{name}: comes under more than one ETag, as it does from mirrors or after another upload. "
            "Such bytes are used only once they match the cache's checksums, which makes ranges slower.",
        )

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)

    def attachment(self, entry: FileEntry) -> bytes:
        """A side file's bytes. Column files are kept with the local copies, since every start may need them."""
        if not isinstance(entry, ColumnsFile) or self._is_writer:
            return super().attachment(entry)
        try:
            return self._copies.read(entry, self._download)
        except RemoteError:
            raise
        except TokMapError as fault:
            data = super().attachment(entry)  # if this works, the fault lay with the local folder
            self._warn_once("columns", f"{self.place}: its columns are fetched again at every start. {fault}")
            return data

    def local(self, entry: FileEntry) -> Path:
        return self._copies.get(entry, self._download)

    def _download(self, entry: FileEntry, target: Path) -> None:
        with self._opened(entry) as file, target.open("wb") as copy:
            shutil.copyfileobj(file, copy, 1 << 22)

    @contextmanager
    def _opened(self, entry: FileEntry) -> Iterator[BinaryIO]:
        try:
            with open_remote(self._url(entry.name), None, lambda: self._notice_other_version(entry.name)) as file:
                yield file
        except NotFound:
            raise self.missing(entry) from None

    def check_room(self, entries: Iterable[FileEntry]) -> None:
        self._copies.check_room(entries)

    def is_ranged(self, entry: FileEntry) -> bool:
        if self.read_mode == "map" or self._copies.has(entry):
            return False
        require_room([(self, entry)])
        return self.read_mode == "ranges"

    def put(self, staged: Path, name: str) -> None:
        with connected(self._url(name)) as (fs, path):
            self.added.add(name)
            retried(fs.put_file)(str(staged), path)
        staged.unlink()

    def remove(self, name: str) -> None:
        with connected(self._url(name)) as (fs, path), suppress(FileNotFoundError):
            retried(fs.rm_file)(path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        if not self._address.is_s3:
            raise TokMapError(
                f"{self.place}: only folders and s3:// can be written to, because a commit needs a lock or a "
                "conditional write. Write to a folder and upload it."
            )
        with connected(self._url(MANIFEST)) as (fs, path), suppress(FileNotFoundError):
            self._etag = retried(fs.info, first_contact=True)(path)["ETag"]
        self._is_writer = True
        yield

    def commit(self, manifest: bytes) -> None:
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        with connected(self._url(MANIFEST)) as (fs, path):
            bucket, key, _ = fs.split_path(path)
            try:
                retried(fs.call_s3)("put_object", Bucket=bucket, Key=key, Body=manifest, **condition)
            except OSError as error:
                if status_of(error) not in (409, 412):
                    raise
                # A retry of a request that did get through is refused too.
                if self.read(MANIFEST) != manifest:
                    raise TokMapError(
                        f"{self.place}: another writer committed first, and its cache stands. "
                        "Run this again if you still need it."
                    ) from error
