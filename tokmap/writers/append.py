"""Preparing a build with `append=True`: the jobs for what the cache has not read, under the cache's own settings.

Say a cache has read `crawl/a.jsonl`, and `crawl/` now holds `b.jsonl` too.

1. `inherited.py` takes the tokenizer, the chat template and the validation options from the cache.
2. The folder is listed as for any build, which gives both files.
3. `unread.py` passes over `a.jsonl`, whose stamp is the recorded one. `lookalikes.py` checks that `b.jsonl` is not a
   file that was read under another path.
4. The source is narrowed to `b.jsonl`, and to what is left of its budget. From there on `run.py` runs it like any
   build, and commits its shards as version 2.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tokmap.arrays import Documents
from tokmap.encoders.chat.records import ChatSettings
from tokmap.encoders.chat.settings import setup_of
from tokmap.encoders.encoder import Encoder
from tokmap.errors import TokMapError
from tokmap.format.manifest import Manifest, escaped
from tokmap.format.provenance import Append
from tokmap.mapped.tokens import ShardedTokens
from tokmap.notes import Note, abbreviated
from tokmap.order.hashing import Keys
from tokmap.sources.compat import changed_settings
from tokmap.sources.planning import PlannedSource
from tokmap.storage.base import Store
from tokmap.storage.opening import open_store
from tokmap.writers.compat import restore_unspent
from tokmap.writers.encode import id_hashes
from tokmap.writers.inherited import inherited_chat, inherited_encoder, inherited_options
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import BuildOptions
from tokmap.writers.preparation import Growth, Prepared, chat_of, find_sources, prepare, recipe_of
from tokmap.writers.record import RecordedInputs, SourceRecord, revision_of
from tokmap.writers.unread import READ_TWICE, ReadInputs, Unread

# The settings that say where a dataset comes from. New data has its own, so a change to them is no cause to warn.
_ORIGIN = ("hub", "config", "hub_split", "data_dir", "data_files", "revision", "version")
_AT_ONCE = 4096  # held-out documents
_ANOTHER_SOURCE = "Give the new files to a source of another name (--source), or build it all again with --overwrite."


def prepare_build(options: BuildOptions, is_dry_run: bool = False) -> Prepared:
    """An append, if one is asked for and there is a cache to add to. Otherwise a plain build."""
    store = open_store(options.path)
    existing = store.manifest() if options.append else None
    return _prepare_append(options, store, existing, is_dry_run) if existing else prepare(options, is_dry_run)


def _prepare_append(options: BuildOptions, store: Store, existing: Manifest, is_dry_run: bool) -> Prepared:
    options = inherited_options(options, existing, store.place)
    recorded = RecordedInputs()
    if existing.build:
        recorded = RecordedInputs.load(store, existing.build)
        restore_unspent(existing.build, recorded.sources)
    planned, comparisons = find_sources(options, store, recorded, is_dry_run)
    encoder = inherited_encoder(options, existing, store.place)
    options = replace(options, parse_special=encoder.tokenizer.parse_special)
    # Of the ways to make a validation split, only `val` can judge a document without the others.
    for_jobs = replace(options, val_tokens=None, val_tail=None)
    chat = _chat(for_jobs, planned, encoder, store, existing)

    read = ReadInputs(recorded.sources, comparisons)
    unread = [read.unread(source) for source in planned]
    new = [one for one in unread if one.is_new]
    _check_budgets(unread, recorded.sources, existing)
    notes, warnings = [*_notes(unread, options, existing)], [*_warnings(unread, recorded.sources, existing)]

    sources = [_narrowed(one, options.shard_tokens) for one in new]
    read.record_moves()
    inputs = recorded.with_comparisons(comparisons.records())
    records = [inputs.add(SourceRecord.of(source), one.record) for source, one in zip(sources, new, strict=True)]

    chat = chat if any(source.options.train_on for source in sources) else None
    setup = setup_of(chat, encoder.tokenizer) if chat else None
    held_out = _held_out(store, existing) if options.val_tokens and new else None
    jobs = [SourceJob(source, for_jobs, encoder, setup, held_out) for source in sources]
    recipe = _joined_recipe(existing, recipe_of(options, inputs, encoder, chat))
    has_new_metadata = existing.metadata | escaped(options.metadata) != existing.metadata
    growth = Growth(_append_record(sources, existing) if new or has_new_metadata else None, notes, warnings)
    return Prepared(for_jobs, store, existing, encoder, jobs, recipe, inputs, records, recorded, comparisons, growth)


def _chat(
    options: BuildOptions, planned: list[PlannedSource], encoder: Encoder, store: Store, existing: Manifest
) -> ChatSettings | None:
    """The settings for chat rows, if any source has those. The tokenizer gets the tokens that the template had."""
    given = chat_of(options, planned, encoder, store, existing)
    if given and existing.build and isinstance(existing.build.named_tokens, dict):
        encoder.tokenizer.named_tokens = existing.build.named_tokens
    return given and inherited_chat(options, given, existing, store.place)


def _check_budgets(unread: list[Unread], records: list[SourceRecord], existing: Manifest) -> None:
    """Refuse to change a budget, or to add to a source that has met one. A budget counts the whole source."""
    streams = {(stream.split, stream.source) for stream in existing.streams}
    spending: set[SourceRecord] = set()  # whose budgets an earlier `Source` of this append draws on
    for source, record, _, is_new, _ in unread:
        own = SourceRecord.of(source)
        earlier = [record] if record else [one for one in records if one.stream == own.stream]
        budget = next((one.budget for one in reversed(earlier) if one.budget), None)
        if source.budget not in (None, budget) and (earlier or own.stream in streams):
            then = f"a budget of {budget:,} tokens" if budget else "no budget"
            fault = f"has {then}, which an append cannot change to {source.budget:,}"
        elif not (budget and is_new):
            continue
        elif record is None:
            changed = earlier[-1].other_settings(own)
            fault = f"has a budget, so its new inputs must be read as its earlier ones were ({changed})"
        elif record in spending:
            fault = "has a budget, so its new inputs must come in one Source"
        elif not record.unspent:
            fault = f"has met its budget of {budget:,} tokens, so it takes no more"
        else:
            spending.add(record)
            continue
        raise TokMapError(f"{source.name}: {fault}. {_ANOTHER_SOURCE}")


def _narrowed(unread: Unread, shard_tokens: int) -> PlannedSource:
    """A source with only its new files, and with what is left of its budget."""
    source = unread.source.with_files(unread.files, shard_tokens) if unread.files else unread.source
    return replace(source, budget=unread.record.unspent) if unread.record and unread.record.budget else source


def _joined_recipe(existing: Manifest, recipe: dict[str, Any]) -> dict[str, Any]:
    """The cache's recipe, brought up to date. It keeps its revision, and a template that this append does not use."""
    if existing.build is None:
        return recipe
    earlier = existing.build.recipe
    return earlier | recipe | {"metadata": earlier["metadata"] | recipe["metadata"]}


