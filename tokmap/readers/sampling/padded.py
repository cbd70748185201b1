"""What the two padded modes share: rows of whole documents, and the fate of a document that is longer than a row."""

import copy
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tokmap.arguments import choice
from tokmap.arrays import Bools, Int64s
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.readers.sampling.evaluation import EveryPaddedTarget, EveryTarget, long_documents
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.view import CacheView, check_boundaries

PADDED_MODES = ("packed", "documents")
_CHECKED_AT_ONCE = 1 << 22  # tokens of the mask


def checked_overlong(overlong: str, mode: str) -> str:
    choice("overlong", overlong, ("auto", "split", "truncate", "drop", "raise"))
    if overlong != "auto" and mode not in PADDED_MODES:
        raise UsageError(f'overlong applies to mode="packed" or "documents", not "{mode}". Leave it out.')
    return overlong


def check_padding(mode: str, output: str) -> None:
    if mode in PADDED_MODES and output == "tokens":
        raise UsageError(f'mode="{mode}" pads rows, and output="tokens" cannot say where. Use "xy" or "hf".')


class Totals(NamedTuple):
    rows: int
    filled: int  # tokens over all rows, without the padding
    truncated: int  # documents
    dropped: int


class Padded(Layout):
    """Rows that hold whole documents and then padding. A subclass decides which documents share a row."""

    mode: ClassVar[str]

    def __init__(self, cache: CacheView, width: int, overlong: str) -> None:
        check_boundaries(cache, f'mode="{self.mode}"')
        self.caches, self.width, self._overlong = [cache], width, overlong
        if not cache.tokens.num_tokens:
            raise TokMapError(f"{cache.path}: split {cache.split!r} has no tokens to pack. Add data.")
        self.size, self.filled, truncated, dropped = self._totals()
        self._is_shortened = bool(truncated or dropped)
        if self._is_shortened:
            self._report(truncated, dropped)

    @abstractmethod
    def _totals(self) -> Totals: ...

    def _report(self, truncated: int, dropped: int) -> None:
        cache = self.caches[0]
        fate = "dropped" if self._overlong == "drop" else "truncated"
        message = (
            f"{cache.path}: {truncated + dropped:,} of {cache.tokens.num_documents:,} documents are longer "
            f"than a row of {self.width:,} tokens, and are {fate}."
        )
        if self._overlong == "truncate" and dropped:
            message += f" {dropped:,} of those are left with no target, and are dropped."
        if not self.size:
            raise TokMapError(f"{message} That leaves none. Raise seq_len.")
        warn(message)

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

    def for_evaluation(self) -> Layout:
        cache = self.caches[0]
        if self._is_shortened or not len((long := long_documents(cache, self.width))[0]):
            return self  # it cuts no document in two, and leaves out no tail
        short = copy.copy(self)  # without the cached rows
        short._overlong = "drop"  # noqa: SLF001
        short.size = short._totals().rows  # noqa: SLF001
        return EveryPaddedTarget(short, EveryTarget(cache, self.width, self.width, long))

    def settings(self) -> dict[str, Any]:
        settings = {"data": self.caches[0].fingerprint, "mode": self.mode, "row width": self.width}
        return settings | ({"overlong": self._overlong} if self._is_shortened else {})
