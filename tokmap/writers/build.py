"""`build`: prepare it, and then either run it or find that the cache is up to date."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Literal

from tokmap.arguments import PathLike, Size
from tokmap.encoders.identity import Separator
from tokmap.errors import TokMapError, warn
from tokmap.format.manifest import Manifest
from tokmap.notes import note_texts
from tokmap.storage.sink import SHARD_TOKENS
from tokmap.writers.append import prepare_build
from tokmap.writers.options import BuildOptions, Listener
from tokmap.writers.preparation import Prepared
from tokmap.writers.reuse import examine
from tokmap.writers.run import finish_clean_up, run_build
from tokmap.writers.summary import Summary, summarise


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
    return _reuse(prepared, prepared.existing) if prepared.existing and not prepared.writes else run_build(prepared)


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
    finish_clean_up(store, existing)
    doubts += note_texts(prepared.growth.warnings if prepared.growth else ())
    for doubt in doubts:
        warn(doubt)
    notes = [
        *(build.notes if build else []),
        *prepared.encoder.notes(),
        *(prepared.growth.notes if prepared.growth else ()),
    ]
    return summarise(store.place, existing, reused=True, notes=[*notes, *doubts])
