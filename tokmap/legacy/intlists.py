"""Streaming a pickled list of ints, or of lists of ints, without making a Python object for each.

Such a pickle uses a dozen opcodes, each of a fixed size, and holds its ints in order. So numpy can find the
opcodes of a block and lift out the ints. What remains, the outline, shows whether the lists nest as assumed.
"""

import pickle
import re
from array import array
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokmap.format.arrays import Int64s

_BLOCK = 1 << 15  # bytes; the index arrays of a block stay in the processor's cache
_DOUBLINGS = 4

_INTS = {pickle.BININT1: 1, pickle.BININT2: 2, pickle.BININT: 4}  # opcode: bytes of argument
_STRUCTURE = dict.fromkeys((pickle.EMPTY_LIST, pickle.MARK, pickle.APPEND, pickle.APPENDS, pickle.STOP), 0)
# These do nothing unless an object is referred to again, and the opcodes for that are not streamed.
_IDLE = {pickle.PROTO: 1, pickle.FRAME: 8, pickle.MEMOIZE: 0, pickle.BINPUT: 1, pickle.LONG_BINPUT: 4}

_SIZES = np.zeros(256, np.intp)  # 0 for any other opcode, so that a walk stalls there
_MASKS = np.zeros(256, np.uint32)
_SYMBOLS = np.zeros(256, np.uint8)  # in the outline: "i" for an int, the opcode for structure, else nothing
for _opcode, _argument in (_INTS | _STRUCTURE | _IDLE).items():
    _SIZES[ord(_opcode)] = 1 + _argument
    _MASKS[ord(_opcode)] = 256**_argument - 1 if _opcode in _INTS else 0
    _SYMBOLS[ord(_opcode)] = ord("i") if _opcode in _INTS else ord(_opcode) if _opcode in _STRUCTURE else 0

# "]" makes a list, "(" ... "e" appends several items, "a" appends one, and "." ends the pickle.
_ROW = rb"\](?:\(i*+e|ia)*+"
_FLAT = re.compile(_ROW + rb"\.")
_NESTED = re.compile(rb"\](?:\((?:%s)*+e|%sa)*+\." % (_ROW, _ROW))


def stream_ints(data: NDArray[np.uint8], spool: BinaryIO) -> Int64s | None:
    """Write a pickle's ints to `spool` as int32, and return where its rows start: nowhere, if it is flat.

    Returns None if the pickle is anything else, or is damaged.
    """
    outline, lists, count, position = bytearray(), array("q"), 0, 0
    while position < len(data):
        block = data[position : position + _BLOCK]
        at, length = _opcodes(block)
        if not length:
            return None
        at = at[_SYMBOLS.take(block.take(at)) != 0]
        opcodes = block.take(at)
        symbols = _SYMBOLS.take(opcodes)
        is_int = symbols == ord("i")
        padded = np.concatenate([block, np.zeros(4, np.uint8)])
        arguments = np.ndarray(len(block), "<u4", padded, offset=1, strides=(1,))
        ints = (arguments[at] & _MASKS.take(opcodes))[is_int]
        spool.write(ints.data)

        others = np.flatnonzero(~is_int)
        ints_before = count + others - np.arange(len(others))
        lists.frombytes(ints_before[symbols[others] == ord("]")].astype(np.int64).tobytes())
        repeats = np.zeros(len(symbols), bool)  # the outline need only tell one int from several
        repeats[2:] = is_int[2:] & is_int[1:-1] & is_int[:-2]
        outline += symbols[~repeats].data
        count, position = count + len(ints), position + length
    if _FLAT.fullmatch(outline) or _NESTED.fullmatch(outline):
        return np.frombuffer(lists, np.int64)[1:]
    return None


def _opcodes(block: NDArray[np.uint8]) -> tuple[NDArray[np.intp], int]:
    """Where a block's opcodes are, up to the first that is unknown or cut off, and where they end."""
    # Each opcode is found only from the one before. So take that step from every byte at once, double it
    # into a leap over 16 opcodes, leap through the block in Python, and fill in the steps between.
    here = np.arange(len(block) + 1)
    step = here.copy()
    step[:-1] += _SIZES.take(block)
    step[-9:] = np.where(step[-9:] > len(block), here[-9:], step[-9:])
    leap = step
    for _ in range(_DOUBLINGS):
        leap = leap.take(leap)
    landings, leaps = [], leap.data
    position = 0
    while (following := leaps[position]) != position:
        landings.append(position)
        position = following
    walk = [np.array(landings, np.intp)]
    for _ in range(2**_DOUBLINGS - 1):
        walk.append(step.take(walk[-1]))
    found = np.stack(walk, axis=1).reshape(-1)
    return found[: found.searchsorted(position)], position
