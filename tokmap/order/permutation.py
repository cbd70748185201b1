"""A shuffle that is computed, not stored: any place in a permutation of any size, in constant memory."""

from typing import Any

import numpy as np

from tokmap.arrays import Int64s
from tokmap.order.hashing import GOLDEN, Keys, child_keys, scramble

_ROUNDS = np.array([[GOLDEN * turn % 2**64] for turn in range(1, 9)], np.uint64)
_HALF = np.uint64(32)
_SMALL = 256  # a Feistel network over so few values is visibly uneven, and sorting them is cheap


def permute(index: Int64s, size: int | Int64s, keys: Keys) -> Int64s:
    """Element `index` of the permutation of `range(size)` that a key selects.

    There is one size, or one for each index, and likewise keys. A call costs about 100 microseconds whatever
    it is given, so pass thousands of indices at a time.
    """
    sizes = np.atleast_1d(size).astype(np.uint64)
    small = sizes <= _SMALL
    if not small.any():
        return _by_feistel(index.astype(np.uint64), sizes, keys).astype(np.int64)
    if small.all():
        return _by_sorting(index, sizes, keys)
    result = np.empty_like(index)
    for part in (small, ~small):
        result[part] = permute(index[part], sizes[part].astype(np.int64), _some(keys, part))
    return result


def _by_feistel(values: Keys, sizes: Keys, keys: Keys, tables: Keys | None = None) -> Keys:
    """Permutes a grid just large enough for `size`, and walks on from any cell that lies beyond it."""
    rows = np.ceil(np.sqrt(sizes)).astype(np.uint64)
    columns = (sizes + rows - np.uint64(1)) // rows
    if tables is None and len(sizes) == len(keys) == 1 and rows[0] < len(values):
        # There are fewer rows and columns than values, so each is hashed once and looked up.
        moduli = np.resize([rows, columns], _ROUNDS.shape)  # they take turns
        tables = _shifts(np.arange(rows[0], dtype=np.uint64), keys + _ROUNDS, moduli)
    left = values // columns
    right = values - left * columns
    for turn in range(len(_ROUNDS)):
        left += _shifts(right, keys + _ROUNDS[turn], rows) if tables is None else tables[turn][right.view(np.int64)]
        np.minimum(left, left - rows, out=left)  # modulo rows: below it, the difference wraps to something huge
        left, right, rows, columns = right, left, columns, rows
    values = left * columns + right
    beyond = values >= sizes
    if beyond.any():
        values[beyond] = _by_feistel(values[beyond], _some(sizes, beyond), _some(keys, beyond), tables)
    return values


def _shifts(lines: Keys, keys: Keys, modulus: Keys) -> Keys:
    """How far a round rotates each of these lines of the grid."""
    shifts = scramble(lines + keys)
    shifts >>= _HALF
    shifts *= modulus
    shifts >>= _HALF
    return shifts


def _by_sorting(index: Int64s, sizes: Keys, keys: Keys) -> Int64s:
    result = np.empty_like(index)
    for size in np.unique(sizes):
        part = np.broadcast_to(sizes == size, index.shape)
        distinct, which = np.unique(_some(keys, part), return_inverse=True)
        orders = child_keys(distinct[:, None], np.arange(size)).argsort(axis=1)  # no ties: it is a bijection
        result[part] = orders[which, index[part]]
    return result


def _some(values: Any, chosen: Any) -> Any:
    return values if len(values) == 1 else values[chosen]
