"""Single requests to each kind of remote store, through fsspec's clients. Nothing here retries."""

import re
from collections.abc import Callable
from contextlib import suppress
from html import unescape
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin

import fsspec
from fsspec.asyn import sync

from tokmap.errors import require
from tokmap.remote.address import Address

_VERSION_KEYS = ("ETag", "md5Hash", "blob_id", "mtime", "Last-Modified")  # builds have stored stamps made of these
_LINK = re.compile(r"""<a\s[^>]*?href=["']([^"']+)""", re.IGNORECASE)


class RemoteFile(NamedTuple):
    """What a store says about a file or folder."""

    url: str  # with its query and credentials
    size: int | None  # a web server need not say
    stamp: str = ""  # the size, and whatever marks the version
    is_versioned: bool = False  # whether the stamp would change with the content, even at the same size
    has_ranges: bool = True  # if not, reading from the middle costs as much as reading from the start
    is_folder: bool = False


class Reply(NamedTuple):
    """The bytes of one version of a file from `start` on, which need not be where they were asked from."""

    file: RemoteFile
    start: int
    stop: int | None
    read: Callable[[int], bytes]  # at most so many
    close: Callable[[], object]


def client_of(url: str) -> "Client":
    """The client for a URL. Make one for each use, since a file system that is inherited through a fork is dead."""
    address = Address.parse(url)
    return (_WebClient if address.is_web else _S3Client if address.is_s3 else Client)(str(address))


def _described(url: str, info: dict[str, Any]) -> RemoteFile:
    if info.get("type") == "directory":
        return RemoteFile(url, 0, is_folder=True)
    marks = [info[key] for key in _VERSION_KEYS if info.get(key) is not None]
    if not marks and (mark := info.get("etag") or info.get("last_modified")):
        marks = [str(mark).strip('"')]  # Azure's ETag has quotes in some of its answers only
    size = info.get("size")
    return RemoteFile(url, size, ":".join(map(str, marks if size is None else [size, *marks])), any(marks))


class Client:
    """Looks up, lists and reads one address, through any fsspec file system."""

    replies_name_version = False  # if not, only a `stat` after a read shows that the file stayed the same

    def __init__(self, url: str, **options: Any) -> None:
        self.url, self.address = url, Address.parse(url)
        store = self.address
        while store.container:  # such as the zip file that holds a cache
            store = Address.parse(store.container)
        if store.is_web:
            from tokmap.remote.web import session_options

            session = {"client_kwargs": session_options(is_web=True)}
            options |= {store.scheme: session} if self.address.container else session
        self.fs, self.path = fsspec.url_to_fs(url, **options)

    def stat(self) -> RemoteFile:
        for path in (self.path, self.path.rpartition("/")[0]):  # adlfs would answer from its folder's listing
            self.fs.invalidate_cache(path)
        return _described(self.url, self.fs.info(self.path))

    def children(self) -> list[RemoteFile]:
        self.fs.invalidate_cache(self.path)
        return self._inside(self.fs.ls(self.path, detail=True))

    def all_files(self) -> list[RemoteFile] | None:
        """The files at any depth, or None if no single listing gives them. fsspec's walk skips folders that fail."""
        return None

    def fetch(self, start: int, stop: int | None) -> Reply:
        file = _described(self.url, self.fs.info(self.path))
        stream = self.fs.open(self.path, "rb")
        stream.seek(start)
        return Reply(file, start, file.size, stream.read, stream.close)

    def read_range(self, start: int, stop: int) -> tuple[bytes, int, int | None, str | None]:
        """Just these bytes, where they start, and the file's size and ETag if those are known.

        Here only a range at the start of the file has the size, since that takes a request of its own.
        """
        size = self.stat().size if start == 0 else None
        if getattr(self.fs.cat_file, "__func__", None) is not fsspec.AbstractFileSystem.cat_file:
            return self.fs.cat_file(self.path, start=start, end=stop), start, size, None
        with self.fs.open(self.path, "rb") as file:  # fsspec's own `cat_file` would fill a buffer of megabytes
            file.seek(start)
            data = file.cache.fetcher(start, stop) if hasattr(file, "cache") else file.read(stop - start)
        return data, start, size, None

    def _inside(self, listing: list[dict[str, Any]]) -> list[RemoteFile]:
        # Stores list a folder's own marker too, as an empty file whose name ends in a slash.
        return [
            _described(self.fs.unstrip_protocol(info["name"].rstrip("/")), info)
            for info in listing
            if info["name"].strip("/") != self.path.strip("/")
            and (info["type"] == "directory" or not info["name"].endswith("/"))
        ]


