"""The folder of a Delta Lake, Iceberg or Hudi table is read only if its log has just added the files that are there.

Tests with the tables' own libraries run where those are installed: pip install deltalake hudi "pyiceberg[sql-sqlite]"
"""

import glob
import json
import os
import re
import shutil
import zlib
from pathlib import Path

import pyarrow
import pyarrow.dataset
import pyarrow.parquet
import pytest

import tokmap
from tests.inputs.packing import lay_out, parquet
from tokmap import TokMapError
from tokmap.inputs.listing import Request
from tokmap.inputs.select import select

DATA = parquet("a")


def delta(*commits, first=0):
    lines = (b"\n".join(json.dumps(action).encode() for action in commit) for commit in commits)
    return {f"_delta_log/{version:020}.json": text for version, text in enumerate(lines, first)}


def add(path, **more):
    return {"add": {"path": path, **more}}


def iceberg(*names, operation="append"):
    summary = {"operation": operation, "total-data-files": len(names), "total-files-size": len(names) * len(DATA)}
    metadata = {"current-snapshot-id": 1, "snapshots": [{"snapshot-id": 1, "summary": summary}]}
    records, mark = b"".join(b"\x40s3://bucket/t/data/" + name.encode() for name in names), bytes(range(16))
    manifest = b"Obj\1avro.codec\x0edeflate" + mark + b"\2\x80\1" + zlib.compress(records, wbits=-15) + mark
    return {
        "metadata/v9.metadata.json": b"{}",
        "metadata/v10.metadata.json": json.dumps(metadata).encode(),
        "metadata/version-hint.text": b"10",
        "metadata/1-m0.avro": manifest,
    }


def hudi(*paths, action="commit"):
    commits = (json.dumps({"partitionToWriteStats": {"en": [{"path": path}]}}).encode() for path in paths)
    return {".hoodie/hoodie.properties": b""} | {f".hoodie/{at}.{action}": text for at, text in enumerate(commits)}


A, A2, B = "en/a-0_0-1-1_1.parquet", "en/a-0_0-2-2_2.parquet", "en/b-0_0-2-2_2.parquet"
MAPPED = {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}


@pytest.mark.parametrize(
    ("log", "files", "fault"),
    [
        (delta([add("k=a%20b/0.parquet")], [add("k=c/1.parquet")]), ["k=a b/0.parquet", "k=c/1.parquet"], None),
        (delta([add("k=a/0.parquet")], [{"remove": {"path": "k=a/0.parquet"}}]), ["k=a/0.parquet"], "deletes"),
        (delta([add("0.parquet", deletionVector={"cardinality": 1})]), ["0.parquet"], "deletes"),
        (delta([add("0.parquet")]), ["0.parquet", "uncommitted.parquet"], "exactly"),
        (delta([add("0.parquet"), add("lost.parquet")]), ["0.parquet"], "exactly"),
        (delta([add("0.parquet")], first=1), ["0.parquet"], "a commit is missing"),
        (delta([MAPPED, add("0.parquet")]), ["0.parquet"], "rename columns"),
        (delta([["no action"]]), ["0.parquet"], "cannot be read"),
        (iceberg("0.parquet"), ["data/k=a/0.parquet"], None),
        (iceberg("0.parquet", operation="overwrite"), ["data/k=a/0.parquet"], "deletes"),
        (iceberg("0.parquet"), ["data/0.parquet", "data/uncommitted.parquet"], "exactly"),
        (iceberg("0.parquet"), ["data/as-large.parquet"], "exactly"),
        (hudi(A, B), [A, B], None),
        (hudi(A, A2), [A, A2], "deletes"),
        (hudi(A, "en/.a-0_1.log.1_0-2-2", action="deltacommit"), [A], "deletes"),
        (hudi(A, B, action="replacecommit"), [A, B], "deletes"),
        (hudi(A), [A, B], "exactly"),
        ({"metadata/info.json": b"{}", "metadata/schema.avro": b""}, ["data/0.parquet"], None),
    ],
)
def test_a_table_is_judged_by_its_log_however_it_is_reached(tmp_path, log, files, fault):
    top = lay_out(tmp_path / "t", log | dict.fromkeys(files, DATA))
    inner = os.path.dirname(f"{top}/{files[0]}")
    for path in (top, str(tmp_path), f"{top}/**/*.parquet", inner, f"{inner}/*.parquet"):
        listing = select([path], Request(lambda file: bool(file.format)))
        if fault:
            (refusal,) = listing.refusals
            assert re.match(f"{top}: is an? (Delta Lake|Iceberg|Hudi) table, and .*{fault}", refusal), path
        else:
            assert not listing.refusals, path
            assert {file.format for file in listing.files} == {"parquet"}
    named = select([f"{top}/{files[0]}"], Request())
    assert (len(named.files), named.refusals, bool(named.notes)) == (1, [], bool(fault))


