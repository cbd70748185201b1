"""`tokmap.info` and `tokmap.verify`: a whole cache in figures, and a check of its every byte."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from tokmap.arguments import PathLike, is_url
from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError
from tokmap.format.manifest import VERSION, Manifest
from tokmap.readers.cache import TokMap, view_of
from tokmap.readers.view import FROM_THE_INDEX, CacheView
from tokmap.storage.opening import Opened, find_damage, open_cache
from tokmap.storage.refresh import refreshed

_RUNS, _RUN = 64, 1 << 15  # of more documents than these, lengths are taken from this many runs of this many
_PERCENTILES = (1, 10, 50, 90, 99)


@dataclass(frozen=True)
class TokenizerFacts:
    """The tokenizer that made a cache, and the separators that were added."""

    name: str | None
    vocab_size: int
    vocab_fingerprint: str | None
    encoder_fingerprint: str | None
    bos: int | None
    eos: int | None
    bos_added: bool
    eos_added: bool


@dataclass(frozen=True)
class StreamFacts:
    """What one source of one split holds."""

    split: str
    source: str
    tokens: int
    documents: int
    boundaries: str  # "exact", "inferred" or "none"
    row_length: int | None
    skipped: dict[str, int]
    shards: int
    trained: int  # tokens; all of them, unless it has a mask
    percentiles: dict[str, int]  # of its documents' lengths, such as "p50"; empty where the histogram leaves it out


@dataclass(frozen=True)
class LengthBin:
    """How many documents have from `min` to `max` tokens."""

    min: int
    max: int
    documents: int


@dataclass(frozen=True)
class VersionFacts:
    """What one version added to the cache."""

    version: int
    documents: int
    tokens: int
    appended: dict[str, list[str]]  # if a build appended it: by source, the inputs that it was given


@dataclass(frozen=True)
class Info:
    """The description of a cache that `tokmap.info` gives."""

    path: str
    version: int  # of the format
    dtype: str
    tokens: int
    documents: int
    shards: int
    bytes: int
    tokenizer: TokenizerFacts
    streams: tuple[StreamFacts, ...]  # one for each source of each split
    histogram: tuple[LengthBin, ...]  # empty for a remote cache
    histogram_documents: int  # fewer than `documents` if the histogram is of a sample
    metadata: dict[str, Any]
    recipe: dict[str, Any] | None
    notes: tuple[str, ...]
    columns: dict[str, str]  # the type of each
    cache_version: int
    versions: tuple[VersionFacts, ...]
    merged: tuple[dict[str, Any], ...]  # if `merge` made it: its inputs, as format_spec.md describes them


@dataclass(frozen=True)
class Verification:
    """The result of checking a cache against its checksums."""

    path: str
    ok: bool
    files: int
    bytes: int
    faults: tuple[str, ...]  # a message for each bad file


def info(path: PathLike | TokMap) -> Info:
    """Describe a whole cache, with all its splits, or a view. The fields are the keys of `tokmap info --json`.

    >>> facts = tokmap.info("data/wiki")
    >>> facts.tokens, facts.tokenizer.vocab_size, [stream.split for stream in facts.streams]
    (2420, 50257, ['train', 'val'])
    """
    if isinstance(path, TokMap) and view_of(path).is_chosen:
        return describe(_opened(path), [view_of(path)])
    opened = _opened(path)
    return describe(opened, [CacheView(opened, split, None) for split in opened.manifest.splits()])


def describe(opened: Opened, views: list[CacheView]) -> Info:
    manifest = opened.manifest
    order = [(stream.split, stream.source) for stream in manifest.streams]
    parts = [view.only(stream.source) for view in views for stream in view.streams]
    parts.sort(key=lambda part: order.index((part.split, part.streams[0].source)))
    # Document lengths are in the shards, and fetching those is too much for a glance.
    measured = [] if is_url(opened.store.location) else [p for p in parts if p.streams[0].boundaries != "none"]
    streams = tuple(_stream_facts(part, part in measured) for part in parts)
    histogram = _histogram(measured)
    return Info(
        path=opened.store.place,
        version=VERSION,
        dtype=manifest.tokenizer.dtype.name,
        tokens=sum(stream.tokens for stream in streams),
        documents=sum(stream.documents for stream in streams),
        shards=sum(stream.shards for stream in streams),
        bytes=sum(file.size for file in manifest.distinct_files()),
        tokenizer=TokenizerFacts(**msgspec.structs.asdict(manifest.tokenizer)),
        streams=streams,
        histogram=histogram,
        histogram_documents=sum(one.documents for one in histogram),
        metadata=copy.deepcopy(manifest.metadata),
        recipe=copy.deepcopy(manifest.build.recipe) if manifest.build else None,
        notes=tuple(manifest.build.notes) if manifest.build else (),
        columns=_column_types(opened),
        cache_version=manifest.last_version,
        versions=_versions(manifest),
        merged=tuple(msgspec.to_builtins(manifest.merged or [])),
    )


def verify(path: PathLike | TokMap) -> Verification:
    """Check every byte of a cache against its checksums. If any file is bad, the error names them all.

    >>> checked = tokmap.verify("data/wiki")
    >>> checked.ok, checked.files
    (True, 3)
    """
    result = check_cache(path)
    if not result.ok:
        raise TokMapError("\n".join(result.faults))
    return result


def check_cache(path: PathLike | TokMap) -> Verification:
    opened = _opened(path)
    faults, files = tuple(find_damage(opened)), opened.manifest.distinct_files()
    return Verification(opened.store.place, not faults, len(files), sum(file.size for file in files), faults)


def _opened(path: PathLike | TokMap) -> Opened:
    return refreshed(view_of(path).opened) if isinstance(path, TokMap) else open_cache(path)


def _versions(manifest: Manifest) -> tuple[VersionFacts, ...]:
    counts: dict[int, tuple[int, int]] = {}
    for shard in manifest.shards():
        documents, tokens = counts.get(shard.added_in, (0, 0))
        counts[shard.added_in] = documents + shard.documents, tokens + shard.tokens
    # An append that gave no documents left the version as it was, so only the first of each version made it.
    appends = {one.version: one.inputs for one in reversed((manifest.build and manifest.build.appends) or [])}
    return tuple(
        VersionFacts(version, *counts[version], copy.deepcopy(appends.get(version, {})) if version > 1 else {})
        for version in sorted(counts)
    )


def _column_types(opened: Opened) -> dict[str, str]:
    typed = [pair for shard in opened.manifest.shards() if shard.columns for pair in shard.columns.types.items()]
    stored = dict(typed)
    if len(set(typed)) > len(stored):  # only Arrow knows which type holds them all, and it is slow to import
        from tokmap.storage.columns import stored_schema

        stored = {field.name: str(field.type) for field in stored_schema(opened.store, opened.manifest.shards())}
    kept_first = dict(sorted(stored.items(), key=lambda pair: pair[0].startswith("_")))
    return kept_first | FROM_THE_INDEX


def _stream_facts(view: CacheView, is_measured: bool) -> StreamFacts:
    """Of a view of one source."""
    stream, percentiles = view.streams[0], {}
    if is_measured and stream.documents:
        lengths = np.percentile(np.concatenate(list(_lengths([view]))), _PERCENTILES, method="inverted_cdf")
        percentiles = {f"p{share}": int(length) for share, length in zip(_PERCENTILES, lengths, strict=True)}
    trained = view.tokens.count_trained() if view.is_partial else stream.trained
    counts = stream.tokens, stream.documents, stream.boundaries, stream.row_length, dict(stream.skipped)
    return StreamFacts(stream.split, stream.source, *counts, len(view.tokens.shards), trained, percentiles)


def _lengths(views: list[CacheView]) -> Iterator[Int64s]:
    """Of all their documents, or of runs that are spread evenly over them."""
    bounds = edges([view.tokens.num_documents for view in views]).tolist()
    for first in range(0, bounds[-1], max(_RUN, -(-bounds[-1] // _RUNS))):
        for view, start, stop in zip(views, bounds, bounds[1:], strict=False):
            low, high = max(first, start), min(first + _RUN, stop)
            if low < high:
                yield np.diff(view.tokens.document_edges(low - start, high - start))


def _histogram(views: list[CacheView]) -> tuple[LengthBin, ...]:
    """Documents by length, in powers of two."""
    counts = np.zeros(65, np.int64)
    for lengths in _lengths(views):
        counts += np.bincount(np.frexp(lengths)[1], minlength=len(counts))
    used = np.flatnonzero(counts).tolist()
    return tuple(
        LengthBin(2**bits // 2, 2**bits - 1, int(counts[bits]))
        for bits in (range(used[0], used[-1] + 1) if used else ())
    )
