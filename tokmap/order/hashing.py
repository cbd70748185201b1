"""Keys: 64-bit hashes of a seed and whatever else should give an order of its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Keys = NDArray[np.uint64]

GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = tuple(np.uint64(bits) for bits in (30, 27, 31))


def scramble(values: Keys) -> Keys:
    """SplitMix64's finaliser, in place: each input bit flips each output bit half of the time."""
    values ^= values >> _SHIFTS[0]
    values *= _FIRST
    values ^= values >> _SHIFTS[1]
    values *= _SECOND
    values ^= values >> _SHIFTS[2]
    return values


def root_key(seed: int, *purpose: str | int) -> Keys:
    """The key for a seed and a purpose, as an array of one."""
    return np.array([xxh3_64_intdigest("\0".join(map(str, (seed, *purpose))).encode())], np.uint64)


def child_keys(keys: Keys, numbers: Any) -> Keys:
    """A key for each number, such as an epoch. Unlike `seed + epoch`, it keeps different seeds apart."""
    return scramble(keys + (np.atleast_1d(numbers).astype(np.uint64) + np.uint64(1)) * np.uint64(GOLDEN))


def key_from(text: str) -> Keys:
    return np.array([int(text, 16)], np.uint64)


def key_text(keys: Keys) -> str:
    """An array of one key, in hex. JSON cannot hold all 64 bits as a number."""
    return f"{keys[0]:x}"
