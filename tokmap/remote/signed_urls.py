"""Plain web addresses for the files of S3 and of the Hugging Face hub, which hold for a while.

The store's own library makes them, so its endpoints, profiles and credentials apply. A range then costs one plain HTTP
request, and no runtime has to survive a DataLoader's fork.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urljoin

import aiohttp
import fsspec
from yarl import URL

from tokmap.remote.address import Address
from tokmap.remote.clients import client_of
from tokmap.remote.retry import region_of
from tokmap.remote.web import check_status, exact_url
from tokmap.threads import in_background

T = TypeVar("T")

LIFETIME = 3600  # seconds
_MOST_REDIRECTS = 10


class Target(NamedTuple):
    """Where to send a request for a file, and how."""

    url: URL
    options: dict[str, Any]  # of the request, such as its headers


class Signer(ABC):
    """Makes signed addresses for the files of one folder."""

    library: str  # the name of the one that reads the files where signed addresses do not work

    def __init__(self) -> None:
        self._setup: asyncio.Future[Any] | None = None

    @abstractmethod
    async def sign(self, url: str) -> Target: ...

    def learn_from(self, refusal: Exception) -> None:  # noqa: B027
        """Take note of anything in a refusal that makes the next address better."""

    async def _once(self, work: Callable[[], T]) -> T:
        """The result of slow work that all files share. If it fails, the next call does it again."""
        self._setup = self._setup or asyncio.ensure_future(on_a_thread(work))
        try:
            result: T = await asyncio.shield(self._setup)
        except Exception:
            self._setup = None
            raise
        return result


class S3Signer(Signer):
    """Has s3fs sign addresses, which takes no request. It learns the bucket's region from the first refusal."""

    library = "s3fs"
    _region: str | None = None

    async def sign(self, url: str) -> Target:
        fs = await self._once(self._connect)
        signing = asyncio.run_coroutine_threadsafe(fs._url(url, LIFETIME, **fs.req_kw), fs.loop)  # noqa: SLF001
        signed = URL(await asyncio.wrap_future(signing), encoded=True)
        options: dict[str, Any] = {"headers": {"x-amz-request-payer": "requester"} if fs.req_kw else {}}
        if proxy := (fs.config_kwargs.get("proxies") or {}).get(signed.scheme):
            options["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
        return Target(signed, options)

    def learn_from(self, refusal: Exception) -> None:
        region = region_of(refusal)
        if region and region != self._region:
            self._region, self._setup = region, None

    def _connect(self) -> Any:
        given, options = fsspec.config.conf.get("s3", {}), {}
        if self._region:
            options["client_kwargs"] = given.get("client_kwargs", {}) | {"region_name": self._region}
        if not given.get("anon"):  # botocore would sign in an old way, which newer buckets refuse
            options["config_kwargs"] = {"signature_version": "s3v4"} | given.get("config_kwargs", {})
        fs = fsspec.filesystem("s3", **options)
        fs.connect()
        return fs


class HubSigner(Signer):
    """Asks the hub where it redirects a file to, so that ranges do not count against the hub's limit on requests."""

    library = "huggingface_hub"

    def __init__(self, session: aiohttp.ClientSession) -> None:
        super().__init__()
        self._session = session

    async def sign(self, url: str) -> Target:
        def look_up() -> tuple[Address, dict[str, str]]:
            from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined, unused-ignore]

            client = client_of(url)
            return Address.parse(client.fs.url(client.path)), build_hf_headers(token=client.fs.token)

        some_file, headers = await self._once(look_up)
        target = exact_url(str(some_file.sibling(Address.parse(url).name)))
        for _ in range(_MOST_REDIRECTS):
            async with self._session.head(target, headers=headers, allow_redirects=False) as response:
                if "Location" not in response.headers:
                    await check_status(response)
                    break
                hub, target = target.origin(), exact_url(urljoin(str(target), response.headers["Location"]))
            if target.origin() != hub:
                return Target(target, {})  # the user's token is for the hub alone
        return Target(target, {"headers": headers})


async def on_a_thread(work: Callable[[], T]) -> T:
    """Await blocking work. Its thread is a daemon, so a call that hangs cannot keep the program from ending."""
    return await asyncio.shield(asyncio.wrap_future(in_background(work, daemon=True)))
