"""The text of many documents at once, as UTF-8, and the way back from a byte of it to its token.

Most decoders do no more than join the bytes of each id, and a table does that thirty times as fast. Whether this
tokenizer's does is found by probing it. Any document for which that is in doubt goes through the decoder itself.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokmap.arrays import Bools, Documents, Int64s, Tokens, edges
from tokmap.format.manifest import TokenizerInfo
from tokmap.mapped.spans import groups
from tokmap.readers.text import KeptTokenizer

Bytes = NDArray[np.uint8]

# A decoder that tidies its text does so around one of these.
_PROBE = "I do not know , it 's a  test . We 're n't sure ? Yes !\n\tnaïve 老木匠 12 (x) - y"
UNREADABLE = "\ufffd"  # what bytes decode to if they are not UTF-8
_SPACE = ord(" ")
_HEAD = 8  # tokens that are decoded to see how many spaces the decoder takes off a document's start


class Texts(NamedTuple):
    """The UTF-8 of several texts in one array. Text `i` is `data[starts[i]:stops[i]]`; other bytes belong to none."""

    data: Bytes
    starts: Int64s
    stops: Int64s
    # From the numbers of texts and a byte of `data` in each, the offsets of those bytes' tokens in their documents.
    tokens_at: Callable[[Int64s, Int64s], Int64s]

    def text(self, number: int) -> str:
        return str(self.data[self.starts[number] : self.stops[number]].data, "utf-8")


class TokenText:
    """How one tokenizer's ids spell text.

    Attributes:
        pieces: The bytes of each id.
        joins: Whether the text of ordinary ids is their bytes end to end, but for spaces at its start.
        odd_tokens: The added tokens of which that is not true, with their text. SentencePiece drops a space after one.
    """

    def __init__(self, kept: KeptTokenizer, info: TokenizerInfo) -> None:
        self._decode, self._info = kept.decode, info
        spelled = kept.reference.token_bytes() if kept.can_encode else {}
        self.pieces = [spelled.get(index, b"") for index in range(info.vocab_size)]
        self._table = _strings(pa.large_binary(), b"".join(self.pieces), edges([*map(len, self.pieces)]))
        probe = kept.reference.encode([_PROBE]).ids.tolist() if kept.can_encode else []
        self.joins = bool(probe) and self._is_joined(probe)
        added = kept.reference.added.values() if self.joins else ()
        spaced = [index for index in probe if self.pieces[index].startswith(b" ")][:1]
        self.odd_tokens = {
            index: self._decode([index])
            for index in added
            if not self._is_joined([*probe[:2], index, *spaced, *probe[:2]])
        }
        # Whether the decoder may take spaces off the start of a document.
        self._strips = not spaced or not self._decode(spaced).startswith(" ")

    def _is_joined(self, ids: list[int]) -> bool:
        """Whether the decoder gives these ids' bytes end to end, but for spaces at the start."""
        joined = b"".join(self.pieces[index] for index in ids).decode(errors="replace")
        return self._decode(ids).lstrip(" ") == joined.lstrip(" ")

    def spell(self, ids: Tokens) -> tuple[Bytes, Int64s]:
        """The bytes of these ids, and where each id's bytes start, followed by their number."""
        # From a buffer, since `pa.array` imports pandas.
        indices = pa.Array.from_buffers(pa.from_numpy_dtype(ids.dtype), len(ids), [None, pa.py_buffer(ids)])
        _, starts, data = self._table.take(indices).buffers()
        bounds = np.frombuffer(starts, np.int64, len(ids) + 1)
        return np.frombuffer(data, np.uint8, bounds[-1]), bounds

    def texts(self, documents: Documents) -> Iterator[Texts]:
        """What `TokMap.text` gives for these documents, none of which is empty.

        It gives those that the table can spell, and then those that need the decoder. Each `Texts` has a place for
        every document, which is empty in the one that does not hold it.
        """
        ids, starts, stops = documents.ids, documents.starts, documents.edges[1:]
        stops = stops - (ids[stops - 1] == self._info.eos)
        starts = starts + ((ids[starts] == self._info.bos) & (stops > starts))
        in_doubt = np.ones(len(documents), bool)
        if self.joins:
            spelled, in_doubt = self._spelled(documents, starts, stops)
            yield spelled
        if in_doubt.any():
            inner = [ids[start:stop] for start, stop in zip(starts, np.where(in_doubt, stops, starts), strict=True)]
            yield self._decoded(inner, starts - documents.starts)

    def _spelled(self, documents: Documents, starts: Int64s, stops: Int64s) -> tuple[Texts, Bools]:
        """The text of the ids from each start to its stop, by the table, and which documents that leaves out."""
        ids = documents.ids
        data, bounds = self.spell(ids)
        firsts, ends = bounds[starts], bounds[stops]
        in_doubt = ~_are_utf8(data, firsts, ends)
        if self.odd_tokens:
            odd = np.flatnonzero(np.isin(ids, list(self.odd_tokens), kind="table"))
            in_doubt |= odd.searchsorted(starts) < odd.searchsorted(stops)
        if self._strips:
            for number in np.flatnonzero(~in_doubt).tolist():
                stripped = self._stripped_spaces(ids[starts[number] : stops[number]][:_HEAD].tolist())
                in_doubt[number] = stripped is None
                firsts[number] += stripped or 0

        def tokens_at(numbers: Int64s, places: Int64s) -> Int64s:
            return bounds[1:].searchsorted(places, "right") - documents.starts[numbers]

        return Texts(data, firsts, np.where(in_doubt, firsts, ends), tokens_at), in_doubt

    def _stripped_spaces(self, head: list[int]) -> int | None:
        """How many spaces the decoder takes off a document that starts with these ids. None if they cannot tell."""
        joined, decoded = b"".join(self.pieces[index] for index in head), self._decode(head)
        rest, decoded_rest = joined.lstrip(b" "), decoded.lstrip(" ")
        count = (len(joined) - len(rest)) - (len(decoded) - len(decoded_rest))
        is_same = rest.startswith(decoded_rest.rstrip(UNREADABLE).encode())  # the head may end within a character
        return count if rest and is_same and count >= 0 and not decoded_rest.startswith(UNREADABLE) else None

    def _decoded(self, documents: list[Tokens], skipped: Int64s) -> Texts:
        """The texts as the decoder itself gives them. `skipped` is 1 for each document whose BOS was taken off."""
        texts = [self._decode(ids.tolist()).encode() if len(ids) else b"" for ids in documents]
        bounds = edges([*map(len, texts)])

        def tokens_at(numbers: Int64s, places: Int64s) -> Int64s:
            offsets = skipped[numbers]
            for number, some in groups(numbers):
                offsets[some] += self._aligned(documents[number], texts[number], places[some] - bounds[number])
            return offsets

        return Texts(np.frombuffer(b"".join(texts), np.uint8), bounds[:-1], bounds[1:], tokens_at)

    def _aligned(self, ids: Tokens, text: bytes, places: Int64s) -> Int64s:
        """The token that holds each of these bytes of its decoded text."""
        spelled, bounds = self.spell(ids)
        data = np.frombuffer(text, np.uint8)
        theirs, ours = np.flatnonzero(spelled != _SPACE), np.flatnonzero(data != _SPACE)
        if np.array_equal(spelled[theirs], data[ours]):
            # Only spaces differ, so count back from the next byte that is none.
            nexts = ours.searchsorted(places)
            places = np.append(theirs, len(spelled))[nexts] - (np.append(ours, len(data))[nexts] - places)
            return np.asarray(bounds[1:-1].searchsorted(places, "right"))

        def decoded_size(stop: int) -> int:
            """Bytes of the text that the first tokens give. A character that they only begin counts as one."""
            start = self._decode(ids[:stop].tolist())
            whole = start.rstrip(UNREADABLE)
            return len(start.encode()) if text.startswith(start.encode()) else len(whole.encode()) + 1

        return np.array([bisect_right(range(1, len(ids)), place, key=decoded_size) for place in places.tolist()])


def _strings(kind: pa.DataType, data: bytes | Bytes, bounds: Int64s) -> pa.Array:
    return pa.Array.from_buffers(kind, len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def _are_utf8(data: Bytes, starts: Int64s, stops: Int64s) -> Bools:
    """Whether each of these spans is valid UTF-8. Arrow checks them all at once, which nearly always settles it."""
    valid = np.ones(len(starts), bool)
    with suppress(pa.ArrowInvalid):
        _strings(pa.large_string(), data, np.column_stack([starts, stops]).ravel()).validate(full=True)
        return valid
    for number, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
        try:
            str(data[start:stop].data, "utf-8")
        except UnicodeDecodeError:
            valid[number] = False
    return valid


_known: WeakKeyDictionary[KeptTokenizer, TokenText] = WeakKeyDictionary()


def token_text(kept: KeptTokenizer, info: TokenizerInfo) -> TokenText:
    """The `TokenText` of a cache's tokenizer, made once for all of its searches."""
    if kept not in _known:
        _known[kept] = TokenText(kept, info)
    return _known[kept]
