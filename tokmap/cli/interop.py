"""`tokmap add-columns`, `convert`, `export` and `merge`."""

from typing import Any

from click import command, option

import tokmap
from tokmap.cli import options
from tokmap.cli.options import CACHE, OUT, argument, given, integer
from tokmap.cli.printing import say_result


@command("add-columns")
@argument("cache", help=CACHE)
@argument("files", nargs=-1, required=True, help="Parquet, JSONL or CSV files, folders or quoted globs.")
@option("--on", multiple=True, help="A kept column to join by, in all splits. Repeat it, as --on _file --on _row.")
@option("--overwrite", is_flag=True, help="Let a value replace another.")
@options.as_json
def add_columns(cache: str, files: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Store values for a cache's documents. Without --on, the files have a row for each training document."""
    say_result(tokmap.add_columns(cache, list(files), **given(flags)), as_json)


@command
@argument("src", help="A file, folder or quoted glob of another format.")
@argument("dst", help=OUT)
@option("--format", help="The format, if it is not to be recognised.")
@options.tokenizer
@option("--dtype", help="Of headerless ids, such as uint16.")
@option("--vocab-size", type=integer, help="In place of a tokenizer.")
@option("--bos", help="The token or id that starts documents, none, or auto.")
@option("--eos", help="The token or id that ends documents, none, or auto.")
@option("--field", help="The column that holds the ids.")
@option("--mask", multiple=True, help="The loss mask: a column such as labels, or a quoted glob of mask files.")
@option("--keep", multiple=True, help="A column to store with each document. Repeat it for more.")
@option("--split", help="The split to put it all in.")
@option("--source", help="The source to put it all in.")
@options.shard_tokens
@options.overwrite
@options.as_json
def convert(src: str, dst: str, as_json: bool, **flags: Any) -> None:
    """Turn token files of another format into a cache."""
    say_result(tokmap.convert(src, dst, **given(flags)), as_json)


@command
@argument("src", help=CACHE)
@argument("dst", help="The folder to write.")
@option("--format", required=True, help="bin, npy, jtok, llmc, megatron, datatrove, hf or parquet.")
@option("--split", help="Only this split.")
@option("--source", help="Only this source.")
@options.where
@option("--dtype", help="Of the written ids.")
@option("--seq-len", type=integer, help="For npy: the length of a row.")
@option("--offset", type=integer, help="For jtok: added to each id (1).")
@option("--no-mask", is_flag=True, help="Leave the loss mask out.")
@option("--overwrite", is_flag=True, help="Replace an earlier export's files.")
@options.as_json
def export(src: str, dst: str, where: str | None, no_mask: bool, as_json: bool, **flags: Any) -> None:
    """Write a cache out in another format."""
    from tokmap.interop.export import Filtered

    chosen = src if where is None else Filtered(src, where)
    say_result(tokmap.export(chosen, dst, mask=not no_mask, **given(flags)), as_json)


@command
@argument("src", nargs=-1, required=True, help="The caches to join, in order.")
@argument("dst", help=OUT)
@options.where
@options.overwrite
@options.as_json
def merge(src: tuple[str, ...], dst: str, where: str | None, overwrite: bool, as_json: bool) -> None:
    """Join caches that share a vocabulary, without tokenizing again."""
    from tokmap.readers.cache import open_splits

    caches = src if where is None else [split for path in src for split in open_splits(path, where)]
    say_result(tokmap.merge(caches, dst, overwrite=overwrite), as_json)
