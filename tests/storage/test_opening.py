import os
import struct

import pytest
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

import tokmap
from tests.support import documents, rewrite_manifest, write_ids
from tokmap import TokMapError

DOCS = [[1, 2, 3], [4, 5], [6, 7, 8, 9]]


@pytest.fixture
def cache(tmp_path):
    return write_ids(tmp_path / "cache", DOCS)


def rewrite_header(cache, edit):
    """As a later version might have written it, with valid hashes."""
    (shard,) = cache.glob("*.tokmap")
    data = bytearray(shard.read_bytes())
    edit(data)
    struct.pack_into("<Q", data, 4088, xxh3_64_intdigest(data[:4088]))
    shard.write_bytes(data)
    rewrite_manifest(cache, lambda m: m["streams"][0]["shards"][0].update(hash=xxh3_128_hexdigest(data[:4096])))


def add_section(required):
    def edit(data):
        struct.pack_into("<H", data, 14, 5)
        struct.pack_into("<16sBB6xQQ", data, 224, b"loss_mask", 1, required, 4096, 9)

    return edit


def test_unknown_optional_sections_keys_and_minor_versions_are_skipped(cache):
    rewrite_header(cache, add_section(required=False))
    rewrite_header(cache, lambda data: struct.pack_into("<H", data, 10, 7))
    rewrite_manifest(cache, lambda m: (m.update(later=1), m["streams"][0].update(later=[])))
    assert documents(cache) == DOCS


@pytest.mark.parametrize(
    "change",
    [
        lambda cache: rewrite_header(cache, add_section(required=True)),
        lambda cache: rewrite_header(cache, lambda data: struct.pack_into("<H", data, 8, 2)),
        lambda cache: rewrite_manifest(cache, lambda m: m.update(version=2, streams="another shape")),
        lambda cache: rewrite_manifest(cache, lambda m: m.update(requires=["loss_mask"])),
    ],
)
def test_what_a_newer_version_requires_is_refused_with_advice_to_upgrade(cache, change):
    change(cache)
    with pytest.raises(TokMapError, match="Upgrade tokmap"):
        documents(cache)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard: os.truncate(shard, 4100), "truncated: it has 4,100 bytes"),
        (lambda shard: os.truncate(shard, 100), "truncated to 100 bytes"),
        (lambda shard: shard.unlink(), "missing"),
        (lambda shard: shard.write_bytes(b"PK" * 4000), "not a tokmap shard"),
    ],
)
def test_a_damaged_shard_is_named(cache, damage, message):
    (shard,) = cache.glob("*.tokmap")
    damage(shard)
    opened = tokmap.open(cache)  # opening touches no shard
    with pytest.raises(TokMapError, match=f"{shard.name}: {message}"):
        opened[0]


def test_a_shard_swapped_for_another_of_the_same_size_is_refused(cache, tmp_path):
    other = write_ids(tmp_path / "other", [[9, 9, 9], [4, 5], [6, 7, 8, 9]])
    next(cache.glob("*.tokmap")).write_bytes(next(other.glob("*.tokmap")).read_bytes())
    with pytest.raises(TokMapError, match="not the shard that the manifest names"):
        documents(cache)


@pytest.mark.parametrize("name", ["../outside.tokmap", "/etc/passwd", "0" * 32 + ".tokmap/../../x", "0" * 32 + ".a\n"])
def test_a_manifest_cannot_name_a_file_outside_its_folder(cache, name):
    rewrite_manifest(cache, lambda m: m["streams"][0]["shards"][0].update(name=name))
    with pytest.raises(TokMapError, match="not a valid tokmap manifest"):
        tokmap.open(cache)


def test_split_and_source_names_never_become_paths(tmp_path):
    tokmap.TokMapWriter(tmp_path / "a" / "cache", vocab_size=10).add_docs([[1]], split="../..", source="/tmp/x")
    assert documents(tmp_path / "a" / "cache", "../..", "/tmp/x") == [[1]]
    assert {file.parent.name for file in tmp_path.rglob("*") if file.is_file()} == {"cache"}


def test_what_is_not_a_cache_is_explained(cache, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for path, message in [
        (tmp_path / "absent", "no such cache"),
        (tmp_path / "notes.txt", "is not a tokmap cache"),
        (cache / "tokmap.json", "Open the folder"),
    ]:
        with pytest.raises(TokMapError, match=message):
            tokmap.open(path)


def test_an_unknown_split_or_source_lists_those_there_are(tmp_path):
    write_ids(tmp_path, {"wiki": DOCS, "code": DOCS})
    with pytest.raises(TokMapError, match="no split 'val'. Choose one of: train"):
        tokmap.open(tmp_path, "val")
    with pytest.raises(TokMapError, match="no source 'web'.*Choose one of: wiki, code"):
        tokmap.open(tmp_path, source="web")
