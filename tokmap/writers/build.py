"""`build`: plan the sources into units, run each to shards, then finalise in order and commit."""

import json
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

from tokmap.arguments import PathLike, Size
from tokmap.encoders.identity import Separator, keep_tokenizer
from tokmap.errors import TokMapError, warn
from tokmap.format.manifest import BuildRecord, Manifest, escaped
from tokmap.notes import note_texts
from tokmap.sources.revision import REVISION
from tokmap.storage.base import LOCK, MANIFEST, UNFINISHED
from tokmap.storage.sink import SHARD_TOKENS
from tokmap.storage.transaction import Transaction, litter, transaction
from tokmap.writers.jobs.journal import entry_name, load_result
from tokmap.writers.jobs.progress import Reporter
from tokmap.writers.jobs.scheduler import Scheduler
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import BuildOptions, Listener
from tokmap.writers.preparation import COMPARED, DATE, Prepared, prepare
from tokmap.writers.record import RULES
from tokmap.writers.reuse import examine
from tokmap.writers.summary import Summary, summarise
from tokmap.writers.validation import fill_streams, refuse_empty


def build(
    path: PathLike,
    sources: object = None,
    *,
    tokenizer: object = None,
    bos: Separator = "auto",
    eos: Separator = "auto",
    parse_special: bool = False,
    max_tokens: Size | None = None,
    scale: float = 1,
    stop: Literal["after", "before", "exact"] = "after",
    strict: bool = False,
    val: float | None = None,
    val_tokens: Size | None = None,
    val_tail: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    shard_tokens: Size = SHARD_TOKENS,
    metadata: Mapping[str, Any] | None = None,
    engine: Literal["auto", "reference"] = "auto",
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Listener | None = None,
    chat_template: PathLike | None = None,
    chat_options: Mapping[str, Any] | None = None,
) -> Summary:
    """Tokenize sources into a cache. Run again, it continues an unfinished build and leaves a finished one.

    >>> summary = tokmap.build("data/books", "books/*.txt", tokenizer="openai-community/gpt2", val_tail=0.1)
    >>> [(stream.split, stream.tokens) for stream in summary.streams]
    [('train', 1980), ('val', 220)]

    Args:
        sources: A `Source`, a path, a list of them, or a dict of any of these by name.
        tokenizer, bos, eos, parse_special, shard_tokens, metadata, engine, chat_template, chat_options: As for
            `TokMapWriter`.
        max_tokens: The budget, such as "400M", divided by each source's `share`. Validation comes out of it.
        scale: Multiplies every budget.
        stop: At a budget, keep the document that crosses it ("after"), drop it ("before") or cut it ("exact").
        strict: Whether a source that falls short of its budget is an error, not a warning.
        val: Hold out this share of the documents, chosen by a hash of their text and `seed`.
        val_tokens: Hold out about this many tokens, chosen likewise and divided among the sources by budget.
        val_tail: Hold out exactly this share of each source's tokens, from its end.
        overwrite: Build afresh over an existing cache, which stays readable until the new one is complete.
        workers: The number of processes. By default it suits the CPUs, the engine and the size of the job.
        executor: Runs the work instead, as on a cluster. Its workers must see the inputs and `path`.
        progress: Called now and then with a dict of `tokens`, `documents`, `bytes`, `done` (0 to 1),
            `tokens_per_second`, `seconds` and `seconds_left`. What cannot be known is None.
    """
    prepared = prepare(BuildOptions(**locals()))
    stamps = prepared.inputs.pack()
    mark = entry_name(prepared.recipe, stamps).encode()
    return _reuse(prepared, prepared.existing, mark) if prepared.existing else _write(prepared, stamps, mark)


