"""Against a real HTTP server on 127.0.0.1."""

import gzip
import io
import random
import traceback

import fsspec
import pytest

from tests.servers import Cut
from tokmap.remote import retry
from tokmap.remote.files import list_remote, open_remote, stat_remote
from tokmap.remote.retry import NotFound, RemoteError

DATA = random.Random(0).randbytes(3_000_000)


def read(url, stamp=None):
    with open_remote(url, stamp) as file:
        return file.read()


@pytest.fixture
def url(web):
    web.files["/a.bin"] = DATA
    return f"{web.url}/a.bin"


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("etags", [True, False])
def test_a_read_continues_after_every_kind_of_passing_fault(web, url, ranges, etags, monkeypatch):
    monkeypatch.setattr(retry, "WAITS", (0,) * 8)  # a cut reply may bring no progress: the client drops what it holds
    web.ranges, web.etags = ranges, etags
    web.fail(503, 429, None, Cut(700_000), 500, Cut(1_500_000), "drop", Cut(10))
    assert read(url) == DATA
    assert not ranges or web.sent < 1.2 * len(DATA)


@pytest.mark.slow
def test_faults_are_counted_from_the_last_progress(web, url):
    web.trouble = lambda request: Cut(50_000)
    assert read(url) == DATA


@pytest.mark.parametrize(("ranges", "etags", "edited"), [(True, True, 1), (False, False, 1), (True, False, 2_000_000)])
def test_two_versions_are_never_joined(web, url, ranges, etags, edited):
    def trouble(request):
        if len(web.requests) == 3:
            web.files["/a.bin"] = b"x" * edited + DATA[edited:-1] + b"x"
        return Cut(500_000) if len(web.requests) == 2 else None

    web.ranges, web.etags, web.trouble = ranges, etags, trouble
    with pytest.raises(RemoteError, match="a.bin: has changed"):
        read(url)


def test_a_file_is_opened_only_in_the_version_that_was_listed(web, url):
    stamp = stat_remote(url).stamp
    web.files["/a.bin"] = DATA[::-1]
    with pytest.raises(RemoteError, match="has changed"):
        read(url, stamp)


def test_a_store_that_names_no_version_in_its_replies_is_asked_afterwards(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(RemoteError, match="has changed"), open_remote(f"file://{tmp_path}/a") as file:
        file.read(1)
        (tmp_path / "a").write_bytes(b"newer")


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_seeks_land_where_they_would_on_disk(web, url, ranges, lengths):
    web.ranges, web.lengths, web.etags = ranges, lengths, False
    draw = random.Random(1)
    with open_remote(url) as file:
        assert file.seek(-8, io.SEEK_END) == len(DATA) - 8
        for _ in range(12):
            start, count = draw.randrange(len(DATA) + 300_000), draw.choice([1, 70_000, 1_200_000])
            file.seek(start)
            assert file.read(count) == DATA[start : start + count]


def test_empty_and_encoded_files_read_as_what_they_hold(web):
    packed = gzip.compress(b"text" * 1000)
    web.files = {"/empty": b"", "/a.txt": packed, "/a.txt.gz": packed}
    assert read(f"{web.url}/empty") == b""
    web.headers["Content-Encoding"] = "gzip"
    assert (read(f"{web.url}/a.txt"), read(f"{web.url}/a.txt.gz")) == (b"text" * 1000, packed)


@pytest.mark.parametrize(("status", "requests"), [(401, 1), (403, 1), (404, 1), (410, 1), (429, 4), (503, 4)])
def test_only_not_found_is_missing_and_no_error_shows_a_secret(web, url, status, requests):
    web.trouble = lambda request: status
    signed = url.replace("://", "://me:hunter2@") + "?sig=hunter2"
    with pytest.raises(NotFound if status in (404, 410) else RemoteError, match=f"a.bin: .*{status}") as caught:
        stat_remote(signed)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert len(web.requests) == requests


def test_a_stamp_says_whether_it_can_show_a_change(web, url):
    assert stat_remote(url)[1:5] == (
        len(DATA),
        f"{len(DATA)}:{fsspec.filesystem('http').info(url)['ETag']}",
        True,
        True,
    )
    web.ranges = web.etags = False
    assert stat_remote(url)[1:5] == (len(DATA), str(len(DATA)), False, False)


def test_an_index_page_is_a_folder(web):
    web.files = {"/in/a b.txt": b"1", "/in/deep/c.txt": b"22", "/other.txt": b""}
    assert stat_remote(f"{web.url}/in").is_folder
    assert [(file.url, file.size) for file in list_remote(f"{web.url}/in?sig=1", recursive=True)] == [
        (f"{web.url}/in/a%20b.txt?sig=1", 1),
        (f"{web.url}/in/deep/c.txt?sig=1", 2),
    ]
