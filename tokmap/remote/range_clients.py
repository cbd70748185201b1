"""Single requests for a range of a stored file, as coroutines. Nothing here retries, or judges an answer.

S3 is read through URLs that s3fs signs, once for each shard. So its endpoints, profiles and credentials apply, at the
cost of a plain HTTP request, and no runtime has to survive a DataLoader's fork.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import aiohttp
import fsspec
from yarl import URL

from tokmap.remote.address import Address
from tokmap.remote.clients import client_of, extent_of
from tokmap.remote.retry import is_transient
from tokmap.threads import in_background

T = TypeVar("T")

_SIGNED_FOR = 3600  # seconds; it is signed again after a quarter of that, or when it is refused


class Answer(NamedTuple):
    data: bytes
    start: int | None  # None if the server ignored the range
    size: int | None  # of the whole file
    version: str | None


class RangeClient:
    """For any file system of fsspec's. Its replies do not name the file's size, so a first request asks for that."""

    async def get(self, url: str, start: int, stop: int) -> Answer:
        def read() -> Answer:
            client = client_of(url)
            size = client.stat().size if start == 0 else None
            return Answer(client.fs.cat_file(client.path, start=start, end=stop), start, size, None)

        return await _on_a_thread(read)


class _WebClient(RangeClient):
    def __init__(self, session: aiohttp.ClientSession, options: dict[str, Any]) -> None:
        self._session, self._options = session, options

    async def get(self, url: Any, start: int, stop: int) -> Answer:
        headers = self._options.get("headers", {}) | {
            "Range": f"bytes={start}-{stop - 1}",
            "Accept-Encoding": "identity",
        }
        async with self._session.get(url, **self._options | {"headers": headers}) as response:
            response.raise_for_status()
            if response.status != 206:
                return Answer(b"", None, response.content_length, None)
            first, last, size = extent_of(response.headers.get("Content-Range"), None)
            if last != stop or (response.content_length or 0) > stop - start:
                return Answer(b"", first, size, None)  # whatever it is, it is not worth reading
            return Answer(await response.read(), first, size, response.headers.get("ETag"))


class _S3Client(_WebClient):
    def __init__(self, session: aiohttp.ClientSession) -> None:
        super().__init__(session, {})
        self._signed: dict[str, tuple[float, asyncio.Future[URL]]] = {}
        self._region: str | None = None
        self._signer: asyncio.Future[Any] | None = None
        self._has_worked = self._is_refused = False

    async def get(self, url: str, start: int, stop: int) -> Answer:
        for _ in range(2):
            if self._is_refused:
                break
            signed = self._signature(url)
            try:
                answer = await super().get(await asyncio.shield(signed), start, stop)
            except Exception as error:
                self._forget(url, signed, error)
                is_unreachable = isinstance(error, aiohttp.ClientConnectorError) and not self._has_worked
                if (is_transient(error) and not is_unreachable) or getattr(error, "status", None) in (404, 416):
                    raise
            else:
                self._has_worked = True
                return answer
        # A policy, a proxy or a certificate may rule signed URLs out. s3fs itself is slower, but has the last word.
        answer = await _on_a_thread(lambda: _through_s3fs(url, start, stop))
        self._is_refused = True
        return answer

    def _signature(self, url: str) -> "asyncio.Future[URL]":
        made, signed = self._signed.get(url, (0.0, None))
        if signed is None or time.monotonic() - made > _SIGNED_FOR / 4:
            signed = asyncio.ensure_future(self._sign(url))
            self._signed[url] = time.monotonic(), signed
        return signed

    async def _sign(self, url: str) -> URL:
        self._signer = self._signer or asyncio.ensure_future(_on_a_thread(lambda: _signer(self._region)))
        try:
            fs = await asyncio.shield(self._signer)
        except Exception:
            self._signer = None
            raise
        signing = asyncio.run_coroutine_threadsafe(fs._url(url, _SIGNED_FOR, **fs.req_kw), fs.loop)  # noqa: SLF001
        return URL(await asyncio.wrap_future(signing), encoded=True)

    def _forget(self, url: str, signed: "asyncio.Future[URL]", error: Exception) -> None:
        if self._signed.get(url, (0, None))[1] is signed:
            del self._signed[url]
        region = (getattr(error, "headers", None) or {}).get("x-amz-bucket-region")
        if region and region != self._region:
            self._region, self._signer = region, None


def _signer(region: str | None) -> Any:
    """botocore would sign a URL in an old way, which newer buckets refuse."""
    given = fsspec.config.conf.get("s3", {})
    options: dict[str, Any] = (
        {"client_kwargs": given.get("client_kwargs", {}) | {"region_name": region}} if region else {}
    )
    if not given.get("anon"):
        options["config_kwargs"] = {"signature_version": "s3v4"} | given.get("config_kwargs", {})
    fs = fsspec.filesystem("s3", **options)
    fs.connect()
    return fs


def _through_s3fs(url: str, start: int, stop: int) -> Answer:
    reply = client_of(url).fetch(start, stop)
    try:
        return Answer(reply.read(stop - start + 1), reply.start, reply.file.size, reply.file.stamp.partition(":")[2])
    finally:
        reply.close()


def range_client(location: str, sessions: list[aiohttp.ClientSession]) -> RangeClient:
    """To be called on the loop that it will run on. Any session that it opens is added to `sessions`."""
    address = Address.parse(location)
    if not address.is_web and not address.is_s3:
        return RangeClient()
    settings = client_of(location).fs if address.is_web else None
    options = {"timeout": aiohttp.ClientTimeout(), "auto_decompress": False} | (
        settings.client_kwargs if settings else {}
    )
    given: dict[str, Any] = {"connector": aiohttp.TCPConnector(limit=0)} | options
    sessions.append(aiohttp.ClientSession(**given))
    return _WebClient(sessions[-1], dict(settings.kwargs)) if settings else _S3Client(sessions[-1])


async def _on_a_thread(work: Callable[[], T]) -> T:
    """A daemon, so that a call which hangs cannot keep the program from ending."""
    return await asyncio.shield(asyncio.wrap_future(in_background(work, daemon=True)))
