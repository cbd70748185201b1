"""Planning a source into units: runs of input that can each be tokenized without the others.

Units depend on the input alone, never on the number of workers, so every build gives the same shards.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from tokmap.arguments import redact
from tokmap.errors import TokMapError
from tokmap.sources.batch import Batch, joined
from tokmap.sources.files import File, find_files
from tokmap.sources.lines import read_csv, read_jsonl, read_text
from tokmap.sources.records import FilePart, can_start_anywhere, separator_of
from tokmap.sources.source import Reading, Source
from tokmap.sources.streams import StreamPart, hub_parts, read_stream

Unit = list[FilePart] | list[StreamPart]

_SMALLEST, _LARGEST = 1 << 24, 1 << 30  # bytes in a unit
_COLUMNAR = ("parquet", "arrow")
_BYTES_PER_TOKEN = 4
_PACKED = 3  # about how many bytes of text a compressed byte holds


class MissingInputs(TokMapError):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        listing = "".join(f"\n  {path:.200}" for path in paths)
        super().__init__(
            f"No input files at:{listing}\nCheck the paths. A folder gives only files of known kinds, unless "
            "format= is set. To give texts rather than paths, use Source(iter(texts))."
        )


@dataclass
class Inputs:
    source: Source  # the one that is read, which may be a fallback
    units: list[Unit]
    stamps: list[tuple[str, str]]  # of each file, by name
    is_live: bool = False  # an object or a pipe of this process
    notes: list[str] = field(default_factory=list)

    @property
    def is_heavy(self) -> bool:
        """Whether each open reader holds a lot of memory, as whole pages of a column do."""
        return any(getattr(part, "format", None) in _COLUMNAR for unit in self.units for part in unit)


def plan_inputs(source: Source, name: str, shard_tokens: int) -> Inputs:
    if source.fallback is None:
        return _plan(source, name, shard_tokens)
    try:
        inputs = _plan(source, name, shard_tokens)
        _try_first_document(inputs, name)
        return inputs
    except Exception as error:  # a user's iterable can fail in any way
        cause = f"no files at {', '.join(error.paths)}" if isinstance(error, MissingInputs) else redact(str(error))
        try:
            inputs = plan_inputs(source.fallback, name, shard_tokens)
        except TokMapError as second:
            raise TokMapError(f"{name}: {cause}\nIts fallback failed too: {second}") from second
        inputs.notes.insert(0, f"{name}: the fallback was used, because the first choice failed: {cause}")
        return inputs


def read_unit(unit: Unit, reading: Reading) -> Iterator[Batch]:
    return joined(batch for part in unit for batch in _read_part(part, reading))


def expected_tokens(unit: Unit) -> int:
    """A rough guess, or 0 if there is nothing to go by."""
    return sum(map(_text_size, unit)) // _BYTES_PER_TOKEN


def _read_part(part: FilePart | StreamPart, reading: Reading) -> Iterator[Batch]:
    if isinstance(part, StreamPart):
        return read_stream(part, reading)
    if part.format in _COLUMNAR:
        from tokmap.sources.tables import read_table

        return read_table(part, reading)
    return {"text": read_text, "jsonl": read_jsonl, "csv": read_csv}[part.format](part, reading)


def _plan(source: Source, name: str, shard_tokens: int) -> Inputs:
    if source.hub is not None:
        parts, stamps = hub_parts(source)
        return Inputs(source, [[part] for part in parts], stamps)
    paths = source._paths()
    if paths is None:
        return Inputs(source, [[StreamPart(name, lambda: source.path, is_users=True)]], [], is_live=True)

    files, missing, left_out = find_files(paths, any_kind=source.format is not None)
    if missing:
        raise MissingInputs(missing)
    for file in files if source.format is None else ():
        if file.format is None and (file.hints_at_rows or source.field != "text"):
            raise TokMapError(f"{file.name}: its name does not give its format. Pass format= (--format).")
    inputs = Inputs(source, _group(files, source, shard_tokens), [(file.name, file.stamp) for file in files])
    inputs.is_live = any(file.is_pipe for file in files)
    if left_out:
        kinds = Counter("." + "".join(file.extensions[-1:]) for file in left_out)
        inputs.notes.append(
            f"{name}: left out {len(left_out):,} files that are not data of a known kind "
            f"({', '.join(kind for kind, _ in kinds.most_common(6))}). A glob takes any file."
        )
    return inputs


def _group(files: list[File], source: Source, shard_tokens: int) -> list[Unit]:
    """Cut large files and join small ones. Units grow with the corpus, or its shards would be countless."""
    reading = source._reading()
    wholes = [FilePart(file, source.format or file.format or "text") for file in files]
    target = min(max(1 << (sum(map(_text_size, wholes)) >> 8).bit_length(), _SMALLEST), _LARGEST)
    target = min(target, max(shard_tokens * _BYTES_PER_TOKEN, 4096))
    units: list[list[FilePart]] = []
    room = 0
    for whole in wholes:
        count = max(-(-_text_size(whole) // target), 1) if _can_cut(whole, reading) else 1
        for index in range(count):
            part = replace(whole, index=index, count=count)
            if _text_size(part) > room or not units:
                units.append([])
                room = target
            units[-1].append(part)
            room -= _text_size(part)
    return list(units)


def _can_cut(whole: FilePart, reading: Reading) -> bool:
    if whole.format in ("text", "jsonl") and not whole.file.compression and not reading.encoding:
        return can_start_anywhere(separator_of(whole.format, reading))
    return whole.format == "parquet"


def _text_size(part: FilePart | StreamPart) -> int:
    is_packed = isinstance(part, FilePart) and (part.file.compression or part.format == "parquet")
    return part.size * (_PACKED if is_packed else 1)


def _try_first_document(inputs: Inputs, name: str) -> None:
    """Raises whatever keeps the source from giving one."""
    path = inputs.source.path
    if inputs.is_live and isinstance(path, Iterator):  # what is taken from it has to be put back
        rest = chain(list(islice(path, 1)), path)
        inputs.units = [[StreamPart(name, lambda: rest, is_users=True)]]
        return
    if inputs.is_live and inputs.stamps:  # a pipe
        return
    reading = inputs.source._reading()
    if callable(reading.where):  # it may keep a record of the rows that it has seen
        reading = replace(reading, where=None)
    for unit in inputs.units:
        if any(batch.texts for batch in read_unit(unit, reading)):
            return
