"""A shuffle of documents in which any token can be found without an index.

A source's documents are cut into 64 stripes that differ by one document at most. A pass's key rotates each stripe.
Round `j` takes the `j`-th document of every stripe, in an order that is hashed from `j`, and the rounds follow one
another. With 3 stripes in place of 64:

    document   a  b  c | d  e | f  g  h        the stripes
    starts at  0  5  7 | 9 13 | 14 20 21  (24)
    rotated    b  c  a | d  e | h  f  g        by 1, 0 and 2
    the pass   d h b | f c e | g a             three rounds, of 9, 9 and 6 tokens

What a stripe has given before a round is a run of stored documents, which may wrap round. So its tokens are the
difference of two stored offsets. Before round 2, the first stripe has given b and c: 9 - 5 tokens. The others have
given 14 - 9 and (24 - 21) + (20 - 14), so the round starts at token 18. A search over such sums finds the round of
any token, and only the documents of that round are then put in order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Bools, Int64s, edges, ranges
from tokmap.order.hashing import Keys, child_keys

STRIPES = 64  # 16 are three times as fast, but would put many stored neighbours into one long row
_CUT, _ROTATION, _ROUND = range(3)  # what a pass draws from its key
_GUESSES = 5  # after so many, the search also halves its intervals, since uneven lengths can mislead every guess
_REMEMBERED = 1 << 13  # rounds whose starts are kept from one search to the next
_AT_ONCE = 512  # rounds, whose arrays then stay in the CPU's cache


class OffsetsOutOfOrder(ValueError):
    """A document starts before the one that is stored ahead of it."""


class Excerpt(NamedTuple):
    """The rounds that hold some rows, laid end to end."""

    starts: Int64s  # where each of their documents is stored
    bounds: Int64s  # where each starts in the excerpt, followed by where the last one ends
    rows: Int64s  # where each row starts in the excerpt


class Passes:
    """Some shuffled passes over documents, laid end to end. Pass `p` has the `counts[p]` documents from `firsts[p]` on.

    Rounds and tokens are numbered on through all the passes, so that one search serves rows from any of them. The
    arrays here have a line for each stripe, and a column for each pass or round.
    """

    def __init__(self, firsts: Int64s, counts: Int64s, keys: Keys, starts_of: Callable[[Int64s], Int64s]) -> None:
        """`starts_of` gives the stored offsets of documents, up to the one after the last."""
        self._starts_of, self._keys = starts_of, child_keys(keys, _ROUND)
        numbers = np.arange(STRIPES + 1)[:, None]
        shifts = (child_keys(keys, _CUT) % np.uint64(STRIPES)).astype(np.int64)  # so any stripe may be a longer one
        cuts = firsts + (numbers * counts + shifts) // STRIPES
        self._firsts, self._sizes = cuts[:-1], np.diff(cuts, axis=0)  # of the stripes, in documents
        draws = child_keys(child_keys(keys, _ROTATION), numbers[:-1])
        self._rotations = (draws % np.maximum(self._sizes, 1).astype(np.uint64)).astype(np.int64)
        self._lengths = np.diff(self._offsets(cuts), axis=0)  # of the stripes, in tokens
        # The round and the token at which each pass starts.
        self._rounds, self._tokens = edges(-(-counts // STRIPES)), edges(self._lengths.sum(axis=0))
        # A round starts at the token that is this plus the sum of its documents' offsets, if no stripe has wrapped.
        self._origins = self._tokens[:-1] - self._offsets(self._firsts + self._rotations).sum(axis=0)
        self._known = self._rounds, self._tokens  # some rounds, and the token at which each starts

    def excerpt(self, passes: Int64s, starts: Int64s, width: int) -> Excerpt:
        """The rounds that hold the rows which start at these tokens of these passes."""
        starts = starts + self._tokens[passes]
        found, before = self._search(np.column_stack([starts, starts + width - 1]).ravel())
        firsts, lasts = found[::2], found[1::2]
        rounds = np.unique(ranges(firsts, lasts - firsts + 1))
        parts = [self._in_order(rounds[at : at + _AT_ONCE]) for at in range(0, len(rounds), _AT_ONCE)]
        stored, lengths = map(np.concatenate, zip(*parts, strict=True))
        if lengths.min() < 0:
            raise OffsetsOutOfOrder
        bounds = edges(lengths)
        return Excerpt(stored, bounds, starts - before[::2] + bounds[STRIPES * rounds.searchsorted(firsts)])

    def _search(self, tokens: Int64s) -> tuple[Int64s, Int64s]:
        """The round that holds each of these tokens, and the token at which that round starts.

        It is an interpolation search, in which all the tokens share one growing table of rounds and their starts.
        """
        (rounds, starts), sought, guesses = self._known, np.sort(tokens), 0
        while True:
            if (starts[1:] < starts[:-1]).any():
                raise OffsetsOutOfOrder
            at = starts.searchsorted(sought, "right") - 1
            is_open = rounds[at + 1] - rounds[at] > 1
            if not is_open.any():
                break
            sought, at, guesses = sought[is_open], at[is_open], guesses + 1
            low, high = rounds[at], rounds[at + 1]
            share = (sought - starts[at]) / (starts[at + 1] - starts[at])  # a float, but only a guess depends on it
            tried = (low + (share * (high - low)).astype(np.int64)).clip(low + 1, high - 1)
            tried = np.unique(tried if guesses <= _GUESSES else np.append(tried, (low + high) // 2))
            found = [self._round_starts(tried[at : at + _AT_ONCE]) for at in range(0, len(tried), _AT_ONCE)]
            places = rounds.searchsorted(tried)
            rounds, starts = np.insert(rounds, places, tried), np.insert(starts, places, np.concatenate(found))
        if len(rounds) <= _REMEMBERED:
            self._known = rounds, starts
        at = starts.searchsorted(tokens, "right") - 1
        return rounds[at], starts[at]

    def _round_starts(self, rounds: Int64s) -> Int64s:
        """The token at which each of these rounds starts."""
        passes, numbers = self._within_passes(rounds)
        documents, has_wrapped = self._documents(passes, numbers)
        given = self._offsets(documents) + has_wrapped * self._lengths[:, passes]
        starts: Int64s = given.sum(axis=0) + self._origins[passes]
        return starts

    def _in_order(self, rounds: Int64s) -> tuple[Int64s, Int64s]:
        """The stored starts and lengths of these rounds' documents. A stripe that has run out gives an empty one."""
        passes, numbers = self._within_passes(rounds)
        documents, _ = self._documents(passes, numbers)
        starts = self._offsets(documents)
        lengths = self._offsets(documents + (numbers < self._sizes[:, passes])) - starts
        # With its stripe in the lowest bits of each hash, none tie, and a plain sort gives the stripes' order.
        keys = child_keys(child_keys(self._keys[passes], numbers)[:, None], np.arange(STRIPES))
        hashes = (keys >> np.uint64(38)).astype(np.uint32) * STRIPES + np.arange(STRIPES, dtype=np.uint32)
        hashes.sort(axis=1)
        order = ((hashes % STRIPES).astype(np.int64) * len(rounds) + np.arange(len(rounds))[:, None]).ravel()
        return starts.take(order), lengths.take(order)

    def _within_passes(self, rounds: Int64s) -> tuple[Int64s, Int64s]:
        """The pass of each of these sorted rounds, or one pass for all, and each one's number within its pass."""
        passes = self._rounds.searchsorted(rounds, "right") - 1
        return passes[:1] if passes[0] == passes[-1] else passes, rounds - self._rounds[passes]

    def _documents(self, passes: Int64s, numbers: Int64s) -> tuple[Int64s, Bools]:
        """The document that each stripe gives in each round, and whether the stripe has wrapped round by then."""
        sizes, places = self._sizes[:, passes], self._rotations[:, passes] + numbers
        has_wrapped = places >= sizes
        places -= has_wrapped * sizes
        places += self._firsts[:, passes]
        return places, has_wrapped

    def _offsets(self, documents: Int64s) -> Int64s:
        return self._starts_of(documents.ravel()).reshape(documents.shape)
