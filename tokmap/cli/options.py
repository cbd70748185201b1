"""Options that several commands take."""

from typing import Annotated, Any

from typer import Argument, Option

Cache = Annotated[str, Argument(help="The cache: a folder or an s3:// URL.", show_default=False)]
Out = Annotated[str, Argument(help="The cache to write: a folder or an s3:// URL.", show_default=False)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is there.")]
Tokenizer = Annotated[str | None, Option(help="A tokenizer.json, a transformers folder, a hub name, or tiktoken:NAME.")]
Bos = Annotated[str | None, Option(help="Starts each document: a token, an id, none, or auto (the default).")]
Eos = Annotated[str | None, Option(help="Ends each document: a token, an id, none, or auto (the default).")]
ShardTokens = Annotated[str | None, Option(metavar="SIZE", help="The most tokens in a shard.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that were on the command line, so that the defaults stand in one place: the library."""
    arguments = {key: value for key, value in options.items() if value is not None and value is not False}
    for key in arguments.keys() & {"bos", "eos"}:
        text = arguments[key]
        arguments[key] = int(text) if text.isascii() and text.isdigit() else None if text.lower() == "none" else text
    return arguments
