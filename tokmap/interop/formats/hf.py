"""Hugging Face datasets with a column of ids, one document a row: `save_to_disk` folders, and Parquet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from tokmap.arrays import Documents, edges
from tokmap.errors import TokMapError
from tokmap.interop.convert_job import ConvertJob, Part, damaged, files, ids_column, listed, mapped, read_json
from tokmap.interop.export_job import INT32_MAX, ExportJob, Split

_COLUMN = "input_ids"
_ARROW_FILE = "data-00000-of-00001.arrow"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_PARQUET_ROWS = 1024

Batches = Callable[[str], Iterator[Any]]  # record batches that hold at least the named column


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    files: list[_DataFile] = msgspec.field(name="_data_files")


def read_saved(path: Path, job: ConvertJob) -> list[Part]:
    state, paths = path / "state.json", files(path, ".arrow")
    if state.is_file():  # the folder may also hold the cache files of `map`, which are not the dataset
        names = [(each.filename, None) for each in read_json(state, _State).files]
        paths = [each for each, _ in listed(path, state, names)]
    parts = []
    for each in paths:
        with _arrow_errors(each):
            parts.append(_part(each, _open_stream(each).schema, partial(_stream_batches, each), job))
    return parts


def read_parquet(path: Path, job: ConvertJob) -> list[Part]:
    parts = []
    for each in files(path, ".parquet"):
        with _arrow_errors(each):
            parts.append(_part(each, _open_parquet(each).schema_arrow, partial(_parquet_batches, each), job))
    return parts


def write_saved(job: ExportJob) -> None:
    """A `DatasetDict`, or a `Dataset` if the user named one split."""
    if not job.one_split:
        job.write_json("dataset_dict.json", {"splits": [split.stem for split in job.splits]})
    for split in job.splits:
        folder = "." if job.one_split else split.stem
        with job.create(f"{folder}/{_ARROW_FILE}") as file, pa.ipc.new_stream(file, _schema(job)) as writer:
            for batch in _batches(split, job):
                writer.write_batch(batch)
        # datasets keys its cache of transforms on this, so it must change with the content.
        content = "".join([job.dtype.name, *(entry.hash for _, entry in split.tokens.shards)])
        state: dict[str, object] = {
            "_data_files": [{"filename": _ARROW_FILE}],
            "_fingerprint": xxh3_64_hexdigest(content.encode()),
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        job.write_json(f"{folder}/state.json", state)
        job.write_json(f"{folder}/dataset_info.json", {})  # the features follow from the Arrow schema


def write_parquet(job: ExportJob) -> None:
    for split in job.splits:
        with job.create(f"{split.stem}.parquet") as file, pq.ParquetWriter(file, _schema(job)) as writer:
            for batch in _batches(split, job):
                writer.write_batch(batch)


def _schema(job: ExportJob) -> Any:
    return pa.schema([(_COLUMN, pa.list_(pa.from_numpy_dtype(job.dtype)))])


def _batches(split: Split, job: ExportJob) -> Iterator[Any]:
    for bounds in split.document_edges(longest=INT32_MAX):
        ids = split.ids(int(bounds[0]), int(bounds[-1]), job.dtype)
        yield pa.record_batch([pa.ListArray.from_arrays((bounds - bounds[0]).astype(np.int32), ids)], _schema(job))


def _part(path: Path, schema: Any, batches: Batches, job: ConvertJob) -> Part:
    name = ids_column(path, job, schema.names, [each.name for each in schema if _holds_ids(each.type)])
    if not _holds_ids(kind := schema.field(name).type):
        raise TokMapError(
            f"{path}: the field {name!r} holds {kind}, not lists of integer ids. "
            "Name another with field= (--field); for text, use `tokmap build`."
        )
    return Part(path, partial(_chunks, path, name, batches), exact=True)


def _holds_ids(kind: Any) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and pa.types.is_integer(kind.value_type))


def _chunks(path: Path, name: str, batches: Batches) -> Iterator[Documents]:
    row = 0
    with _arrow_errors(path):
        for batch in batches(name):
            column = batch.column(name)
            column.validate(full=True)  # Arrow trusts a file's offsets unless it is asked to check them
            ids = column.flatten()
            if column.null_count or ids.null_count:
                row += next(at for at, each in enumerate(column.to_pylist()) if each is None or None in each)
                raise TokMapError(f"{path}, row {row:,}: {name!r} is or holds a null. Filter such rows out first.")
            yield Documents(ids.to_numpy(), edges(column.value_lengths().to_numpy()))
            row += len(column)


def _open_stream(path: Path) -> Any:
    data = mapped(path)
    if data[-8:].tobytes() != _END_OF_STREAM:  # pyarrow takes a cut between two batches for the end
        raise damaged(path, "does not end as an Arrow stream does")
    return pa.ipc.open_stream(pa.py_buffer(data))


def _stream_batches(path: Path, name: str) -> Iterator[Any]:
    yield from _open_stream(path)


def _open_parquet(path: Path) -> Any:
    return pq.ParquetFile(pa.BufferReader(pa.py_buffer(mapped(path))), page_checksum_verification=True)


def _parquet_batches(path: Path, name: str) -> Iterator[Any]:
    file, rows = _open_parquet(path), 0
    for batch in file.iter_batches(_PARQUET_ROWS, columns=[name], use_threads=False):
        rows += len(batch)
        yield batch
    if rows != file.metadata.num_rows:
        raise damaged(path, f"has {rows:,} rows, but its footer calls for {file.metadata.num_rows:,}")


@contextmanager
def _arrow_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise damaged(path, f"pyarrow cannot read it ({error})") from error
