"""`tokmap build`."""

import json
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Argument, Option

from tokmap.cli.options import Bos, Eos, Overwrite, ShardTokens, Tokenizer, given
from tokmap.cli.printing import Json, say_result, warn
from tokmap.cli.progress import listening
from tokmap.errors import TokMapError, UsageError, require

Text = str | None


def build(
    out: Annotated[Text, Argument(help="The cache to write: a folder or an s3:// URL.")] = None,
    inputs: Annotated[list[str] | None, Argument(help="Files, globs, folders or URLs.")] = None,
    tokenizer: Tokenizer = None,
    recipe: Annotated[Text, Option(metavar="FILE", help="A TOML recipe. Flags override it.")] = None,
    hub: Annotated[Text, Option(help="A Hugging Face dataset to stream, in place of files.")] = None,
    config: Annotated[Text, Option(help="The hub dataset's config.")] = None,
    hub_split: Annotated[Text, Option(help="The hub dataset's split (train).")] = None,
    data_dir: Annotated[Text, Option(help="A folder within the hub dataset.")] = None,
    data_files: Annotated[list[str] | None, Option(help="Files within the hub dataset.")] = None,
    revision: Annotated[Text, Option(help="The hub dataset's branch, tag or commit.")] = None,
    format: Annotated[Text, Option(help="text, jsonl, csv, parquet or arrow (by extension).")] = None,
    docs: Annotated[Text, Option(help="In text: files (the default), lines, raw-lines or paragraphs.")] = None,
    separator: Annotated[Text, Option(help="In text: what lies between documents. \\n is a newline.")] = None,
    field: Annotated[list[str] | None, Option(help="The field with the text. Repeat for fallbacks.")] = None,
    where: Annotated[Text, Option(help="Keep rows that pass a test, such as 'score >= 3'.")] = None,
    skip_blank: Annotated[bool, Option("--skip-blank", help="Skip texts of only whitespace.")] = False,
    encoding: Annotated[Text, Option(help="Of text, JSONL and CSV files (utf-8).")] = None,
    delimiter: Annotated[Text, Option(help="Of CSV files (as the header shows).")] = None,
    on_error: Annotated[Text, Option(help="For a bad row: raise (the default) or skip.")] = None,
    max_doc_bytes: Annotated[Text, Option(metavar="SIZE", help="The longest document (64M).")] = None,
    source: Annotated[str, Option(help="The name of the source.")] = "default",
    split: Annotated[Text, Option(help="The split that the inputs go into (train).")] = None,
    bos: Bos = None,
    eos: Eos = None,
    parse_special: Annotated[bool, Option("--parse-special", help="Read special tokens in the text.")] = False,
    max_tokens: Annotated[Text, Option(metavar="SIZE", help="The budget, such as 400M or 1.5B.")] = None,
    scale: Annotated[float | None, Option(help="Multiplies every budget.")] = None,
    stop: Annotated[Text, Option(help="At the budget: after (the default), before or exact.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail if a source falls short of its budget.")] = False,
    val: Annotated[float | None, Option(help="Hold out this share of the documents.")] = None,
    val_tokens: Annotated[Text, Option(metavar="SIZE", help="Hold out about this many tokens.")] = None,
    val_tail: Annotated[float | None, Option(help="Hold out this share of the tokens, from the end.")] = None,
    val_input: Annotated[list[str] | None, Option(help="Files that are the validation split.")] = None,
    seed: Annotated[int | None, Option(help="For choosing the validation documents (0).")] = None,
    overwrite: Overwrite = False,
    shard_tokens: ShardTokens = None,
    metadata: Annotated[Text, Option(metavar="JSON", help="An object to keep with the cache.")] = None,
    engine: Annotated[Text, Option(help="auto (the default) or reference.")] = None,
    workers: Annotated[int | None, Option(help="Processes (to suit the CPUs and the job).")] = None,
    scheduler: Annotated[Text, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    progress: Annotated[str, Option(help="On stderr: bar (in a terminal), json or none.")] = "bar",
    as_json: Json = False,
) -> None:
    """Tokenize text into a cache. Run it again to continue an unfinished build."""
    from tokmap.sources.source import Source
    from tokmap.writers.build import build
    from tokmap.writers.recipe_file import read_recipe

    origin = given(
        path=inputs or None, hub=hub, config=config, hub_split=hub_split, data_dir=data_dir,
        data_files=data_files or None, revision=revision, split=split,
    )  # fmt: skip
    reading = given(
        format=format, docs=docs, separator=_unescaped(separator), field=field or None, where=where,
        skip_blank=skip_blank, encoding=encoding, delimiter=_unescaped(delimiter), on_error=on_error,
        max_doc_bytes=max_doc_bytes,
    )  # fmt: skip
    arguments = (read_recipe(recipe) if recipe else {}) | given(
        path=out, tokenizer=tokenizer, bos=bos, eos=eos, parse_special=parse_special, max_tokens=max_tokens,
        scale=scale, stop=stop, strict=strict, val=val, val_tokens=val_tokens, val_tail=val_tail, seed=seed,
        overwrite=overwrite, shard_tokens=shard_tokens, metadata=_parsed(metadata), engine=engine, workers=workers,
    )  # fmt: skip
    if inputs or hub:
        held_out = [Source(val_input, split="val", **reading)] if val_input else []
        arguments["sources"] = {source: [Source(**origin, **reading), *held_out]}
    elif "sources" in arguments and (stray := [*origin, *reading, *(["val_input"] if val_input else [])]):
        raise UsageError(f"--{stray[0].replace('_', '-')} describes an input. Put it in the recipe's source.")
    if "path" not in arguments or "sources" not in arguments:
        raise UsageError("Give the cache and its inputs: tokmap build OUT INPUT... --tokenizer T, or --recipe FILE.")

    with (
        warnings.catch_warnings(record=True) as caught,
        _cluster(scheduler) as executor,
        listening(progress) as listener,
    ):
        summary = build(**arguments, executor=executor, progress=listener)
    for message in (str(warning.message) for warning in caught):
        if message not in summary.notes:
            warn(message)
    say_result(summary, as_json)


def _unescaped(text: str | None) -> str | None:
    return text and text.replace("\\n", "\n").replace("\\t", "\t")


def _parsed(metadata: str | None) -> Any:
    try:
        return metadata and json.loads(metadata)
    except ValueError as error:
        raise UsageError(f"""--metadata must be JSON, such as '{{"run": 1}}': {error}.""") from error


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        client = require("distributed", "dask").Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TokMapError(f"{address}: no Dask scheduler answers ({error}). Check the address.") from error
    with client:
        yield client.get_executor(pure=False)  # a task writes files, so Dask must not reuse an old result
