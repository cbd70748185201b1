"""`tokmap info` and `verify`."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from click import command

from tokmap.cli import options
from tokmap.cli.history import history_lines
from tokmap.cli.options import CACHE, argument
from tokmap.cli.printing import byte_size, complain, has_unicode, say, say_json, table

if TYPE_CHECKING:
    from tokmap.readers.inspection import LengthBin, StreamFacts

_BAR = 40


@command
@argument("cache", help=CACHE)
@options.where
@options.as_json
def info(cache: str, where: str | None, as_json: bool) -> None:
    """Describe a cache: splits, sources, tokenizer, size, columns, how it was made, and document lengths."""
    from tokmap.readers.cache import open_splits, view_of
    from tokmap.readers.inspection import describe, info

    views = [view_of(split) for split in open_splits(cache, where)] if where is not None else []
    facts = describe(views[0].opened, views) if views else info(cache)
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
    say(f"columns    {', '.join(f'{name} ({kind})' for name, kind in facts.columns.items())}")
    if facts.metadata:
        say(f"metadata   {json.dumps(facts.metadata, ensure_ascii=False)}")
    for line in history_lines(facts):
        say(line)
    for note in facts.notes:
        say(f"note       {note}")
    say("\n" + _table(facts.streams))
    if any(stream.percentiles for stream in facts.streams):
        say("\n" + _percentiles([stream for stream in facts.streams if stream.percentiles]))
    if facts.histogram:
        say("\n" + _histogram(facts.histogram, facts.histogram_documents, facts.documents))


def _table(streams: "Sequence[StreamFacts]") -> str:
    rows = [["split", "source", "tokens", "documents", "trained", "boundaries", "skipped"]]
    for s in streams:
        skipped, trained = ", ".join(f"{n:,} {why}" for why, n in s.skipped.items()), s.trained / max(s.tokens, 1)
        rows.append([s.split, s.source, f"{s.tokens:,}", f"{s.documents:,}", f"{trained:.1%}", s.boundaries, skipped])
    if any(stream.trained < stream.tokens for stream in streams):
        return table(rows, "<<>>><<")
    return table([row[:4] + row[5:] for row in rows], "<<>><<")


def _percentiles(streams: "Sequence[StreamFacts]") -> str:
    names = list(streams[0].percentiles)
    rows = [[f"{s.split}/{s.source}", *(f"{length:,}" for length in s.percentiles.values())] for s in streams]
    return table([["length percentiles", *names], *rows], "<" + ">" * len(names))


def _histogram(bins: "Sequence[LengthBin]", counted: int, total: int) -> str:
    block = "█" if has_unicode() else "#"
    most, width = max(one.documents for one in bins), len(f"{bins[-1].max:,}")
    lines = ["tokens per document" + (f", in a sample of {counted:,}" if counted < total else "")]
    for one in bins:
        bar = block * -(-_BAR * one.documents // most)
        lines.append(f"{one.min:>{width},} to {one.max:>{width},}  {bar} {one.documents:,}")
    return "\n".join(lines)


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
