import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.support import column, snapshot
from tokmap import TokMapError
from tokmap.interop.columns import files

ROWS = [{"id": number, "score": number / 2 if number else None, "ok": number > 4} for number in range(7)]
CSV = "id,score,ok\n" + "".join(f"{row['id']},{row['score'] or ''},{row['ok']}\n" for row in ROWS)
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def write_with_an_empty_batch(file):
    batch = pa.RecordBatch.from_pylist(ROWS)
    with pa.ipc.new_stream(file, batch.schema) as writer:
        for part in (batch[:0], batch, batch[:0]):
            writer.write_batch(part)


SAVED = {
    "stream.arrow": write_with_an_empty_batch,
    "a.parquet": lambda file: pd.DataFrame(ROWS, index=list("abcdefg")).to_parquet(file),
    "a.arrow": lambda file: pyarrow.feather.write_feather(pa.Table.from_pylist(ROWS), file),
    "a.jsonl": lambda file: file.write_text(JSONL),
    "windows.jsonl": lambda file: file.write_text(f"\n{JSONL}\n", "utf-8-sig", newline="\r\n"),
    "a.jsonl.gz": lambda file: file.write_bytes(gzip.compress(JSONL.encode())),
    "a.json": lambda file: file.write_text(json.dumps(ROWS, indent=2)),
    "a.csv": lambda file: file.write_text(CSV),
    "pandas.csv": lambda file: pd.DataFrame(ROWS).to_csv(file, na_rep="NA"),
    "excel.csv": lambda file: file.write_text(CSV.replace(",", ";") + ";;\n", "utf-8-sig", newline="\r\n"),
    "spaced.csv": lambda file: file.write_text(CSV.replace(",", ", ")),
    "a.tsv": lambda file: file.write_text(CSV.replace(",", "\t")),
}


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    monkeypatch.setattr(files, "_TEXT_ROWS", 2)


@pytest.mark.slow
@pytest.mark.parametrize("on", [None, "id"])
@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_columns(path, tmp_path, name, on):
    SAVED[name](tmp_path / name)
    tokmap.add_columns(path, tmp_path / name, on=on)
    stored = tokmap.open(path).columns().drop_columns(["url", "_source", "_document", "_tokens"])
    assert stored.to_pylist() == ROWS
    assert [str(stored[name].type) for name in ROWS[0]] == ["int64", "double", "bool"]


@pytest.mark.parametrize(
    ("cells", "stored", "note"),
    [
        (["1", " +2", "-3"], [1, 2, -3], None),
        (["1", "2", "2.5e-1"], [1.0, 2.0, 0.25], None),
        (["1", "null", "-Inf"], [1.0, None, float("-inf")], None),
        (["TRUE", "false", ""], [True, False, None], None),
        (["en", "NA", ""], ["en", "NA", None], None),
        (["1", "2", "007"], ["1", "2", "007"], "line 4 holds '007'"),
        (["1", '"0,5"', "2"], ["1", "0,5", "2"], "line 3 holds '0,5'"),
        (["0.5", "1", "9007199254740993"], ["0.5", "1", "9007199254740993"], "line 4"),
        (["250", "", "3.000"], [250.0, None, 3.0], "points mark thousands"),
        (["1.250", "0.500", "3"], [1.25, 0.5, 3.0], None),
        (["1.250", "2.500", "3.000"], [1.25, 2.5, 3.0], None),
        (["", "", ""], [None] * 3, None),
    ],
)
def test_a_column_of_a_csv_is_a_number_only_if_every_cell_plainly_is(path, tmp_path, cells, stored, note):
    (tmp_path / "a.csv").write_text("ID,x\n" + "".join(f"{at},{cell}\n" for at, cell in enumerate(cells)))
    notes = tokmap.add_columns(path, tmp_path / "a.csv", on="id").notes
    assert repr(column(path, "x")[:3]) == repr(stored)
    assert [note in one for one in notes if one.startswith("x ") and "was given" not in one] == [True] * bool(note)


def test_a_csv_leaves_a_column_of_text_as_text(path, tmp_path):
    (tmp_path / "a.csv").write_text("id,url\n0,12\n")
    with pytest.warns(match="have changed"):
        tokmap.add_columns(path, tmp_path / "a.csv", on="id", overwrite=True)
    assert column(path, "url")[:2] == ["12", "u1"]


def test_a_folder_is_listed_as_for_a_build_and_a_field_that_a_row_lacks_changes_nothing(path, tmp_path):
    (folder := tmp_path / "flags").mkdir()
    pq.write_table(pa.table({"id": [1], "score": [1]}), folder / "0.parquet")
    (folder / "1.jsonl").write_text('{"id": 2, "score": 0.5}\n{"id": 3, "url": null}\n')
    (folder / "2.csv").write_text("id,score\n4.0,7\n")
    (folder / "README.md").write_text("Scores.")
    with pytest.warns(match="values of url have changed"):
        notes = tokmap.add_columns(path, folder, on="id", overwrite=True).notes
    assert column(path, "score")[:5] == [None, 1, 0.5, None, 7]
    assert column(path, "url")[:5] == ["u0", "u1", "u2", None, "u4"]
    assert any("README.md" in note for note in notes)


def test_without_on_the_order_of_the_files_must_be_beyond_doubt(path, tmp_path):
    parts = [tmp_path / "part-2.csv", tmp_path / "part-10.csv"]
    for part, text in zip(parts, ("x\n0\n1\n2\n", "x\n3\n4\n5\n6\n"), strict=True):
        part.write_text(text)
    with pytest.raises(TokMapError, match="list the files one by one"):
        tokmap.add_columns(path, tmp_path / "part-*.csv")
    tokmap.add_columns(path, parts)
    assert column(path, "x") == [*range(7)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"key,x\n1,2\n", "a.csv: no column 'id' to join on. It has: key, x"),
        ("a.csv", b"id,x,x\n1,2,3\n", "line 1: two columns are called 'x'"),
        ("a.csv", b"id,x\n1,2\n2,0,5\n", "line 3: has 3 cells.*Fix that row"),
        ("a.csv", b"id,x\n1,caf\xe9\n", "line 2: is not valid UTF-8.*Save it as"),
        ("a.csv", "id,x\n1,2\n".encode("utf-16"), "mark of UTF-16. Save it as"),
        ("a.jsonl", b'{"id": 1, "x": 2}\n{"id": 2, "x"', "line 2: is not valid JSON"),
        ("a.jsonl", b'{"id": 1, "x": 2}\n{"id": 2, "x": "high"}', "line 2: the column 'x' holds 'high'"),
        ("a.jsonl", b"0.5\n", "line 1: is 0.5, not a row"),
        ("a.parquet", b"PAR1 cut short", "a.parquet: cannot be read as parquet"),
        ("a.npy", b"", "not named as a file of values"),
        ("none.csv", None, "none.csv: no "),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_place(path, tmp_path, name, content, message):
    before = snapshot(path)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(TokMapError, match=message):
        tokmap.add_columns(path, tmp_path / name, on="id")
    assert snapshot(path) == before
