"""From spans to rows of stored ids, and from those to what a model takes."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from msgspec import Struct

from tokmap.arguments import choice, flag
from tokmap.arrays import Int64s, Tokens, edges
from tokmap.errors import UsageError
from tokmap.mapped.spans import copy_spans
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.sampling.transform import Pending

IGNORE = -100  # the target that PyTorch's and transformers' losses skip
FLAT = "flat"  # the output that "hf" becomes with cu_seqlens

# Made once: a batch takes so little time that making these for each would show.
_INT64 = np.dtype(np.int64)
_INPUTS, _TARGETS = np.s_[:, :-1], np.s_[:, 1:]


class Rows(Struct):  # one is made for each batch, and a NamedTuple's cost would show
    """All in narrow types, and ready but for that: reading them can be left to a thread or a worker."""

    tokens: Tokens
    # The targets less IGNORE, so 0 for none: unsigned, they stay as narrow as the tokens. None if all are targets.
    labels: Tokens | None = None
    positions: Tokens | None = None  # None unless documents are masked
    pending: Pending | None = None  # None unless they have yet to be `transformed`

    def cut(self, count: int) -> "Iterator[Rows]":
        """So many equal runs of rows."""
        shape, arrays = (count, -1, self.tokens.shape[1]), (self.tokens, self.labels, self.positions)
        runs = (repeat(None) if array is None else array.reshape(shape) for array in arrays)
        return map(Rows, *runs, repeat(None) if self.pending is None else self.pending.cut(count))

    def transformed(self) -> "Rows":
        """A step of its own, so that a user's function runs on the user's thread, and only for rows that are served."""
        if self.pending is None:
            return self
        tokens = self.pending.apply(self.tokens)
        return Rows(tokens, None if self.labels is None else (tokens.astype(np.int64) - IGNORE) * (self.labels > 0))


def row_width(seq_len: int, output: str, mask_documents: bool) -> int:
    choice("output", output, ("xy", "tokens", "hf"))
    if flag("mask_documents", mask_documents) and output != "hf":
        raise UsageError(f'mask_documents needs output="hf", which has position_ids; {output!r} has none.')
    return seq_len + (output == "xy")


def read_rows(layout: Layout, spans: Spans, samples: Int64s, mask_documents: bool) -> Rows:
    """`samples` are the rows' numbers, for errors to name."""
    if spans.length is None and spans.context is None and not (mask_documents or layout.tokens.has_mask):
        rows = Rows(layout.tokens.gather(spans.start, layout.width))
    else:
        rows = _read_with_labels(layout, spans, mask_documents)
    if spans.keys is not None:
        rows.pending = Pending.of(layout, spans, samples, rows.tokens)
    return rows


def _read_with_labels(layout: Layout, spans: Spans, mask_documents: bool) -> Rows:
    """Places are counted through all the rows, end to end."""
    reader, width, tokenizer = layout.tokens, layout.width, layout.caches[0].tokenizer
    lengths, bounds = spans.in_full(width)
    sums, row_starts = edges(lengths), np.arange(spans.rows) * width
    places = sums[:-1] + (row_starts - sums[bounds[:-1]]).repeat(np.diff(bounds))
    filled = np.diff(sums[bounds])
    padded = np.flatnonzero(filled < width)
    padding = row_starts[padded] + filled[padded], width - filled[padded]

    if spans.length is None:
        tokens = reader.gather(spans.start, width)
    else:
        tokens = np.empty((spans.rows, width), reader.dtype)
        reader.gather(spans.start, lengths, tokens.reshape(-1), places)
        _fill(tokens, *padding, tokenizer.eos or 0)
    labels: Tokens = np.add(tokens, -IGNORE, dtype=_label_type(tokens.dtype, tokenizer.vocab_size))
    _fill(labels, *padding, 0)
    if spans.context is not None:
        _fill(labels, row_starts[spans.context > 0], spans.context[spans.context > 0], 0)
    if reader.has_mask:
        mask = reader.gather_mask(spans.start, lengths, np.ones(tokens.size, bool), places)
        labels *= mask.view(np.uint8).reshape(labels.shape)
    if not mask_documents:
        return Rows(tokens, labels)

    # Only the first span of a row can hold several documents. What follows a span has nothing to do with it,
    # be that padding or the rest of a long document.
    is_first = places % width == 0
    firsts = reader.starts_within(spans.start[is_first], lengths[is_first], places[is_first])
    firsts = np.concatenate([firsts, places[~is_first], padding[0]])
    labels.reshape(-1)[firsts] = 0
    return Rows(tokens, labels, _positions(np.concatenate([row_starts, firsts]), tokens.shape))


def _label_type(dtype: np.dtype[Any], vocab_size: int) -> np.dtype[Any]:
    return np.promote_types(dtype, np.min_scalar_type(vocab_size - 1 - IGNORE))


def _fill(rows: Tokens, places: Int64s, lengths: Int64s, value: int) -> None:
    if len(places):
        copy_spans(np.full(rows.shape[1], value, rows.dtype), np.zeros_like(places), lengths, rows.reshape(-1), places)


def _positions(restarts: Int64s, shape: tuple[int, ...]) -> Tokens:
    """Counts from 0 at each of these places, among which is the start of each row."""
    counting = np.arange(shape[1], dtype=np.min_scalar_type(shape[1]))
    restarts.sort()
    lengths = np.diff(restarts, append=shape[0] * shape[1])
    positions: Tokens = (restarts % shape[1]).astype(counting.dtype).repeat(lengths).reshape(shape)
    np.subtract(counting, positions, out=positions)
    return positions


def to_batch(rows: Rows, output: str, wrap: Any, dtype: np.dtype[Any] = _INT64) -> Any:
    """The batch, with `wrap` applied to each of its arrays. All are new, contiguous and of `dtype`."""
    tokens, labels = rows.tokens, rows.labels
    if output == "xy":
        targets = tokens[_TARGETS].astype(dtype) if labels is None else _targets(labels[_TARGETS], dtype)
        return wrap(tokens[_INPUTS].astype(dtype)), wrap(targets)
    if output == "tokens":
        return wrap(tokens.astype(dtype))
    if output == FLAT:
        return _flat_batch(rows, wrap, dtype)
    targets = tokens.astype(dtype) if labels is None else _targets(labels, dtype)
    batch = {"input_ids": wrap(tokens.astype(dtype)), "labels": wrap(targets)}
    if rows.positions is not None:
        batch["position_ids"] = wrap(rows.positions.astype(dtype))
    return batch


def _targets(labels: Tokens, dtype: np.dtype[Any]) -> Tokens:
    targets = labels.astype(dtype)
    targets += IGNORE
    return targets


def _flat_batch(rows: Rows, wrap: Any, dtype: np.dtype[Any]) -> dict[str, Any]:
    batch = to_batch(rows, "hf", np.asarray, dtype)
    batch["labels"][:, 0] = IGNORE  # or it would be the target of the end of the row before
    bounds = np.append(np.flatnonzero(rows.positions == 0), rows.tokens.size).astype(np.int32)
    longest = int(np.diff(bounds).max())
    lengths = {"cu_seq_lens_q": wrap(bounds), "cu_seq_lens_k": wrap(bounds.copy())}
    flat = {name: wrap(array.reshape(1, -1)) for name, array in batch.items()}
    return flat | lengths | {"max_length_q": longest, "max_length_k": longest}
