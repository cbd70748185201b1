"""Building small sources once more, in a temporary folder, to see whether a cache holds what they would give now."""

import tempfile
from collections.abc import Iterable

import numpy as np

from tokmap.errors import TokMapError, os_errors
from tokmap.format.manifest import Manifest, Stream
from tokmap.mapped.tokens import ShardedTokens
from tokmap.sources.units import expected_tokens
from tokmap.storage.base import Store
from tokmap.storage.folder import FolderStore
from tokmap.writers.jobs.scheduler import Scheduler
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.preparation import Prepared
from tokmap.writers.validation import fill_streams

MOST_TOKENS = 4_000_000  # of input in all: about 16 MB of text, which takes seconds at the worst


def try_again(prepared: Prepared, existing: Manifest) -> dict[str, bool | TokMapError]:
    """For each source that could be tried, by name: whether it gives the same documents, or the error that it gives.

    This uses up the jobs of those sources.
    """
    outcomes: dict[str, bool | TokMapError] = {}
    if not (chosen := _affordable(prepared)):
        return outcomes
    with os_errors("a temporary folder"), tempfile.TemporaryDirectory(prefix="tokmap-") as folder:
        store, fresh = FolderStore(folder), Manifest(tokenizer=prepared.encoder.info)
        for name, jobs in chosen.items():
            try:
                Scheduler(jobs, store, prepared.encoder, lambda: None).run_here()
            except TokMapError as error:
                outcomes[name] = error
        built = {name: jobs for name, jobs in chosen.items() if name not in outcomes}
        if outcomes and prepared.options.val_tokens:  # the others' shares of the validation split are not known
            return outcomes
        fill_streams(fresh, [job for jobs in built.values() for job in jobs], prepared.options, store)
        for name, jobs in built.items():
            kept = [*{column for job in jobs for column in job.source.options.keep}]
            outcomes[name] = _contents(store, fresh, name, kept) == _contents(prepared.store, existing, name, kept)
    return outcomes


def _affordable(prepared: Prepared) -> dict[str, list[SourceJob]]:
    """The jobs of the sources that are small, and are read from files with no code of the user's."""
    by_name: dict[str, list[SourceJob]] = {}
    for job in prepared.jobs:
        by_name.setdefault(job.source.name, []).append(job)
    chosen, room = {}, MOST_TOKENS
    for name, jobs in by_name.items():
        tokens = sum(expected_tokens(unit) for job in jobs for unit in job.source.units)
        is_plain = all(
            job.source.listing.files and not (job.is_local or callable(job.options.read.where)) for job in jobs
        )
        if is_plain and tokens <= room:
            chosen[name], room = jobs, room - tokens
    return chosen if len(chosen) == len(by_name) or not prepared.options.val_tokens else {}


def _contents(store: Store, manifest: Manifest, source: str, kept: list[str]) -> dict[str, object]:
    """All that a source holds in each split, in a form that can be compared."""
    streams: Iterable[Stream] = (stream for stream in manifest.streams if stream.source == source and stream.documents)
    contents: dict[str, object] = {}
    for stream in streams:
        stored = ShardedTokens.of(store, stream.shards, manifest.tokenizer.dtype)
        arrays = (
            stored.read(0, stream.tokens),
            stored.read_mask(0, stream.tokens),
            stored.starts_of(np.arange(stream.documents)),
        )
        table = stored.columns(range(stream.documents), kept) if kept else None
        values = table and {
            name: repr(table[name].to_pylist()) for name in table.column_names
        }  # NaN equals itself here
        contents[stream.split] = [array.tobytes() for array in arrays], values
    return contents
