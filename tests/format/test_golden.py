"""Caches that a released version wrote. They are never regenerated."""

import json
import re
import struct

import msgspec
import pytest
from xxhash import xxh3_64_intdigest, xxh3_128_digest, xxh3_128_hexdigest

import tokmap
from tests.support import GOLDEN, ROOT, TOKENIZER, documents, manifest, snapshot, write_ids

EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_version_1_cache_opens_whole(name):
    for split, sources in EXPECTED[name].items():
        for source, expected in sources.items():
            assert documents(GOLDEN / name, split, source) == expected
    assert tokmap.open(GOLDEN / name).dtype == name.removeprefix("v1-")
    assert tokmap.verify(GOLDEN / name).ok


def test_a_version_1_cache_decodes_itself():
    cache = tokmap.open(GOLDEN / "v1-uint16")
    assert cache.text(2) == "A small fox 🦊 hid the last pear before breakfast."
    assert cache.metadata == {"purpose": "golden"}


def test_fingerprints_are_still_those_of_version_1(tmp_path):
    tokmap.TokMapWriter(tmp_path, TOKENIZER, bos="<bos>").add_docs(["x"])
    assert manifest(tmp_path)["tokenizer"] == manifest(GOLDEN / "v1-uint16")["tokenizer"]


def test_the_same_input_still_gives_the_same_bytes(tmp_path):
    write_ids(tmp_path, [[72, 105, 0], [255, 0]], vocab_size=256, eos=0)
    assert snapshot(tmp_path) == snapshot(GOLDEN / "v1-uint8")


def test_the_example_in_the_specification_is_the_golden_cache():
    text = (ROOT / "format_spec.md").read_text()
    shard = bytearray(4360)
    for offset, digits in re.findall(r"^([0-9a-f]{4})  ((?:[0-9a-f]{2} {1,2}){8,16})", text, re.MULTILINE):
        data = bytes.fromhex(digits)
        shard[int(offset, 16) : int(offset, 16) + len(data)] = data
    assert shard == next((GOLDEN / "v1-uint8").glob("*.tokmap")).read_bytes()
    assert (GOLDEN / "v1-uint8" / "tokmap.json").read_text() in text


def test_every_hash_is_as_the_specification_says(tmp_path):
    write_ids(tmp_path, [range(50_000)] * 25)  # three checksums
    raw = (tmp_path / "tokmap.json").read_bytes()
    assert raw[16:48].decode() == xxh3_128_hexdigest(raw[50:])
    (entry,) = manifest(tmp_path)["streams"][0]["shards"]
    data = (tmp_path / entry["name"]).read_bytes()
    table = {row[0].rstrip(b"\0"): row[3:] for row in struct.iter_unpack("<16sBB6xQQ", data[64:224])}
    end = table[b"checksums"][0]
    chunks = [data[at : min(at + 2**20, end)] for at in range(4096, end, 2**20)]
    assert list(struct.unpack("<3Q", data[end:])) == [xxh3_64_intdigest(chunk) for chunk in chunks]
    assert data[40:56] == xxh3_128_digest(data[end:])
    assert int.from_bytes(data[4088:4096], "little") == xxh3_64_intdigest(data[:4088])
    assert entry["hash"] == xxh3_128_hexdigest(data[:4096])
    start, length = table[b"metadata"]
    assert msgspec.msgpack.decode(data[start : start + length])["vocab_size"] == 60_000


MASKED = [
    {"input_ids": list(range(11)), "mask": [0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1], "score": 2.5},
    {"input_ids": [20, 21, 22, 23, 24], "mask": [1] * 5, "score": None},
    {"input_ids": [30, 31, 32], "mask": [0, 1, 0], "score": 4.0},
]


def write_masked(path):
    tokmap.TokMapWriter(path, vocab_size=256, shard_tokens=11).add_docs(MASKED, keep="score")


def test_a_cache_with_masks_and_columns_opens_whole_and_its_shards_are_still_written_so(tmp_path):
    cache = tokmap.open(GOLDEN / "v1-masked")
    rows = [
        {"input_ids": cache[at].tolist(), "mask": cache.mask(at).tolist(), "score": cache.row(at)["score"]}
        for at in range(3)
    ]
    assert rows == MASKED and tokmap.verify(GOLDEN / "v1-masked").ok
    write_masked(tmp_path)
    assert {file.name for file in tmp_path.glob("*.tokmap")} == {
        file.name for file in (GOLDEN / "v1-masked").glob("*.tokmap")
    }
