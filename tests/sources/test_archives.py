import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from tokmap import TokMapError


def parquet(*texts):
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), output := io.BytesIO())
    return output.getvalue()


def tar(members, mode="w"):
    with tarfile.open(fileobj=(output := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(output := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return output.getvalue()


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


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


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
def test_damage_is_an_error_even_when_rows_are_skipped(tmp_path, read, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(TokMapError, match=f"{name}.*(truncated|cannot be read)"):
        read(tmp_path / name, on_error="skip")


def test_endless_nesting_is_refused(tmp_path, read):
    data = zipped({"a.txt": b"one"})
    for _ in range(5):
        data = zipped({"inner.zip": data})
    (tmp_path / "deep.zip").write_bytes(data)
    with pytest.raises(TokMapError, match="inside 4 archives"):
        read(tmp_path / "deep.zip")
