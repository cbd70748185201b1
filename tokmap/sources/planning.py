"""Planning sources: finding the inputs of each, or of its fallback, and all else that a build needs of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from tokmap.arguments import redact
from tokmap.errors import TokMapError
from tokmap.inputs.comparisons import Comparisons
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing
from tokmap.inputs.overlaps import SourceFiles, held_out_from, settle
from tokmap.inputs.select import select, split_notes
from tokmap.inputs.splits import HELD_OUT, split_of
from tokmap.inputs.stamps import is_blind, stamped
from tokmap.notes import Note, note_texts
from tokmap.remote.retry import RemoteError
from tokmap.sources.archives import request_of
from tokmap.sources.source import ReadOptions, Source, is_opaque, paths_of, read_options, settings_of
from tokmap.sources.streams import StreamPart, hub_parts
from tokmap.sources.struct_nulls import dataset_json_places
from tokmap.sources.units import Unit, group, is_heavy, read_unit, units_of

_NOT_IDENTITY = ("path", "share", "max_tokens", "fallback")  # settings that leave a unit's documents as they are

_Lister = Callable[[list[str], ReadOptions], Listing]


class MissingInputs(TokMapError):
    """Some paths gave no file to read."""

    def __init__(self, paths: list[str], notes: list[str] | None = None) -> None:
        self.paths, self.notes = paths, notes or []
        listing = "".join(f"\n  {path:.200}" for path in paths) + "".join(f"\n  ({note})" for note in self.notes)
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
    notes: list[Note]
    listing: Listing  # empty unless it reads files
    blind: list[str]  # the files that could change without their stamps showing it
    refusal: str | None  # why it cannot be built, though a cache that exists may stand

    @property
    def is_heavy(self) -> bool:
        """Whether each open reader holds a lot of memory, as whole pages of a column do."""
        return any(map(is_heavy, self.units))

    def with_files(self, files: list[InputFile], shard_tokens: int) -> "PlannedSource":
        """The same source over only some of its files, which keep their stamps."""
        stamps = dict(self.stamps)
        files = [file._replace(stamp=stamps[file.name]) for file in files]
        return replace(
            self,
            units=units_of(files, self.options, shard_tokens),
            stamps=[(file.name, file.stamp) for file in files],
            listing=replace(self.listing, files=files),
            blind=[file.name for file in files if not file.is_versioned],
        )


@dataclass
class _Inputs:
    """What was found for one `Source`: files, or else streams of rows."""

    source: Source  # the one that is read, which may be a fallback
    listing: Listing = field(default_factory=Listing)
    streams: list[Unit] = field(default_factory=list)  # if it reads no files
    stamps: list[tuple[str, str]] = field(default_factory=list)  # of the files behind those
    notes: list[Note] = field(default_factory=list)

    @property
    def is_live(self) -> bool:
        is_object = self.source.hub is None and paths_of(self.source) is None
        return is_object or any(file.is_pipe for file in self.listing.files)


def plan_all(
    named: list[tuple[str, Source]],
    budgets: list[int | None],
    shard_tokens: int,
    comparisons: Comparisons | None = None,
) -> list[PlannedSource]:
    """Plan the sources together, since one may take files from another.

    `comparisons` says which files are known to be copies and whether others may be read to find out. It keeps the rest.
    """
    comparisons = comparisons or Comparisons()
    found: dict[int, tuple[_Inputs, SourceFiles]] = {}
    missing: dict[int, MissingInputs] = {}
    held_out = [at for at, (_, source) in enumerate(named) if split_of(source.split) in HELD_OUT]
    for at in dict.fromkeys([*held_out, *range(len(named))]):  # held-out sources first: the others give way to them
        (name, source), budget = named[at], budgets[at]
        held = [] if at in held_out else [found[other][1] for other in held_out if other in found]
        lister = partial(_list_files, name, source.split, budget, held, comparisons)
        try:
            inputs = _first_that_works(source, name, lister, shard_tokens)
        except MissingInputs as error:
            missing[at] = error
        else:
            found[at] = inputs, SourceFiles(name, source.split, budget, read_options(inputs.source), inputs.listing)
    if errors := [missing[at] for at in sorted(missing)]:
        raise MissingInputs([path for one in errors for path in one.paths], [n for one in errors for n in one.notes])
    settle([found[at][1] for at in range(len(named))])
    return [_planned(at, source, *found[at], shard_tokens) for at, (_, source) in enumerate(named)]


def _list_files(
    name: str,
    split: str,
    budget: int | None,
    held_out: list[SourceFiles],
    comparisons: Comparisons,
    paths: list[str],
    options: ReadOptions,
) -> Listing:
    request, held = request_of(options, comparisons), held_out_from(options, held_out)
    return select(paths, replace(request, source=name, split=split, has_budget=bool(budget), held_out=held))


def _planned(number: int, first: Source, inputs: _Inputs, own: SourceFiles, shard_tokens: int) -> PlannedSource:
    used, listing = inputs.source, inputs.listing
    files = stamped(listing.files)
    notes = [*inputs.notes, *listing.all_notes(), *split_notes(listing.files, own.split)]
    blind = [file.name for file in listing.files if not file.is_versioned]
    return PlannedSource(
        number=number,
        name=own.name,
        split=own.split,
        budget=own.budget,
        settings=settings_of(first) | {"budget": own.budget},
        options=read_options(used),
        units=inputs.streams or group(files, used, shard_tokens),
        stamps=inputs.stamps or [(file.name, file.stamp) for file in files],
        identity=sorted((key, value) for key, value in settings_of(used).items() if key not in _NOT_IDENTITY),
        is_hub=bool(used.hub),
        is_live=inputs.is_live,
        is_opaque=is_opaque(used),
        is_versioned=used.version is not None,
        notes=[note.about(own.name) for note in notes],
        listing=listing,
        blind=blind + [name for name, stamp in inputs.stamps if is_blind(stamp)],
        refusal="\n".join(listing.refusals) or None,
    )


def _first_that_works(source: Source, name: str, list_files: _Lister, shard_tokens: int) -> _Inputs:
    if source.fallback is None:
        return _find(source, name, list_files)
    try:
        inputs = _find(source, name, list_files)
        _try_first_document(inputs, name, shard_tokens)
        return inputs
    except RemoteError:  # the data may well be there, and a bad minute must not choose the corpus
        raise
    except Exception as error:  # a user's iterable can fail in any way
        cause = f"no files at {', '.join(error.paths)}" if isinstance(error, MissingInputs) else redact(str(error))
        try:
            inputs = _first_that_works(source.fallback, name, list_files, shard_tokens)
        except RemoteError as second:
            raise RemoteError(f"{name}: {cause}\nIts fallback failed too: {second}") from second
        except TokMapError as second:
            raise TokMapError(f"{name}: {cause}\nIts fallback failed too: {second}") from second
        inputs.notes.insert(0, Note("fallback", f"the fallback was used, because the first choice failed: {cause}"))
        return inputs


def _find(source: Source, name: str, list_files: _Lister) -> _Inputs:
    if source.hub is not None:
        parts, stamps = hub_parts(source)
        return _Inputs(source, streams=[[part] for part in parts], stamps=stamps)
    paths = paths_of(source)
    if paths is None:
        part = StreamPart(name, lambda: source.path, is_users=True, json_places=dataset_json_places(source.path))
        return _Inputs(source, streams=[[part]])
    listing = list_files(paths, read_options(source))
    if listing.missing:
        notes = [] if listing.files else note_texts(listing.all_notes())
        raise MissingInputs(listing.missing, listing.refusals or notes)
    return _Inputs(source, listing)


def _try_first_document(inputs: _Inputs, name: str, shard_tokens: int) -> None:
    """Read a source up to its first document, and so raise whatever keeps it from giving one."""
    path = inputs.source.path
    if isinstance(path, Iterator):  # what is taken from it has to be put back
        rest = chain(list(islice(path, 1)), path)
        inputs.streams = [[StreamPart(name, lambda: rest, is_users=True)]]
        return
    units = inputs.streams or group(inputs.listing.files, inputs.source, shard_tokens)
    if any(file.is_pipe for file in inputs.listing.files):
        return
    options = read_options(inputs.source)
    if callable(options.where):  # it may keep a record of the rows that it has seen
        options = replace(options, where=None)
    for unit in units:
        if any(batch.texts for batch in read_unit(unit, options)):
            return
