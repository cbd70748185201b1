"""Options that several commands take."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click import option

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE = "The cache: a folder or an s3:// URL."
OUT = "The cache to write: a folder or an s3:// URL."

as_json = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite = option("--overwrite", is_flag=True, help="Replace what is there.")
tokenizer = option(
    "--tokenizer", help="A tokenizer.json, a transformers folder, a hub name, tiktoken:NAME, or a cache."
)
where = option("--where", metavar="CONDITION", help="Only the documents that meet this, such as 'score >= 3'.")
shard_tokens = option("--shard-tokens", metavar="SIZE", help="The most tokens in a shard.")


class _Argument(click.Argument):
    """For click before 8.5, which has no help for arguments. It then shows among the options."""

    def __init__(self, *names: Any, help: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self._help = help

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return self.human_readable_name, self._help


def argument(name: str, **settings: Any) -> Callable[[Function], Function]:
    has_help = "help" in inspect.signature(click.Argument).parameters
    return click.argument(name, cls=click.Argument if has_help else _Argument, **settings)


def integer(text: object) -> int:
    """Takes 512.0 too, which is how a script may print it."""
    try:
        return int(re.sub(r"\.0+$", "", str(text)))
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number.") from None


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were on the command line, so that the defaults stand in one place: the library."""
    arguments: dict[str, Any] = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in options.items()
        if value is not None and value is not False and value != ()
    }
    for key in arguments.keys() & {"bos", "eos"}:
        text = arguments[key]
        arguments[key] = int(text) if text.isascii() and text.isdigit() else None if text.lower() == "none" else text
    return arguments
