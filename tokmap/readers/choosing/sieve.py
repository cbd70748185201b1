"""Ruling out documents for a search of a few texts, without making their text.

A document may have been given as ids, so a text can be cut into tokens in any way that the vocabulary allows. But every
way has a joint between two tokens every few bytes, and only so many pairs of ids can meet at each byte. If "lantern
before dawn" has two joints or more however it is cut, then a document that holds it has two such pairs in a row, and
looking at every second pair of the cache finds one of them.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tokmap.arrays import Int64s, Tokens
from tokmap.mapped.reader import TokenReader
from tokmap.readers.choosing.token_text import UNREADABLE, TokenText
from tokmap.threads import in_order, thread_count

_MOST_TEXTS = 128  # with more, so many pairs pass that reading all the text is as quick
_MOST_BLANKS = 256  # ids that spell nothing; likewise
_ENOUGH = 160  # bytes of a text
_COMMON = 0.01  # a share of all pairs. A joint where so many may meet, as in a run of spaces, is not relied on.
_AT_ONCE = 1 << 20  # tokens
_MULTIPLIER = np.uint32(0x9E3779B1)


class _Stretch(NamedTuple):
    """Any document that holds some text has `length` pairs in a row that are all among `pairs`."""

    length: int
    pairs: Tokens  # two columns


class _Vocabulary:
    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.ids: dict[bytes, list[int]] = defaultdict(list)
        for index, piece in enumerate(pieces):
            self.ids[piece].append(index)
        self._joined, self._longest = b"\xff".join(pieces), max(map(len, pieces))

    def stretch(self, text: bytes, sample: Tokens) -> _Stretch:
        """The best stretch of joints in a text. `sample` has the sorted hashes of some of the cache's pairs."""
        size = len(text)
        ending: list[list[int]] = [[] for _ in range(size + 1)]  # the ids that can end at each place
        starting: list[list[int]] = [[] for _ in range(size + 1)]
        reach = list(range(size + 1))  # where the longest token from each place ends
        for start in range(size):
            for stop in range(start + 1, min(start + self._longest, size) + 1):
                if ids := self.ids.get(text[start:stop]):
                    starting[start] += ids
                    ending[stop] += ids
                    reach[start] = stop
        # A token may begin before the text or end after it, so no joint within the reach of one counts.
        first = bisect_left(range(size), True, key=lambda stop: text[:stop] not in self._joined)
        last = bisect_left(range(size), True, key=lambda start: text[start:] in self._joined)
        pairs = {
            at: np.array([*product(ending[at], starting[at])], np.uint32).reshape(-1, 2) for at in range(first, last)
        }

        def is_rare(place: int) -> bool:
            hashes = _hashes(pairs[place].ravel(), 2)
            return bool(
                (sample.searchsorted(hashes, "right") - sample.searchsorted(hashes)).sum() < _COMMON * len(sample)
            )

        furthest = np.maximum.accumulate(reach).tolist()
        best = _Stretch(0, np.empty((0, 2), np.uint32))
        for rare, run in groupby(pairs, is_rare):
            places = list(run)
            # The fewest joints in the run are those of tokens that each end as late as any can.
            count, place = 0, furthest[places[0] - 1]
            while rare and place <= places[-1] and furthest[place] > place:
                count, place = count + 1, furthest[place]
            if count > best.length:
                best = _Stretch(count, np.concatenate([pairs[place] for place in places]))
        return best


class Sieve:
    def __init__(self, stretches: Sequence[_Stretch], blanks: Tokens) -> None:
        """`blanks` are the ids that spell nothing, and so may stand at any joint."""
        self._stride = min(stretch.length for stretch in stretches)
        pairs = np.concatenate([stretch.pairs for stretch in stretches])
        beside = np.stack(np.meshgrid(blanks, np.append(np.unique(pairs), blanks)), -1).reshape(-1, 2)
        hashes = _hashes(np.concatenate([pairs, beside, beside[:, ::-1]]).ravel(), 2)
        bits = min(len(hashes).bit_length() + 8, 22)
        self._shift, self._is_known = np.uint32(32 - bits), np.zeros(1 << bits, bool)
        self._is_known[hashes >> self._shift] = True

    def documents(self, tokens: TokenReader) -> Iterator[Int64s]:
        """Those that may hold one of the texts, in order and a piece at a time."""
        total, margin, latest = tokens.num_tokens, self._stride + 1, -1
        pieces = ((at, tokens.read(at, min(at + _AT_ONCE + margin, total))) for at in range(0, total, _AT_ONCE))
        for positions in in_order(lambda piece: piece[0] + self._passing(piece[1]), pieces, thread_count()):
            if len(positions):
                numbers = np.unique(tokens.count_before(positions + 1) - 1)
                yield numbers[numbers > latest]
                latest = max(latest, int(numbers[-1]))

    def _passing(self, ids: Tokens) -> Int64s:
        """A token in each row of `stride` known pairs."""
        ids = ids.astype(np.uint16, copy=False)
        hashes = _hashes(ids, self._stride)
        hashes >>= self._shift
        places = np.flatnonzero(self._is_known.take(hashes)) * self._stride
        pairs, counts = _pairs(ids, 1), np.ones(len(places), np.int64)
        for direction in (-1, 1):
            going = np.arange(len(places))
            for step in range(direction, direction * self._stride, direction):
                neighbours = pairs[np.clip(places[going] + step, 0, len(pairs) - 1)]
                going = going[self._is_known[neighbours * _MULTIPLIER >> self._shift]]
                counts[going] += 1
                if not len(going):
                    break
        return places[counts >= self._stride]


def _pairs(ids: Tokens, stride: int) -> Tokens:
    """Every `stride`-th id with the one after it, as one number. Their low 16 bits tell ids apart well enough."""
    narrow = np.ascontiguousarray(ids, np.uint16)
    return np.ndarray((len(ids) - 2) // stride + 1 if len(ids) > 1 else 0, "<u4", narrow, strides=(2 * stride,))


def _hashes(ids: Tokens, stride: int) -> Tokens:
    return _pairs(ids, stride) * _MULTIPLIER


_vocabularies: WeakKeyDictionary[TokenText, _Vocabulary] = WeakKeyDictionary()


def sieve_for(texts: Sequence[str], spelling: TokenText, sample: Tokens) -> Sieve | None:
    """None if no document can be ruled out quickly. `sample` is some of the cache, and decides only the speed."""
    if not spelling.joins or len(texts) > _MOST_TEXTS:
        return None
    if spelling not in _vocabularies:
        _vocabularies[spelling] = _Vocabulary(spelling.pieces)
    vocabulary, common = _vocabularies[spelling], np.sort(_hashes(sample, 1))
    if len(blanks := np.array(vocabulary.ids.get(b"", []), np.uint32)) > _MOST_BLANKS:
        return None
    # At these characters, a document's text may differ from the bytes of its ids.
    unsure = {UNREADABLE, *(end for token in spelling.odd_tokens.values() for end in token[:1] + token[-1:])}
    cut = re.compile("|".join(map(re.escape, unsure)))
    sure = (max(cut.split(text), key=len).encode(errors="surrogatepass")[:_ENOUGH] for text in texts)
    stretches = [vocabulary.stretch(text, common) for text in sure]
    return Sieve(stretches, blanks) if all(stretch.length for stretch in stretches) else None
