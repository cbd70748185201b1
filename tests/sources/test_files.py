import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import threading

import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inputs.packing import zstd
from tests.support import fuzz, texts, write_jsonl
from tokmap import Source, TokMapError
from tokmap.inputs.file import FilePart, InputFile
from tokmap.sources import records
from tokmap.sources.formats import read_file
from tokmap.sources.records import can_start_anywhere, separator_of
from tokmap.sources.source import read_options

TEXTS = ['She said, "yes"; twice.', "two\nlines\u2028and\ttabs", "老木匠 naïve", " padded "]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()


def as_csv(delimiter=",", header=("id", "text"), rows=None):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *(rows or enumerate(TEXTS))])
    return out.getvalue().encode()


def as_table(write, rows=ROWS, **options):
    out = io.BytesIO()
    write(pyarrow.Table.from_pylist(rows), out, **options)
    return out.getvalue()


def write_stream(table, out):
    with pyarrow.ipc.new_stream(out, table.schema) as writer:
        writer.write_table(table, 3)


def saved(folder, name, data):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(data)
    return folder / name


SAME = {
    "clean.jsonl": JSONL,
    "UPPER.JSONL": JSONL,
    "bom and crlf.json": b"\xef\xbb\xbf" + JSONL.replace(b"\n", b"\r\n"),
    "blank lines [1].ndjson": b"\n" + JSONL.replace(b"\n", b"\n \n").rstrip(),
    "nan.jsonl": JSONL.replace(b'"id": 1', b'"id": NaN'),
    "capital.jsonl": JSONL.replace(b'"text"', b'"Text"'),
    "two members.jsonl.gz": gzip.compress(JSONL[:50]) + gzip.compress(JSONL[50:]),
    "two frames.jsonl.ZST": zstd(JSONL[:50]) + zstd(JSONL[50:]),
    "groups.parquet": as_table(pyarrow.parquet.write_table, row_group_size=3),
    "file.arrow": as_table(pyarrow.feather.write_feather),
    "stream.arrow": as_table(write_stream),
    "clean.csv": as_csv(),
    "semicolons.csv": b"\xef\xbb\xbf" + as_csv(";").replace(b"\n", b"\r\n"),
    "tabs.csv": as_csv("\t", ("ID", "TEXT ")),
    "tabs.tsv.gz": gzip.compress(as_csv("\t")),
    "spaces.csv": re.sub(rb"(?m)^(id|\d),", rb"\1, ", as_csv()).replace(b" padded ", b'" padded "'),
    "packed.jsonl.xz": lzma.compress(JSONL),
    "packed.jsonl.bz2": bz2.compress(JSONL),
    "title.csv": b"Export of notes,\n,\n" + as_csv() + b",\n  \n\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_same_documents(tmp_path, read, name):
    assert read(saved(tmp_path, name, SAME[name])) == TEXTS


@pytest.mark.parametrize(("name", "data"), [("a.jsonl", JSONL), ("a.csv", as_csv())])
@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_another_encoding_needs_its_name(tmp_path, read, name, data, encoding):
    path = saved(tmp_path, name, data.decode().encode(encoding))
    assert read(path, encoding=encoding) == TEXTS
    with pytest.raises(TokMapError, match=f"{name}.*--encoding"):
        read(path)


PROSE = "  one \n\ntwo\u2028half\nthree\n \n\n<sep>four\n<sep><sep>five"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [PROSE]),
        ({"docs": "lines"}, ["one", "two\u2028half", "three", "<sep>four", "<sep><sep>five"]),
        ({"docs": "raw-lines"}, re.findall(".*\n|.+", PROSE)),
        ({"docs": "paragraphs"}, ["one", "two\u2028half\nthree", "<sep>four\n<sep><sep>five"]),
        ({"separator": "<sep>"}, ["one \n\ntwo\u2028half\nthree", "four", "five"]),
    ],
)
def test_text_files_are_cut_as_asked(tmp_path, read, options, expected, newline):
    assert read(saved(tmp_path, "a.txt", PROSE.replace("\n", newline).encode("utf-8-sig")), **options) == expected


