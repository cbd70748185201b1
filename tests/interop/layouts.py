"""Foreign files written with `struct` from their published layouts, sharing no code with tokmap."""

import json
import pickle
import struct
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokmap
from tests.support import DATA, manifest

PEERS = DATA / "peers"
DOCS = [[5, 6, 7, 3], [8, 3], [], [9, 10, 11, 12, 3]]
IDS = [5, 6, 7, 3, 8, 3, 9, 10, 11, 12, 3]


def ids(path, split="train", source=None):
    return tokmap.open(path, split, source).tokens().tolist()


def streams(path, key):
    return {f"{each['split']}/{each['source']}": each[key] for each in manifest(path)["streams"]}


def tree(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(json.dumps(data).encode() if isinstance(data, dict) else data)
    return path


def raw(values, dtype="<u2"):
    return np.array(values, dtype).tobytes()


def jtok(values, offset=1):
    return b"JTOK" + struct.pack("<Qi", len(values), offset) + raw([each + offset for each in values], "<i4")


def llmc(values, magic=20240520, version=1, dtype="<u2"):
    return raw([magic, version, len(values)] + [0] * 253, "<i4") + raw(values, dtype)


def megatron(prefix, sequences, code=8, dtype="<u2", documents=None, fairseq=False, tail=b""):
    lengths = [len(sequence) for sequence in sequences]
    offsets = [np.dtype(dtype).itemsize * start for start in accumulate(lengths[:-1], initial=0)]
    documents = list(range(len(sequences) + 1)) if documents is None else documents
    index = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, len(sequences))
    arrays = raw(lengths, "<i4") + raw(offsets, "<i8")
    index += arrays if fairseq else struct.pack("<Q", len(documents)) + arrays + raw(documents, "<i8") + tail
    put(prefix.with_suffix(".idx"), index)
    return put(prefix.with_suffix(".bin"), b"".join(raw(sequence, dtype) for sequence in sequences))


def items(blobs, between=b""):
    """A litdata chunk or, with its column settings `between`, an MDS shard."""
    offsets = accumulate(map(len, blobs), initial=4 * (len(blobs) + 2) + len(between))
    return raw([len(blobs), *offsets], "<u4") + between + b"".join(blobs)


def litdata(folder, data_format, dtype, **config):
    chunk = items([raw(document, dtype) for document in DOCS])
    put(folder / "chunk-0-0.bin", chunk)
    entry = {"chunk_bytes": len(chunk), "chunk_size": len(DOCS), "dim": len(IDS), "filename": "chunk-0-0.bin"}
    put(folder / "index.json", {"chunks": [entry], "config": {"data_format": [data_format], **config}})
    return folder


def mds(folder, columns, compression=None):
    """`columns` maps a name to its encoding, its fixed size or None, and each sample's bytes."""
    encodings, sizes, values = zip(*columns.values(), strict=True)
    samples = [
        raw([len(cell) for cell, size in zip(row, sizes, strict=True) if size is None], "<u4") + b"".join(row)
        for row in zip(*values, strict=True)
    ]
    data = items(samples, between=b'{"odd": 1}!')
    shard = {
        "column_encodings": encodings,
        "column_names": list(columns),
        "column_sizes": sizes,
        "compression": compression,
        "raw_data": {"basename": "shard.00000.mds", "bytes": len(data)},
        "samples": len(samples),
    }
    put(folder / "shard.00000.mds", data)
    put(folder / "index.json", {"shards": [shard]})
    return folder


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=2)
    return path


def table_as(format, folder, columns):
    """Columns that hold a list of integers for each row, as that format's users save them."""
    if format == "parquet":
        parquet(folder / "a.parquet", **columns)
    elif format == "pkl":
        put(folder / "a.pkl", pickle.dumps(columns))
    elif format == "npy":
        for name, rows in columns.items():
            np.save(folder / f"{name}.npy", rows)
    else:
        cells = {name: [bytes([4, len(row)]) + raw(row, "<i4") for row in rows] for name, rows in columns.items()}
        mds(folder, {name: ("ndarray:int32", None, values) for name, values in cells.items()})
    return folder
