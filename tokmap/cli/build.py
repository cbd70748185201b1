"""`tokmap build`."""

import json
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from click import command, option

from tokmap.cli import options
from tokmap.cli.options import OUT, argument, given, integer
from tokmap.cli.preview import preview_lines
from tokmap.cli.printing import say, say_result, warn
from tokmap.cli.progress import listening
from tokmap.cli.val_input import BuildCommand
from tokmap.errors import TokMapError, UsageError, require

# The flags that go to the `Source`: where its rows come from, and how they are read.
_ORIGIN = ("hub", "config", "hub_split", "data_dir", "data_files", "revision", "split")
_READING = (
    "format", "docs", "separator", "field", "where", "skip_blank", "encoding", "delimiter", "quoting", "on_error",
    "max_doc_bytes", "keep", "chat", "train_on",
)  # fmt: skip


@command(cls=BuildCommand)
@argument("path", metavar="[OUT]", required=False, help=OUT)
@argument("inputs", nargs=-1, help="Files, globs, folders or URLs.")
@options.tokenizer
@option("--recipe", metavar="FILE", help="A TOML recipe. Flags override it.")
@option("--hub", help="A Hugging Face dataset to stream, in place of files.")
@option("--config", help="The hub dataset's config.")
@option("--hub-split", help="The hub dataset's split (train).")
@option("--data-dir", help="A folder within the hub dataset.")
@option("--data-files", multiple=True, help="Files within the hub dataset.")
@option("--revision", help="The hub dataset's branch, tag or commit.")
@option("--format", help="text, jsonl, csv, parquet, arrow or wet (by extension).")
@option("--docs", help="In text: files (the default), lines, raw-lines or paragraphs.")
@option("--separator", help="In text: what lies between documents. \\n is a newline.")
@option(
    "--field",
    multiple=True,
    help="The field with the text. Repeat for fallbacks, or with --chat as user=NAME and assistant=NAME.",
)
@option("--where", help="Keep rows that pass a test, such as 'score >= 3'.")
@option("--skip-blank", is_flag=True, help="Skip texts of only whitespace.")
@option("--encoding", help="Of text, JSONL and CSV files (utf-8).")
@option("--delimiter", help="Of CSV files (as the header shows).")
@option("--quoting", help="Of CSV files: none, if quotes are part of the text.")
@option("--on-error", help="For a bad row: raise (the default) or skip.")
@option("--max-doc-bytes", metavar="SIZE", help="The longest document (64M).")
@option("--keep", multiple=True, help="A field to store beside each document. Repeat for more.")
@option("--chat", is_flag=True, help="The rows are conversations, to store with a loss mask.")
@option("--train-on", help="With --chat: assistant (the default), last, all or each.")
@option("--chat-template", metavar="FILE", help="A Jinja template, in place of the tokenizer's.")
@option("--chat-options", metavar="JSON", help="Variables for the template.")
@option("--source", default="default", help="The name of the source (default).")
@option("--split", help="The split that the inputs go into (train).")
@option("--bos", help="Starts each document: a token, an id, none, or auto (the default).")
@option("--eos", help="Ends each document: a token, an id, none, or auto (the default).")
@option("--parse-special", is_flag=True, help="Read special tokens in the text.")
@option("--max-tokens", metavar="SIZE", help="The budget, such as 400M or 1.5B.")
@option("--scale", type=float, help="Multiplies every budget.")
@option("--stop", help="At the budget: after (the default), before or exact.")
@option("--strict", is_flag=True, help="Fail if a source falls short of its budget.")
@option("--val", type=float, help="Hold out this share of the documents.")
@option("--val-tokens", metavar="SIZE", help="Hold out about this many tokens.")
@option("--val-tail", type=float, help="Hold out this share of the tokens, from the end.")
@option("--val-input", multiple=True, help="A file, folder or quoted glob that is the validation split.")
@option("--seed", type=integer, help="For choosing the validation documents (0).")
@options.overwrite
@option("--append", is_flag=True, help="Add the files that the cache has not read, with its own tokenizer.")
@options.shard_tokens
@option("--metadata", metavar="JSON", help="An object to keep with the cache.")
@option("--engine", help="auto (the default) or reference.")
@option("--workers", type=integer, help="Processes (to suit the CPUs and the job).")
@option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
@option("--progress", default="bar", help="On stderr: bar (the default, in a terminal), json or none.")
@option("--dry-run", is_flag=True, help="Show the files, the first documents and an estimate. Write nothing.")
@options.as_json
def build(
    inputs: tuple[str, ...],
    recipe: str | None,
    source: str,
    val_input: tuple[str, ...],
    scheduler: str | None,
    progress: str,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Tokenize text into a cache. Run it again to continue an unfinished build."""
    from tokmap.sources.source import Source
    from tokmap.writers.build import build
    from tokmap.writers.recipe_file import read_recipe

    flags |= {name: _unescaped(flags[name]) for name in ("separator", "delimiter")}
    flags |= {name: _parsed(name, flags[name]) for name in ("metadata", "chat_options")}
    flags["field"] = _mapping(flags["field"])
    origin = given({"path": inputs} | {name: flags.pop(name) for name in _ORIGIN})
    reading = given({name: flags.pop(name) for name in _READING})
    arguments = (read_recipe(recipe) if recipe else {}) | given(flags)
    if inputs or origin.get("hub"):
        held_out = [Source(list(val_input), split="val", **reading)] if val_input else []
        arguments["sources"] = {source: [Source(**origin, **reading), *held_out]}
    elif "sources" in arguments and (stray := [*origin, *reading, *(["val_input"] if val_input else [])]):
        raise UsageError(f"--{stray[0].replace('_', '-')} describes an input. Put it in the recipe's source.")
    if "path" not in arguments or "sources" not in arguments:
        raise UsageError("Give the cache and its inputs: tokmap build OUT INPUT... --tokenizer T, or --recipe FILE.")

    if dry_run:
        _show_preview(arguments, as_json)
        return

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


def _show_preview(arguments: dict[str, Any], as_json: bool) -> None:
    from tokmap.writers.dry_run.preview import preview

    result = preview(**arguments)
    if as_json:
        say_result(result, as_json)
    else:
        say("\n".join(preview_lines(result)))


def _mapping(fields: tuple[str, ...]) -> tuple[str, ...] | dict[str, str]:
    """Fields such as `user=question` as a mapping. Any others are names, which may have a "=" in them too."""
    from tokmap.sources.chat import MAPPINGS

    pairs = [field.partition("=") for field in fields]
    if not any(sign and key in keys for key, sign, _ in pairs for keys in MAPPINGS):
        return fields
    mapping = {key: name for key, sign, name in pairs if sign}
    if len(mapping) < len(fields):
        raise UsageError("Give each --field as KEY=NAME, and each key once: --field user=NAME --field assistant=NAME.")
    return mapping


def _unescaped(text: str | None) -> str | None:
    return text and text.replace("\\n", "\n").replace("\\t", "\t")


def _parsed(name: str, text: str | None) -> Any:
    try:
        return text and json.loads(text)
    except ValueError as error:
        raise UsageError(f"""--{name.replace("_", "-")} must be JSON, such as '{{"a": 1}}': {error}.""") from error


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
