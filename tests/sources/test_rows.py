"""JSON arrays, WET files, CSV as people save it, and tables."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from warcio.warcwriter import WARCWriter

from tests.support import fuzz, texts
from tokmap import Source, TokMapError
from tokmap.inputs.file import FilePart, InputFile
from tokmap.sources import json_arrays
from tokmap.sources.formats import read_file
from tokmap.sources.source import read_options


def batches(path, format):
    file = InputFile(str(path), path.stat().st_size, "")
    return list(read_file(FilePart(file, format), read_options(Source(path))))


@pytest.mark.slow
@fuzz(150)
@given(st.lists(st.text(min_size=1), max_size=6), st.sampled_from([None, 2]), st.booleans(), st.integers(1, 40))
def test_an_array_does_not_depend_on_where_reads_end(tmp_path_factory, wanted, indent, is_ascii, read_size):
    path = tmp_path_factory.getbasetemp() / "array.json"
    rows = [{"n": -1.5e-7, "text": text, "more": [True, None, float("nan")]} for text in wanted]
    path.write_text(json.dumps(rows, indent=indent, ensure_ascii=is_ascii))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_arrays, "BATCH_SIZE", read_size)
        assert [text for batch in batches(path, "jsonl") for text in batch.texts] == wanted


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_large_array_is_read_once_though_its_file_is_cut(tmp_path, read, encoding):
    many = texts(500)
    (tmp_path / "a.json").write_text(json.dumps([{"text": text} for text in many], indent=1), encoding)
    assert read(tmp_path / "a.json", shard_tokens=1000, encoding=encoding) == many


def test_strings_joined_arrays_and_laid_out_objects_are_rows(tmp_path, read):
    (tmp_path / "a.json").write_bytes(b'["one"]\n[{"text": "caf\xe9"}, {"text": "two"}]\n{\n "text": "three"\n}')
    assert read(tmp_path / "a.json", on_error="skip") == ["one", "two", "three"]
    assert read.skipped == {"bad bytes": 1}


def wet(pages, kind="conversion", **options):
    writer = WARCWriter(output := io.BytesIO(), **options)
    writer.write_record(writer.create_warcinfo_record("pages.wet", {"software": "test"}))
    for language, page in pages:
        headers = {"WARC-Identified-Content-Language": language}
        payload = io.BytesIO(page.encode())
        writer.write_record(writer.create_warc_record("http://example.org/", kind, payload, warc_headers_dict=headers))
    return output.getvalue()


PAGES = [("eng", "First page.\n\nWARC/1.0\n"), ("deu", "Zwölf Seiten.\n")]


@pytest.mark.parametrize("name", ["a.warc.wet", "a.warc.wet.gz", "renamed.txt"])
def test_a_wet_file_gives_its_pages(tmp_path, read, name):
    (tmp_path / name).write_bytes(wet(PAGES, gzip=name.endswith(".gz")))
    assert read(tmp_path / name) == [page for _, page in PAGES]
    assert read(tmp_path / name, where="language == deu") == [PAGES[1][1]]


def test_a_truncated_wet_file_and_a_raw_warc_are_refused(tmp_path, read):
    for cut in (8, 40, 200):
        (tmp_path / "a.wet").write_bytes(wet(PAGES, gzip=False)[:-cut])
        with pytest.raises(TokMapError, match="is truncated at record 3"):
            read(tmp_path / "a.wet", on_error="skip")
    (tmp_path / "a.warc.gz").write_bytes(wet([("eng", "HTTP/1.1 200 OK\r\n\r\n<html>")], "response"))
    with pytest.raises(TokMapError, match="record 2: is a raw page"):
        read(tmp_path / "a.warc.gz")


@pytest.mark.parametrize(
    "data",
    [
        "Reviews, exported Jan 3, 2024\nid,text\n1,one\n2,two\n",
        "id,text\n1,one\nid,text\n2,two\n",
        'id,text\n1,one\n\ufeff"text","id"\ntwo,2\n',
    ],
)
def test_titles_and_repeated_headers_are_no_rows(tmp_path, read, data):
    (tmp_path / "a.csv").write_text(data)
    assert read(tmp_path / "a.csv") == ["one", "two"]


@pytest.mark.parametrize(
    "rows",
    [['"Hello," she said.', "plain"], ['"It starts', "plain", 'and ends"'], ['"never closed', "a"], ['a "b"', '"c"']],
)
def test_an_unquoted_tsv_is_refused_with_the_option_that_reads_it(tmp_path, read, rows):
    (tmp_path / "a.tsv").write_text("id\ttext\n" + "".join(f"{n}\t{row}\n" for n, row in enumerate(rows)))
    with pytest.raises(TokMapError, match='line \\d.*quoting="none"'):
        read(tmp_path / "a.tsv", on_error="skip")
    assert read(tmp_path / "a.tsv", quoting="none") == rows


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_quoted_tsv_needs_no_option(tmp_path, read, quoting):
    rows = ['"Hello," she said.', "two\nlines", "a\ttab", "plain"]
    with open(tmp_path / "a.tsv", "w", newline="") as file:
        csv.writer(file, delimiter="\t", quoting=quoting).writerows([("id", "text"), *enumerate(rows)])
    assert read(tmp_path / "a.tsv") == rows and not read.summary.notes


def test_a_stray_quote_costs_one_row(tmp_path, read):
    (tmp_path / "a.csv").write_text('id,text\n1,one\n2,"never closed\n3,three\n4,"four"\n')
    assert read(tmp_path / "a.csv", on_error="skip") == ["one", "three", "four"] and read.skipped == {"broken": 1}


def test_bytes_in_a_table_are_decoded_or_are_one_bad_row(tmp_path, read):
    column = pa.array([b"one", b"caf\xe9", b"three"])
    for values in (column, column.view(pa.string())):
        pq.write_table(pa.table({"text": values}), tmp_path / "a.parquet")
        with pytest.raises(TokMapError, match="a.parquet, row 2: .*not valid UTF-8"):
            read(tmp_path / "a.parquet")
        assert read(tmp_path / "a.parquet", on_error="skip") == ["one", "three"]
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", encoding="cp1252") == ["one", "café", "three"]


def test_hive_keys_are_fields(tmp_path, read):
    table = pa.table({"text": ["one", "zwei", "none"], "lang": ["en", "de/CH", None], "year": [2020, 2021, 2021]})
    pyarrow.dataset.write_dataset(
        table, tmp_path / "t", format="parquet", partitioning=["lang", "year"], partitioning_flavor="hive"
    )
    assert read(tmp_path / "t", where="lang == 'de/CH' and year > 2020") == ["zwei"]
    assert read(tmp_path / "t", where=lambda row: row["lang"] is None) == ["none"]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize("is_categorical", [False, True])
def test_repeated_rows_do_not_swell_a_batch(tmp_path, format, is_categorical):
    column = pa.array(["short", *["the same page " * 1000] * 1500])
    table = pa.table({"text": column.dictionary_encode() if is_categorical else column})
    (pq.write_table if format == "parquet" else pyarrow.feather.write_feather)(table, tmp_path / "a")
    sizes = [sum(map(len, batch.texts)) for batch in batches(tmp_path / "a", format)]
    assert sum(sizes) == 5 + 14_000 * 1500 and max(sizes) < 2**21
