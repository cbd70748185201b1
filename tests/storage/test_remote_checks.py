"""What is checked before remote bytes are used or kept: other ETags, document offsets and column files."""

import itertools
import shutil
import warnings

import numpy as np
import pytest

import tokmap
from tests.inputs.packing import flipped
from tests.support import TOKENIZER, write_ids
from tokmap import TokMapError

IDS = np.arange(1_600_000) % 50_000  # three chunks and a bit


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("large") / "cache", np.split(IDS, 8))


def served(web, cache):
    url = web.serve(cache, "/cache")
    return url, next(name for name in web.files if name.endswith(".tokmap"))


def as_mirrors(web, turns):
    web.etags = False
    web.trouble = lambda request: web.headers.update(ETag=f'"mirror {next(turns)}"')


@pytest.mark.parametrize("read", ["map", "ranges"])
def test_mirrors_with_their_own_etags_are_read_with_one_warning(web, large, read):
    as_mirrors(web, itertools.count())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cache = tokmap.open(served(web, large)[0], read=read)
        assert np.array_equal(np.concatenate(list(cache)), IDS)
        assert np.array_equal(cache.tokens(524_280, 524_300), IDS[524_280:524_300])  # in two chunks
    assert ["more than one ETag" in str(warning.message) for warning in caught] == [True]


@pytest.mark.filterwarnings("ignore:.*more than one ETag")
def test_under_another_etag_a_chunk_is_used_only_if_it_matches_and_is_checked_once(web, large):
    url, shard = served(web, large)
    cache = tokmap.open(url, read="ranges")
    cache.tokens(0, 3)
    web.files[shard] = flipped(web.files[shard], 4096 + 2 * 600_000)
    assert cache.tokens(10, 13).tolist() == [10, 11, 12]
    web.sent = 0
    assert cache.tokens(900, 903).tolist() == [900, 901, 902] and web.sent == 6
    for _ in range(2):
        with pytest.raises(TokMapError, match="damaged between bytes 1,052,672"):
            cache.tokens(599_999, 600_002)


@pytest.mark.filterwarnings("ignore:.*more than one ETag")
def test_a_copy_from_a_damaged_mirror_is_not_kept(web, large, tmp_path):
    url, shard = served(web, large)
    cache, bad = tokmap.open(url, read="map"), flipped(web.files[shard], 2_000_000)
    web.trouble = lambda request: None if request.range == "bytes=0-0" else web.files.update({shard: bad})
    with pytest.raises(TokMapError, match="damaged between"):
        cache.tokens(0, 3)
    assert not list((tmp_path / "copies").glob("*.tokmap"))


def test_an_input_under_another_etag_stays_an_error(web, tmp_path):
    web.files["/a.jsonl"] = b'{"text": "a"}\n'
    as_mirrors(web, itertools.count())
    with pytest.raises(TokMapError, match="a.jsonl: has changed"):
        tokmap.build(tmp_path / "out", f"{web.url}/a.jsonl", tokenizer=TOKENIZER, workers=1)


def test_damaged_offsets_are_not_kept_nor_are_those_of_an_earlier_release_used(web, tmp_path):
    url, shard = served(web, write_ids(tmp_path / "cache", [[1] * 100] * 3))
    sound, (good, bad) = web.files[shard], (np.array([0, second, 200], "<i8").tobytes() for second in (100, 36))
    web.files[shard] = sound.replace(good, bad)
    with pytest.raises(TokMapError, match="checksum does not match"):
        tokmap.open(url, read="ranges")[0]
    assert not list((tmp_path / "copies").iterdir())
    (tmp_path / "copies" / shard.replace(".tokmap", ".offsets").rpartition("/")[2]).write_bytes(bad)
    web.files[shard] = sound
    assert [*map(len, tokmap.open(url, read="ranges"))] == [100] * 3


@pytest.fixture
def scored(web, tmp_path):
    rows = ({"input_ids": [number], "score": number} for number in range(50))
    tokmap.TokMapWriter(tmp_path / "cache", vocab_size=99, shard_tokens=25).add_docs(rows, keep="score")
    url = web.serve(tmp_path / "cache", "/cache")

    def fetched():
        """How many column files a start fetches."""
        web.requests.clear()
        assert len(tokmap.open(url, where="score >= 30", read="ranges")) == 20
        return len({request.path for request in web.requests if request.path.endswith(".parquet")})

    return fetched


def test_column_files_are_fetched_once_and_again_if_their_copy_is_damaged(scored, tmp_path):
    assert (scored(), scored()) == (2, 0)
    copy = next((tmp_path / "copies").glob("*.parquet"))
    copy.write_bytes(flipped(copy.read_bytes(), 20))
    assert (scored(), scored()) == (1, 0)


def test_a_damaged_column_file_is_not_kept(scored, web, tmp_path):
    web.files = {name: flipped(data, 20) if name.endswith(".parquet") else data for name, data in web.files.items()}
    with pytest.raises(TokMapError, match="columns.parquet: damaged"):
        scored()
    assert not list((tmp_path / "copies").glob("*.parquet"))


def test_without_room_columns_are_read_all_the_same_with_one_warning(scored, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=0))
    with pytest.warns(UserWarning, match="fetched again at every start") as caught:
        assert scored() == 2
    assert len(caught) == 1
