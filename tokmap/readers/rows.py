"""From spans to rows of stored ids, and from those to what a model takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokmap.arguments import choice, flag
from tokmap.errors import UsageError
from tokmap.format.arrays import Int64s, Tokens
from tokmap.readers.layout import Layout, Spans

IGNORE = -100  # the target that PyTorch's and transformers' losses skip

Mask = NDArray[np.bool_]


class Rows(NamedTuple):
    tokens: Tokens  # in the stored dtype
    padding: Mask | None  # None if every row is full
    fresh: Mask | None  # where a document begins; None unless documents are masked

    def part(self, first: int, stop: int) -> "Rows":
        tokens, padding, fresh = self
        return Rows(
            tokens[first:stop],
            None if padding is None else padding[first:stop],
            None if fresh is None else fresh[first:stop],
        )


def row_width(seq_len: int, output: str, mask_documents: bool) -> int:
    choice("output", output, ("xy", "tokens", "hf"))
    if flag("mask_documents", mask_documents) and output != "hf":
        raise UsageError(f'mask_documents needs output="hf", which has position_ids; {output!r} has none.')
    return seq_len + (output == "xy")


def read_rows(layout: Layout, spans: Spans, mask_documents: bool) -> Rows:
    count, width = len(spans.start), layout.width
    padding = None
    if spans.length is None:
        tokens = layout.tape.gather(spans.start, width).reshape(count, width)
    else:
        used = spans.length > 0
        padding = np.arange(width) >= spans.length.sum(axis=1, keepdims=True)
        tokens = np.full((count, width), layout.caches[0].eos_id or 0, layout.tape.dtype)
        if used.any():
            tokens[~padding] = layout.tape.gather(spans.start[used], spans.length[used])
    return Rows(tokens, padding, _find_documents(layout, spans) if mask_documents else None)


def _find_documents(layout: Layout, spans: Spans) -> Mask:
    fresh = np.zeros((len(spans.start), layout.width + 1), bool)
    starts, lengths = spans.table(layout.width)
    # What follows a span has nothing to do with it, be that padding or the rest of a long document.
    np.put_along_axis(fresh, lengths.cumsum(axis=1), True, axis=1)
    for row, (start, length) in enumerate(zip(starts[:, 0].tolist(), lengths[:, 0].tolist(), strict=True)):
        if length:
            fresh[row, layout.tape.document_starts(start, start + length)] = True
    return fresh[:, :-1]


def widen(rows: Rows, output: str, wrap: Any) -> Any:
    """The batch, with `wrap` applied to each of its arrays. All are new, contiguous and int64."""
    tokens, padding, fresh = rows
    if output == "xy":
        targets = tokens[:, 1:].astype(np.int64)
        if padding is not None:
            targets[padding[:, 1:]] = IGNORE
        return wrap(tokens[:, :-1].astype(np.int64)), wrap(targets)
    if output == "tokens":
        return wrap(tokens.astype(np.int64))
    batch = {"input_ids": tokens.astype(np.int64), "labels": tokens.astype(np.int64)}
    if padding is not None:
        batch["labels"][padding] = IGNORE
    if fresh is not None:
        batch["labels"][fresh] = IGNORE
        batch["position_ids"] = _positions(fresh)
    return {name: wrap(array) for name, array in batch.items()}


def _positions(fresh: Mask) -> Int64s:
    """Counts from 0 at the start of each row and of each document."""
    restarts = fresh.copy()
    restarts[:, 0] = True
    starts = np.flatnonzero(restarts)
    origins = starts.repeat(np.diff(starts, append=fresh.size))
    return (np.arange(fresh.size, dtype=np.int64) - origins).reshape(fresh.shape)
