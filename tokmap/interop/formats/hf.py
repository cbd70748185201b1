"""Hugging Face datasets with a column of ids, one document a row: `save_to_disk` folders, and Parquet."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from tokmap.arrays import IGNORE, Documents, Int64s, edges
from tokmap.errors import TokMapError
from tokmap.inputs.arrow import NoEndMarker, TableFile, open_table
from tokmap.inputs.fields import Column
from tokmap.interop.convert_job import ConvertJob, Dtype, Folder, Part, damaged, listed, mapped, read_json
from tokmap.interop.export_job import INT32_MAX, ExportJob, Split
from tokmap.interop.fields import Beside, Fields, Values, check_lengths, choose_fields, marked

_COLUMN = "input_ids"
_PACKED_LENGTHS = "seq_lengths"  # of the documents in a row, as TRL packs them
_ARROW_FILE = "data-00000-of-00001.arrow"
_BATCH_BYTES = 1 << 26
_BATCH_ROWS = 1024  # padding takes next to no room in Parquet, so the file's own sizes cannot bound a batch


class _DataFile(msgspec.Struct):
    """One Arrow file that `state.json` lists."""

    filename: str


class _State(msgspec.Struct):
    """The `state.json` of a saved dataset."""

    files: list[_DataFile] = msgspec.field(name="_data_files")


def read_saved(folder: Folder, job: ConvertJob) -> list[Part]:
    state, paths = folder.path / "state.json", folder.files
    if folder.is_whole and state.is_file():  # `map` and `shuffle` leave other Arrow files there
        names = [(each.filename, None) for each in read_json(state, _State).files]
        paths = [each for each, _ in listed(folder, state, names)]
    return [_part(each, "arrow", job) for each in paths]


def read_parquet(folder: Folder, job: ConvertJob) -> list[Part]:
    return [_part(each, "parquet", job) for each in folder.files]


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
        content = f"{split.fingerprint} {job.dtype.name} {job.has_mask}"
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
    columns = [(_COLUMN, job.dtype), *([("labels", _label_dtype(job))] if job.has_mask else [])]
    return pa.schema([(name, pa.list_(pa.from_numpy_dtype(dtype))) for name, dtype in columns])


def _label_dtype(job: ExportJob) -> Dtype:
    """It must hold -100 too."""
    return np.promote_types(job.dtype, np.int8)


def _batches(split: Split, job: ExportJob) -> Iterator[Any]:
    for bounds in split.document_edges(longest=INT32_MAX):
        start, stop = int(bounds[0]), int(bounds[-1])
        columns = [split.ids(start, stop, job.dtype)]
        if job.has_mask:
            labels = columns[0].astype(_label_dtype(job))
            columns.append(np.where(split.tokens.read_mask(start, stop), labels, IGNORE))
        offsets = (bounds - start).astype(np.int32)
        yield pa.record_batch([pa.ListArray.from_arrays(offsets, values) for values in columns], _schema(job))


def _part(path: Path, format: str, job: ConvertJob) -> Part:
    schema = _open(path, format).schema
    lists = [each.name for each in schema if _is_list_of(each.type, pa.types.is_integer)]
    flags = [each.name for each in schema if _is_list_of(each.type, pa.types.is_boolean, pa.types.is_floating)]
    packing = [_PACKED_LENGTHS] if _PACKED_LENGTHS in lists and job.field != _PACKED_LENGTHS else []
    used = packing + [_kept_route(path, schema, name)[0] for name in job.keep]
    fields = choose_fields(path, job, schema.names, [name for name in lists if name not in packing], used, flags)
    if fields.ids not in lists:
        raise TokMapError(
            f"{path}: the field {fields.ids!r} holds {schema.field(fields.ids).type}, not lists of integer ids. "
            "Name another with field= (--field); for text, use `tokmap build`."
        )
    if fields.mask and fields.mask not in lists + flags:
        raise TokMapError(
            f"{path}: the field {fields.mask!r} holds {schema.field(fields.mask).type}, not a list with a value for "
            "each token. Name another with mask= (--mask)."
        )
    columns = [*dict.fromkeys([*filter(None, fields), *used])]
    return Part(path, lambda: _chunks(path, _read(path, format, columns), fields, bool(packing), job), exact=True)


def _is_list_of(kind: Any, *tests: Callable[[Any], bool]) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and any(test(kind.value_type) for test in tests))


def _kept_route(path: Path, schema: Any, name: str) -> list[str]:
    """The column, and for a name such as `meta.lang` the fields within it."""
    table = Column(schema)
    try:
        column = table.find(name)
    except LookupError as error:
        raise TokMapError(f"{path}: {error}. Name it exactly.") from None
    if column is None:
        found = ", ".join(table.get(name.partition(".")[0]) or table)
        raise TokMapError(f"{path}: no field {name!r} (found: {found}). Fix keep= (--keep).")
    return list(column.path)


def _chunks(
    path: Path, batches: Iterator[Any], fields: Fields, is_packed: bool, job: ConvertJob
) -> Iterator[Documents]:
    row = 0
    for batch in batches:
        ids, lengths = _lists(path, batch, fields.ids, row)
        beside = {}
        for name in filter(None, (fields.mask, fields.attention)):
            values, counts = _lists(path, batch, name, row)
            check_lengths(path, name, counts, lengths, row)
            beside[name] = Beside(name, values)
        kept = {name: _kept(path, batch, _kept_route(path, batch.schema, name)) for name in job.keep}
        columns = pa.table(kept | {"_row": np.arange(len(batch)) + row + 1})
        chunk = Documents(ids, edges(lengths), None, columns)
        mask, attention = (beside.get(name or "") for name in (fields.mask, fields.attention))
        (chunk,) = marked(iter([chunk]), path, mask, attention, job.notes, row)
        if is_packed:
            lengths, counts = _lists(path, batch, _PACKED_LENGTHS, row)
            bounds = edges(lengths)
            if lengths.min(initial=0) < 0 or not np.array_equal(bounds[edges(counts)], chunk.edges):
                raise damaged(f"{path}, from row {row + 1:,}", f"{_PACKED_LENGTHS} does not add up to the rows")
            chunk = Documents(chunk.ids, bounds, chunk.mask, columns.take(np.arange(len(batch)).repeat(counts)))
        yield chunk
        row += len(batch)


def _lists(path: Path, batch: Any, name: str, first_row: int) -> tuple[Values, Int64s]:
    """A column's lists end to end, and the length of each."""
    column = batch.column(name)
    values = column.flatten()
    if column.null_count or values.null_count:
        at = next(at for at, each in enumerate(column.to_pylist(), 1) if each is None or None in each)
        raise TokMapError(f"{path}, row {first_row + at:,}: {name!r} is or holds a null. Filter such rows out first.")
    return values.to_numpy(zero_copy_only=False), column.value_lengths().to_numpy()


def _kept(path: Path, batch: Any, route: list[str]) -> Any:
    column = batch.column(route[0])
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:  # such as a text that is not UTF-8
        raise damaged(path, f"{route[0]!r} holds a value that is not valid for its type ({error})") from None
    for step in route[1:]:
        column = column.flatten()[column.type.get_field_index(step)]  # unlike `field`, null where the struct is
    return column


def _open(path: Path, format: str) -> TableFile:
    data = mapped(path)
    return open_table(str(path), format, data[:8].tobytes(), pa.BufferReader(pa.py_buffer(data)))


def _read(path: Path, format: str, columns: list[str]) -> Iterator[Any]:
    try:
        yield from _open(path, format).batches(columns, _BATCH_BYTES, _BATCH_ROWS)
    except NoEndMarker as fault:
        raise TokMapError(f"{fault}. Restore it from a copy, or write it again.") from None
