"""All that a build decides before it writes anything. A dry run stops there."""

import json
import re
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import msgspec

from tokmap.encoders.chat.records import ChatSettings
from tokmap.encoders.chat.settings import chat_settings, setup_of
from tokmap.encoders.encoder import Encoder, load_encoder
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import Manifest, escaped
from tokmap.format.provenance import Append
from tokmap.inputs.comparisons import Comparisons
from tokmap.notes import Note
from tokmap.sources.planning import PlannedSource, plan_all
from tokmap.storage.base import Store
from tokmap.storage.opening import open_store
from tokmap.writers.budgets import budgets_of, named_sources
from tokmap.writers.jobs.journal import entry_name
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import BuildOptions
from tokmap.writers.record import RecordedInputs, SourceRecord

DATE = entry_name("date")  # the journal entry in which an unfinished build of chat rows keeps its date
COMPARED = entry_name("compared")  # the entry in which it keeps which files were found to be copies


class Growth(NamedTuple):
    """What only an append has: its entry for the manifest, and what it tells the user of the files that it found."""

    record: Append | None  # None if the cache is up to date
    notes: list[Note]
    warnings: list[Note]


@dataclass(frozen=True)
class Prepared:
    """A build that is ready to run: its tokenizer is read, and its sources are cut into units."""

    options: BuildOptions
    store: Store
    existing: Manifest | None  # the cache at the path, unless that is to be overwritten
    encoder: Encoder
    jobs: list[SourceJob]
    recipe: dict[str, Any]  # all the settings, as the manifest stores them
    inputs: RecordedInputs  # that the cache will have read
    records: list[SourceRecord]  # for each job, its own among those
    recorded: RecordedInputs  # that `existing` has read
    comparisons: Comparisons
    growth: Growth | None = None  # for an append

    @property
    def writes(self) -> bool:
        """False if there is a cache that can only be up to date, or be refused."""
        return self.growth.record is not None if self.growth else self.existing is None

    def check_sources(self) -> None:
        """Raise what stops a new build, but not the reuse of a finished one."""
        if refusals := [job.source.refusal for job in self.jobs if job.source.refusal]:
            raise TokMapError("\n".join(refusals))


def prepare(options: BuildOptions, is_dry_run: bool = False) -> Prepared:
    """A build of all its sources. `append.py` prepares one that adds to a cache."""
    store = open_store(options.path)
    if options.tokenizer is None:
        raise UsageError("A build needs a tokenizer, such as tokenizer='openai-community/gpt2' (--tokenizer).")
    existing = None if options.overwrite else store.manifest()
    recorded = RecordedInputs.load(store, existing.build) if existing and existing.build else RecordedInputs()
    planned, comparisons = find_sources(options, store, recorded, is_dry_run)
    stored = existing.tokenizer if existing else None
    encoder = load_encoder(options.tokenizer, options.bos, options.eos, options.parse_special, options.engine, stored)
    if not (existing or options.overwrite) and store.manifest():  # the same build has just finished elsewhere
        return prepare(options, is_dry_run)
    inputs = RecordedInputs([*map(SourceRecord.of, planned)], comparisons.records())
    chat = chat_of(options, planned, encoder, store, existing)
    setup = None if chat is None else setup_of(chat, encoder.tokenizer)
    jobs = [SourceJob(source, options, encoder, setup) for source in planned]
    recipe = recipe_of(options, inputs, encoder, chat)
    return Prepared(options, store, existing, encoder, jobs, recipe, inputs, inputs.sources, recorded, comparisons)


def find_sources(
    options: BuildOptions, store: Store, recorded: RecordedInputs, is_dry_run: bool
) -> tuple[list[PlannedSource], Comparisons]:
    """List and plan the sources. Files that have been compared before are not read again."""
    named = named_sources(options.sources)
    budgets = budgets_of(named, options.max_tokens, options.scale)
    comparisons = Comparisons([*recorded.compared, *_compared_so_far(store)], may_read=not is_dry_run)
    return plan_all(named, budgets, options.shard_tokens, comparisons), comparisons


def chat_of(
    options: BuildOptions, planned: list[PlannedSource], encoder: Encoder, store: Store, existing: Manifest | None
) -> ChatSettings | None:
    """The template and its variables, if any source has chat rows."""
    if not any(source.options.train_on for source in planned):
        if options.chat_template is not None or options.chat_options is not None:
            raise UsageError("chat_template and chat_options apply to chat rows. Give Source(chat=True) (--chat).")
        return None
    if options.val_tail or options.stop == "exact":
        raise UsageError(
            'val_tail and stop="exact" cut documents, which a conversation must not be. '
            'Use val or val_tokens, and stop="before".'
        )
    return chat_settings(encoder.tokenizer, options.chat_template, options.chat_options, _date(store, existing))


def _compared_so_far(store: Store) -> list[list[str]]:
    """The records of the files that an unfinished build has compared."""
    try:
        return msgspec.convert(json.loads(store.read(COMPARED) or b"[]"), list[list[str]])
    except (ValueError, msgspec.ValidationError):  # a damaged entry only costs the time to compare again
        return []


def recipe_of(
    options: BuildOptions, inputs: RecordedInputs, encoder: Encoder, chat: ChatSettings | None
) -> dict[str, Any]:
    """All the settings, as a manifest stores them."""
    info = encoder.info
    recipe = {
        **options.stored(),
        **inputs.settings(),
        "tokenizer": {"name": info.name, "fingerprint": info.encoder_fingerprint},
        "bos": info.bos,
        "eos": info.eos,
        "parse_special": options.parse_special,
        "engine": options.engine,
        "metadata": options.metadata,
    }
    return dict(escaped(recipe | ({} if chat is None else {"chat": msgspec.to_builtins(chat)})))


def _date(store: Store, existing: Manifest | None) -> str:
    """What a template's clock shows: the day that the build began."""
    if existing and existing.build and "chat" in existing.build.recipe:
        return str(existing.build.recipe["chat"]["date"])
    noted = (store.read(DATE) or b"").decode(errors="replace")
    return noted if re.fullmatch(r"\d{4}-\d\d-\d\d", noted) else date.today().isoformat()
