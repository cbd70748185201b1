"""Preparing a build with `append=True`: the jobs for what the cache has not read, under the cache's own settings."""

from dataclasses import replace

import numpy as np

from tokmap.arrays import Documents
from tokmap.encoders.chat.settings import setup_of
from tokmap.errors import TokMapError
from tokmap.format.manifest import Manifest, escaped
from tokmap.format.provenance import Append
from tokmap.mapped.tokens import ShardedTokens
from tokmap.notes import Note, abbreviated
from tokmap.order.hashing import Keys
from tokmap.sources.compat import changed_settings
from tokmap.sources.planning import PlannedSource
from tokmap.sources.revision import REVISION
from tokmap.storage.base import Store
from tokmap.storage.opening import open_store
from tokmap.writers.compat import restore_unspent
from tokmap.writers.encode import id_hashes
from tokmap.writers.inherited import inherited_chat, inherited_encoder, inherited_options
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import BuildOptions
from tokmap.writers.preparation import Growth, Prepared, chat_of, find_sources, prepare, recipe_of
from tokmap.writers.record import RecordedInputs, SourceRecord, revision_of
from tokmap.writers.unread import READ_TWICE, ReadInputs, Unread, other_settings

_ORIGIN = ("hub", "config", "hub_split", "data_dir", "data_files", "revision", "version")  # new data has its own
_AT_ONCE = 4096  # held-out documents


def prepare_build(options: BuildOptions, is_dry_run: bool = False) -> Prepared:
    """An append, if one is asked for and there is a cache to add to. Otherwise a plain build."""
    store = open_store(options.path)
    existing = store.manifest() if options.append else None
    return _prepare_append(options, store, existing, is_dry_run) if existing else prepare(options, is_dry_run)


def _prepare_append(options: BuildOptions, store: Store, existing: Manifest, is_dry_run: bool) -> Prepared:
    build = existing.build
    options = inherited_options(options, existing, store.place)
    recorded = RecordedInputs.load(store, build) if build else RecordedInputs()
    planned, comparisons = find_sources(options, store, recorded, is_dry_run)
    encoder = inherited_encoder(options, existing, store.place)
    options = replace(options, parse_special=encoder.tokenizer.parse_special)
    # Of the ways to make a validation split, only `val` can judge a document without the others.
    for_jobs = replace(options, val_tokens=None, val_tail=None)
    chat = chat_of(for_jobs, planned, encoder, store, existing)
    if chat and build and "chat" in build.recipe:
        chat = inherited_chat(options, chat, build.recipe["chat"], store.place)
        if isinstance(build.named_tokens, dict):
            encoder.tokenizer.named_tokens = build.named_tokens
    if build:
        restore_unspent(build, recorded.sources)

    read = ReadInputs(recorded.sources, comparisons)
    unread = [read.unread(source) for source in planned]
    _check_budgets(unread, recorded.sources, existing)
    new = [one for one in unread if one.is_new]
    notes, warnings = _notes(unread, options, existing), _warnings(unread, recorded.sources, existing)

    sources = [_narrowed(one, options.shard_tokens) for one in new]
    compared = recorded.compared + [record for record in comparisons.records() if record not in recorded.compared]
    inputs = RecordedInputs(list(recorded.sources), compared)
    records = [_recorded(source, one.record, inputs) for source, one in zip(sources, new, strict=True)]
    has_chat_rows = any(source.options.train_on for source in sources)
    setup = setup_of(chat, encoder.tokenizer) if chat and has_chat_rows else None
    held_out = _held_out(store, existing) if options.val_tokens and new else None
    jobs = [SourceJob(source, for_jobs, encoder, setup, held_out) for source in sources]
    recipe = recipe_of(options, inputs, encoder, chat if has_chat_rows else None)
    if build:
        recipe = build.recipe | recipe | {"metadata": build.recipe["metadata"] | recipe["metadata"]}
    writes = new or existing.metadata | dict(options.metadata or {}) != existing.metadata
    growth = Growth(_append_record(sources, existing) if writes else None, notes, warnings)
    return Prepared(for_jobs, store, existing, encoder, jobs, recipe, inputs, records, recorded, comparisons, growth)


