"""Small valid files of every format and container that `build` and `convert` read, for the fuzzers to damage."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.faults.fuzzer import Seed
from tests.interop.layouts import DOCS, IDS, PEERS, jtok, llmc, mds, megatron, raw, tree
from tests.support import LEGACY

TEXTS = [f'Document {number}, "café" {"word " * number}end' for number in range(9)]
ROWS = [{"text": text, "score": number} for number, text in enumerate(TEXTS)]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS).encode()
TABLE = pa.Table.from_pylist(ROWS)
RICH_TABLE = pa.table(
    {
        "text": pa.array(TEXTS).dictionary_encode(),
        "meta": [{"tags": ["a", None], "seen": datetime(2020 + number, 1, 1)} for number in range(9)],
        "json": pa.array(['{"a": 1}'] * 9, pa.json_()),
    }
)
RICH = {"where": "meta.seen > 2000-01-01 and json.a == 1", "keep": ["meta.tags", "meta.seen", "json"]}
ID_ROWS = pa.table({"input_ids": DOCS, "attention_mask": [[1] * len(ids) for ids in DOCS]})


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), row_group_size=3, **options)
    return file.getvalue()


def arrow(table, new, **options):
    with new(file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=3)
    return file.getvalue()


def delimited(delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows([ROWS[0], *map(dict.values, ROWS)])
    return file.getvalue().encode()


def wet():
    from warcio.warcwriter import WARCWriter

    writer = WARCWriter(file := io.BytesIO(), gzip=False)
    headers = {"WARC-Date": "2020-01-01T00:00:00Z", "WARC-Record-ID": "<urn:a>"}
    for text in TEXTS:
        page = io.BytesIO(text.encode())
        writer.write_record(writer.create_warc_record("a:b", "conversion", page, warc_headers_dict=headers))
    return file.getvalue()


def gz(data):
    return gzip.compress(data, mtime=0)


def tar(members, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
        end = archive.offset + 1024
    return file.getvalue()[:end]  # less the padding, in which most damage would otherwise fall


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def text_seeds():
    def seed(name, data, cut="all", **options):
        return Seed({name: data}, cut, **options)

    members = {"a.jsonl": JSONL, f"{'é' * 60}/b.txt": b"some text", "c.parquet": parquet(TABLE)}
    stream, file = pa.ipc.new_stream, pa.ipc.new_file
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    codecs = ("snappy", "gzip", "zstd", "lz4", "brotli")
    return [
        seed("a.jsonl", JSONL, "whole documents"),
        seed("a.json", json.dumps(ROWS, indent=1).encode()),
        seed("a.csv", delimited(","), "anything"),
        seed("a.tsv", delimited("\t"), "anything"),
        seed("a.txt", "\n\n".join(TEXTS).encode(), "anything", options={"docs": "paragraphs"}),
        seed("wide.txt", "\n".join(TEXTS).encode("utf-16"), "anything", options={"encoding": "utf-16"}),
        seed("a.wet", wet(), "whole documents"),
        seed("a.wet.gz", gz(wet()), has_checksum=True),
        seed("a.jsonl.gz", gz(JSONL), has_checksum=True),
        seed("a.csv.bz2", bz2.compress(delimited(",")), has_checksum=True),
        seed("a.jsonl.xz", lzma.compress(JSONL), has_checksum=True),
        seed("a.jsonl.zst", pa.compress(JSONL, "zstd", asbytes=True)),
        seed("a.tar", tar(members)),
        seed("gnu.tar", tar(members, tarfile.GNU_FORMAT)),
        seed("a.tar.gz", gz(tar(members)), has_checksum=True),
        seed("nested.tar", tar({"a.zip": zipped(members), "b.jsonl.gz": gz(JSONL)})),
        seed("nested.zip", zipped({"a.zip": zipped(members), "b.jsonl": JSONL}, zipfile.ZIP_STORED)),
        *(seed(f"method {method}.zip", zipped(members, method), has_checksum=True) for method in methods),
        seed("chained.zip", zipped(members), has_checksum=True, url="zip://**::{}"),
        seed("chained.tar", tar(members), url="tar://**::{}"),
        seed("chained.tar.gz", gz(tar(members)), has_checksum=True, url="tar://**::{}"),
        seed("plain.parquet", parquet(TABLE, compression="none", use_dictionary=False)),
        *(seed(f"{codec}.parquet", parquet(TABLE, compression=codec)) for codec in codecs),
        seed(
            "delta.parquet",
            parquet(TABLE, compression="none", use_dictionary=False, column_encoding={"text": "DELTA_BYTE_ARRAY"}),
        ),
        seed("rich.parquet", parquet(RICH_TABLE, compression="none", data_page_version="2.0"), options=RICH),
        seed("int96.parquet", parquet(RICH_TABLE, store_schema=False, flavor="spark"), options=RICH),
        seed("a.parquet.gz", gz(parquet(TABLE)), has_checksum=True),
        seed("stream.arrow", arrow(TABLE, stream)),
        seed("stream.arrow.gz", gz(arrow(TABLE, stream)), has_checksum=True),
        seed("lz4.arrow", arrow(TABLE, stream, compression="lz4")),
        seed("views.arrow", arrow(pa.table({"text": pa.array(TEXTS, "string_view")}), stream)),
        seed("rich.arrow", arrow(RICH_TABLE, stream), options=RICH),
        seed("file.arrow", arrow(TABLE, file)),
        seed("rich.feather", arrow(RICH_TABLE, file, compression="zstd"), options=RICH),
    ]


def saved(save, value):
    file = io.BytesIO()
    save(value, file)
    return file.getvalue()


def torch_file(_):
    import torch

    return {"a.pt": saved(torch.save, torch.tensor(IDS))}


def mds_arrays(folder):
    cells = [b"\x10\x04" + bytes([len(document)]) + raw(document) for document in DOCS]
    return tree(mds(folder, {"ids": ("ndarray", None, cells), "url": ("str", None, [b"x"] * 4)}))


def mds_zstd(folder):
    files = tree(mds(folder, {"ids": ("ndarray:uint16:1", 2, [raw([each]) for each in IDS])}, "zstd"))
    packed = pa.compress(files.pop("shard.00000.mds"), "zstd", asbytes=True)
    return files | {"shard.00000.mds.zstd": packed}


# Each takes a scratch folder, and gives the bytes of sound files by name.
TOKEN_FILES = {
    "pkl lists": lambda _: {"a.pkl": pickle.dumps(DOCS)},
    "pkl protocol 2": lambda _: {"a.pkl": pickle.dumps([IDS, np.array(IDS), IDS], 2)},
    "pkl array": lambda _: {"a.pkl": pickle.dumps({"tokens": np.array([IDS, IDS], "u2")}, 4)},
    "pkl protocol 5": lambda _: {"a.pkl": pickle.dumps(np.array(IDS, "u1"), 5)},
    "pkl torch": torch_file,
    "bin meta.json": lambda _: tree(LEGACY / "bin-with-meta"),
    "bin meta.pkl": lambda _: {
        "train.bin": raw(IDS * 4),
        "meta.pkl": pickle.dumps({"vocab_size": 13, "itos": dict(enumerate("abcdefghijklm"))}),
    },
    "bin dolma": lambda _: {
        "a.npy": raw(IDS),
        "a.csv.gz": gzip.compress(b"0,4,a,x,1\n4,11,b,x,2\n", 0, mtime=0),
        "meta.json": b'{"dtype": "uint16"}',
    },
    "npy alone": lambda _: {"a.npy": saved(lambda array, file: np.save(file, array), np.array([IDS], "u2"))},
    "npy manifest": lambda _: tree(LEGACY / "npy-shards"),
    "jtok": lambda _: {"a.bin": jtok(IDS)},
    "llmc": lambda _: {"a.bin": llmc(IDS)},
    "megatron": lambda folder: tree(megatron(folder / "a", DOCS, documents=[0, 2, 4]).parent),
    "megatron fairseq": lambda folder: tree(megatron(folder / "a", DOCS, fairseq=True).parent),
    "datatrove": lambda _: tree(PEERS / "datatrove"),
    "hf": lambda _: tree(PEERS / "hf_datasets"),
    "parquet": lambda _: {"a.parquet": saved(pq.write_table, pa.table({"input_ids": DOCS}))},
    "parquet pages": lambda _: {"a.parquet": parquet(ID_ROWS, compression="none", data_page_version="2.0")},
    "hf stream": lambda _: {"a.arrow": arrow(ID_ROWS, pa.ipc.new_stream)},
    "hf file": lambda _: {"a.arrow": arrow(ID_ROWS, pa.ipc.new_file)},
    "hf file zstd": lambda _: {"a.feather": arrow(ID_ROWS, pa.ipc.new_file, compression="zstd")},
    "litdata": lambda _: tree(PEERS / "litdata_uint16"),
    "mds": lambda _: tree(PEERS / "mds_ndarray_uint16"),
    "mds arrays": mds_arrays,
    "mds zstd": mds_zstd,
}


def token_seeds(folder):
    return [
        Seed(files(folder / name), "anything" if name in WITHOUT_COUNTS else "all", options={"format": name.split()[0]})
        for name, files in TOKEN_FILES.items()
    ]


WITHOUT_COUNTS = ("bin meta.pkl",)
