"""Where the documents of a converted stream start: as its files record them, or by its separators."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Documents, Int64s, Tokens
from tokmap.format.manifest import Boundaries
from tokmap.interop.convert_job import NO_STARTS

_ENOUGH, _MOST = 1 << 19, 1 << 23  # tokens in a survey; it goes on past the first until it has some rows
_PADDING = 4  # equal ids at one end of a row, which text seldom has


class Survey(NamedTuple):
    """What the first rows of a stream look like."""

    row_length: int | None = None  # if nearly all have one length
    padding: int | None = None  # an id that fills up many of those
    has_inner_separators: bool = False

    @property
    def is_packed(self) -> bool:
        """Whether the rows were cut from running text, and so are not documents."""
        return self.row_length is not None and self.padding is None and self.has_inner_separators


def survey(chunks: Iterable[Documents], bos: int | None, eos: int | None) -> Survey:
    ids, bounds = _first_rows(chunks)
    lengths = np.diff(bounds)
    if not lengths.any():
        return Survey()
    is_inner = np.zeros(len(ids) + 1, bool)  # where a separator would start a document
    is_inner[:-1] |= ids == bos
    is_inner[1:] |= ids == eos
    is_inner[(bounds[:, None] + [-1, 0, 1]).clip(0, len(ids))] = False
    longest = int(lengths.max())
    full = bounds[:-1][lengths == longest]
    if len(full) < max(2, 0.9 * (len(lengths) - 1)):  # scripts that pack in batches leave a shorter row after each
        return Survey(has_inner_separators=bool(is_inner.any()))
    return Survey(longest, _padding(ids, full, longest), bool(is_inner.any()))


def _first_rows(chunks: Iterable[Documents]) -> tuple[Tokens, Int64s]:
    """The ids and edges of a sample of whole rows."""
    pieces, starts, count, rows = [], [], 0, 0
    for chunk in chunks:
        pieces.append(chunk.ids[: _MOST - count])
        starts.append(chunk.starts[chunk.starts < _MOST - count] + count)
        count, rows = count + len(pieces[-1]), rows + len(chunk)
        if count >= (_ENOUGH if rows > 8 or not rows else _MOST):
            break
    else:
        starts.append(np.array([count]))
    bounds = np.concatenate(starts)
    return (np.concatenate(pieces)[: bounds[-1]] if rows else NO_STARTS), bounds


def _padding(ids: Tokens, starts: Int64s, length: int) -> int | None:
    for first in (length - _PADDING, 0) if length > _PADDING else ():
        ends = ids[starts[:, None] + np.arange(first, first + _PADDING)]
        fillers, counts = np.unique(ends[(ends == ends[:, :1]).all(axis=1), 0], return_counts=True)
        if counts.max(initial=0) > max(1, len(starts) // 8):
            return int(fillers[counts.argmax()])
    return None


class BoundaryFinder:
    """Starts a document at each `bos` and after each `eos`; with neither, at the start of each file.

    It is fed one stream's chunks in order, since a document can run on from one chunk or file to the next.
    """

    def __init__(self, bos: int | None, eos: int | None) -> None:
        self._bos, self._eos = bos, eos
        self._due = True  # the next token starts a document, whatever it is
        self._found = False

    @property
    def boundaries(self) -> Boundaries:
        return "inferred" if self._found else "none"

    def next_file(self, after_exact: bool) -> None:
        self._due |= after_exact or (self._bos is None and self._eos is None)

    def starts(self, ids: Tokens) -> Int64s:
        if not len(ids):
            return NO_STARTS
        opening = NO_STARTS if self._bos is None else np.flatnonzero(ids == self._bos)
        following = NO_STARTS if self._eos is None else np.flatnonzero(ids == self._eos) + 1
        self._found |= bool(len(opening) or len(following))
        starts = np.sort(np.concatenate([np.zeros(int(self._due), np.int64), opening, following]), kind="stable")
        # An EOS at the very end starts a document only if another token comes.
        self._due = bool(len(starts) and starts[-1] == len(ids))
        return starts[np.diff(starts, append=len(ids)) > 0]


def survey_notes(stream: str, seen: Survey, has_separators: bool, is_eos_given: bool, is_exact: bool) -> list[str]:
    if seen.padding is not None:
        return [
            f"many rows of {stream} look filled up with the id {seen.padding}; no attention_mask marks that as "
            "padding, so it was kept and will be trained on"
        ]
    if not is_exact:
        return []
    if seen.is_packed:
        return [
            f"{stream} has packed rows of {seen.row_length:,} tokens with separators inside, so the rows are not "
            "taken as documents; pass eos=None and bos=None (--eos none --bos none) if they are"
        ]
    if seen.row_length and not has_separators:
        return [
            f"each row of {stream} is taken as a document, though they are all {seen.row_length:,} tokens long; "
            "if they are packed, pass eos= or tokenizer= to find the documents inside them"
        ]
    if seen.has_inner_separators and is_eos_given:
        return [f"the rows of {stream} differ in length, so each is one document, though some hold several separators"]
    return []


def boundary_notes(stream: str, boundaries: Boundaries, opens: int | None, closes: int | None) -> list[str]:
    rules = [f"{where} each id {at}" for where, at in (("at", opens), ("after", closes)) if at is not None]
    if boundaries == "inferred":
        return [f"documents are inferred to start {' and '.join(rules)}"]
    if boundaries == "none" and rules:
        return [f"{stream} holds no separator, so its document boundaries are unknown"]
    if boundaries == "none":
        return ["document boundaries are unknown; pass eos=, bos= or tokenizer= to infer them"]
    return []
