"""`tokmap convert`, `export` and `merge`."""

from typing import Annotated

from typer import Argument, Option

import tokmap
from tokmap.cli.options import Cache, Out, Overwrite, ShardTokens, Tokenizer, given
from tokmap.cli.printing import Json, say_result

Text = str | None


def convert(
    src: Annotated[str, Argument(help="A file or folder of another format.")],
    dst: Out,
    format: Annotated[Text, Option(help="The format, if it is not to be recognised.")] = None,
    tokenizer: Tokenizer = None,
    dtype: Annotated[Text, Option(help="Of headerless ids, such as uint16.")] = None,
    vocab_size: Annotated[int | None, Option(help="In place of a tokenizer.")] = None,
    bos: Annotated[Text, Option(help="The token or id that starts documents, none, or auto.")] = None,
    eos: Annotated[Text, Option(help="The token or id that ends documents, none, or auto.")] = None,
    field: Annotated[Text, Option(help="The column that holds the ids.")] = None,
    split: Annotated[Text, Option(help="The split to put it all in.")] = None,
    source: Annotated[Text, Option(help="The source to put it all in.")] = None,
    shard_tokens: ShardTokens = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Turn token files of another format into a cache."""
    options = given(
        format=format, tokenizer=tokenizer, dtype=dtype, vocab_size=vocab_size, bos=bos, eos=eos, field=field,
        split=split, source=source, shard_tokens=shard_tokens, overwrite=overwrite,
    )  # fmt: skip
    say_result(tokmap.convert(src, dst, **options), as_json)


def export(
    src: Cache,
    dst: Annotated[str, Argument(help="The folder to write.")],
    format: Annotated[str, Option(help="bin, npy, jtok, llmc, megatron, datatrove, hf or parquet.")],
    split: Annotated[Text, Option(help="Only this split.")] = None,
    source: Annotated[Text, Option(help="Only this source.")] = None,
    dtype: Annotated[Text, Option(help="Of the written ids.")] = None,
    seq_len: Annotated[int | None, Option(help="For npy: the length of a row.")] = None,
    offset: Annotated[int | None, Option(help="For jtok: added to each id (1).")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export's files.")] = False,
    as_json: Json = False,
) -> None:
    """Write a cache out in another format."""
    options = given(split=split, source=source, dtype=dtype, seq_len=seq_len, offset=offset, overwrite=overwrite)
    say_result(tokmap.export(src, dst, format=format, **options), as_json)


def merge(
    src: Annotated[list[str], Argument(help="The caches to join, in order.")],
    dst: Out,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Join caches that share a vocabulary, without tokenizing again."""
    say_result(tokmap.merge(src, dst, overwrite=overwrite), as_json)
