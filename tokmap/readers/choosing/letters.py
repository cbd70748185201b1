"""The *letters* of a text, which are all that `find(overlap=)` compares: its letters and digits, in one case and form.

The letters of "Straße №5, ﬁne!" are "strasseno5fine".
"""

from functools import cache, lru_cache
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Bools, Int64s


def folded(text: str) -> str:
    return normalize("NFKC", text).casefold()


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


@cache
def is_letter() -> Bools:
    """`str.isalnum` for each code point."""
    return np.char.isalnum(np.arange(0x110000, dtype="<u4").view("<U1"))


def letters(text: str) -> str:
    points = code_points(folded(text))
    return points[is_letter()[points]].tobytes().decode("utf-32-le")


def bytes_of_letters(text: str, total: int, wanted: Int64s) -> Int64s:
    """Where some of a text's `total` letters come from, as offsets in its UTF-8.

    "é-ßx" has the letters "éssx". Letters 1 and 2 both come from the "ß" at byte 3, and letter 3 from byte 5.
    """
    points = code_points(text)
    counts = is_letter().take(points).astype(np.int64)  # how many letters each character gives
    wide = np.flatnonzero(points > 0x7F)
    distinct, which = np.unique(points[wide], return_inverse=True)
    counts[wide] = np.array([_count_letters(chr(point)) for point in distinct.tolist()])[which]
    if counts.sum() != total:
        # Up to three Hangul characters compose into one letter, so count what each adds to the two before it.
        before = ((text[max(at - 2, 0) : at], text[at]) for at in wide.tolist())
        counts[wide] = [_count_letters(start + last) - _count_letters(start) for start, last in before]
    characters = counts.cumsum()[:-1].searchsorted(wanted, "right")
    starts_a_character = np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80
    return np.flatnonzero(starts_a_character)[characters]


@lru_cache(1 << 16)
def _count_letters(text: str) -> int:
    return sum(map(str.isalnum, folded(text)))
