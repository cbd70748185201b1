"""Parquet and Arrow files as pyarrow and datasets write them, through `build` and `convert`."""

import gzip
import io
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.support import write_jsonl
from tokmap import TokMapError
from tokmap.inputs.arrow import open_table
from tokmap.inputs.arrow_values import python_values


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stream_of(*tables, new=pa.ipc.new_stream):
    """The bytes, and where each table ends among them."""
    file, ends = io.BytesIO(), []
    with new(file, tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
            ends.append(file.tell())
    return file.getvalue(), ends


def batches(data, format="arrow"):
    table = open_table("a", format, data[:8], io.BytesIO(data))
    return list(table.batches(table.schema.names, 1 << 20))


ROWS = [pa.table({"text": [text], "input_ids": [[1, 2]]}) for text in ("one", "two", "three")]


@pytest.mark.parametrize("name", ["a.arrow", "a.arrow.gz"])
def test_a_stream_without_its_end_marker_is_an_error_or_if_asked_a_note(tmp_path, read, name):
    data, ends = stream_of(*ROWS)
    (tmp_path / name).write_bytes(gzip.compress(data[: ends[1]]) if name.endswith(".gz") else data[: ends[1]])
    with pytest.raises(TokMapError, match=f"{name}: .* no end marker after its 2 rows.*on_error"):
        read(name)
    assert read(name, on_error="skip") == ["one", "two"]
    assert [note for note in read.summary.notes if name in note and "no end marker" in note]


def test_no_cut_of_a_stream_passes_for_its_end_even_with_zeros_after_it():
    data, ends = stream_of(*ROWS)
    assert len(batches(data)) == 3
    for cut in [*(data[:at] for at in range(len(data))), *(data[:end] + bytes(n) for end in ends for n in (4, 8, 99))]:
        with pytest.raises(TokMapError, match="^a: "):
            batches(cut)


@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
@pytest.mark.parametrize("first", [["one"], ["one", "two", "six"]], ids=["as long", "longer"])
def test_joined_files_are_refused_and_not_read_in_part(tmp_path, read, name, first):
    def saved(texts):
        tables = [pa.table({"text": [text], "input_ids": [[1, 2]]}) for text in texts]
        if name == "a.feather":
            return stream_of(*tables, new=pa.ipc.new_file)[0]
        pq.write_table(pa.concat_tables(tables), file := io.BytesIO(), row_group_size=1)
        return file.getvalue()

    (tmp_path / name).write_bytes(saved(first) + saved(["ten"]))
    for action in (lambda: read(name), lambda: tokmap.convert(name, "converted")):
        with pytest.raises(TokMapError, match=f"{name}: .*several files end to end"):
            action()


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_many_short_texts_are_read_in_every_encoding(encoding):
    texts = [*map(str, range(3000))]
    pq.write_table(pa.table({"text": texts}), file := io.BytesIO(), use_dictionary=False, column_encoding=encoding)
    assert [text for batch in batches(file.getvalue(), "parquet") for text in batch["text"].to_pylist()] == texts


def test_a_categorical_as_polars_writes_it_can_be_kept(tmp_path, read):
    kinds = pa.DictionaryArray.from_arrays(pa.array([1, 0], "uint32"), pa.array(["x", "y"], pa.string_view()))
    (tmp_path / "a.arrow").write_bytes(stream_of(pa.table({"text": ["a", "b"], "kind": kinds}))[0])
    read("a.arrow", keep=["kind"])
    assert tokmap.open(read.summary.path).columns()["kind"].to_pylist() == ["y", "x"]


def test_joined_streams_are_refused_and_not_read_in_part(tmp_path, read):
    (tmp_path / "a.arrow").write_bytes(stream_of(*ROWS)[0] * 2)
    for action in (lambda: read("a.arrow", on_error="skip"), lambda: tokmap.convert("a.arrow", "converted")):
        with pytest.raises(TokMapError, match="a.arrow: .*after 3 rows, and more bytes follow"):
            action()


TEXTS = pa.array(["x" * 1111, "y" * 1111, "z" * 1111])
NESTINGS = {
    "plain": TEXTS,
    "list": pa.ListArray.from_arrays([0, 3], TEXTS),
    "struct": pa.StructArray.from_arrays([pa.array([b"\xff"] * 3).view("string"), TEXTS], ["bad", "a"]),
    "map": pa.MapArray.from_arrays([0, 3], pa.array("abc"), TEXTS),
    "dictionary": TEXTS.dictionary_encode(),
    "json": TEXTS.cast(pa.json_()),
}


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_an_offset_outside_its_buffer_is_an_error_at_any_depth(nesting, new):
    data, _ = stream_of(pa.table({"text": NESTINGS[nesting]}), new=new)
    assert batches(data)[0]["text"].equals(NESTINGS[nesting])
    good, bad = (np.array([0, second, 2222, 3333], "<i4").tobytes() for second in (1111, 2**30))
    with pytest.raises(TokMapError, match="a: cannot be read as arrow"):
        batches(data.replace(good, bad))


def test_sound_columns_of_every_type_pass_the_check():
    texts = pa.array(["a" * 20, None, "c"])
    columns = [
        *(texts.cast(kind) for kind in ("large_string", "string_view", "binary")),
        *(pa.array([["a"], None, ["b"]], kind(pa.string())) for kind in (pa.large_list, pa.list_view)),
        pa.array([["a"], None, ["b"]], pa.list_(pa.string(), 1)),
        pa.array([[{"a": "x" * 20, "b": None}], None, []], pa.list_(pa.struct({"a": "string_view", "b": "null"}))),
        pa.array([{}, None, {}], pa.struct([])),
        pa.ListArray.from_arrays([0, 1, 1, 3], texts.dictionary_encode()),
        pa.StructArray.from_arrays([texts], fields=[pa.field("a", "string", nullable=False)]),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3], texts),
        pa.UnionArray.from_sparse(pa.array([0, 1, 0], "int8"), [texts, pa.array([1, 2, 3])]),
        pa.array([1, 2, None]).view("date64"),  # not at midnight, as Arrow asks
        pa.array([Decimal("1.5"), None, Decimal(2)]),
        pa.array([date(2020, 1, 1), None, None]),
        pa.array([b"u" * 16] * 3, pa.uuid()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2))),
        pa.nulls(3),
    ]
    table = pa.table(columns, names=[*map(str, range(len(columns)))])
    assert pa.Table.from_batches(batches(stream_of(table)[0])).equals(table)


