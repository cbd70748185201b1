"""Ruling out documents by their ids, so that a search for a few texts need not make the text of them all.

`token_pairs.py` works out that a document with the text has, say, eight pairs of ids in a row from some small set. So
it is enough to look up every eighth pair of the cache in that set, and then the neighbours of those that are in it.
That is some forty times as quick as making the text. The sieve may pass a document in vain, but never loses one.
"""

import re
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tokmap.arrays import Bools, Int64s, Tokens
from tokmap.mapped.reader import TokenReader
from tokmap.readers.choosing.token_pairs import RequiredPairs, Vocabulary
from tokmap.readers.choosing.token_text import UNREADABLE, TokenText
from tokmap.threads import in_order, thread_count

_MOST_TEXTS = 128  # with more, so many pairs pass that making all the text is as quick
_MOST_BLANKS = 256  # ids that spell nothing. Each can pair with any other id.
_ENOUGH = 160  # bytes of a text
_RARE = 0.01  # pairs are worth looking for if under this share of the cache's are among them
_AT_ONCE = 1 << 21  # tokens
_MULTIPLIER = np.uint32(0x9E3779B1)

_vocabularies: WeakKeyDictionary[TokenText, Vocabulary] = WeakKeyDictionary()


class Sieve:
    """Finds the documents that have the pairs of ids which one of some texts requires."""

    def __init__(self, required: Sequence[RequiredPairs], blanks: Tokens) -> None:
        """`blanks` are the ids that spell nothing, and so may stand at any cut."""
        self._stride = min(one.length for one in required)
        pairs = np.concatenate([one.pairs for one in required])
        with_blanks = np.stack(np.meshgrid(blanks, np.append(np.unique(pairs), blanks)), -1).reshape(-1, 2)
        keys = _keys_of(np.concatenate([pairs, with_blanks, with_blanks[:, ::-1]]))
        bits = min(len(keys).bit_length() + 8, 22)  # so that about one other pair in 256 passes
        self._shift = np.uint32(32 - bits)
        self._is_known = np.zeros(1 << bits, bool)
        self._is_known[keys * _MULTIPLIER >> self._shift] = True

    def documents(self, tokens: TokenReader) -> Iterator[Int64s]:
        """The documents that may hold one of the texts, in order and a piece at a time."""
        total, margin, latest = tokens.num_tokens, self._stride + 1, -1

        def passing(start: int) -> Int64s:
            return start + self._passing(tokens.read(start, min(start + _AT_ONCE + margin, total)))

        for positions in in_order(passing, range(0, total, _AT_ONCE), thread_count()):
            if len(positions):
                numbers = np.unique(tokens.count_before(positions + 1) - 1)
                yield numbers[numbers > latest]
                latest = max(latest, int(numbers[-1]))

    def _passing(self, ids: Tokens) -> Int64s:
        """Positions among these ids, with one at least in each row of `stride` known pairs."""
        keys = _adjacent_keys(ids)
        places = np.flatnonzero(self._are_known(keys[:: self._stride])) * self._stride
        lengths = np.ones(len(places), np.int64)  # of the row of known pairs around each place
        for direction in (-1, 1):
            growing = np.arange(len(places))
            for distance in range(1, self._stride):
                if not len(growing):
                    break
                growing = growing[self._are_known(keys[(places[growing] + direction * distance) % len(keys)])]
                lengths[growing] += 1
        return places[lengths >= self._stride]

    def _are_known(self, keys: Tokens) -> Bools:
        hashes = keys * _MULTIPLIER
        hashes >>= self._shift
        return self._is_known.take(hashes)


def _adjacent_keys(ids: Tokens) -> Tokens:
    """Each id with the one after it, as one number. Their low 16 bits tell ids apart well enough."""
    narrow = np.ascontiguousarray(ids, np.uint16)
    return np.ndarray(max(len(ids) - 1, 0), "<u4", narrow, strides=(2,))


def _keys_of(pairs: Tokens) -> Tokens:
    """The same number for each row of two ids."""
    return _adjacent_keys(pairs.ravel())[::2]


def sieve_for(texts: Sequence[str], spelling: TokenText, sample: Tokens) -> Sieve | None:
    """A sieve for these texts, or None if none would help. `sample` is some of the cache; it decides only the speed."""
    if not spelling.joins or len(texts) > _MOST_TEXTS:
        return None
    if spelling not in _vocabularies:
        _vocabularies[spelling] = Vocabulary(spelling.pieces)
    vocabulary = _vocabularies[spelling]
    blanks = np.array(vocabulary.ids.get(b"", []), np.uint32)
    if len(blanks) > _MOST_BLANKS:
        return None
    sampled = np.sort(_adjacent_keys(sample))

    def are_rare(pairs: Tokens) -> bool:
        keys = _keys_of(pairs)
        return bool((sampled.searchsorted(keys, "right") - sampled.searchsorted(keys)).sum() < _RARE * len(sample))

    required = []
    for text in texts:
        if not (pairs := vocabulary.required_pairs(_spelled_part(text, spelling), are_rare)):
            return None
        required.append(pairs)
    return Sieve(required, blanks)


def _spelled_part(text: str, spelling: TokenText) -> bytes:
    """The longest part of a text that the ids of any document which holds it are sure to spell, byte for byte."""
    unsure = {UNREADABLE, *(end for token in spelling.odd_tokens.values() for end in token[:1] + token[-1:])}
    parts = re.split("|".join(map(re.escape, unsure)), text)
    return max(parts, key=len).encode(errors="surrogatepass")[:_ENOUGH]
