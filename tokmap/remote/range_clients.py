"""Single requests for a range of a stored file, as coroutines. Retrying them is left to the caller."""

import asyncio
import time
from typing import Any, NamedTuple

import aiohttp

from tokmap.errors import warn
from tokmap.remote.address import Address
from tokmap.remote.clients import client_of, extent_of
from tokmap.remote.retry import cause_of, is_transient, is_unreachable
from tokmap.remote.signed_urls import LIFETIME, HubSigner, S3Signer, Signer, Target, on_a_thread
from tokmap.remote.web import check_status, exact_url, session_options

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0  # seconds without signed addresses, doubled each time that they fail again
_SIGNING_PATIENCE = 60  # seconds; many requests may wait for one signature
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5)  # the caller times the rest


class Answer(NamedTuple):
    """What a server sent for a range. Nothing in it has been checked."""

    data: bytes
    start: int | None  # None if the server ignored the range
    size: int | None  # of the whole file
    version: str | None  # the ETag. None from a kind of store whose answers never have one


class RangeClient:
    """Reads ranges through any fsspec file system, on a thread for each request. Subclasses have faster ways."""

    async def get(self, url: str, start: int, stop: int) -> Answer:
        data, first, size, version = await on_a_thread(lambda: client_of(url).read_range(start, stop))
        return Answer(data, first, size, version)


class _WebClient(RangeClient):
    """Reads ranges of http:// and https:// addresses directly."""

    def __init__(self, session: aiohttp.ClientSession, options: dict[str, Any]) -> None:
        self._session, self._options = session, options
        self._targets: dict[str, Target] = {}

    async def get(self, url: str, start: int, stop: int) -> Answer:
        if url not in self._targets:
            self._targets[url] = Target(exact_url(url), self._options)
        return await _request(self._session, self._targets[url], start, stop)


class _SignedClient(RangeClient):
    """Reads through signed addresses. While those are refused, the store's own library reads, which is slower."""

    def __init__(self, folder: Address, session: aiohttp.ClientSession, signer: Signer) -> None:
        self._folder, self._session, self._signer = folder, session, signer
        self._signed: dict[str, tuple[float, asyncio.Future[Target]]] = {}
        self._has_worked = self._has_warned = False
        self._paused_until, self._pause = 0.0, FIRST_PAUSE

    async def get(self, url: str, start: int, stop: int) -> Answer:
        refusal = None
        for _ in range(2):  # the first address may have expired, or be for the wrong region
            if time.monotonic() < self._paused_until:
                break
            signed = self._signature(url)
            try:
                answer = await _request(self._session, await asyncio.shield(signed), start, stop)
            except Exception as error:
                if not self._is_refusal(error):
                    raise
                if self._signed.get(url, (0, None))[1] is signed:
                    del self._signed[url]
                self._signer.learn_from(refusal := error)
            else:
                self._has_worked, self._pause = True, FIRST_PAUSE
                return answer
        answer = await super().get(url, start, stop)
        if refusal and time.monotonic() >= self._paused_until:  # only now is it clear that the file can be read
            self._pause_signing(refusal)
        return answer

    def _is_refusal(self, error: Exception) -> bool:
        """Whether an error rules signed addresses out, as a bucket's policy, a firewall or a certificate can."""
        if is_transient(error):
            return is_unreachable(error) and not self._has_worked
        return getattr(error, "status", None) not in (404, 416)

    def _signature(self, url: str) -> "asyncio.Future[Target]":
        """A file's signed address, which all its requests share. It is renewed long before it expires."""
        made, signed = self._signed.get(url, (0.0, None))
        if signed is None or time.monotonic() - made > LIFETIME / 4 or (signed.done() and signed.exception()):
            signed = asyncio.ensure_future(asyncio.wait_for(self._signer.sign(url), _SIGNING_PATIENCE))
            self._signed[url] = time.monotonic(), signed
        return signed

    def _pause_signing(self, refusal: Exception) -> None:
        self._paused_until, self._pause = time.monotonic() + self._pause, min(2 * self._pause, LONGEST_PAUSE)
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"{self._folder.shown}: signed addresses do not work ({cause_of(refusal)}), so ranges are read through "
                f"{self._signer.library}, which is several times slower. They are tried again from time to time."
            )


async def _request(session: aiohttp.ClientSession, target: Target, start: int, stop: int) -> Answer:
    headers = target.options.get("headers", {}) | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    async with session.get(target.url, **target.options | {"headers": headers}) as response:
        await check_status(response)
        if response.status != 206:
            return Answer(b"", None, response.content_length, None)
        first, last, size = extent_of(response.headers.get("Content-Range"), None)
        if last != stop or (response.content_length or 0) > stop - start:
            return Answer(b"", first, size, None)  # whatever it is, it is not worth reading
        return Answer(await response.read(), first, size, response.headers.get("ETag", ""))


def range_client(folder: Address, sessions: list[aiohttp.ClientSession]) -> RangeClient:
    """The client for a folder's files. Call this on the loop that will run it. A new session joins `sessions`."""
    if not (folder.is_web or folder.is_s3 or folder.scheme == "hf"):
        return RangeClient()
    defaults = {"timeout": _TIMEOUT, "auto_decompress": False, "connector": aiohttp.TCPConnector(limit=0)}
    options: dict[str, Any] = defaults | session_options(folder.is_web)
    sessions.append(session := aiohttp.ClientSession(**options))
    if folder.is_web:
        return _WebClient(session, dict(client_of(str(folder)).fs.kwargs))
    return _SignedClient(folder, session, S3Signer() if folder.is_s3 else HubSigner(session))