def _check_budgets(unread: list[Unread], records: list[SourceRecord], existing: Manifest) -> None:
    """A budget counts all that a source has given. It cannot be changed, and one that is met takes no more."""
    streams, spending = {(stream.split, stream.source) for stream in existing.streams}, set()
    for source, record, _, is_new, _ in unread:
        own = SourceRecord.of(source)
        earlier = [record] if record else [one for one in records if one.stream == own.stream]
        budget = next((one.budget for one in reversed(earlier) if one.budget), None)
        elsewhere = "Give the new files to a source of another name (--source), or build it all again with --overwrite."
        if source.budget not in (None, budget) and (earlier or own.stream in streams):
            then = f"a budget of {budget:,} tokens" if budget else "no budget"
            raise TokMapError(
                f"{source.name}: has {then}, which an append cannot change to {source.budget:,}. {elsewhere}"
            )
        if not (budget and is_new):
            continue
        if record is None or record in spending:
            changed = other_settings(earlier[-1], own)
            fault = f"be read as its earlier ones were ({changed})" if changed else "come in one Source"
            raise TokMapError(f"{source.name}: has a budget, so its new inputs must {fault}. {elsewhere}")
        if not record.unspent:
            raise TokMapError(
                f"{source.name}: has met its budget of {budget:,} tokens, so it takes no more. {elsewhere}"
            )
        spending.add(record)


def _narrowed(unread: Unread, shard_tokens: int) -> PlannedSource:
    """A source with only its new files, and with what is left of its budget."""
    source = unread.source.with_files(unread.files, shard_tokens) if unread.files else unread.source
    return replace(source, budget=unread.record.unspent) if unread.record and unread.record.budget else source


def _recorded(source: PlannedSource, earlier: SourceRecord | None, inputs: RecordedInputs) -> SourceRecord:
    """Enter a source's new files in the record that it goes on from, or in one of its own."""
    own = SourceRecord.of(source)
    if earlier is None:
        inputs.sources.append(own)
        return own
    earlier.add(own)
    return earlier


def _append_record(sources: list[PlannedSource], existing: Manifest) -> Append:
    inputs: dict[str, list[str]] = {}
    for source in sources:
        given = source.settings.get("hub") or source.settings["path"]
        inputs.setdefault(source.name, []).extend(given if isinstance(given, list) else [given])
    return Append(version=existing.last_version, inputs=escaped(inputs), files=sum(len(one.stamps) for one in sources))


def _notes(unread: list[Unread], options: BuildOptions, existing: Manifest) -> list[Note]:
    notes = [note for one in unread for note in one.notes if note.kind != READ_TWICE]
    if any(one.is_new for one in unread) and (options.val_tokens or options.val_tail):
        how = "val_tokens" if options.val_tokens else "val_tail"
        notes.append(Note("validation kept", f"the validation split stays as it is: {how} draws from no new documents"))
    for one in unread:
        revision = revision_of(existing.build) if existing.build and one.record else REVISION
        if reasons := changed_settings(revision, one.source.options, options.parse_special):
            said = f"its first documents were read under earlier rules, and may differ: {'; '.join(reasons)}"
            notes.append(Note("earlier rules", said).about(one.source.name))
    return notes


def _warnings(unread: list[Unread], records: list[SourceRecord], existing: Manifest) -> list[Note]:
    warnings = [note for one in unread for note in one.notes if note.kind == READ_TWICE]
    if existing.build is None and any(one.files for one in unread):
        said = "no build made this cache, so it does not say which files it holds, and all were taken for new"
        warnings.append(Note("no record", said))
    for source, record, files, is_new, _ in unread:
        own = SourceRecord.of(source)
        earlier = [one for one in records if one.stream == own.stream]
        if is_new and earlier and not record and (changed := other_settings(earlier[-1], own, _ORIGIN)):
            said = f"its new inputs are read with other settings than its earlier ones ({changed})"
            warnings.append(Note("other settings", said).about(source.name))
        if (blind := sorted({*source.blind} - {file.name for file in files})) and record and not source.is_versioned:
            said = f"a change to {abbreviated(blind)} cannot be detected, since the server gives no ETag or date"
            warnings.append(Note("no stamp", said).about(source.name))
    return warnings


def _held_out(store: Store, existing: Manifest) -> Keys:
    """The sorted hashes of the documents in the validation split."""
    shards = [shard for stream in existing.streams if stream.split == "val" for shard in stream.shards]
    stored, hashes = ShardedTokens.of(store, shards, existing.tokenizer.dtype), [np.empty(0, np.uint64)]
    for first in range(0, stored.num_documents, _AT_ONCE):
        bounds = stored.document_edges(first, min(first + _AT_ONCE, stored.num_documents))
        hashes.append(id_hashes(Documents(stored.read(int(bounds[0]), int(bounds[-1])), bounds - bounds[0])))
    return np.unique(np.concatenate(hashes))