def _write(prepared: Prepared, stamps: bytes, mark: bytes) -> Summary:
    """Run the sources and commit the cache. `mark` names this build in the journal."""
    options, store, encoder, jobs = prepared.options, prepared.store, prepared.encoder, prepared.jobs
    prepared.check_sources()
    for module in ("pyarrow.parquet", "pyarrow.compute"):  # for the columns, while the engine is still loading
        import_module(module)

    with transaction(options.path) as held:
        if not options.overwrite and MANIFEST in held.found:
            raise TokMapError(f"{store.place}: another writer has just made a cache here. Run this again.")
        manifest = Manifest(tokenizer=encoder.info, metadata=prepared.recipe["metadata"])
        try:
            held.store.write(UNFINISHED, mark)
            if prepared.inputs.compared:
                held.store.write(COMPARED, json.dumps(prepared.inputs.compared).encode())
            if "chat" in prepared.recipe:
                held.store.write(DATE, prepared.recipe["chat"]["date"].encode())
            manifest.tokenizer_file = keep_tokenizer(held.store, encoder.tokenizer)
            Scheduler(jobs, held.store, encoder, Reporter(jobs, options.progress)).run(
                manifest.tokenizer_file, options.workers, options.executor
            )
            short = _shortfalls(jobs, options.strict)
            dropped = [(job.source.name, job.dropped_text()) for job in jobs]
            notes = note_texts([*(note for job in jobs for note in job.notes()), *encoder.notes(dropped), *short])
            for job in jobs:
                job.number_rows(held.store)
            drew_val = fill_streams(manifest, jobs, options, held.store)
            refuse_empty(manifest, options, drew_val, store.place)
            inputs = held.store.attach(stamps, ".inputs.json")
            manifest.build = BuildRecord(
                recipe=prepared.recipe | {RULES: REVISION}, inputs=inputs, notes=escaped(notes)
            )
            held.commit(manifest)
        except BaseException:
            _keep_finished_work(held, jobs)
            raise
    for note in short:
        warn(note)
    if resumed := sum(job.resumed for job in jobs):
        notes.append(f"continued an unfinished build, which had {resumed:,} tokens done")
    is_parallel = options.executor or (options.workers or 1) > 1
    if is_parallel and (local := [job.source.name for job in jobs if job.is_local]):
        notes.append(f"{', '.join(local)} ran in this process: iterables and unversioned code cannot be shared")
    return summarise(store.place, manifest, engine=encoder.engine, engine_reason=encoder.reason, notes=notes)


def _reuse(prepared: Prepared, existing: Manifest, mark: bytes) -> Summary:
    """The summary of a cache that is up to date. It needs no right to write."""
    store = prepared.store
    found, doubts = examine(prepared, existing)
    if found:
        more = f"\n  and {len(found) - 8:,} more" if len(found) > 8 else ""
        raise TokMapError(
            f"{store.place}: holds a cache that differs from this build:\n  "
            + "\n  ".join(found[:8])
            + f"{more}\nPass overwrite=True (--overwrite) to build it again, or choose another path."
        )
    names = store.names()
    if (LOCK in names or litter(names, existing)) and store.read(UNFINISHED) in (None, mark):
        # This build was stopped between its commit and its clean-up.
        with suppress(TokMapError), transaction(store.location) as held:
            held.commit(held.store.manifest() or existing)
    for doubt in doubts:
        warn(doubt)
    notes = [*(existing.build.notes if existing.build else []), *prepared.encoder.notes(), *doubts]
    return summarise(store.place, existing, reused=True, notes=notes)


def _shortfalls(jobs: list[SourceJob], strict: bool) -> list[str]:
    short = [
        f"{job.source.name} fell short: it has {job.totals()[0]:,} tokens of a budget of {job.source.budget:,}"
        for job in jobs
        if job.source.budget and not job.met_budget
    ]
    if short and strict:
        raise TokMapError(f"{'; '.join(short)}. Add data, lower the budget, or build without strict.")
    empty = [job for job in jobs if job.source.units and not job.source.budget and not job.totals()[1]]
    return short + [f"{job.source.name} gave no documents" for job in empty]


def _keep_finished_work(held: Transaction, jobs: list[SourceJob]) -> None:
    """After a failure: leave the journal if a rerun could use it. Otherwise all is rolled back."""
    held.keep_work = True
    with suppress(TokMapError):
        names = held.store.names()
        journaled = {name: job for job in jobs for name in job.journal_names() if name in names}
        works = {name: load_result(held.store, name) for name in journaled}
        if UNFINISHED not in held.found and not any(
            work.tokens and journaled[name].is_resumable for name, work in works.items()
        ):
            held.keep_work = False
            held.store.added |= {*works, *(file.name for work in works.values() for file in work.files())}