class _S3Client(Client):
    """The client for s3://. It calls `get_object` itself, so that each reply comes with its ETag."""

    replies_name_version = True

    def __init__(self, url: str) -> None:
        require("s3fs", "s3")
        super().__init__(url, use_listings_cache=False)

    def all_files(self) -> list[RemoteFile]:
        return self._inside(list(self.fs.find(self.path, detail=True).values()))

    def fetch(self, start: int, stop: int | None) -> Reply:
        bucket, key, version = self.fs.split_path(self.path)
        options = self.fs.req_kw | ({"VersionId": version} if version else {})
        if stop is not None:
            options["Range"] = f"bytes={start}-{stop - 1}"
        answer = self.fs.call_s3("get_object", Bucket=bucket, Key=key, **options)
        start, stop, size = extent_of(answer.get("ContentRange"), answer["ContentLength"])
        file = _described(self.url, {"size": size, "ETag": answer.get("ETag", "")})
        body = _Body(self.fs.loop, answer["Body"].read, answer["Body"].close)
        return Reply(file, start, stop, body.read, body.close)

    def read_range(self, start: int, stop: int) -> tuple[bytes, int, int | None, str | None]:
        reply = self.fetch(start, stop)
        try:
            return reply.read(stop - start + 1), reply.start, reply.file.size, reply.file.stamp.partition(":")[2]
        finally:
            reply.close()


class _WebClient(Client):
    """The client for http:// and https://.

    It uses the session and settings of fsspec's file system, but not its methods, which call every fault "not found".
    """

    replies_name_version = True

    def stat(self) -> RemoteFile:
        reply = self.fetch(0, 1)  # not HEAD, which a URL that is signed for GET refuses
        try:
            reply.read(1)  # so that the connection can be used again
        finally:
            reply.close()
        return reply.file

    def children(self) -> list[RemoteFile]:
        """The files and folders that an index page links to, without sizes."""
        folder = self.address.child("").path
        page = sync(self.fs.loop, sync(self.fs.loop, self._get, {}).text, errors="replace")
        names = set()
        for link in _LINK.findall(page):
            with suppress(ValueError):
                target = Address.parse(urldefrag(urljoin(folder, unescape(link))).url).path
                if target.startswith(folder) and re.fullmatch("[^/]+/?", name := target.removeprefix(folder)):
                    names.add(name)
        return [RemoteFile(str(self.address.child(name)), None, is_folder=name.endswith("/")) for name in sorted(names)]

    def fetch(self, start: int, stop: int | None) -> Reply:
        asked = {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
        response, first = sync(self.fs.loop, self._begin, asked)
        headers = response.headers
        is_decoded = headers.get("Content-Encoding", "") not in ("", "identity") and self._decodes
        # An empty file has no range, and one of the encoded bytes is of no use.
        if stop is not None and (response.status == 416 or (is_decoded and response.status == 206)):
            self.fs.loop.call_soon_threadsafe(response.close)
            return self.fetch(0, None)
        is_part = response.status == 206
        length = None if is_decoded else response.content_length
        start, stop, size = extent_of(headers.get("Content-Range") if is_part else None, length)
        file = _described(self.url, {"size": size} | {key: headers.get(key) for key in ("ETag", "Last-Modified")})
        is_index = response.content_type == "text/html" and response.url.path.endswith("/")
        file = file._replace(has_ranges=is_part, is_folder=is_index)
        body = _Body(self.fs.loop, response.content.read, response.close, first)
        return Reply(file, start, stop, body.read, body.close)

    @property
    def _decodes(self) -> bool:
        """Whether to undo a `Content-Encoding`. Some servers send a .gz file as a gzip encoding of what it holds."""
        return not self.address.path.endswith((".gz", ".tgz"))

    async def _begin(self, headers: dict[str, str]) -> tuple[Any, bytes]:
        """A response and its first bytes. They are taken at once, since aiohttp drops them if the connection ends."""
        response = await self._get(headers)
        return response, await response.content.readany()

    async def _get(self, headers: dict[str, str]) -> Any:
        from aiohttp import ClientTimeout

        from tokmap.remote.web import check_status, exact_url

        # aiohttp's default is five minutes for the whole body, however steadily it comes.
        timeout = self.fs.client_kwargs.get("timeout") or ClientTimeout(sock_connect=30, sock_read=60)
        options = {"timeout": timeout, "auto_decompress": self._decodes} | self.fs.kwargs
        options["headers"] = options.get("headers", {}) | {"Accept-Encoding": "identity"} | headers
        response = await (await self.fs.set_session()).get(exact_url(self.url), **options)
        if response.status != 416 or not headers:
            await check_status(response)
        return response


def extent_of(content_range: str | None, length: int | None) -> tuple[int, int | None, int | None]:
    """Where a reply starts and stops, and the size of the whole file."""
    if found := re.fullmatch(r"bytes[ =](\d+)-(\d+)/(\d+|\*)", content_range or ""):
        return int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3])
    return 0, length, length


class _Body:
    """A reply's body, which lives on fsspec's event loop. It comes in small pieces, which are joined over there."""

    def __init__(self, loop: Any, read: Any, close: Any, first: bytes = b"") -> None:
        self._loop, self._read, self._close, self._first = loop, read, close, first
        self._fault: Exception | None = None

    def read(self, count: int) -> bytes:
        data, self._first = self._first[:count], self._first[count:]
        return data or sync(self._loop, self._gather, count)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._close)

    async def _gather(self, count: int) -> bytes:
        pieces = []
        try:
            while count and not self._fault and (piece := await self._read(count)):
                pieces.append(piece)
                count -= len(piece)
        except Exception as error:  # raised once the bytes before it have been taken
            self._fault = error
        if self._fault and not pieces:
            raise self._fault
        return b"".join(pieces)
