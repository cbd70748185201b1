"""The array types that every layer passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer[Any]]
Int64s = NDArray[np.int64]


def edges(lengths: Any) -> Int64s:
    """Where consecutive runs of these lengths start, followed by where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:], dtype=np.int64)
    return result


def ranges(starts: Int64s, lengths: Int64s) -> Int64s:
    """`arange(start, start + length)` for each pair, joined."""
    bounds = edges(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])
