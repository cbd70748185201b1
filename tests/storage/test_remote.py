"""Against a real S3-compatible server on 127.0.0.1."""

import gzip
import shutil

import pytest
from torch.utils.data import DataLoader

import tokmap
from tests.servers import SECRET
from tests.support import (
    TOKENIZER,
    documents,
    encoded,
    run,
    snapshot,
    texts,
    write_ids,
    write_jsonl,
)
from tokmap import TokMapError
from tokmap.arguments import redact

pytestmark = pytest.mark.slow


def stored(s3, url):
    return {name.rpartition("/")[2]: s3.cat_file(name) for name in s3.find(url)}


def test_a_build_from_and_to_object_storage_equals_a_local_one(s3, bucket, tmp_path):
    (tmp_path / "in").mkdir()
    write_jsonl(tmp_path / "in" / "a.jsonl", texts(300))
    (tmp_path / "in" / "b.txt.gz").write_bytes(gzip.compress(b"packed"))
    s3.put(str(tmp_path / "in"), f"{bucket}/in", recursive=True)
    options = {"tokenizer": TOKENIZER, "shard_tokens": 3000, "val_tokens": 500}
    tokmap.build(tmp_path / "local", tmp_path / "in", **options)
    tokmap.build(f"{bucket}/cache", f"{bucket}/in", workers=2, **options)

    remote, local = stored(s3, f"{bucket}/cache"), snapshot(tmp_path / "local")
    assert len(remote) == len(local)
    assert all(remote[name] == data for name, data in local.items() if name.endswith(".tokmap"))
    assert not any(SECRET.encode() in data for data in remote.values())
    assert documents(f"{bucket}/cache", "val") == documents(tmp_path / "local", "val")
    assert run("verify", f"{bucket}/cache").returncode == 0
    assert tokmap.build(f"{bucket}/cache", f"{bucket}/in/*", **options).reused
    s3.pipe_file(f"{bucket}/in/b.txt.gz", gzip.compress(b"edited"))
    with pytest.raises(TokMapError, match="b.txt.gz has changed"):
        tokmap.build(f"{bucket}/cache", f"{bucket}/in", **options)


def test_shards_are_fetched_on_first_use_and_shared_by_workers(bucket, tmp_path):
    dataset = tokmap.TokMapDataset(write_ids(f"{bucket}/cache", [range(401)], shard_tokens=100), 10)
    dataset[0]
    assert len(list((tmp_path / "copies").glob("*.tokmap"))) == 1
    assert [int(x[0, 0]) for x, _ in DataLoader(dataset, num_workers=2)] == list(range(0, 400, 10))


@pytest.mark.parametrize("existing", [False, True])
def test_of_two_writers_one_fails_cleanly(s3, bucket, existing):
    url = write_ids(f"{bucket}/cache", [[1]]) if existing else f"{bucket}/cache"
    with (
        pytest.raises(TokMapError, match="another writer committed first"),
        tokmap.TokMapWriter(url, vocab_size=9, mode="w") as slow,
    ):
        slow.add_docs([[2]])
        write_ids(url, [[3]], mode="w")
    assert (documents(url), len(stored(s3, url))) == ([[3]], 2)


def test_append_and_decode(bucket):
    for text in ("one", "two"):
        tokmap.TokMapWriter(f"{bucket}/cache", TOKENIZER, mode="a").add_docs([text])
    assert (documents(f"{bucket}/cache"), tokmap.open(f"{bucket}/cache").text(1)) == (encoded(["one", "two"]), "two")


def test_an_interrupted_or_damaged_download_is_never_used(s3, bucket, tmp_path):
    url = write_ids(f"{bucket}/cache", [[1, 2, 3]])
    ((name, data),) = [pair for pair in stored(s3, url).items() if pair[0].endswith(".tokmap")]
    s3.pipe_file(f"{url}/{name}", data[:4096] + b"\7" + data[4097:])
    with pytest.raises(TokMapError, match="tokmap: damaged between bytes"):
        documents(url)
    s3.pipe_file(f"{url}/{name}", data)
    (tmp_path / "copies" / f"{name}.partial").write_bytes(data[:4098])
    assert documents(url) == [[1, 2, 3]]


def test_too_little_local_disk_is_noticed_before_any_download(bucket, tmp_path, monkeypatch):
    url = write_ids(f"{bucket}/cache", [range(401)], shard_tokens=100)
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10_000))
    with pytest.raises(TokMapError, match="of local disk.*TOKMAP_CACHE_DIR"):
        tokmap.TokMapDataset(tokmap.open(url, read="map"), 10)
    with pytest.warns(UserWarning, match="of local disk.*read by ranges"):
        assert tokmap.TokMapDataset(url, 10)[19][0].tolist() == list(range(190, 200))
    assert not list((tmp_path / "copies").iterdir())


def test_a_missing_cache_or_input_is_explained(bucket, tmp_path):
    with pytest.raises(TokMapError, match="no such cache"):
        tokmap.open(f"{bucket}/absent")
    with pytest.raises(TokMapError, match="No input files"):
        tokmap.build(tmp_path / "out", f"{bucket}/absent.jsonl", tokenizer=TOKENIZER)


def test_credentials_in_a_url_stay_out_of_the_cache(tmp_path):
    import fsspec

    fsspec.filesystem("memory").pipe_file("/user:hunter2@host/a.txt", b"text")
    tokmap.build(tmp_path / "out", "memory://user:hunter2@host/a.txt", tokenizer=TOKENIZER)
    assert not any(b"hunter2" in data for data in snapshot(tmp_path / "out").values())
    assert redact("https://me:p@ss@example.com/a.jsonl?X-Amz-Signature=abc") == "https://example.com/a.jsonl"


def test_a_cache_in_object_storage_grows_under_a_reader(s3, bucket, tmp_path):
    url, old, new = f"{bucket}/cache", texts(60), texts(40, seed=1)
    s3.put_file(str(write_jsonl(tmp_path / "b.jsonl", old)), f"{bucket}/in/b.jsonl")
    tokmap.build(url, f"{bucket}/in", tokenizer=TOKENIZER, shard_tokens=1000, val_tokens=100)
    reader, val = tokmap.open(url), documents(url, "val")
    s3.put_file(str(write_jsonl(tmp_path / "a.jsonl", new + old)), f"{bucket}/in/a.jsonl")
    tokmap.build(url, f"{bucket}/in", append=True, workers=2)

    train = [document for document in encoded(old) if document not in val]
    assert (documents(reader), documents(url)) == (train, train + encoded(new) + train)
    assert tokmap.verify(url).ok and tokmap.verify(reader).ok
    assert tokmap.build(url, f"{bucket}/in", append=True).reused
    assert len(stored(s3, url)) == tokmap.verify(url).files + 1
    s3.copy(f"{bucket}/in/a.jsonl", f"{bucket}/in/copy.jsonl")
    with pytest.raises(TokMapError, match="copy.jsonl: may be s3://.*/in/a.jsonl"):
        tokmap.build(url, f"{bucket}/in", append=True)
