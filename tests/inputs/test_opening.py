"""The members that chained URLs name, on disk and on a real HTTP server on 127.0.0.1."""

import random
import zipfile

import pytest

from tests.inputs.packing import tar, zipped
from tests.servers import Cut
from tokmap import TokMapError
from tokmap.inputs.opening import open_stored
from tokmap.inputs.walk import walk

DATA = random.Random(0).randbytes(600_000)


def read(file):
    with open_stored(file) as stream:
        return stream.read()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tgz"])
def test_a_chained_url_reads_members_through_the_same_retries(web, tmp_path, name):
    members, kind = {"deep/b.bin": DATA}, "zip" if name == "a.zip" else "tar"
    data = zipped(members, zipfile.ZIP_STORED) if kind == "zip" else tar(members, "w:gz" if "gz" in name else "w")
    (tmp_path / name).write_bytes(data)
    web.serve(tmp_path)
    web.trouble = lambda request: 503 if len(web.requests) % 2 else Cut(200_000)
    for archive in (f"simplecache::{web.url}/{name}?sig=1", tmp_path / name):
        (file,) = walk(f"{kind}://::{archive}").files
        assert (file.size, read(file)) == (len(DATA), DATA)
        assert not walk(f"{kind}://absent::{archive}").files


def test_an_archive_that_changes_under_a_chained_url_is_an_error(tmp_path):
    path = tmp_path / "a.tar"
    path.write_bytes(tar({"a.txt": b"old"}))
    (file,) = walk(f"tar://a.txt::{path}").files
    with pytest.raises(TokMapError, match="a.tar: has changed"), open_stored(file):
        path.write_bytes(tar({"a.txt": b"new" * 9999}))
