"""How every HTTP request is sent, for streams and ranges alike: through the user's proxy, and to the exact address."""

import asyncio
import os
import re
import urllib.request
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
from yarl import URL

from tokmap.remote.retry import REGION_HEADER

_ERROR_BYTES = 4096  # that are read of an error's body
_REGION = re.compile(rb"<Region>([a-z0-9-]+)</Region>")
_UNSENDABLE = re.compile(r"[^\w!$&'()*+,./:;=?@~%-]|%(?![0-9A-Fa-f]{2})", re.ASCII)
_PROXY_SETTINGS = [
    name for kind in ("http", "https", "all", "no") for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
]


class _Request(aiohttp.ClientRequest):
    """A request that picks its own proxy. One is made for each hop of a redirect, so `NO_PROXY` holds for each host.

    aiohttp's `trust_env` would do that on a thread for each request, and would add the passwords in `.netrc` to
    signed addresses, which S3 then refuses.
    """

    def __init__(self, method: str, url: URL, **options: Any) -> None:
        if options.get("proxy") is None:
            settings = tuple(map(os.environ.get, _PROXY_SETTINGS))
            options["proxy"] = _proxy_for(url.scheme, f"{url.raw_host}:{url.port}", settings)
        super().__init__(method, exact_url(str(url)) if _UNSENDABLE.search(url.raw_path_qs) else url, **options)


@lru_cache(256)
def _proxy_for(scheme: str, host: str, settings: object) -> URL | None:
    """The proxy for a host, or None. `settings` only keys the cache, so that a change to them is noticed."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy.startswith("socks") or urllib.request.proxy_bypass(host):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def exact_url(text: str) -> URL:
    """A URL that aiohttp sends as it is spelled, since any change could break a signature.

    Only characters that cannot be sent at all, such as spaces, are escaped.
    """
    parts = urlsplit(text)
    rest = parts.path + (f"?{parts.query}" if parts.query else "")
    origin = URL(f"{parts.scheme}://{parts.netloc}")
    return URL(f"{origin}{_UNSENDABLE.sub(lambda found: quote(found[0]), rest)}", encoded=True)


def session_options(is_web: bool) -> dict[str, Any]:
    """The arguments of an `aiohttp.ClientSession`. The user's fsspec settings apply to web addresses only."""
    given = fsspec.config.apply_config(fsspec.get_filesystem_class("http"), {}) if is_web else {}
    return {"request_class": _Request, "requote_redirect_url": False, **(given.get("client_kwargs") or {})}


async def check_status(response: aiohttp.ClientResponse) -> None:
    """Raise for an error, and for a redirect that leads nowhere.

    S3 has two ways to name a bucket's real region: a header of such a redirect, and the body of a 400 that refuses a
    signature for another region. Either way, the error that is raised has the header.
    """
    if response.status < 300:
        return
    headers = response.headers.copy()
    try:
        if response.status == 400 and (region := _REGION.search(await _start_of_body(response))):
            headers.setdefault(REGION_HEADER, region[1].decode())
    finally:
        response.release()
    raise aiohttp.ClientResponseError(
        response.request_info, (), status=response.status, message=response.reason or "", headers=headers
    )


async def _start_of_body(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial
