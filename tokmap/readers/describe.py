"""A cache in figures, as `tokmap info` shows it."""

from typing import Any

import msgspec
import numpy as np

from tokmap.arguments import PathLike, is_url
from tokmap.format.manifest import VERSION
from tokmap.format.opening import Opened, open_cache
from tokmap.format.tape import Tape

_RUNS, _RUN = 64, 1 << 15  # of a larger cache, the histogram counts this many runs of this many documents


def describe(path: PathLike) -> dict[str, Any]:
    opened = open_cache(path)
    manifest = opened.manifest
    streams = [msgspec.structs.asdict(stream) | {"shards": len(stream.shards)} for stream in manifest.streams]
    # Document lengths are in the shards, and fetching those is too much for a glance.
    histogram = [] if is_url(opened.store.location) else _histogram(opened)
    return {
        "path": opened.store.place,
        "version": VERSION,
        "dtype": manifest.tokenizer.dtype.name,
        **{key: sum(stream[key] for stream in streams) for key in ("tokens", "documents", "shards")},
        "bytes": sum(file.size for file in set(manifest.files())),
        "tokenizer": msgspec.to_builtins(manifest.tokenizer),
        "streams": streams,
        "histogram": histogram,
        "histogram_documents": sum(one["documents"] for one in histogram),
        "metadata": manifest.metadata,
        "recipe": manifest.build.recipe if manifest.build else None,
        "notes": manifest.build.notes if manifest.build else [],
    }


def _histogram(opened: Opened) -> list[dict[str, int]]:
    """Documents by length, in powers of two."""
    streams = [stream for stream in opened.manifest.streams if stream.boundaries != "none"]
    tape = Tape.of(
        opened.store, [shard for stream in streams for shard in stream.shards], opened.manifest.tokenizer.dtype
    )
    counts = np.zeros(65, np.int64)
    total = tape.num_documents
    for first in range(0, total, max(_RUN, -(-total // _RUNS))):
        lengths = np.diff(tape.document_edges(first, min(first + _RUN, total)))
        counts += np.bincount(np.frexp(lengths)[1], minlength=len(counts))
    used = np.flatnonzero(counts).tolist()
    return [
        {"min": 2**bits // 2, "max": 2**bits - 1, "documents": int(counts[bits])}
        for bits in (range(used[0], used[-1] + 1) if used else ())
    ]
