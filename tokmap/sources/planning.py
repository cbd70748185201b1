"""Planning a source: finding its inputs, or those of its fallback, and all else that a build needs of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from tokmap.arguments import redact
from tokmap.errors import TokMapError
from tokmap.sources.listing import find_files
from tokmap.sources.source import ReadOptions, Source, is_opaque, paths_of, read_options, settings_of
from tokmap.sources.streams import StreamPart, hub_parts
from tokmap.sources.units import Unit, group, is_heavy, read_unit

_NOT_IDENTITY = ("path", "share", "max_tokens", "fallback")  # settings that leave a unit's documents as they are


class MissingInputs(TokMapError):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        listing = "".join(f"\n  {path:.200}" for path in paths)
        super().__init__(
            f"No input files at:{listing}\nCheck the paths. A folder gives only files of known kinds, unless "
            "format= is set. To give texts rather than paths, use Source(iter(texts))."
        )


@dataclass(frozen=True)
class PlannedSource:
    """All that a build needs of one `Source`. Several may have one name, and are then joined in order.

    If a fallback was used, the split, the budget and the settings are still those of the first choice.
    """

    number: int
    name: str
    split: str
    budget: int | None
    settings: dict[str, Any]  # for the manifest
    options: ReadOptions
    units: list[Unit]
    stamps: list[tuple[str, str]]  # of each file, by name
    identity: list[tuple[str, Any]]  # the settings that decide a unit's documents
    is_hub: bool  # then its units do not name their files
    is_live: bool  # an object or a pipe of this process
    is_opaque: bool  # nothing can tell if it would give the same documents again
    is_versioned: bool  # the user vouches that it would
    notes: list[str]

    @property
    def is_heavy(self) -> bool:
        """Whether each open reader holds a lot of memory, as whole pages of a column do."""
        return any(map(is_heavy, self.units))


@dataclass
class _Inputs:
    source: Source  # the one that is read, which may be a fallback
    units: list[Unit]
    stamps: list[tuple[str, str]]
    is_live: bool = False
    notes: list[str] = field(default_factory=list)


def plan_source(number: int, name: str, source: Source, budget: int | None, shard_tokens: int) -> PlannedSource:
    inputs = _first_that_works(source, name, shard_tokens)
    used = inputs.source
    return PlannedSource(
        number=number,
        name=name,
        split=source.split,
        budget=budget,
        settings=settings_of(source) | {"budget": budget},
        options=read_options(used),
        units=inputs.units,
        stamps=inputs.stamps,
        identity=sorted((key, value) for key, value in settings_of(used).items() if key not in _NOT_IDENTITY),
        is_hub=bool(used.hub),
        is_live=inputs.is_live,
        is_opaque=is_opaque(used),
        is_versioned=used.version is not None,
        notes=inputs.notes,
    )


def _first_that_works(source: Source, name: str, shard_tokens: int) -> _Inputs:
    if source.fallback is None:
        return _plan(source, name, shard_tokens)
    try:
        inputs = _plan(source, name, shard_tokens)
        _try_first_document(inputs, name)
        return inputs
    except Exception as error:  # a user's iterable can fail in any way
        cause = f"no files at {', '.join(error.paths)}" if isinstance(error, MissingInputs) else redact(str(error))
        try:
            inputs = _first_that_works(source.fallback, name, shard_tokens)
        except TokMapError as second:
            raise TokMapError(f"{name}: {cause}\nIts fallback failed too: {second}") from second
        inputs.notes.insert(0, f"{name}: the fallback was used, because the first choice failed: {cause}")
        return inputs


def _plan(source: Source, name: str, shard_tokens: int) -> _Inputs:
    if source.hub is not None:
        parts, stamps = hub_parts(source)
        return _Inputs(source, [[part] for part in parts], stamps)
    paths = paths_of(source)
    if paths is None:
        return _Inputs(source, [[StreamPart(name, lambda: source.path, is_users=True)]], [], is_live=True)

    files, missing, left_out = find_files(paths, any_kind=source.format is not None)
    if missing:
        raise MissingInputs(missing)
    inputs = _Inputs(source, group(files, source, shard_tokens), [(file.name, file.stamp) for file in files])
    inputs.is_live = any(file.is_pipe for file in files)
    if left_out:
        kinds = Counter("." + "".join(file.extensions[-1:]) for file in left_out)
        inputs.notes.append(
            f"{name}: left out {len(left_out):,} files that are not data of a known kind "
            f"({', '.join(kind for kind, _ in kinds.most_common(6))}). A glob takes any file."
        )
    return inputs


def _try_first_document(inputs: _Inputs, name: str) -> None:
    """Raises whatever keeps the source from giving one."""
    path = inputs.source.path
    if inputs.is_live and isinstance(path, Iterator):  # what is taken from it has to be put back
        rest = chain(list(islice(path, 1)), path)
        inputs.units = [[StreamPart(name, lambda: rest, is_users=True)]]
        return
    if inputs.is_live and inputs.stamps:  # a pipe
        return
    options = read_options(inputs.source)
    if callable(options.where):  # it may keep a record of the rows that it has seen
        options = replace(options, where=None)
    for unit in inputs.units:
        if any(batch.texts for batch in read_unit(unit, options)):
            return
