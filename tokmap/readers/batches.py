"""From spans to rows of stored ids, and from those to what a model takes."""

from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from msgspec import Struct

from tokmap.arguments import choice, flag
from tokmap.arrays import IGNORE, Int64s, Tokens, edges, ranges
from tokmap.errors import UsageError
from tokmap.mapped.spans import copy_spans
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.sampling.transform import Pending

FLAT = "flat"  # the output that "hf" becomes with cu_seqlens
_SPARSE = 32  # if at most one token in so many is no target, a list of those is quicker than labels for all

# Made once: a batch takes so little time that making these for each would show.
_INT64 = np.dtype(np.int64)
_INPUTS, _TARGETS = np.s_[:, :-1], np.s_[:, 1:]


class Rows(Struct):  # one is made for each batch, and a NamedTuple's cost would show
    """The rows of a batch in the cache's narrow types, as a thread or a worker reads them. `to_batch` widens them."""

    tokens: Tokens
    # Each target plus 100, and 0 where there is none, so that the array is unsigned and as narrow as the tokens.
    # None if every token is a target, or if so few are not that `ignored` lists them.
    labels: Tokens | None = None
    positions: Tokens | None = None  # None unless documents are masked
    # The rows, in order, and the columns of the tokens that are no targets. The columns are negative, counted from a
    # row's end, so that they also fit `y`, which lacks the first column.
    ignored: tuple[Int64s, Int64s] | None = None
    pending: Pending | None = None  # None unless they have yet to be `transformed`

    def cut(self, count: int) -> "Iterator[Rows]":
        """Cuts the rows into so many equal runs."""
        shape, arrays = (count, -1, self.tokens.shape[1]), (self.tokens, self.labels, self.positions)
        runs: list[Any] = [repeat(None) if array is None else array.reshape(shape) for array in arrays]
        ignored = repeat(None) if self.ignored is None else _cut_places(*self.ignored, count, len(self.tokens) // count)
        pending = repeat(None) if self.pending is None else self.pending.cut(count)
        return map(Rows, *runs, ignored, pending)

    def transformed(self) -> "Rows":
        """The rows after the user's transform.

        This is apart from reading, so that the function runs on the user's thread, and only on rows that are served.
        """
        if self.pending is None:
            return self
        tokens = self.pending.apply(self.tokens, self.positions)
        labels = None if self.labels is None else (tokens.astype(np.int64) - IGNORE) * (self.labels > 0)
        return Rows(tokens, labels, self.positions, self.ignored)


def _cut_places(rows: Int64s, columns: Int64s, count: int, size: int) -> list[tuple[Int64s, Int64s] | None]:
    """`Rows.ignored` for each of `count` runs of `size` rows."""
    bounds, rows = rows.searchsorted(np.arange(count + 1) * size).tolist(), rows % size
    return [(rows[first:stop], columns[first:stop]) if stop > first else None for first, stop in pairwise(bounds)]


def row_width(seq_len: int, output: str, mask_documents: bool) -> int:
    choice("output", output, ("xy", "tokens", "hf"))
    if flag("mask_documents", mask_documents) and output == "tokens":
        raise UsageError('mask_documents needs output="hf" or "xy", which have position_ids; "tokens" has none.')
    return seq_len + (output == "xy")


def read_rows(layout: Layout, spans: Spans, samples: Int64s, output: str, mask_documents: bool) -> Rows:
    """Reads the rows that these spans make. `samples` are the rows' numbers, for errors to name."""
    if spans.length is None and spans.context is None and not (mask_documents or layout.tokens.has_mask):
        rows = Rows(layout.tokens.gather(spans.start, layout.width))
    else:
        rows = _read_padded_or_masked(layout, spans, output, mask_documents)
    if spans.keys is not None:
        rows.pending = Pending.of(layout, spans, samples, rows.tokens)
    return rows


def _read_padded_or_masked(layout: Layout, spans: Spans, output: str, mask_documents: bool) -> Rows:
    """Reads rows that have padding, positions, or tokens that are no targets.

    A place counts tokens through all the rows, end to end. In rows of 8, with spans of 5 and 2 tokens in the first
    and one of 6 in the second, the spans have the places 0, 5 and 8, and padding starts at the places 7 and 14.
    """
    reader, width, tokenizer = layout.tokens, layout.width, layout.caches[0].tokenizer
    lengths, bounds = spans.in_full(width)
    sums, row_starts = edges(lengths), np.arange(spans.rows) * width
    places = sums[:-1] + (row_starts - sums[bounds[:-1]]).repeat(np.diff(bounds))
    filled = np.diff(sums[bounds])
    padded = np.flatnonzero(filled < width)
    padding = row_starts[padded] + filled[padded], width - filled[padded]  # its places and lengths

    if spans.length is None:
        tokens = reader.gather(spans.start, width)
    else:
        tokens = np.empty((spans.rows, width), reader.dtype)
        reader.gather(spans.start, lengths, tokens.reshape(-1), places)
        _fill(tokens, *padding, tokenizer.eos or 0)
    firsts, positions = places[:0], None  # `firsts` are the places where documents start, if those are masked
    if mask_documents:
        # Only the first span of a row can hold several documents. What follows a span has nothing to do with it,
        # be that padding or the rest of a long document.
        is_first = places % width == 0
        firsts = reader.starts_within(spans.start[is_first], lengths[is_first], places[is_first])
        firsts = np.concatenate([firsts, places[~is_first]])
        positions = _positions(np.concatenate([row_starts, firsts, padding[0]]), tokens.shape)
        if output == "xy":
            firsts = firsts[firsts % width > 0]  # `y` lacks the first column

    is_few = _SPARSE * (len(firsts) + padding[1].sum()) <= tokens.size
    # An empty row is left to the labels, since `y` lacks its first column.
    if is_few and spans.context is None and not reader.has_mask and filled.all():
        rows, columns = np.divmod(np.sort(np.concatenate([firsts, ranges(*padding)])), width)
        return Rows(tokens, None, positions, (rows, columns - width))

    labels: Tokens = np.add(tokens, -IGNORE, dtype=_label_type(tokens.dtype, tokenizer.vocab_size))
    labels.reshape(-1)[firsts] = 0
    _fill(labels, *padding, 0)
    if spans.context is not None:
        _fill(labels, row_starts[spans.context > 0], spans.context[spans.context > 0], 0)
    if reader.has_mask:
        mask = reader.gather_mask(spans.start, lengths, np.ones(tokens.size, bool), places)
        labels *= mask.view(np.uint8).reshape(labels.shape)
    return Rows(tokens, labels, positions)


def _label_type(dtype: np.dtype[Any], vocab_size: int) -> np.dtype[Any]:
    return np.promote_types(dtype, np.min_scalar_type(vocab_size - 1 - IGNORE))


def _fill(rows: Tokens, places: Int64s, lengths: Int64s, value: int) -> None:
    """Sets runs of these lengths, from these places, to one value."""
    if len(places):
        copy_spans(np.full(rows.shape[1], value, rows.dtype), np.zeros_like(places), lengths, rows.reshape(-1), places)


def _positions(restarts: Int64s, shape: tuple[int, ...]) -> Tokens:
    """Positions that count from 0 again at each of these places. The start of each row must be among them."""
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
        if rows.ignored is not None:
            targets[rows.ignored] = IGNORE
        if rows.positions is None:
            return wrap(tokens[_INPUTS].astype(dtype)), wrap(targets)
        return wrap(tokens[_INPUTS].astype(dtype)), wrap(targets), wrap(rows.positions[_INPUTS].astype(dtype))
    if output == "tokens":
        return wrap(tokens.astype(dtype))
    if output == FLAT:
        return _flat_batch(rows, wrap, dtype)
    targets = tokens.astype(dtype) if labels is None else _targets(labels, dtype)
    if rows.ignored is not None:
        targets[rows.ignored] = IGNORE
    batch = {"input_ids": wrap(tokens.astype(dtype)), "labels": wrap(targets)}
    if rows.positions is not None:
        batch["position_ids"] = wrap(rows.positions.astype(dtype))
    return batch


def _targets(labels: Tokens, dtype: np.dtype[Any]) -> Tokens:
    targets = labels.astype(dtype)
    targets += IGNORE
    return targets


def _flat_batch(rows: Rows, wrap: Any, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The "hf" batch as one row, with the borders of its documents for flash attention."""
    batch = to_batch(rows, "hf", np.asarray, dtype)
    batch["labels"][:, 0] = IGNORE  # or it would be the target of the end of the row before
    flat = {name: wrap(array.reshape(1, -1)) for name, array in batch.items()}
    return flat | cu_seq_lens(rows.positions, wrap)


def cu_seq_lens(positions: Any, wrap: Any) -> dict[str, Any]:
    """The arguments that tell flash attention where documents start, when the rows are laid end to end."""
    bounds = np.append(np.flatnonzero(positions == 0), positions.size).astype(np.int32)
    longest = int(np.diff(bounds).max())
    lengths = {"cu_seq_lens_q": wrap(bounds), "cu_seq_lens_k": wrap(bounds.copy())}
    return lengths | {"max_length_q": longest, "max_length_k": longest}
