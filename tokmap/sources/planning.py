"""Planning sources: finding the inputs of each, or of its fallback, and all else that a build needs of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from tokmap.arguments import redact
from tokmap.errors import TokMapError
from tokmap.remote.retry import RemoteError
from tokmap.sources.listing import file_of, is_blind, list_inputs, listing_notes, stamped
from tokmap.sources.overlaps import Claim, settle
from tokmap.sources.source import ReadOptions, Source, is_opaque, paths_of, read_options, settings_of
from tokmap.sources.streams import StreamPart, hub_parts
from tokmap.sources.units import Unit, group, is_heavy, read_unit
from tokmap.storage.listing import Listing
from tokmap.storage.naming import STATE, some

_NOT_IDENTITY = ("path", "share", "max_tokens", "fallback")  # settings that leave a unit's documents as they are


class MissingInputs(TokMapError):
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
    notes: list[str]
    listing: Listing  # empty unless it reads files
    blind: list[str]  # the files that could change without their stamps showing it
    refusal: str | None  # why it cannot be built, though a cache that exists may stand

    @property
    def is_heavy(self) -> bool:
        """Whether each open reader holds a lot of memory, as whole pages of a column do."""
        return any(map(is_heavy, self.units))


@dataclass
class _Inputs:
    source: Source  # the one that is read, which may be a fallback
    listing: Listing = field(default_factory=Listing)
    streams: list[Unit] = field(default_factory=list)  # if it reads no files
    stamps: list[tuple[str, str]] = field(default_factory=list)  # of the files behind those
    notes: list[str] = field(default_factory=list)

    @property
    def is_live(self) -> bool:
        is_object = self.source.hub is None and paths_of(self.source) is None
        return is_object or any(entry.is_pipe for entry in self.listing.files)


def plan_all(named: list[tuple[str, Source]], budgets: list[int | None], shard_tokens: int) -> list[PlannedSource]:
    """Together, since one source may take files from another."""
    found, missing = [], []
    for name, source in named:
        try:
            found.append(_first_that_works(source, name, shard_tokens))
        except MissingInputs as error:
            missing.append(error)
    if missing:
        raise MissingInputs([p for error in missing for p in error.paths], [n for e in missing for n in e.notes])
    claims = [
        Claim(name, source.split, budget, read_options(inputs.source), inputs.listing)
        for (name, source), budget, inputs in zip(named, budgets, found, strict=True)
    ]
    settle(claims)
    return [_planned(at, named[at][1], found[at], claim, shard_tokens) for at, claim in enumerate(claims)]


def _planned(number: int, first: Source, inputs: _Inputs, claim: Claim, shard_tokens: int) -> PlannedSource:
    used, listing = inputs.source, inputs.listing
    files = stamped(listing.files)
    notes = [f"{claim.name}: {note}" for note in (*listing_notes(listing, claim.split), *claim.notes)]
    blind = [redact(entry.path) for entry in listing.files if not entry.is_versioned]
    refusal = claim.refusal
    if listing.absent:
        refusal = f"{some(listing.absent)}: missing, though {STATE} lists it. Fetch or save the dataset again."
    return PlannedSource(
        number=number,
        name=claim.name,
        split=claim.split,
        budget=claim.budget,
        settings=settings_of(first) | {"budget": claim.budget},
        options=claim.options,
        units=inputs.streams or group(files, used, shard_tokens),
        stamps=inputs.stamps or [(file.name, file.stamp) for file in files],
        identity=sorted((key, value) for key, value in settings_of(used).items() if key not in _NOT_IDENTITY),
        is_hub=bool(used.hub),
        is_live=inputs.is_live,
        is_opaque=is_opaque(used),
        is_versioned=used.version is not None,
        notes=inputs.notes + notes,
        listing=listing,
        blind=blind + [name for name, stamp in inputs.stamps if is_blind(stamp)],
        refusal=refusal,
    )


def _first_that_works(source: Source, name: str, shard_tokens: int) -> _Inputs:
    if source.fallback is None:
        return _find(source, name)
    try:
        inputs = _find(source, name)
        _try_first_document(inputs, name, shard_tokens)
        return inputs
    except RemoteError:  # the data may well be there, and a bad minute must not choose the corpus
        raise
    except Exception as error:  # a user's iterable can fail in any way
        cause = f"no files at {', '.join(error.paths)}" if isinstance(error, MissingInputs) else redact(str(error))
        try:
            inputs = _first_that_works(source.fallback, name, shard_tokens)
        except RemoteError as second:
            raise RemoteError(f"{name}: {cause}\nIts fallback failed too: {second}") from second
        except TokMapError as second:
            raise TokMapError(f"{name}: {cause}\nIts fallback failed too: {second}") from second
        inputs.notes.insert(0, f"{name}: the fallback was used, because the first choice failed: {cause}")
        return inputs


def _find(source: Source, name: str) -> _Inputs:
    if source.hub is not None:
        parts, stamps = hub_parts(source)
        return _Inputs(source, streams=[[part] for part in parts], stamps=stamps)
    paths = paths_of(source)
    if paths is None:
        return _Inputs(source, streams=[[StreamPart(name, lambda: source.path, is_users=True)]])
    listing = list_inputs(paths, any_kind=source.format is not None)
    if listing.missing:
        raise MissingInputs(listing.missing, [] if listing.files else listing.notes())
    return _Inputs(source, listing)


def _try_first_document(inputs: _Inputs, name: str, shard_tokens: int) -> None:
    """Raises whatever keeps the source from giving one."""
    path = inputs.source.path
    if isinstance(path, Iterator):  # what is taken from it has to be put back
        rest = chain(list(islice(path, 1)), path)
        inputs.streams = [[StreamPart(name, lambda: rest, is_users=True)]]
        return
    units = inputs.streams or group([*map(file_of, inputs.listing.files)], inputs.source, shard_tokens)
    if any(entry.is_pipe for entry in inputs.listing.files):
        return
    options = read_options(inputs.source)
    if callable(options.where):  # it may keep a record of the rows that it has seen
        options = replace(options, where=None)
    for unit in units:
        if any(batch.texts for batch in read_unit(unit, options)):
            return
