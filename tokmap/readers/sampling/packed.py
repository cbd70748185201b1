"""Rows of whole documents, and what becomes of a document that is longer than a row."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tokmap.arguments import choice
from tokmap.arrays import Bools, Int64s, edges, ranges
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.order.packing import pack
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.view import CacheView, check_boundaries

_CHECKED_AT_ONCE = 1 << 22  # tokens of the mask


def checked_overlong(overlong: str, mode: str) -> str:
    if choice("overlong", overlong, ("auto", "split", "truncate", "drop", "raise")) != "auto" and mode != "packed":
        raise UsageError(f'overlong applies to mode="packed", not "{mode}". Leave it out.')
    return overlong


def check_padding(output: str) -> None:
    if output == "tokens":
        raise UsageError('mode="packed" pads rows, and output="tokens" cannot say where. Use "xy" or "hf".')


class _Packing(NamedTuple):
    """A document is cut into full rows and a remainder. The full rows come first, then the packed ones."""

    long_starts: Int64s  # of the documents that fill at least one row
    long_rows: Int64s  # the first row of each, then the number of full rows
    starts: Int64s  # of the remainders, in the order of their rows
    lengths: Int64s
    bounds: Int64s  # the first remainder of each packed row
    truncated: int  # documents
    dropped: int


class Packed(Layout):
    def __init__(self, cache: CacheView, width: int, overlong: str) -> None:
        check_boundaries(cache, 'mode="packed"')
        self.caches, self.width, self._overlong = [cache], width, overlong
        if not cache.tokens.num_tokens:
            raise TokMapError(f"{cache.path}: split {cache.split!r} has no tokens to pack. Add data.")
        plan = self._packing
        self.size = int(plan.long_rows[-1]) + len(plan.bounds) - 1
        self.filled = int(plan.long_rows[-1]) * width + int(plan.lengths.sum())  # tokens, over all rows
        self._is_shortened = bool(plan.truncated or plan.dropped)
        if self._is_shortened:
            self._report(plan)

    def _report(self, plan: _Packing) -> None:
        cache = self.caches[0]
        fate = "dropped" if self._overlong == "drop" else "truncated"
        message = (
            f"{cache.path}: {plan.truncated + plan.dropped:,} of {cache.tokens.num_documents:,} documents are longer "
            f"than a row of {self.width:,} tokens, and are {fate}."
        )
        if self._overlong == "truncate" and plan.dropped:
            message += f" {plan.dropped:,} of those are left with no target, and are dropped."
        if not self.size:
            raise TokMapError(f"{message} That leaves none. Raise seq_len.")
        warn(message)

    @cached_property
    def _packing(self) -> _Packing:
        documents = self.tokens.document_edges(0, self.tokens.num_documents)
        firsts = edges([stream.documents for stream in self.caches[0].streams])
        lengths = np.diff(documents)
        truncated, dropped = self._shorten(documents, lengths, firsts)
        full, rest = np.divmod(lengths, self.width)
        short = np.flatnonzero(rest)
        order, counts = [], []
        for of_source in np.split(short, short.searchsorted(firsts[1:-1])):
            items, bounds = pack(rest[of_source], self.width)
            order.append(of_source[items])
            counts.append(np.diff(bounds))
        short, long = np.concatenate(order), np.flatnonzero(full)
        starts, bounds = documents[short + 1] - rest[short], edges(np.concatenate(counts))
        return _Packing(documents[long], edges(full[long]), starts, rest[short], bounds, truncated, dropped)

    def _shorten(self, starts: Int64s, lengths: Int64s, firsts: Int64s) -> tuple[int, int]:
        """Applies `overlong` to `lengths`. Gives the number of documents that are truncated, and that are dropped."""
        long = np.flatnonzero(lengths > self.width)
        if self._overlong in ("truncate", "drop"):
            is_kept = self._has_target(starts[long]) if self._overlong == "truncate" else np.zeros(len(long), bool)
            lengths[long] = is_kept * self.width
            return int(is_kept.sum()), int((~is_kept).sum())
        cache = self.caches[0]
        for stream, some in zip(cache.streams, np.split(long, long.searchsorted(firsts[1:-1])), strict=True):
            is_masked = len(some) and self._overlong == "auto" and cache.only(stream.source).tokens.has_mask
            if is_masked or (len(some) and self._overlong == "raise"):
                raise TokMapError(
                    f"{cache.path}: {len(some):,} of the {stream.documents:,} documents of source {stream.source!r} "
                    f"are longer than a row of {self.width:,} tokens, and the longest has {lengths[some].max():,}. "
                    + "Splitting one would part a reply from its prompt. " * bool(is_masked)
                    + 'Raise seq_len, or pass overlong="truncate", "drop" or "split".'
                )
        return 0, 0

    def _has_target(self, starts: Int64s) -> Bools:
        """Whether the rows that start here have one. A row's first token is none."""
        if not self.tokens.has_mask or not len(starts):
            return np.ones(len(starts), bool)
        groups = np.array_split(starts, min(len(starts) * self.width // _CHECKED_AT_ONCE + 1, len(starts)))
        return np.concatenate([self.tokens.gather_mask(some, self.width)[:, 1:].any(axis=1) for some in groups])

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        plan = self._packing
        is_full = index < plan.long_rows[-1]
        rows = index[is_full]
        owners = plan.long_rows.searchsorted(rows, "right") - 1
        full = Spans(plan.long_starts[owners] + (rows - plan.long_rows[owners]) * self.width)
        if len(rows) == len(index):
            return full

        rows = index[~is_full] - plan.long_rows[-1]
        firsts = plan.bounds[rows]
        counts = plan.bounds[rows + 1] - firsts
        items = ranges(firsts, counts)
        packed = Spans(plan.starts[items], plan.lengths[items], edges(counts))
        if len(rows) == len(index):
            return packed
        return Spans.interleave(len(index), self.width, [(is_full, full), (~is_full, packed)])

    def for_evaluation(self) -> Layout:
        return self  # it leaves out no tail

    def settings(self) -> dict[str, Any]:
        settings = {"data": self.caches[0].fingerprint, "mode": "packed", "row width": self.width}
        return settings | ({"overlong": self._overlong} if self._is_shortened else {})