def test_a_row_group_with_fewer_rows_than_its_footer_says_is_an_error():
    pq.write_table(pa.table({"text": ["a"] * 1234}), file := io.BytesIO())
    # The count is a varint of twice its value. The first in the footer is the file's, and the last the row group's.
    count, more = b"\x16\xa4\x13", b"\x16\xa6\x13"
    start, *between, end = file.getvalue().split(count)
    data = start + more + count.join(between) + more + end
    with pytest.raises(TokMapError, match="has 1,234 rows, and its footer says 1,235"):
        batches(data, "parquet")


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_keep_far_dates_and_nanoseconds(read, store_schema):
    def write(name, times):
        table = pa.table({"text": [*"abc"], "until": times, "meta": pa.StructArray.from_arrays([times], ["until"])})
        pq.write_table(table, name, use_deprecated_int96_timestamps=True, store_schema=store_schema)

    far = [datetime(year, 12, 31, 1, 2, 3, 4) for year in (9999, 1, 2030)]
    write("far.parquet", pa.array(far))
    write("near.parquet", pa.array(far[2:] * 3))
    assert read("far.parquet", where="meta.until > 2024-01-01") == ["a", "c"]
    read(["far.parquet", "near.parquet"], keep="until")
    assert tokmap.open(read.summary.path).columns()["until"].to_pylist() == far + far[2:] * 3
    write("fine.parquet", fine := pa.array([-1, 10**18 + 1, None], pa.timestamp("ns")))
    read("fine.parquet", keep="until")
    assert tokmap.open(read.summary.path).columns()["until"].combine_chunks().equals(fine)


def as_json(*values):
    return pa.array([value and json.dumps(value) for value in values], pa.json_())


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_json_is_parsed_at_any_depth_and_other_text_is_not(format):
    values = ['é\n"', {"a": None}, None]
    inner = pa.StructArray.from_arrays([as_json(*values), pa.array(['"x"'] * 3)], ["json", "text"])
    lists = pa.LargeListArray.from_arrays([0, 1], pa.FixedSizeListArray.from_arrays(inner, 3))
    table = pa.table({"deep": pa.MapArray.from_arrays([0, 1], pa.array(["key"]), lists)})
    pq.write_table(table, file := io.BytesIO(), store_schema=False)
    (batch,) = batches(file.getvalue() if format == "parquet" else stream_of(table)[0], format)
    assert python_values(batch["deep"]) == [[("key", [[{"json": value, "text": '"x"'} for value in values]])]]


def test_fields_of_json_columns_are_read_tested_and_kept_as_in_jsonl(read):
    import datasets

    rows = [
        {"doc": {"text": 'Say "é".\n', "a": 1}, "meta": {"lang": "en"}, "grade": "good"},
        {"doc": {"text": "two"}, "meta": {"lang": "de", "n": 2}, "grade": 3},
        {"doc": {"text": "three"}, "meta": {"n": 2}, "grade": "good"},
    ]
    loaded = datasets.Dataset.from_json(str(write_jsonl(Path("rows.jsonl"), rows)), cache_dir="home")
    if "json" not in str(loaded.data.schema):
        pytest.skip("this datasets has no JSON type")
    loaded.to_parquet("rows.parquet")
    loaded.save_to_disk("saved")
    for path in ("rows.parquet", "saved"):
        assert read(path, field="doc.text", where="meta.lang == de") == ["two"]
        assert read(path, field="doc.text", keep=["meta.lang", "grade"]) == ['Say "é".\n', "two", "three"]
        assert tokmap.open(read.summary.path).columns()["meta.lang"].to_pylist() == ["en", "de", None]
        assert len(tokmap.open(read.summary.path, where="meta.lang == en and grade == good")) == 1


@pytest.mark.parametrize("bad", ["json", "date"])
def test_a_value_that_is_not_valid_for_its_type_is_a_fault_of_its_row(read, bad):
    values = pa.array(["1", "{", "1"], pa.json_()) if bad == "json" else pa.array([0, 2**62, 0], pa.timestamp("us"))
    pq.write_table(pa.table({"text": [*"abc"], "value": values}), "a.parquet")
    with pytest.raises(TokMapError, match="a.parquet, row 2: holds a value that is not valid"):
        read("a.parquet", where="value != null")
    assert read("a.parquet", where="value != null", on_error="skip") == ["a", "c"]
