"""File systems that name versions and statuses as adlfs and gcsfs do. `test_real_stores.py` runs those themselves."""

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tokmap
from tests.support import TOKENIZER, rewrite_manifest
from tokmap.remote.files import stat_remote
from tokmap.writers.record import RULES


class Blobs(MemoryFileSystem):
    protocol = "blobs"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("blobs://"))

    def info(self, path, **options):
        if Blobs.faults:
            raise Blobs.faults.pop()
        return super().info(path) | Blobs.marks


@pytest.fixture
def url(tmp_path):
    fsspec.register_implementation("blobs", Blobs, clobber=True)
    Blobs.marks, Blobs.faults = {}, []
    Blobs().pipe_file(f"{tmp_path}/a.jsonl", b'{"text": "a"}\n')
    return f"blobs://{tmp_path}/a.jsonl"


@pytest.mark.parametrize("key", ["etag", "last_modified"])
def test_a_change_that_keeps_the_size_is_seen(url, tmp_path, key):
    Blobs.marks = {key: "first"}
    tokmap.build(tmp_path / "cache", url, tokenizer=TOKENIZER, workers=1)
    Blobs.marks = {key: "second"}
    with pytest.raises(tokmap.TokMapError, match="a.jsonl has changed"):
        tokmap.build(tmp_path / "cache", url, tokenizer=TOKENIZER, workers=1)


def test_an_earlier_build_that_recorded_only_the_size_is_reused_with_a_warning(url, tmp_path):
    tokmap.build(tmp_path / "cache", url, tokenizer=TOKENIZER, workers=1)
    rewrite_manifest(tmp_path / "cache", lambda manifest: manifest["build"]["recipe"].update({RULES: 1}))
    Blobs.marks = {"etag": "first"}
    with pytest.warns(UserWarning, match="only the size of .*a.jsonl"):
        assert tokmap.build(tmp_path / "cache", url, tokenizer=TOKENIZER, workers=1).reused


def test_a_status_that_is_called_code_is_retried(url, impatient):
    Blobs.faults = [busy := Exception()]
    busy.code = 503
    assert stat_remote(url).size == 14