@pytest.mark.slow
@fuzz(300)
@given(
    st.lists(st.sampled_from(["a", "é", " ", "\n", "\n", "\r\n", "\r", "<>", "--", "-"]), max_size=60).map("".join),
    st.sampled_from([{"docs": "raw-lines"}, {"docs": "paragraphs"}, {"separator": "<>"}, {"separator": "--"}]),
    st.integers(1, 9),
    st.integers(3, 9),
)
def test_documents_do_not_depend_on_where_parts_and_reads_end(tmp_path_factory, text, options, parts, read_size):
    path = saved(tmp_path_factory.getbasetemp(), "cut.txt", text.encode())
    reading, plain = read_options(Source(path, **options)), text.replace("\r\n", "\n").replace("\r", "\n")
    if options.get("docs") == "raw-lines":
        expected = re.findall(".*\n|.+", plain)
    else:
        expected = [part.strip() for part in re.split(options.get("separator", r"\n\s*\n"), plain) if part.strip()]
    parts = parts if can_start_anywhere(separator_of("text", reading)) else 1
    file = InputFile(str(path), len(text.encode()), "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "BATCH_SIZE", read_size)
        batches = [batch for at in range(parts) for batch in read_file(FilePart(file, "text", at, parts), reading)]
    assert [text for batch in batches for text in batch.texts] == expected


@pytest.mark.slow
def test_large_files_are_cut_into_units_that_keep_the_order(tmp_path, read):
    many = texts(600)
    table = as_table(pyarrow.parquet.write_table, [{"text": text} for text in many], row_group_size=50)
    for path in (write_jsonl(tmp_path / "a.jsonl", many), saved(tmp_path, "a.parquet", table)):
        assert read(path, shard_tokens=2000) == many


def test_folders_and_globs_are_read_in_sorted_order(tmp_path, read):
    for name in ("b.txt", "a/z.txt", "a.md", "B.TXT", ".hidden.txt", "README.md", "photo.png"):
        saved(tmp_path, name, name.encode())
    assert read(tmp_path) == ["B.TXT", "a.md", "a/z.txt", "b.txt"]
    assert "left out 2 files" in read.summary.notes[0]
    assert read([tmp_path / "photo.png", f"{tmp_path}/**/**/*.txt"]) == ["photo.png", "a/z.txt", "b.txt"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_fields_fall_back_and_rows_without_text_are_counted(tmp_path, read, name):
    rows = [("a", "x", 5), (None, "b", 3), ("", "c", 4), (None, None, 9), ("", None, 9), (" ", None, 9), ("d", "", 1)]
    rows = [{"text": text, "body": body, "meta": {"score": score}} for text, body, score in rows]
    path = write_jsonl(tmp_path / name, rows)
    if name == "a.parquet":
        path.write_bytes(as_table(pyarrow.parquet.write_table, rows))
    assert (read(path), read.skipped) == (["a", " ", "d"], {"empty": 2, "missing": 2})
    assert read(path, field=["text", "body"], where="meta.score >= 3", skip_blank=True) == ["a", "b", "c"]
    assert (read.skipped["filtered"], sum(read.skipped.values())) == (1, 4)
    assert read(path, where=lambda row: row["meta"]["score"] == 1) == ["d"]


@pytest.mark.slow
def test_a_csv_cell_of_several_megabytes_and_a_numeric_filter(tmp_path, read):
    long = "a line, with commas\n" * 150_000
    assert read(saved(tmp_path, "a.csv", as_csv(rows=[(10, long), (9, "no")])), where="id >= 10") == [long]


BAD_ROWS = {
    "broken.jsonl": (b'{"text": "a"}\n{"text": "b\n{"text": "c"}\n', "line 2: is not valid JSON"),
    "bytes.jsonl": (b'{"text": "a"}\n{"text": "\xe9"}\n{"text": "c"}\n', "line 2: is not valid UTF-8 \\(byte 0xe9"),
    "number.jsonl": (b'{"text": "a"}\n\n{"text": 5}\n{"text": "c"}\n', "line 3: its text is 5"),
    "string.jsonl": (b'{"text": "a"}\n"b"\n{"text": "c"}\n', "line 2: is 'b', not a row"),
    "deep.jsonl": (b'{"text": "a"}\n' + b"[" * 10**5 + b'\n{"text": "c"}\n', "line 2: is not valid JSON"),
    "long.jsonl": (b'{"text": "a"}\n{"text": "' + b"b" * 5 * 10**6 + b'"}\n{"text": "c"}', "line 2: is longer"),
    "bytes.txt": (b"a\n\xff\nc\n", "line 2: is not valid UTF-8"),
    "long.txt": (b"a\n" + b"b" * 200_001 + b"\nc\n", "line 2: is longer than the limit of 200,000.*max_doc_bytes"),
    "cells.csv": (b"text\na\nb, unquoted\nc\n", "line 3: has 2 cells.*delimiter"),
    "short.csv": (b"text,id\na,1\nb\nc,3\n", "line 3: has 1 cells"),
    "quotes.csv": (b'text\na\n"b" she said\nc\n', "line 3: is not valid CSV"),
    "bytes.csv": (b"text\na\n\xe9\nc\n", "line 3: is not valid UTF-8"),
}


@pytest.mark.parametrize("name", BAD_ROWS)
def test_a_bad_row_is_named_or_else_skipped_and_counted(tmp_path, read, name):
    data, message = BAD_ROWS[name]
    path, options = saved(tmp_path, name, data), {"docs": "lines", "max_doc_bytes": "200K"}
    with pytest.raises(TokMapError, match=f"{name}, {message}.*on_error"):
        read(path, **options)
    assert (read(path, on_error="skip", **options), sum(read.skipped.values())) == (["a", "c"], 1)


def test_a_line_is_numbered_within_the_file_not_its_unit(tmp_path, read):
    path = write_jsonl(tmp_path / "a.jsonl", [*texts(500), {"text": []}])
    with pytest.raises(TokMapError, match="a.jsonl, line 501"):
        read(path, shard_tokens=1000)


BAD_FILES = {
    "cut.jsonl.gz": (gzip.compress(JSONL)[:-9], "is truncated"),
    "cut.jsonl.zst": (zstd(JSONL)[:-3], "is truncated"),
    "plain.jsonl.gz": (JSONL, "cannot be read"),
    "cut.parquet": (as_table(pyarrow.parquet.write_table)[:-9], "cannot be read as parquet"),
    "cut.arrow": (as_table(write_stream)[:-30], "cannot be read as arrow"),
    "cut.json": (json.dumps(ROWS, indent=1).encode()[:-2], "line \\d+: is not valid JSON after 4 rows"),
    "wrapped.json": (json.dumps({"data": ROWS}, indent=1).encode(), 'no field "text" \\(found: data\\)'),
    "field.jsonl": (
        b'{"content": "a", "id": 1}\n',
        'line 1: no field "text" \\(found: content, id\\).*--field content',
    ),
    "field.csv": (b"id;content\n1;a\n", 'no field "text" \\(found: id, content\\)'),
    "field.parquet": (as_table(pyarrow.parquet.write_table, [{"body": "a"}]), "--field body"),
    "twins.jsonl": (b'{"Text": "a", "TEXT": "b"}\n', "both 'Text' and 'TEXT'"),
    "twins.csv": (b"text,text\na,b\n", "two columns"),
    "word.csv": (b"type,content\nimage,a cat\ntext,hello\n", 'no field "text" \\(found: type, content\\)'),
    "rotated.jsonl.1": (JSONL, "Pass format="),
    "open.csv": (b'text\n"never closed\nb\n', "line 2: is not valid CSV"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_stops_the_build_even_beside_a_good_one(tmp_path, read, name):
    data, message = BAD_FILES[name]
    with pytest.raises(TokMapError, match=f"{name}.*{message}"):
        read([saved(tmp_path, "good.jsonl", JSONL), saved(tmp_path, name, data)])


def test_a_filter_on_a_field_that_no_row_has_is_an_error(tmp_path, read):
    with pytest.raises(TokMapError, match='no field "scor"'):
        read(saved(tmp_path, "a.jsonl", JSONL), where="scor > 1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "limit"), [({"docs": "files"}, "64,000,000"), ({"docs": "lines", "max_doc_bytes": "2M"}, "2,000,000")]
)
def test_an_endless_document_is_refused_without_reading_it_all(tmp_path, read, options, limit):
    with open(tmp_path / "huge.txt", "wb") as file:
        file.write(b"word " * 10_000)
        file.truncate(2**40)
    with pytest.raises(TokMapError, match=f"longer than the limit of {limit} bytes"):
        read(tmp_path / "huge.txt", shard_tokens=2**28, **options)


def test_a_pipe_is_read_once_even_with_a_fallback(tmp_path, read):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(JSONL,), daemon=True).start()
    assert read(tmp_path / "pipe", format="jsonl", fallback=Source("absent.txt")) == TEXTS
