"""All that a build decides before it writes anything. A dry run stops there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import msgspec

from tokmap.arguments import PathLike, Size, choice, flag
from tokmap.encoders.chat.settings import chat_settings, setup_of
from tokmap.encoders.encoder import ENGINES, Encoder, load_encoder
from tokmap.encoders.identity import Separator
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import Manifest, checked_metadata, escaped
from tokmap.storage.base import Store
from tokmap.storage.opening import open_store
from tokmap.writers.jobs.journal import entry_name
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.recipe import Recipe, plan_sources

DATE = entry_name("date")  # the journal entry in which an unfinished build of chat rows keeps its date


@dataclass(frozen=True)
class Prepared:
    store: Store
    recipe: Recipe
    encoder: Encoder
    jobs: list[SourceJob]
    settings: dict[str, Any]  # as the manifest stores them
    overwrite: bool

    def check_sources(self) -> None:
        """For what stops a new build, but not the reuse of a finished one."""
        if refusals := [job.source.refusal for job in self.jobs if job.source.refusal]:
            raise TokMapError("\n".join(refusals))


def prepare(
    path: PathLike,
    sources: object,
    *,
    tokenizer: object,
    bos: Separator,
    eos: Separator,
    parse_special: bool,
    max_tokens: Size | None,
    scale: float,
    stop: str,
    strict: bool,
    val: float | None,
    val_tokens: Size | None,
    val_tail: float | None,
    seed: int,
    overwrite: bool,
    shard_tokens: Size,
    metadata: Mapping[str, Any] | None,
    engine: str,
    chat_template: PathLike | None,
    chat_options: Mapping[str, Any] | None,
) -> Prepared:
    """Takes the arguments of `build`, under the same names."""
    store = open_store(path)
    recipe = Recipe.checked(stop, strict, val, val_tokens, val_tail, seed, shard_tokens)
    metadata = checked_metadata(metadata)
    choice("engine", engine, ENGINES)
    flag("overwrite", overwrite)
    if tokenizer is None:
        raise UsageError("A build needs a tokenizer, such as tokenizer='openai-community/gpt2' (--tokenizer).")
    planned = plan_sources(sources, max_tokens, scale, recipe.shard_tokens)
    stored = None if overwrite else store.manifest()
    encoder = load_encoder(tokenizer, bos, eos, parse_special, engine, stored.tokenizer if stored else None)
    info = encoder.info
    settings = recipe.settings(planned) | {
        "tokenizer": {"name": info.name, "fingerprint": info.encoder_fingerprint},
        "bos": info.bos,
        "eos": info.eos,
        "parse_special": parse_special,
        "engine": engine,
        "metadata": metadata,
    }
    chat = None
    if any(source.options.train_on for source in planned):
        if recipe.val_tail or recipe.stop == "exact":
            raise UsageError(
                'val_tail and stop="exact" cut documents, which a conversation must not be. '
                'Use val or val_tokens, and stop="before".'
            )
        given = chat_settings(encoder.tokenizer, chat_template, chat_options, _date(store, stored))
        settings["chat"], chat = msgspec.to_builtins(given), setup_of(given, encoder.tokenizer)
    elif chat_template is not None or chat_options is not None:
        raise UsageError("chat_template and chat_options apply to chat rows. Give Source(chat=True) (--chat).")
    jobs = [SourceJob(source, recipe, encoder, chat) for source in planned]
    return Prepared(store, recipe, encoder, jobs, escaped(settings), overwrite)


def _date(store: Store, stored: Manifest | None) -> str:
    """What a template's clock shows: the day that the build began."""
    if stored and stored.build and "chat" in stored.build.recipe:
        return str(stored.build.recipe["chat"]["date"])
    noted = (store.read(DATE) or b"").decode(errors="replace")
    return noted if re.fullmatch(r"\d{4}-\d\d-\d\d", noted) else date.today().isoformat()
