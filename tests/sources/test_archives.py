import gzip
import json
import lzma
import zipfile

import pytest

from tests.inputs.packing import flipped, parquet, tar, zipped
from tokmap import TokMapError

MEMBERS = {
    "corpus/README.md": b"About this corpus",
    "corpus/a.txt": b"one",
    "corpus/._a.txt": b"\0\5\x16\7",
    "corpus/b.jsonl.gz": gzip.compress(b'{"text": "two"}\n{"text": "three"}\n'),
    "corpus/c.parquet": parquet("four"),
    "corpus/cover.png": b"\x89PNG\r\n",
    f"corpus/{'long' * 40}.csv": b"id,text\n1,five\n",
    "corpus/inner.zip": zipped({"d.json": b'[{"text": "six"}]'}),
    "corpus/subset_data.xz": lzma.compress(tar({"e.txt": b"seven"})),
}
ARCHIVES = {
    "c.tar": tar(MEMBERS),
    "c.tgz": tar(MEMBERS, "w:gz"),
    "c.tar.bz2": tar(MEMBERS, "w:bz2"),
    "unnamed.xz": tar(MEMBERS, "w:xz"),
    "c.zip": zipped(MEMBERS),
    "joined.tar": tar(dict([*MEMBERS.items()][:4])) + tar(dict([*MEMBERS.items()][4:])),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_members_are_read_by_their_own_extensions(tmp_path, read, name):
    (tmp_path / name).write_bytes(ARCHIVES[name])
    assert read(tmp_path / name, shard_tokens=1000) == ["one", "two", "three", "four", "five", "six", "seven"]
    (note,) = read.summary.notes
    assert "README.md (a side file)" in note and "cover.png" in note


def test_a_format_is_that_of_the_members(tmp_path, read):
    (tmp_path / "wiki.tar").write_bytes(tar({"AA/wiki_00": b'{"text": "one"}\n'}))
    assert read(tmp_path / "wiki.tar", format="jsonl") == ["one"]


def test_members_of_another_split_are_named(tmp_path, read):
    (tmp_path / "c.zip").write_bytes(zipped({"wiki.train.txt": b"one", "wiki.test.txt": b"two"}))
    assert read(tmp_path / "c.zip") == ["one", "two"]
    assert "test (wiki.test.txt)" in read.summary.notes[0]


def test_a_bad_row_is_named_within_its_member(tmp_path, read):
    (tmp_path / "c.tar").write_bytes(tar({"d/a.jsonl": b'{"text": "one"}\n{\n'}))
    with pytest.raises(TokMapError, match="c.tar/d/a.jsonl, line 2: is not valid JSON"):
        read(tmp_path / "c.tar")
    assert read(tmp_path / "c.tar", on_error="skip") == ["one"]


THREE = {f"{n}.jsonl": json.dumps({"text": f"row {n} " * 20}).encode() for n in range(3)}  # 1,024 bytes each in a tar


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("between-members.tar", tar(THREE)[:2048]),
        ("in-a-header.tar", tar(THREE)[:2100]),
        ("in-a-member.tar", tar(THREE)[:1600]),
        ("bad-header.tar", flipped(tar(THREE), 1030)),
        ("trailer.tar.gz", tar(THREE, "w:gz")[:-4]),
        ("cut.zip", zipped(THREE)[:-30]),
        ("checksum.zip", flipped(zipped(THREE, zipfile.ZIP_STORED), 60)),
        ("empty.tar", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_an_error_by_name_or_by_chained_url_even_when_rows_are_skipped(tmp_path, read, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(TokMapError, match=f"{name}.*(truncated|cannot be read)"):
        read(tmp_path / name, on_error="skip")
    with pytest.raises(TokMapError, match=f"{name}.*(truncated|cannot be read)"):
        read(f"{'zip' if name.endswith('zip') else 'tar'}://*.jsonl::{tmp_path / name}", on_error="skip")


def test_endless_nesting_is_refused(tmp_path, read):
    data = zipped({"a.txt": b"one"})
    for _ in range(5):
        data = zipped({"inner.zip": data})
    (tmp_path / "deep.zip").write_bytes(data)
    with pytest.raises(TokMapError, match="inside 4 archives"):
        read(tmp_path / "deep.zip")


def test_one_member_of_a_cut_archive_is_refused_too(tmp_path, read):
    (tmp_path / "c.tar").write_bytes(tar(THREE)[:2048])
    for member in ("0.jsonl", "2.jsonl"):
        with pytest.raises(TokMapError, match="c.tar: is truncated"):
            read(f"tar://{member}::{tmp_path}/c.tar")


def test_a_chained_url_reaches_into_nested_and_joined_archives(tmp_path, read):
    (tmp_path / "c.tar").write_bytes(ARCHIVES["joined.tar"])
    assert read(f"zip://*.json::tar://corpus/inner.zip::{tmp_path}/c.tar") == ["six"]


@pytest.mark.parametrize("name", ["df.parquet.gzip", "df.parquet.zstd", "df.parquet.snappy"])
def test_a_table_whose_name_gives_the_codec_of_its_pages_is_read(tmp_path, read, name):
    (tmp_path / name).write_bytes(parquet("one"))
    assert read(tmp_path / name) == read(tmp_path) == ["one"]
