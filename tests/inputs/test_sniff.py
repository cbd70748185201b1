"""Files that are damaged, or are not what their names say."""

import bz2
import gzip
import lzma
import os

import pytest

from tests.inputs.packing import zstd
from tests.support import write_jsonl
from tokmap import TokMapError

ROW = b'{"text": "one"}\n'
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
NOT_TEXT = {
    "pointer.txt": (POINTER, "Git LFS"),
    "pointer.jsonl.gz": (POINTER, "Git LFS"),
    "pointer.parquet": (POINTER, "Git LFS"),
    "page.jsonl": (b"<!DOCTYPE html>\n<html>", "a web page"),
    "packed.jsonl": (gzip.compress(ROW), "gzip.*Add .gz"),
    "paper.pdf": (b"%PDF-1.4\n%\xe2\xe3\n", "a PDF"),
    "sheet.csv": (b"PK\3\4" + bytes(26) + b"[Content_Types].xml", "an office document"),
    "wide.txt": ("one\ntwo\n".encode("utf-16"), 'encoding="utf-16"'),
    "unmarked.txt": ("один два три четыре\n".encode("utf-16-le"), "NUL bytes"),
    "empty.jsonl.gz": (b"", "is empty"),
    "rows.txt": (ROW, 'format="jsonl"'),
    "part-00000": (b"[" + ROW + b"]", 'format="jsonl"'),
}


@pytest.mark.parametrize("name", NOT_TEXT)
def test_it_is_named_for_what_it_is_and_never_skipped_line_by_line(tmp_path, read, name):
    data, message = NOT_TEXT[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(TokMapError, match=f"{name}: .*{message}"):
        read(tmp_path / name, docs="lines", on_error="skip")


def test_a_binary_file_among_documents_can_be_skipped(tmp_path, read):
    (tmp_path / "a.txt").write_text("one\0 stray")
    (tmp_path / "b.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert read(tmp_path, format="text", on_error="skip") == ["one\0 stray"]
    assert read.skipped == {"bad bytes": 1} and "b.png: is an image" in read.summary.notes[0]


def test_a_hole_is_a_bad_row_and_a_nul_separator_is_none(tmp_path, read):
    (tmp_path / "a.txt").write_bytes(b"line\n" * 5000 + bytes(4096) + b"\nlast\n")
    with pytest.raises(TokMapError, match="line 5001: is full of NUL bytes"):
        read(tmp_path / "a.txt", docs="lines")
    (tmp_path / "b.txt").write_bytes(b"a\0b\0c\0d\0")
    assert read(tmp_path / "b.txt", separator="\0") == ["a", "b", "c", "d"]


def test_json_is_tokenized_raw_only_when_asked_or_with_a_note(tmp_path, read):
    (tmp_path / "a.txt").write_bytes(ROW)
    assert read(tmp_path / "a.txt", format="text") == [ROW.decode()] and not read.summary.notes
    (tmp_path / "b.txt").write_text('{"id": 1}')
    assert read(tmp_path / "b.txt") == ['{"id": 1}'] and "holds JSON rows" in read.summary.notes[0]


@pytest.mark.parametrize("mark", ["<eos>", "<|endoftext|>"])
def test_a_separator_spelled_all_through_a_document_is_noted(tmp_path, read, mark):
    (tmp_path / "a.txt").write_text(f"A story.\n{mark}\n" * 50)
    assert len(read(tmp_path / "a.txt")) == 1 and f"separator={mark!r}" in read.summary.notes[0]
    assert len(read(tmp_path / "a.txt", separator=mark)) == 50 and not read.summary.notes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "pack"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstd)]
)
def test_every_later_stream_is_read_or_is_an_error(tmp_path, read, suffix, pack):
    path, stream = tmp_path / f"a.jsonl.{suffix}", pack(ROW * 1000)
    path.write_bytes(bytes(4 * (suffix == "xz")).join([stream] * 3))
    assert len(read(path)) == 3000
    for later in (b"\1" + stream[1:], stream[:-5], stream[:2]):
        path.write_bytes(stream + later)
        with pytest.raises(TokMapError, match="Fetch or copy it again"):
            read(path, on_error="skip")


def test_a_file_that_shrinks_while_it_is_read_is_an_error(tmp_path, read):
    path = write_jsonl(tmp_path / "a.jsonl", ["word " * 100] * 5000)
    shorter = os.path.getsize(path) // 5000 * 4000

    def shrinking(row):
        if os.path.getsize(path) > shorter:
            os.truncate(path, shorter)
        return True

    with pytest.raises(TokMapError, match="a.jsonl: has changed"):
        read(path, where=shrinking, shard_tokens=2**28)
