"""`tokmap info`, `show` and `verify`."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from click import argument, command, option

from tokmap.cli import options
from tokmap.cli.options import CACHE, integer
from tokmap.cli.printing import byte_size, complain, say, say_json

if TYPE_CHECKING:
    from tokmap.readers.inspection import LengthBin, StreamFacts

_BAR = 40


@command
@argument("cache", help=CACHE)
@options.as_json
def info(cache: str, as_json: bool) -> None:
    """Describe a cache: splits, sources, tokenizer, size and document lengths."""
    from tokmap.readers.inspection import info

    facts = info(cache)
    if as_json:
        say_json(dataclasses.asdict(facts))
        return
    tokenizer = facts.tokenizer
    separators = "".join(
        f", {name} {at}" for name, at in (("BOS", tokenizer.bos), ("EOS", tokenizer.eos)) if at is not None
    )
    say(f"{facts.path}: {facts.tokens:,} tokens in {facts.documents:,} documents")
    say(f"tokenizer  {tokenizer.name or 'none'}, {tokenizer.vocab_size:,} ids{separators}")
    say(f"stored     {byte_size(facts.bytes)} of {facts.dtype} in {facts.shards:,} shards")
    if facts.metadata:
        say(f"metadata   {json.dumps(facts.metadata, ensure_ascii=False)}")
    for note in facts.notes:
        say(f"note       {note}")
    say("\n" + _table(facts.streams))
    if facts.histogram:
        say("\n" + _histogram(facts.histogram, facts.histogram_documents, facts.documents))


def _table(streams: "Sequence[StreamFacts]") -> str:
    rows = [("split", "source", "tokens", "documents", "boundaries", "skipped")]
    for s in streams:
        skipped = ", ".join(f"{count:,} {why}" for why, count in s.skipped.items())
        rows.append((s.split, s.source, f"{s.tokens:,}", f"{s.documents:,}", s.boundaries, skipped))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>><<", widths, strict=True)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)


def _histogram(bins: "Sequence[LengthBin]", counted: int, total: int) -> str:
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    most, width = max(one.documents for one in bins), len(f"{bins[-1].max:,}")
    lines = ["tokens per document" + (f", in a sample of {counted:,}" if counted < total else "")]
    for one in bins:
        bar = block * -(-_BAR * one.documents // most)
        lines.append(f"{one.min:>{width},} to {one.max:>{width},}  {bar} {one.documents:,}")
    return "\n".join(lines)


@command
@argument("cache", help=CACHE)
@argument("index", type=integer, default=0, help="The document's number, from 0 (0).")
@option("--split", default="train", help="The split to count in (train).")
@option("--source", help="Count within this source.")
@option("--tokens", is_flag=True, help="Mark the token boundaries, with BOS and EOS.")
@options.as_json
def show(cache: str, index: int, split: str, source: str | None, tokens: bool, as_json: bool) -> None:
    """Print a document as text, or as ids if the cache keeps no tokenizer."""
    from tokmap.readers.cache import open, view_of

    opened = open(cache, split, source)
    ids = opened[index].tolist()
    can_decode = view_of(opened).opened.manifest.tokenizer_file is not None
    pieces = _pieces(opened, ids) if tokens and can_decode else None
    if as_json:
        say_json(
            {"ids": ids, "text": opened.text(index) if can_decode else None} | ({"tokens": pieces} if pieces else {})
        )
    elif pieces is not None:
        say("|".join(pieces))
    else:
        say(opened.text(index) if can_decode else " ".join(map(str, ids)))


def _pieces(opened: Any, ids: list[int]) -> list[str]:
    """What each token adds to the text. A character that takes several tokens shows at the last of them."""
    pieces: list[str] = []
    context = first = 0  # decoders drop a leading space, so each token is decoded after its predecessor
    for stop in range(1, len(ids) + 1):
        before, after = opened.decode(ids[context:first]), opened.decode(ids[context:stop])
        if after.endswith("\ufffd") and stop - first < 4 and stop < len(ids):
            pieces.append("")
        else:
            pieces.append(after[len(before) :] if after.startswith(before) else opened.decode(ids[first:stop]))
            context, first = first, stop
    return pieces


@command
@argument("cache", help=CACHE)
@options.as_json
def verify(cache: str, as_json: bool) -> None:
    """Check every byte of a cache against its checksums."""
    from tokmap.readers.inspection import check_cache

    result = check_cache(cache)
    if as_json:
        say_json(dataclasses.asdict(result))
    elif result.ok:
        say(f"{result.path}: ok, {byte_size(result.bytes)} in {result.files:,} files")
    for fault in result.faults:
        complain(fault)
    if not result.ok:
        sys.exit(1)
