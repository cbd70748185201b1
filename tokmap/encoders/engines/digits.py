"""Digits + ByteLevel (SmolLM2, StarCoder) at the speed of plain ByteLevel.

The Digits step cuts around every numeric character, and takes the engine off its fast scanner. When no token
joins an ASCII digit to anything, nearly all of those cuts change nothing. Two kinds do: before a digit that
follows two whitespace characters, where ByteLevel would hand the last of them to the digit, and around
numerics beyond ASCII. So the step is dropped and the text is cut at those places. Extra cuts before a digit
are harmless, since the reference makes them too.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from tokmap.arrays import Documents, Int64s, edges
from tokmap.encoders.backend import Backend

_UNKNOWN, _PLAIN, _NUMERIC = 0, 1, 2
_kinds = np.zeros(0x110000, np.uint8)  # by code point


def encode_in_pieces(encode: Callable[[list[str]], Documents], texts: list[str]) -> Documents:
    pieces: list[str] = []
    counts = []
    for text, cuts in zip(texts, _cuts(texts), strict=True):
        if cuts:
            pieces += [text[start:stop] for start, stop in pairwise([0, *cuts, len(text)])]
        else:
            pieces.append(text)
        counts.append(len(cuts) + 1)
    encoded = encode(pieces)
    return Documents(encoded.ids, encoded.edges[edges(counts)])


def _cuts(texts: list[str]) -> list[list[int]]:
    bounds = edges([len(text) for text in texts])
    # One byte per character. Those beyond ASCII become "?", and are taken for whitespace to be safe.
    narrow = np.frombuffer(b"".join([text.encode("ascii", "replace") for text in texts]), np.uint8)
    unknown = narrow == ord("?")
    blank = (narrow <= ord(" ")) | unknown
    digits = np.flatnonzero((narrow[2:] - np.uint8(ord("0")) < 10) & blank[1:-1] & blank[:-2]) + 2
    numerics = _numerics(texts, bounds)
    cuts = np.unique(np.concatenate([digits, numerics, numerics + 1]))
    firsts = cuts.searchsorted(bounds)
    within = (cuts[: firsts[-1]] - bounds[:-1].repeat(np.diff(firsts))).tolist()
    return [within[first:last] for first, last in pairwise(firsts.tolist())]


def _numerics(texts: list[str], bounds: Int64s) -> Int64s:
    """Where the joined texts hold a numeric character beyond ASCII."""
    wide = [at for at, text in enumerate(texts) if not text.isascii()]
    codes = np.frombuffer(b"".join([texts[at].encode("utf-32-le") for at in wide]), "<u4")
    places = np.flatnonzero(codes > 127)
    codes = codes[places]
    _learn(np.unique(codes[_kinds[codes] == _UNKNOWN]).tolist())
    places = places[_kinds[codes] == _NUMERIC]
    starts = edges(np.diff(bounds)[wide])
    owners = starts.searchsorted(places, "right") - 1
    return np.asarray(places - starts[owners] + bounds[wide][owners], np.int64)


def _learn(codes: list[int]) -> None:
    """Ask the reference which of these are numeric: its Unicode version need not be Python's."""
    if codes:
        pieces = np.diff(_counter().encode([f"x{chr(code)}x" for code in codes]).edges)
        _kinds[codes] = np.where(pieces > 1, _NUMERIC, _PLAIN)


@cache
def _counter() -> Backend:
    """Gives one id for each piece that the Digits step makes."""
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    return Backend.of({"pre_tokenizer": {"type": "Digits", "individual_digits": True}, "model": model})