def _append_record(sources: list[PlannedSource], existing: Manifest) -> Append:
    """What the manifest will say of this append. The run corrects the version, if it makes a new one."""
    inputs: dict[str, list[str]] = {}
    for source in sources:
        given = source.settings.get("hub") or source.settings["path"]
        inputs.setdefault(source.name, []).extend(given if isinstance(given, list) else [given])
    return Append(version=existing.last_version, inputs=escaped(inputs), files=sum(len(one.stamps) for one in sources))


def _notes(unread: list[Unread], options: BuildOptions, existing: Manifest) -> Iterator[Note]:
    yield from (note for one in unread for note in one.notes if note.kind != READ_TWICE)
    if any(one.is_new for one in unread) and (options.val_tokens or options.val_tail):
        how = "val_tokens" if options.val_tokens else "val_tail"
        yield Note("validation kept", f"the validation split stays as it is: {how} draws from no new documents")
    if existing.build is None:
        if "val" in existing.splits() and not options.wants_val:
            said = "no training document is moved to validation, since the cache records no one rule for that"
            yield Note("validation kept", said)
        return
    for source in (one.source for one in unread if one.record):
        if reasons := changed_settings(revision_of(existing.build), source.options, options.parse_special):
            said = f"its first documents were read under earlier rules, and may differ: {'; '.join(reasons)}"
            yield Note("earlier rules", said).about(source.name)


def _warnings(unread: list[Unread], records: list[SourceRecord], existing: Manifest) -> Iterator[Note]:
    yield from (note for one in unread for note in one.notes if note.kind == READ_TWICE)
    if existing.build is None and any(one.files for one in unread):
        said = "no build made this cache, so it does not say which files it holds, and all were taken for new"
        yield Note("no record", said)
    for source, record, files, is_new, _ in unread:
        own = SourceRecord.of(source)
        earlier = [one for one in records if one.stream == own.stream]
        if is_new and earlier and not record and (changed := earlier[-1].other_settings(own, _ORIGIN)):
            said = f"its new inputs are read with other settings than its earlier ones ({changed})"
            yield Note("other settings", said).about(source.name)
        blind = sorted({*source.blind} - {file.name for file in files})
        if blind and record and not source.is_versioned:
            said = f"a change to {abbreviated(blind)} cannot be detected, since the server gives no ETag or date"
            yield Note("no stamp", said).about(source.name)


def _held_out(store: Store, existing: Manifest) -> Keys:
    """The sorted hashes of the documents in the validation split."""
    shards = [shard for stream in existing.streams if stream.split == "val" for shard in stream.shards]
    stored, hashes = ShardedTokens.of(store, shards, existing.tokenizer.dtype), [np.empty(0, np.uint64)]
    for first in range(0, stored.num_documents, _AT_ONCE):
        bounds = stored.document_edges(first, min(first + _AT_ONCE, stored.num_documents))
        hashes.append(id_hashes(Documents(stored.read(int(bounds[0]), int(bounds[-1])), bounds - bounds[0])))
    return np.unique(np.concatenate(hashes))
