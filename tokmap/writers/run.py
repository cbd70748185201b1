"""Running a prepared build: its units to shards, then its streams and its record, and one commit."""

import json
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from tokmap.encoders.identity import keep_tokenizer
from tokmap.errors import TokMapError, warn
from tokmap.format.manifest import BuildRecord, Manifest, escaped
from tokmap.notes import note_texts
from tokmap.sources.revision import REVISION
from tokmap.storage.base import LOCK, MANIFEST, UNFINISHED, Store
from tokmap.storage.transaction import Transaction, litter, transaction
from tokmap.writers.jobs.journal import load_result
from tokmap.writers.jobs.progress import Reporter
from tokmap.writers.jobs.scheduler import Scheduler
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.preparation import COMPARED, DATE, Prepared
from tokmap.writers.record import RULES
from tokmap.writers.summary import Summary, summarise
from tokmap.writers.validation import fill_streams, refuse_empty


def run_build(prepared: Prepared) -> Summary:
    """Run the jobs, and commit a new cache or the next version of one."""
    prepared.check_sources()
    for module in ("pyarrow.parquet", "pyarrow.compute"):  # for the columns, while the engine is still loading
        import_module(module)
    encoder, jobs, growth = prepared.encoder, prepared.jobs, prepared.growth

    with transaction(prepared.options.path) as held:
        manifest = _starting_manifest(prepared, held)
        try:
            _tokenize(prepared, manifest, held.store)
            earlier = _notes_that_still_hold(prepared, manifest)
            warnings = note_texts([*_settle_budgets(prepared), *(growth.warnings if growth else ())])
            dropped = [(job.source.name, job.dropped_text()) for job in jobs]
            notes = note_texts([*(note for job in jobs for note in job.notes()), *encoder.notes(dropped), *warnings])
            added = _new_streams(prepared, held.store)
            manifest.add_version(added)
            manifest.build = _build_record(prepared, manifest, held.store, note_texts([*earlier, *escaped(notes)]))
            held.store.write(UNFINISHED, _mark(manifest.build))
            held.commit(manifest)
        except BaseException:
            _keep_finished_work(held, jobs)
            raise
    for note in warnings:
        warn(note)
    if growth:
        notes = note_texts([_gain(added, manifest), *growth.notes, *notes])
    notes += _about_the_run(prepared)
    return summarise(held.store.place, manifest, engine=encoder.engine, engine_reason=encoder.reason, notes=notes)


def finish_clean_up(store: Store, existing: Manifest) -> None:
    """Remove what a build left if it was stopped just after its commit. Without the right to write, do nothing."""
    names, mark = store.names(), existing.build and _mark(existing.build)
    if (LOCK in names or litter(names, existing)) and store.read(UNFINISHED) in (None, mark):
        with suppress(TokMapError), transaction(store.location) as held:
            held.commit(held.store.manifest() or existing)


def _tokenize(prepared: Prepared, manifest: Manifest, store: Store) -> None:
    """Begin the journal, and run every unit to its shards."""
    options, encoder, jobs = prepared.options, prepared.encoder, prepared.jobs
    store.write(UNFINISHED, b"")
    if prepared.inputs.compared:
        store.write(COMPARED, json.dumps(prepared.inputs.compared).encode())
    if "chat" in prepared.recipe:
        store.write(DATE, prepared.recipe["chat"]["date"].encode())
    manifest.tokenizer_file = manifest.tokenizer_file or keep_tokenizer(store, encoder.tokenizer)
    scheduler = Scheduler(jobs, store, encoder, Reporter(jobs, options.progress))
    scheduler.run(manifest.tokenizer_file, options.workers, options.executor)


def _new_streams(prepared: Prepared, store: Store) -> Manifest:
    """A manifest of only what the finished jobs gave, with the validation split taken out."""
    for job in prepared.jobs:
        job.number_rows(store)
    added = Manifest(tokenizer=prepared.encoder.info)
    drew_val = fill_streams(added, prepared.jobs, prepared.options, store)
    if not prepared.growth:
        refuse_empty(added, prepared.options, drew_val, store.place)
    return added


def _gain(added: Manifest, manifest: Manifest) -> str:
    """The note on what an append added."""
    documents, tokens = sum(one.documents for one in added.streams), sum(one.tokens for one in added.streams)
    return f"added {tokens:,} tokens in {documents:,} documents, so the cache is at version {manifest.last_version}"


def _notes_that_still_hold(prepared: Prepared, manifest: Manifest) -> list[str]:
    """The notes of a cache that grows, less those on the shortfalls that this append makes smaller."""
    outdated = [record.shortfall() for record in prepared.records]
    return [note for note in manifest.build.notes if note not in outdated] if manifest.build else []


def _about_the_run(prepared: Prepared) -> Iterator[str]:
    """Notes for the summary alone. The cache does not keep them, so that its bytes are the same however it was run."""
    options, jobs = prepared.options, prepared.jobs
    if resumed := sum(job.resumed for job in jobs):
        yield f"continued an unfinished build, which had {resumed:,} tokens done"
    is_parallel = options.executor or (options.workers or 1) > 1
    if is_parallel and (local := [job.source.name for job in jobs if job.is_local]):
        yield f"{', '.join(local)} ran in this process: iterables and unversioned code cannot be shared"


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
    if manifest.build is None:
        recipe[RULES] = REVISION
    inputs, growth = store.attach(prepared.inputs.pack(), ".inputs.json"), prepared.growth
    record = manifest.build or BuildRecord(recipe=recipe, inputs=inputs, amended=growth is not None)
    record = replace(record, recipe=recipe, inputs=inputs, notes=notes)
    tokenizer = prepared.encoder.tokenizer
    if tokenizer.knows_named_tokens and any(job.options.chat for job in prepared.jobs):
        record.named_tokens = dict(tokenizer.named_tokens)
    if growth and growth.record and prepared.jobs:
        made_a_version = manifest.last_version > growth.record.version
        append = replace(growth.record, version=manifest.last_version)
        append.inputs = append.inputs if made_a_version else {}
        record.appends = [*(record.appends or ()), append]
    return record


def _mark(record: BuildRecord) -> bytes:
    """What the journal holds just before a commit, by which a rerun knows that only the clean-up is left to do."""
    return xxh3_128_hexdigest(msgspec.json.encode(record, order="sorted")).encode()


def _keep_finished_work(held: Transaction, jobs: list[SourceJob]) -> None:
    """After a failure, leave the journal if a rerun could use it. Otherwise have the transaction roll all back."""
    held.keep_work = True
    with suppress(TokMapError):
        names = held.store.names()
        journaled = {name: job for job in jobs for name in job.journal_names() if name in names}
        works = {name: load_result(held.store, name) for name in journaled}
        is_of_use = any(work.tokens and journaled[name].is_resumable for name, work in works.items())
        if not is_of_use and UNFINISHED not in held.found:
            held.keep_work = False
            held.store.added |= {*works, *(file.name for work in works.values() for file in work.files())}
