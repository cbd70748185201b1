"""`build`: plan the sources into units, run each to shards, then finalise in order and commit."""

import json
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from tokmap.arguments import PathLike, Size
from tokmap.encoders.identity import Separator, keep_tokenizer
from tokmap.errors import TokMapError, warn
from tokmap.format.manifest import BuildRecord, Manifest, escaped
from tokmap.notes import note_texts
from tokmap.sources.revision import REVISION
from tokmap.storage.base import LOCK, MANIFEST, UNFINISHED, Store
from tokmap.storage.sink import SHARD_TOKENS
from tokmap.storage.transaction import Transaction, litter, transaction
from tokmap.writers.append import prepare_build
from tokmap.writers.jobs.journal import load_result
from tokmap.writers.jobs.progress import Reporter
from tokmap.writers.jobs.scheduler import Scheduler
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import BuildOptions, Listener
from tokmap.writers.preparation import COMPARED, DATE, Prepared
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
    append: bool = False,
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
        append: Add the files that the cache has not read, and any new sources, as its next version. The tokenizer,
            the separators, the chat template and the validation options then come from the cache.
        workers: The number of processes. By default it suits the CPUs, the engine and the size of the job.
        executor: Runs the work instead, as on a cluster. Its workers must see the inputs and `path`.
        progress: Called now and then with a dict of `tokens`, `documents`, `bytes`, `done` (0 to 1),
            `tokens_per_second`, `seconds` and `seconds_left`. What cannot be known is None.
    """
    prepared = prepare_build(BuildOptions(**locals()))
    return _reuse(prepared, prepared.existing) if prepared.existing and not prepared.writes else _write(prepared)


def _write(prepared: Prepared) -> Summary:
    """Run the jobs, and commit a new cache or the next version of one."""
    options, encoder, jobs, growth = prepared.options, prepared.encoder, prepared.jobs, prepared.growth
    prepared.check_sources()
    for module in ("pyarrow.parquet", "pyarrow.compute"):  # for the columns, while the engine is still loading
        import_module(module)

    with transaction(options.path) as held:
        manifest = _starting_manifest(prepared, held)
        try:
            held.store.write(UNFINISHED, b"")
            if prepared.inputs.compared:
                held.store.write(COMPARED, json.dumps(prepared.inputs.compared).encode())
            if "chat" in prepared.recipe:
                held.store.write(DATE, prepared.recipe["chat"]["date"].encode())
            manifest.tokenizer_file = manifest.tokenizer_file or keep_tokenizer(held.store, encoder.tokenizer)
            Scheduler(jobs, held.store, encoder, Reporter(jobs, options.progress)).run(
                manifest.tokenizer_file, options.workers, options.executor
            )
            outdated = [record.shortfall() for record in prepared.records]
            warnings = note_texts([*_settle_budgets(prepared), *(growth.warnings if growth else ())])
            dropped = [(job.source.name, job.dropped_text()) for job in jobs]
            notes = note_texts([*(note for job in jobs for note in job.notes()), *encoder.notes(dropped), *warnings])
            for job in jobs:
                job.number_rows(held.store)
            added = Manifest(tokenizer=manifest.tokenizer)
            drew_val = fill_streams(added, jobs, options, held.store)
            if not growth:
                refuse_empty(added, options, drew_val, held.store.place)
            manifest.add_version(added)
            earlier = [note for note in manifest.build.notes if note not in outdated] if manifest.build else []
            manifest.build = _build_record(prepared, manifest, held.store, note_texts([*earlier, *escaped(notes)]))
            held.store.write(UNFINISHED, _mark(manifest.build))
            held.commit(manifest)
        except BaseException:
            _keep_finished_work(held, jobs)
            raise
    for note in warnings:
        warn(note)
    if growth:
        documents, tokens = sum(one.documents for one in added.streams), sum(one.tokens for one in added.streams)
        gain = f"added {tokens:,} tokens in {documents:,} documents, so the cache is at version {manifest.last_version}"
        notes = note_texts([gain, *growth.notes, *notes])
    if resumed := sum(job.resumed for job in jobs):
        notes.append(f"continued an unfinished build, which had {resumed:,} tokens done")
    is_parallel = options.executor or (options.workers or 1) > 1
    if is_parallel and (local := [job.source.name for job in jobs if job.is_local]):
        notes.append(f"{', '.join(local)} ran in this process: iterables and unversioned code cannot be shared")
    return summarise(held.store.place, manifest, engine=encoder.engine, engine_reason=encoder.reason, notes=notes)


def _starting_manifest(prepared: Prepared, held: Transaction) -> Manifest:
    """The manifest to add to. That of an append is read again, since columns may have been added meanwhile."""
    options, existing = prepared.options, prepared.existing
    manifest = None if options.overwrite or MANIFEST not in held.found else held.store.manifest()
    then, now = (one and (one.tokenizer, one.build, one.last_version) for one in (existing, manifest))
    if then != now:
        deed = "changed this cache" if existing else "made a cache here"
        raise TokMapError(f"{held.store.place}: another writer has just {deed}. Run this again.")
    manifest = manifest or Manifest(tokenizer=prepared.encoder.info)
    manifest.metadata |= escaped(options.metadata)
    return manifest


def _settle_budgets(prepared: Prepared) -> list[str]:
    """Record what is left of each budget, and say which sources gave less than was asked for."""
    short, empty = [], []
    for job, record in zip(prepared.jobs, prepared.records, strict=True):
        record.set_unspent(0 if job.met_budget else job.left or 0)
        if record.unspent:
            short.append(record.shortfall())
        elif job.source.units and not job.source.budget and not job.totals()[1]:
            empty.append(f"{job.source.name} gave no {'new ' if prepared.growth else ''}documents")
    if short and prepared.options.strict:
        raise TokMapError(f"{'; '.join(short)}. Add data, lower the budget, or build without strict.")
    return short + empty


def _build_record(prepared: Prepared, manifest: Manifest, store: Store, notes: list[str]) -> BuildRecord:
    """How the cache was made, this build included. A cache that grows keeps the revision of its first documents."""
    recipe = prepared.recipe | prepared.inputs.settings()
    recipe |= {} if manifest.build else {RULES: REVISION}
    inputs, growth = store.attach(prepared.inputs.pack(), ".inputs.json"), prepared.growth
    record = manifest.build or BuildRecord(recipe=recipe, inputs=inputs, amended=growth is not None)
    record = replace(record, recipe=recipe, inputs=inputs, notes=notes)
    tokenizer = prepared.encoder.tokenizer
    if tokenizer.knows_named_tokens and any(job.options.chat for job in prepared.jobs):
        record.named_tokens = dict(tokenizer.named_tokens)
    if growth and growth.record and prepared.jobs:
        record.appends = [*(record.appends or ()), replace(growth.record, version=manifest.last_version)]
    return record


def _mark(record: BuildRecord) -> bytes:
    """What the journal holds just before a commit, by which a rerun knows that only the clean-up is left to do."""
    return xxh3_128_hexdigest(msgspec.json.encode(record, order="sorted")).encode()


def _reuse(prepared: Prepared, existing: Manifest) -> Summary:
    """The summary of a cache that is up to date. It needs no right to write."""
    store, build = prepared.store, existing.build
    found, doubts = examine(prepared, existing)
    if found:
        more = f"\n  and {len(found) - 8:,} more" if len(found) > 8 else ""
        raise TokMapError(
            f"{store.place}: holds a cache that differs from this build:\n  "
            + "\n  ".join(found[:8])
            + f"{more}\nPass overwrite=True (--overwrite) to build it again, or choose another path."
            + ("" if prepared.growth else " To add new files to it, pass append=True (--append).")
        )
    names = store.names()
    if (LOCK in names or litter(names, existing)) and store.read(UNFINISHED) in (None, build and _mark(build)):
        # A build was stopped between its commit and its clean-up.
        with suppress(TokMapError), transaction(store.location) as held:
            held.commit(held.store.manifest() or existing)
    doubts += note_texts(prepared.growth.warnings if prepared.growth else ())
    for doubt in doubts:
        warn(doubt)
    notes = [
        *(build.notes if build else []),
        *prepared.encoder.notes(),
        *(prepared.growth.notes if prepared.growth else ()),
    ]
    return summarise(store.place, existing, reused=True, notes=[*notes, *doubts])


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
