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

from tokmap.arrays import Int64s

Positions = NDArray[np.intp]

_BLOCK = 1 << 18  # bytes, as are the next two
_LANE = 200
_RUN_UP = 32

_INTS = {pickle.BININT1: 1, pickle.BININT2: 2, pickle.BININT: 4}  # opcode: bytes of argument
_STRUCTURE = dict.fromkeys((pickle.EMPTY_LIST, pickle.MARK, pickle.APPEND, pickle.APPENDS, pickle.STOP), 0)
# These do nothing unless an object is referred to again, and the opcodes for that are not streamed.
_IDLE = {pickle.PROTO: 1, pickle.FRAME: 8, pickle.MEMOIZE: 0, pickle.BINPUT: 1, pickle.LONG_BINPUT: 4}
_ARGUMENTS = _INTS | _STRUCTURE | _IDLE

_BYTES = [bytes([value]) for value in range(256)]
_SIZES = bytes(1 + _ARGUMENTS.get(each, 0) for each in _BYTES)
_SYMBOLS = b"".join(b"i" if each in _INTS else each if each in _ARGUMENTS else b"?" for each in _BYTES)
_SPARE_BITS = bytes(32 - 8 * _INTS.get(each, 4) for each in _BYTES)

# "i" is an int, "]" makes a list, "(" ... "e" appends several items, "a" appends one, and "." is the end.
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
        at = _opcodes(_look_up(_SIZES, block))
        at, length = (at[:-2], at[-2]) if at[-1] > len(block) else (at[:-1], at[-1])  # the last may be cut off
        opcodes = block.take(at)
        symbols = _look_up(_SYMBOLS, opcodes)
        if not length or (symbols == ord("?")).any():
            return None
        is_int = symbols == ord("i")
        ints = _arguments(block, at, opcodes)[is_int]
        spool.write(ints.data)

        others = np.flatnonzero(~is_int)
        ints_before = count + others - np.arange(len(others))
        lists.frombytes(ints_before[symbols[others] == ord("]")].astype(np.int64).tobytes())
        repeats = np.zeros(len(symbols), bool)  # the outline need only tell one int from several
        repeats[2:] = is_int[2:] & is_int[1:-1] & is_int[:-2]
        outline += symbols[~repeats].tobytes().translate(None, b"".join(_IDLE))
        count, position = count + len(ints), position + int(length)
    if _FLAT.fullmatch(outline) or _NESTED.fullmatch(outline):
        return np.frombuffer(lists, np.int64)[1:]
    return None


def _look_up(table: bytes, values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.frombuffer(values.tobytes().translate(table), np.uint8)  # `take` would first widen each byte


def _arguments(block: NDArray[np.uint8], at: Positions, opcodes: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """The four bytes after each opcode, less those that are not an int's own."""
    padded = np.concatenate([block, np.zeros(4, np.uint8)])
    words: NDArray[np.uint32] = np.ndarray(len(block), "<u4", padded, offset=1, strides=(1,)).take(at)
    spare = _look_up(_SPARE_BITS, opcodes)
    words <<= spare
    words >>= spare
    return words


def _opcodes(sizes: NDArray[np.uint8]) -> Positions:
    """Where a block's opcodes start and where the last one ends, given each byte's size as an opcode.

    An opcode is found only from the one before it. But a walk that starts at a wrong byte soon falls into
    step, so the block is cut into lanes, all walked at once, each entered after a short run-up.
    """
    ends = np.append(np.arange(_LANE, len(sizes), _LANE), len(sizes))
    _, entries = _walk(sizes, ends[:-1] - _RUN_UP, ends[:-1])
    found, exits = _walk(sizes, np.append(0, entries), ends)
    if np.array_equal(entries, exits[:-1]):
        return np.append(found, exits[-1])
    # A long run of an id whose bytes look like opcodes kept a lane out of step.
    positions, steps = [0], sizes.tobytes()
    while positions[-1] < len(steps):
        positions.append(positions[-1] + steps[positions[-1]])
    return np.array(positions)


def _walk(sizes: NDArray[np.uint8], starts: Positions, ends: Positions) -> tuple[Positions, Positions]:
    """All the steps that these walks take before their ends, in order, and where each walk comes out."""
    steps = [starts]
    while (steps[-1] < ends).any():
        steps.append(steps[-1] + sizes.take(steps[-1], mode="clip"))
    walks = np.array(steps).T
    inside = walks < ends[:, None]
    return walks[inside], walks[np.arange(len(ends)), inside.sum(axis=1)]
