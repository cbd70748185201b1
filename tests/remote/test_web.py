"""What streams and ranges have in common: proxies, redirects, and waiting as a server asks."""

import base64
import shutil
import time

import pytest

import tokmap
from tests.servers import SECRET, Reply, WebServer
from tests.support import write_ids
from tokmap import TokMapError

pytestmark = pytest.mark.parametrize("read", ["map", "ranges"])


def first(url, read):
    return tokmap.open(url, read=read).tokens(0, 3).tolist()


def test_the_proxy_is_used_with_its_password_and_netrc_is_not(web, cache, read, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text(f"default login me password {SECRET}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTP_PROXY", web.serve(cache).replace("http://", "me:p%40ss@"))
    with WebServer() as origin:
        assert first(origin.url, read) == [0, 1, 2]
    assert not origin.requests
    sent = {(one.headers["Proxy-Authorization"], one.headers["Authorization"]) for one in web.requests}
    assert sent == {(f"Basic {base64.b64encode(b'me:p@ss').decode()}", None)}


def test_a_cache_in_a_zip_goes_through_the_proxy_too(web, cache, read, monkeypatch, tmp_path):
    shutil.make_archive(tmp_path / "a", "zip", tmp_path, "cache")
    monkeypatch.setenv("HTTP_PROXY", web.serve(tmp_path))
    with WebServer() as origin:
        assert first(f"zip://cache::{origin.url}/a.zip", read) == [0, 1, 2]


def test_a_proxys_refusal_names_its_settings(web, read, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", web.url)
    web.trouble = lambda request: 407
    with pytest.raises(TokMapError, match="status 407.*HTTP_PROXY"):
        first(web.url, read)


def test_no_proxy_is_heeded_at_each_hop_of_a_redirect(web, cache, read, monkeypatch):
    with WebServer() as inside, WebServer() as outside:
        inside.serve(cache)
        monkeypatch.setenv("http_proxy", web.url)
        monkeypatch.setenv("no_proxy", inside.url.removeprefix("http://"))
        web.trouble = lambda request: Reply(302, {"Location": inside.url + request.path})
        assert first(outside.url, read) == [0, 1, 2]
    assert not outside.requests and len(web.requests) == len(inside.requests)


def test_a_signed_address_is_sent_as_it_was_spelled(web, cache, read):
    given, signed = "key=a%2Fb%7e%3D", "sig=c%2Fd%7E%3d"
    web.serve(cache, "/a store")

    def redirect(request):
        if not request.path.startswith("/a store"):
            return Reply(302, {"Location": f"/a store{request.path}?{signed}"}) if request.query == given else 403
        return None if request.query == signed else 403

    web.trouble = redirect
    assert first(f"{web.url}?{given}", read) == [0, 1, 2]


def test_a_redirect_that_leads_nowhere_is_an_error_that_names_the_region(web, cache, read):
    moved = Reply(301, {"x-amz-bucket-region": "eu-west-1"}, b"<Error/>")
    web.trouble = lambda request: moved if request.path.endswith(".tokmap") else None
    with pytest.raises(TokMapError, match="status 301.*region eu-west-1"):
        first(web.serve(cache), read)


@pytest.mark.slow
def test_the_first_retry_waits_as_long_as_the_server_asks(web, cache, read):
    times = []

    def busy(request):
        if request.path.endswith(".tokmap") and request.range.startswith("bytes=0-"):
            times.append(time.monotonic())
            return Reply(503, {"Retry-After": "0.3"}) if len(times) == 1 else None

    web.trouble = busy
    assert first(web.serve(cache), read) == [0, 1, 2]
    assert times[1] - times[0] >= 0.29


def test_a_commit_between_two_requests_for_the_manifest_is_no_error(web, cache, read):
    url = web.serve(cache)
    write_ids(cache, [[7]], mode="a")
    web.trouble = lambda request: None if request.range == "bytes=0-0" else web.serve(cache) and None
    assert tokmap.open(url, read=read)[1].tolist() == [7]
