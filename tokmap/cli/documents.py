"""`tokmap show` and `find`."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

from click import command, option

import tokmap
from tokmap.cli import options
from tokmap.cli.options import CACHE, argument, integer
from tokmap.cli.printing import marked, marks, say, say_json, table, token_texts
from tokmap.errors import TokMapError, UsageError, os_errors, warn

_SHOWN = 50  # matches, unless all are asked for


@command
@argument("cache", help=CACHE)
@argument("index", type=integer, default=0, help="The document's number, from 0 (0).")
@option("--split", default="train", help="The split to count in (train).")
@option("--source", help="Count within this source.")
@options.where
@option("--tokens", is_flag=True, help="Mark the token boundaries, with BOS and EOS.")
@options.as_json
def show(
    cache: str, index: int, split: str, source: str | None, where: str | None, tokens: bool, as_json: bool
) -> None:
    """Print a document as text, or as ids if the cache keeps no tokenizer. Trained text is marked."""
    from tokmap.readers.cache import view_of

    opened = tokmap.open(cache, split, source, where=where)
    ids, manifest = opened[index].tolist(), view_of(opened).opened.manifest
    mask = opened.mask(index).tolist() if "mask" in manifest.requires else None
    text = opened.text(index) if manifest.tokenizer_file else None
    pieces = token_texts(opened.decode, ids) if text is not None and (tokens or mask) else None
    if as_json:
        more: dict[str, Any] = {"tokens": pieces if tokens else None, "mask": mask}
        say_json({"ids": ids, "text": text} | {key: value for key, value in more.items() if value})
    elif text is not None and pieces is None:
        say(text)
    else:
        between = " " if pieces is None else "|" if tokens else ""
        say(marked(map(str, ids) if pieces is None else pieces, mask or [False] * len(ids), between))
        if mask is not None:
            say(f"{sum(mask):,} of {len(mask):,} tokens are trained, marked {'like this'.join(marks())}.", sys.stderr)


@command
@argument("cache", help=CACHE)
@argument("text", nargs=-1, help="One or more texts to look for.")
@option("--file", metavar="FILE", help="Look for each line of this UTF-8 file too, but for blank ones.")
@option("--overlap", type=integer, metavar="N", help="Match any N letters and digits in a row, in any case or layout.")
@option("--split", default="train", help="The split to search (train).")
@option("--source", help="Only this source.")
@options.where
@options.as_json
def find(
    cache: str,
    text: tuple[str, ...],
    file: str | None,
    overlap: int | None,
    split: str,
    source: str | None,
    where: str | None,
    as_json: bool,
) -> None:
    """List the places where a text occurs. `tokmap show` takes their document numbers, with the same options."""
    texts = [*text, *(_lines(file) if file else ())]
    if not texts:
        raise UsageError("Give a text to look for, or --file with one on each line.")
    opened = tokmap.open(cache, split, source, where=where)
    matches = opened.find(texts, overlap=overlap)
    if as_json:
        say_json([dataclasses.asdict(match) for match in matches])
        return
    rows = [["source", "document", "offset", "query", "origin"]]
    for match in matches[:_SHOWN]:
        row = opened.row(match.document)
        origin = f"{row['_file']}, row {row['_row']}" if row.get("_file") else ""
        rows.append([match.source, str(match.document), str(match.offset), str(match.query), origin])
    if matches:
        say(table(rows, "<>>><"))
    summary = f"{len(matches):,} matches in {len({match.document for match in matches}):,} documents"
    say(summary + (f"; these are the first {_SHOWN}, and --json lists all" if len(matches) > _SHOWN else ""))


def _lines(file: str) -> list[str]:
    """The texts in a file that has one on each line."""
    try:
        with os_errors(file):
            text = Path(file).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TokMapError(f"{file}: is not UTF-8 at byte {error.start:,}. Save it as UTF-8.") from error
    if "\0" in text:
        raise TokMapError(f"{file}: holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    lines = [line for line in text.split("\n") if line.strip()]
    is_table = Path(file).suffix.lower() in (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
    if is_table or (lines and lines[0].startswith('{"')):
        warn(
            f"{file}: each whole line is looked for as it stands, with its field names, quotes and escapes, so texts "
            "may be missed. Give a file with one plain text on each line, or use cache.find in Python."
        )
    return lines
