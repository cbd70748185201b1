"""From spans to rows of stored ids, and from those to what a model takes."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from msgspec import Struct

from tokmap.arguments import choice, flag
from tokmap.arrays import Bools, Int64s, Tokens
from tokmap.errors import UsageError
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.sampling.transform import Pending

IGNORE = -100  # the target that PyTorch's and transformers' losses skip

# Made once: a batch takes so little time that making these for each would show.
_INT64 = np.dtype(np.int64)
_INPUTS, _TARGETS = np.s_[:, :-1], np.s_[:, 1:]


class Rows(Struct):  # one is made for each batch, and a NamedTuple's cost would show
    tokens: Tokens  # in the stored dtype, until they are transformed
    ignored: Bools | None  # the tokens that are no targets, such as padding; None if all are
    starts_document: Bools | None  # None unless documents are masked
    pending: Pending | None = None  # None unless they have yet to be `transformed`

    def cut(self, count: int) -> "Iterator[Rows]":
        """So many equal runs of rows."""
        shape, arrays = (count, -1, self.tokens.shape[1]), (self.tokens, self.ignored, self.starts_document)
        runs = (repeat(None) if array is None else array.reshape(shape) for array in arrays)
        return map(Rows, *runs, repeat(None) if self.pending is None else self.pending.cut(count))

    def transformed(self) -> "Rows":
        """A step of its own, so that a user's function runs on the user's thread, and only for rows that are served."""
        if self.pending is None:
            return self
        return Rows(self.pending.apply(self.tokens), self.ignored, self.starts_document)


def row_width(seq_len: int, output: str, mask_documents: bool) -> int:
    choice("output", output, ("xy", "tokens", "hf"))
    if flag("mask_documents", mask_documents) and output != "hf":
        raise UsageError(f'mask_documents needs output="hf", which has position_ids; {output!r} has none.')
    return seq_len + (output == "xy")


def read_rows(layout: Layout, spans: Spans, samples: Int64s, mask_documents: bool) -> Rows:
    """`samples` are the rows' numbers, for errors to name."""
    width = layout.width
    ignored = None
    if spans.length is None:
        tokens = layout.tokens.gather(spans.start, width)
    else:
        used = spans.length > 0
        ignored = padding = np.arange(width) >= spans.length.sum(axis=1, keepdims=True)
        tokens = np.full(padding.shape, layout.caches[0].tokenizer.eos or 0, layout.tokens.dtype)
        if used.any():
            tokens[~padding] = layout.tokens.gather(spans.start[used], spans.length[used])
    if spans.context is not None:
        context = np.arange(width) < spans.context[:, None]
        ignored = context if ignored is None else ignored | context
    pending = None if spans.keys is None else Pending.of(layout, spans, samples, tokens)
    return Rows(tokens, ignored, _find_documents(layout, spans) if mask_documents else None, pending)


def _find_documents(layout: Layout, spans: Spans) -> Bools:
    starts_document = np.zeros((len(spans.start), layout.width + 1), bool)
    starts, lengths = spans.table(layout.width)
    # What follows a span has nothing to do with it, be that padding or the rest of a long document.
    np.put_along_axis(starts_document, lengths.cumsum(axis=1), True, axis=1)
    for row, (start, length) in enumerate(zip(starts[:, 0].tolist(), lengths[:, 0].tolist(), strict=True)):
        if length:
            starts_document[row, layout.tokens.document_starts(start, start + length)] = True
    return starts_document[:, :-1]


def to_batch(rows: Rows, output: str, wrap: Any, dtype: np.dtype[Any] = _INT64) -> Any:
    """The batch, with `wrap` applied to each of its arrays. All are new, contiguous and of `dtype`."""
    tokens, ignored, starts_document = rows.tokens, rows.ignored, rows.starts_document
    if output == "xy":
        targets = tokens[_TARGETS].astype(dtype)
        if ignored is not None:
            targets[ignored[_TARGETS]] = IGNORE
        return wrap(tokens[_INPUTS].astype(dtype)), wrap(targets)
    if output == "tokens":
        return wrap(tokens.astype(dtype))
    batch = {"input_ids": tokens.astype(dtype), "labels": tokens.astype(dtype)}
    if ignored is not None:
        batch["labels"][ignored] = IGNORE
    if starts_document is not None:
        batch["labels"][starts_document] = IGNORE
        batch["position_ids"] = _positions(starts_document).astype(dtype, copy=False)
    return {name: wrap(array) for name, array in batch.items()}


def _positions(starts_document: Bools) -> Int64s:
    """Counts from 0 at the start of each row and of each document."""
    restarts = starts_document.copy()
    restarts[:, 0] = True
    starts = np.flatnonzero(restarts)
    origins = starts.repeat(np.diff(starts, append=starts_document.size))
    return (np.arange(starts_document.size, dtype=np.int64) - origins).reshape(starts_document.shape)
