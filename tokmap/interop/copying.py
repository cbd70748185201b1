"""One stream's ids on their way into shards: checked, cut into documents, and marked with where each came from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmap.arrays import Documents, Int64s
from tokmap.errors import TokMapError
from tokmap.format.columns import file_column, integers
from tokmap.format.manifest import Boundaries
from tokmap.interop.boundaries import BoundaryFinder
from tokmap.interop.convert_job import Dtype, Part
from tokmap.storage.sink import Sink

_LARGEST_VOCABULARY = 1 << 19  # in use, by a wide margin
_CONVINCING = 16  # ids


class Copied(NamedTuple):
    """What copying a stream found: how its documents were told apart, and the length of its rows if they have one."""

    boundaries: Boundaries
    row_length: int | None


def copy_stream(sink: Sink, parts: list[Part], vocab_size: int, finder: BoundaryFinder, packed: int | None) -> Copied:
    """If the rows that the files record are `packed` to this length, they are not documents."""
    row_length, position = packed or _row_length(parts), 0
    for part, before in zip(parts, [parts[0], *parts], strict=False):
        finder.next_file(before.exact and not packed)
        rows = documents = 0
        for chunk in checked(part, vocab_size):
            starts = chunk.starts if part.exact and not packed else finder.starts(chunk.ids)
            sink.write(_with_origins(chunk, starts, part, rows, documents))
            if packed and ((chunk.starts + position) % packed).any():
                row_length = None
            rows, documents, position = rows + len(chunk), documents + len(starts), position + len(chunk.ids)
    is_exact = not packed and all(part.exact for part in parts)
    return Copied("exact" if is_exact else finder.boundaries, row_length)


def checked(part: Part, vocab_size: int) -> Iterator[Documents]:
    position = 0
    for chunk in part.read():
        ids = chunk.ids
        if len(ids) and (int(ids.max()) >= vocab_size or (ids.dtype.kind == "i" and ids.min() < 0)):
            at = int(np.argmax((ids < 0) | (ids >= vocab_size)))
            raise TokMapError(
                f"{part.path}, token {position + at:,}: the id {ids[at]:,} is outside the vocabulary "
                f"(0 to {vocab_size - 1:,}). Check the tokenizer, vocab_size and dtype against what wrote it."
            )
        yield chunk
        position += len(ids)


def dtype_notes(part: Part, dtype: Dtype) -> list[str]:
    """Whether the first ids speak against the dtype that the user gave."""
    ids = next(part.read(), Documents.of([])).ids[: 1 << 15].astype(dtype)
    remedy = "if so the cache is wrong, so check dtype= (--dtype)"
    for name, largest in (("uint64", _LARGEST_VOCABULARY), ("uint32", _LARGEST_VOCABULARY), ("uint16", 256)):
        if (ratio := np.dtype(name).itemsize // dtype.itemsize) > 1:
            wide = ids[: len(ids) // ratio * ratio].view(name)
            if wide.max(initial=0) < largest and np.count_nonzero(wide % 256 > 7) >= _CONVINCING:
                return [f"{part.path.name} has zeros between its ids, as if they were as wide as {name}; {remedy}"]
    if len(ids) >= _CONVINCING and np.median(ids) > 16 * _LARGEST_VOCABULARY:
        return [f"{part.path.name} looks narrower than {dtype.name}, as its ids exceed any vocabulary; {remedy}"]
    return []


def _with_origins(chunk: Documents, starts: Int64s, part: Part, rows: int, documents: int) -> Documents:
    """The chunk cut at `starts`. So many rows and documents of the file came before it.

    A document has the number and the fields of the row in which it starts. Without rows, documents are counted.
    """
    columns, numbers = chunk.columns, np.arange(len(starts))
    if not np.array_equal(starts, chunk.starts) and rows + len(chunk):
        numbers = chunk.starts.searchsorted(starts, "right") - 1
        columns = None if columns is None else columns.take(numbers)
    table = {} if columns is None else dict(zip(columns.column_names, columns.columns, strict=True))
    numbered = table.pop("_row", integers(numbers + (rows if rows + len(chunk) else documents) + 1))
    table |= {"_file": file_column([str(part.path)], np.array([len(starts)])), "_row": numbered}
    return Documents.starting_at(chunk.ids, starts, chunk.mask, pa.Table.from_arrays([*table.values()], [*table]))


def _row_length(parts: list[Part]) -> int | None:
    for part in parts:
        if part.row_length != parts[0].row_length:
            raise TokMapError(
                f"{part.path}: its rows differ in length from those of {parts[0].path.name}. "
                "Convert the two apart, each with its own source=, and merge the caches."
            )
    return parts[0].row_length
