"""Cutting a source into units: runs of input that can each be tokenized without the others.

Units depend on the input alone, never on the number of workers, so every build gives the same shards.
"""

from collections.abc import Iterator
from dataclasses import replace

from tokmap.errors import TokMapError
from tokmap.inputs.file import COLUMNAR, FilePart, InputFile
from tokmap.sources.batch import Batch, joined
from tokmap.sources.formats import can_cut, read_file, whole_of
from tokmap.sources.source import ReadOptions, Source, read_options
from tokmap.sources.streams import StreamPart, read_stream

Unit = list[FilePart] | list[StreamPart]

_SMALLEST, _LARGEST = 1 << 24, 1 << 30  # bytes in a unit
_BYTES_PER_TOKEN = 4
_PACKED = 3  # about how many bytes of text a compressed byte holds


def read_unit(unit: Unit, options: ReadOptions) -> Iterator[Batch]:
    return joined(batch for part in unit for batch in _read_part(part, options))


def expected_tokens(unit: Unit) -> int:
    """A rough guess, or 0 if there is nothing to go by."""
    return sum(map(_text_size, unit)) // _BYTES_PER_TOKEN


def is_heavy(unit: Unit) -> bool:
    """Whether its reader holds a lot of memory, as whole pages of a column do."""
    return any(getattr(part, "format", None) in COLUMNAR for part in unit)


def _read_part(part: FilePart | StreamPart, options: ReadOptions) -> Iterator[Batch]:
    return read_stream(part, options) if isinstance(part, StreamPart) else read_file(part, options)


def group(files: list[InputFile], source: Source, shard_tokens: int) -> list[Unit]:
    """The units of a source's files, each of which must have a format."""
    for file in files if source.format is None else ():
        if file.format is None and (file.hints_at_rows or source.field != "text" or source.chat):
            raise TokMapError(f"{file.name}: its name does not give its format. Pass format= (--format).")
    return units_of(files, read_options(source), shard_tokens)


def units_of(files: list[InputFile], options: ReadOptions, shard_tokens: int) -> list[Unit]:
    """Cut large files and join small ones. Units grow with the corpus, or its shards would be countless."""
    wholes = [whole_of(file, options) for file in files]
    target = min(max(1 << (sum(map(_text_size, wholes)) >> 8).bit_length(), _SMALLEST), _LARGEST)
    target = min(target, max(shard_tokens * _BYTES_PER_TOKEN, 4096))
    units: list[list[FilePart]] = []
    room = 0
    for whole in wholes:
        count = max(-(-_text_size(whole) // target), 1) if can_cut(whole, options) else 1
        for index in range(count):
            part = replace(whole, index=index, count=count)
            if _text_size(part) > room or not units:
                units.append([])
                room = target
            units[-1].append(part)
            room -= _text_size(part)
    return list(units)


def _text_size(part: FilePart | StreamPart) -> int:
    is_packed = isinstance(part, FilePart) and (part.file.compression or part.format in ("parquet", "zip"))
    return part.size * (_PACKED if is_packed else 1)