def test_so_is_one_on_a_server_and_one_of_tokens(tmp_path, web, build):
    top = lay_out(tmp_path / "t", delta([add("k=a/0.parquet")]) | {"k=a/0.parquet": DATA, "k=a/1.parquet": DATA})
    for path in ("/t/", "/t/k=a/*.parquet"):
        with pytest.raises(TokMapError, match="/t: is a Delta Lake table"):
            build(web.serve(Path(top), "/t").removesuffix("/t") + path)
    with pytest.raises(TokMapError, match="is a Delta Lake table"):
        tokmap.convert(top, "out")


def test_so_is_one_whose_partition_is_reached_by_a_link(tmp_path, build):
    lay_out("t", delta([add("k=a/0.parquet")]) | {"k=a/0.parquet": DATA, "k=a/1.parquet": DATA})
    os.symlink("t/k=a", "latest")
    with pytest.raises(TokMapError, match="/t: is a Delta Lake table"):
        build("latest")


def test_so_is_one_whose_files_have_no_extension(tmp_path, build):
    top = lay_out(tmp_path / "t", delta([add("0")]) | {"0": DATA})
    assert build(tokmap.Source(top, format="parquet"))[0] == ["a"]
    with pytest.raises(TokMapError, match="is a Delta Lake table"):
        build(tokmap.Source(lay_out(top, {"1": DATA}), format="parquet"))


@pytest.mark.slow
def test_so_is_one_in_object_storage(s3, bucket):
    for name, data in (hudi(A) | {A: DATA, B: DATA}).items():
        s3.pipe_file(f"{bucket}/t/{name}", data)
    for path in ("", "/t", "/t/en", "/t/*/*.parquet"):
        assert select([bucket + path], Request()).refusals[0].startswith(f"{bucket}/t: is a Hudi table")


def table(*texts):
    return pyarrow.table({"text": texts, "k": ["a b" if text < "c" else "é/f" for text in texts]})


def rows_by_the_remedy(build, path, **names):
    """Runs the line of Python in the refusal."""
    with pytest.raises(TokMapError, match="its own library") as error:
        build(path)
    exec(re.search(r"pyarrow\.dataset.*'parquet'\)", str(error.value))[0], {"pyarrow": pyarrow, **names})
    return sorted(build("rows")[0])


@pytest.mark.slow
def test_what_deltalake_writes(build):
    deltalake = pytest.importorskip("deltalake")
    for texts in (["a", "b"], ["c"]):
        deltalake.write_deltalake("t", table(*texts), mode="append", partition_by=["k"])
    assert sorted(build("t")[0]) == ["a", "b", "c"]
    deltalake.DeltaTable("t").create_checkpoint()
    os.remove(f"t/_delta_log/{0:020}.json")  # as its clean-up does
    deltalake.write_deltalake("t", table("d"), mode="append")
    assert sorted(build("t")[0]) == ["a", "b", "c", "d"]
    deltalake.DeltaTable("t").delete("text = 'b'")
    assert rows_by_the_remedy(build, "t", deltalake=deltalake) == ["a", "c", "d"]


@pytest.mark.slow
def test_what_pyiceberg_writes(build, tmp_path):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("n")
    written = catalog.create_table("n.t", table("a").schema)
    for texts in (["a", "b"], ["c"]):
        written.append(table(*texts))
    assert sorted(build("n/t")[0]) == ["a", "b", "c"]
    shutil.copy(glob.glob("n/t/data/*.parquet")[0], "n/t/data/orphan.parquet")
    with pytest.raises(TokMapError, match="exactly"):
        build("n/t/data")
    os.remove("n/t/data/orphan.parquet")
    written.delete("text = 'b'")
    assert rows_by_the_remedy(build, "n/t", catalog=catalog, NAME="n.t") == ["a", "c"]


@pytest.mark.slow
def test_a_table_that_hudi_reads(build, tmp_path):
    """Only Spark and Flink write such tables, so Hudi's own reader vouches for this one."""
    library = pytest.importorskip("hudi")
    settings = {"name": "t", "type": "COPY_ON_WRITE", "version": 6, "keygenerator.class": "NonpartitionedKeyGenerator"}
    lines = [f"hoodie.table.{key}={value}" for key, value in settings.items()] + ["hoodie.timeline.layout.version=1"]
    lay_out("t", {".hoodie/hoodie.properties": "\n".join(lines).encode()})

    def commit(instant, group, text):
        name = f"{group}-0_0-1-1_{instant}.parquet"
        stats = {"partitionToWriteStats": {"": [{"fileId": f"{group}-0", "path": name}]}}
        lay_out("t", {f".hoodie/{instant}.commit": json.dumps(stats).encode()})
        own = ["commit_time", "commit_seqno", "record_key", "partition_path", "file_name"]
        row = {f"_hoodie_{column}": [str(instant)] for column in own} | {"text": [text]}
        pyarrow.parquet.write_table(pyarrow.table(row), f"t/{name}")

    commit(20240101000000000, "x", "a")
    commit(20240102000000000, "y", "b")
    read = [row["text"] for batch in library.HudiTable(f"{tmp_path}/t").read() for row in batch.to_pylist()]
    assert build("t")[0] == sorted(read) == ["a", "b"]
    commit(20240103000000000, "y", "c")
    assert rows_by_the_remedy(build, f"{tmp_path}/t", hudi=library) == ["a", "c"]
