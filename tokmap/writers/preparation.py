"""All that a build decides before it writes anything. A dry run stops there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokmap.arguments import PathLike, Size, choice, flag
from tokmap.encoders.encoder import ENGINES, Encoder, load_encoder
from tokmap.encoders.identity import Separator
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import checked_metadata
from tokmap.storage.base import Store
from tokmap.storage.opening import open_store
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.recipe import Recipe, plan_sources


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
    jobs = [SourceJob(source, recipe, encoder) for source in planned]
    return Prepared(store, recipe, encoder, jobs, settings, overwrite)
