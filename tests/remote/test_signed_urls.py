"""Ranges of s3:// and hf://, with the real s3fs and huggingface_hub, from a server that answers as those stores do."""

import json
import uuid
import warnings
from urllib.parse import unquote

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import tokmap
from tests.servers import SECRET, Reply, WebServer
from tests.support import wait_for
from tokmap.remote import range_clients

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*signed addresses")]


def is_signed(request):
    return "Signature" in request.query


def row(cache, start):
    assert cache.tokens(start, start + 3).tolist() == [start, start + 1, start + 2]


@pytest.fixture
def opened(web, cache, s3_at):
    def opened(endpoint=web.url, **options):
        web.serve(cache, f"/{(bucket := s3_at(endpoint, **options))}/cache")
        return tokmap.open(f"s3://{bucket}/cache", read="ranges")

    return opened


@pytest.mark.parametrize(
    "moved",
    [
        Reply(301, {"x-amz-bucket-region": "eu-west-1"}),
        Reply(400, body=b"<Error><Code>AuthorizationQueryParametersError</Code><Region>eu-west-1</Region></Error>"),
    ],
    ids=["in a header", "in the body"],
)
def test_a_bucket_in_another_region_is_signed_for_that_region(web, opened, moved):
    web.trouble = lambda request: moved if is_signed(request) and "/eu-west-1/" not in unquote(request.query) else None
    row(opened(), 0)
    assert is_signed(web.requests[-1])


def test_a_requester_who_pays_sends_the_header_that_was_signed(web, opened):
    row(opened(requester_pays=True), 0)
    last = web.requests[-1]
    assert "x-amz-request-payer" in last.query and last.headers["x-amz-request-payer"] == "requester"


@pytest.mark.parametrize("setting", ["environment", "fsspec"])
def test_signed_addresses_go_through_the_proxy_that_s3fs_uses(web, opened, monkeypatch, setting):
    options = {"config_kwargs": {"proxies": {"http": web.url}}} if setting == "fsspec" else {}
    if setting == "environment":
        monkeypatch.setenv("HTTP_PROXY", web.url)
    with WebServer() as origin:
        row(opened(origin.url, **options), 0)
    assert is_signed(web.requests[-1]) and not origin.requests


def test_the_slower_way_is_announced_once_and_the_fast_one_is_tried_again(web, opened, monkeypatch):
    monkeypatch.setattr(range_clients, "FIRST_PAUSE", 0.05)
    cache = opened()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            web.trouble = lambda request: 403 if is_signed(request) else None
            row(cache, 10)
            assert not is_signed(web.requests[-1])
            web.fail()
            wait_for(lambda: row(cache, 20) or is_signed(web.requests[-1]))
    (said,) = [str(warning.message) for warning in caught if warning.category is UserWarning]
    assert "status 403" in said and "s3fs" in said and "Signature" not in said


@pytest.fixture
def on_hub(hub, cache):
    """An hf:// cache whose shards the hub sends on to another server, with the key that this one takes for now."""
    repo = f"me/{uuid.uuid4().hex}"
    hub.serve(cache, f"/datasets/{repo}/resolve/main")
    entries = [{"type": "file", "path": f.name, "size": f.stat().st_size, "oid": "0" * 40} for f in cache.iterdir()]

    def answer(request):
        name = request.path.rpartition("/")[2]
        if request.path.startswith("/api/"):
            listed = "/tree/" in request.path or "/paths-info/" in request.path
            return Reply(200, body=json.dumps(entries if listed else {"id": repo}).encode())
        return Reply(302, {"Location": f"{store.url}/{name}?{store.key}"}) if name.endswith(".tokmap") else None

    with WebServer() as store:
        store.serve(cache)
        store.key, hub.trouble = "key=1%2F", answer
        store.trouble = lambda request: None if request.query == store.key else 403
        yield tokmap.open(f"hf://datasets/{repo}", read="ranges"), store


def test_the_hub_is_asked_once_for_a_shard_and_again_when_its_address_has_expired(hub, on_hub):
    cache, store = on_hub
    row(cache, 0)
    assert hub.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"
    hub.requests.clear()
    store.sent = 0
    for start in (100, 20_000, 40_000):
        row(cache, start)
    assert (hub.requests, store.sent) == ([], 18)
    store.key = "key=2"
    row(cache, 30_000)
    assert len(hub.requests) == 1 and not any(request.headers["Authorization"] for request in store.requests)


def test_a_file_system_with_a_buffer_is_asked_for_the_range_alone(cache):
    asked = []

    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            asked.append(end - start)
            return (cache / self.path.rpartition("/")[2]).read_bytes()[start:end]

    class Buffered(AbstractFileSystem):
        def info(self, path):
            return {"type": "file", "size": (cache / path.rpartition("/")[2]).stat().st_size}

        def _open(self, path, **options):
            return File(self, path)

    fsspec.register_implementation("buffered", Buffered, clobber=True)
    opened = tokmap.open("buffered://cache", read="ranges")
    asked.clear()
    row(opened, 100)
    assert sorted(asked) == [6, 4096]
