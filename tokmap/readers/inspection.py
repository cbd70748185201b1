"""`tokmap.info` and `tokmap.verify`: a whole cache in figures, and a check of its every byte."""

import copy
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from tokmap.arguments import PathLike, is_url
from tokmap.errors import TokMapError
from tokmap.format.manifest import VERSION
from tokmap.mapped.tokens import ShardedTokens
from tokmap.readers.cache import TokMap, view_of
from tokmap.storage.opening import Opened, find_damage, open_cache

_RUNS, _RUN = 64, 1 << 15  # of a larger cache, the histogram counts this many runs of this many documents


@dataclass(frozen=True)
class TokenizerFacts:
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
    split: str
    source: str
    tokens: int
    documents: int
    boundaries: str  # "exact", "inferred" or "none"
    row_length: int | None
    skipped: dict[str, int]
    shards: int


@dataclass(frozen=True)
class LengthBin:
    """How many documents have from `min` to `max` tokens."""

    min: int
    max: int
    documents: int


@dataclass(frozen=True)
class Info:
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


@dataclass(frozen=True)
class Verification:
    path: str
    ok: bool
    files: int
    bytes: int
    faults: tuple[str, ...]  # a message for each bad file


def info(path: PathLike | TokMap) -> Info:
    """Describe a whole cache, with all its splits. The fields are the keys of `tokmap info --json`.

    >>> facts = tokmap.info("data/wiki")
    >>> facts.tokens, facts.tokenizer.vocab_size, [stream.split for stream in facts.streams]
    (2420, 50257, ['train', 'val'])
    """
    opened = _opened(path)
    manifest = opened.manifest
    streams = tuple(
        StreamFacts(s.split, s.source, s.tokens, s.documents, s.boundaries, s.row_length, {**s.skipped}, len(s.shards))
        for s in manifest.streams
    )
    # Document lengths are in the shards, and fetching those is too much for a glance.
    histogram = () if is_url(opened.store.location) else _histogram(opened)
    return Info(
        path=opened.store.place,
        version=VERSION,
        dtype=manifest.tokenizer.dtype.name,
        tokens=sum(stream.tokens for stream in streams),
        documents=sum(stream.documents for stream in streams),
        shards=sum(stream.shards for stream in streams),
        bytes=sum(file.size for file in set(manifest.files())),
        tokenizer=TokenizerFacts(**msgspec.structs.asdict(manifest.tokenizer)),
        streams=streams,
        histogram=histogram,
        histogram_documents=sum(one.documents for one in histogram),
        metadata=copy.deepcopy(manifest.metadata),
        recipe=copy.deepcopy(manifest.build.recipe) if manifest.build else None,
        notes=tuple(manifest.build.notes) if manifest.build else (),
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
    faults, files = tuple(find_damage(opened)), set(opened.manifest.files())
    return Verification(opened.store.place, not faults, len(files), sum(file.size for file in files), faults)


def _opened(path: PathLike | TokMap) -> Opened:
    return view_of(path).opened if isinstance(path, TokMap) else open_cache(path)


def _histogram(opened: Opened) -> tuple[LengthBin, ...]:
    """Documents by length, in powers of two."""
    streams = [stream for stream in opened.manifest.streams if stream.boundaries != "none"]
    tokens = ShardedTokens.of(
        opened.store, [shard for stream in streams for shard in stream.shards], opened.manifest.tokenizer.dtype
    )
    counts = np.zeros(65, np.int64)
    total = tokens.num_documents
    for first in range(0, total, max(_RUN, -(-total // _RUNS))):
        lengths = np.diff(tokens.document_edges(first, min(first + _RUN, total)))
        counts += np.bincount(np.frexp(lengths)[1], minlength=len(counts))
    used = np.flatnonzero(counts).tolist()
    return tuple(
        LengthBin(2**bits // 2, 2**bits - 1, int(counts[bits]))
        for bits in (range(used[0], used[-1] + 1) if used else ())
    )
