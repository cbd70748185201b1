"""How every HTTP request is sent, for streams and ranges alike: through the user's proxy, and to the exact address."""

import os
import re
import urllib.request
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
from yarl import URL

_UNSENDABLE = re.compile(r"[^\w!$&'()*+,./:;=?@~%-]|%(?![0-9A-Fa-f]{2})", re.ASCII)
_PROXY_SETTINGS = [
    name for kind in ("http", "https", "all", "no") for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
]


class _Request(aiohttp.ClientRequest):
    """One is made for each hop of a redirect, so each hop gets the proxy that its own host calls for.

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
    """`settings` is there so that a change to them is noticed."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy.startswith("socks") or urllib.request.proxy_bypass(host):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def exact_url(text: str) -> URL:
    """Only what cannot be sent as it stands is escaped. Any other change of spelling could break a signature."""
    parts = urlsplit(text)
    rest = parts.path + (f"?{parts.query}" if parts.query else "")
    origin = URL(f"{parts.scheme}://{parts.netloc}")
    return URL(f"{origin}{_UNSENDABLE.sub(lambda found: quote(found[0]), rest)}", encoded=True)


def session_options(is_web: bool) -> dict[str, Any]:
    """For an `aiohttp.ClientSession`. The user's fsspec settings for the web apply to web addresses only."""
    given = fsspec.config.apply_config(fsspec.get_filesystem_class("http"), {}) if is_web else {}
    return {"request_class": _Request, "requote_redirect_url": False, **(given.get("client_kwargs") or {})}


def check_status(response: aiohttp.ClientResponse) -> None:
    """Raise for an error, and for a redirect that leads nowhere, which is how S3 names a bucket's region."""
    if response.status >= 300:
        response.release()
        raise aiohttp.ClientResponseError(
            response.request_info, (), status=response.status, message=response.reason or "", headers=response.headers
        )
