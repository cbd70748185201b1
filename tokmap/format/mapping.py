"""Read-only memory maps that keep no file open, and the hints that make cold ones fast."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterable
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

WIDEST = 2**15 - 1  # tokens in an element of `memory`: numpy describes no array of 2**63 bytes
CAN_ADVISE = hasattr(mmap, "MADV_WILLNEED")

if CAN_ADVISE:
    import resource

    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
    _libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    _libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

_live: "weakref.WeakSet[_Region]" = weakref.WeakSet()


class _Region:
    """A mapped file. Arrays over it keep it alive, and it is unmapped when the last of them goes."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
        _live.add(self)


def map_file(file: BinaryIO, size: int) -> NDArray[np.uint8]:
    # Python's own mmap holds a descriptor per map, and a cache can have thousands of shards.
    if CAN_ADVISE:
        return np.asarray(_Region(file.fileno(), size))
    return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)


def memory(width: int, size: int) -> NDArray[np.void]:
    """All of memory as an array: element `i` is the `width` tokens of `size` bytes at address `(i + 1) * size`.

    One indexing call then copies rows out of any number of maps, in half the time of a slice for each. Touch
    only elements that lie wholly within a map that is kept alive.
    """
    layout = {"data": (size, True), "shape": (2**48 // size,), "strides": (size,), "typestr": f"|V{width * size}"}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3}))


def live_maps() -> int:
    return len(_live)


def disk_reads() -> int:
    """About how many bytes this process has read from storage. Some file systems report only page faults."""
    if not CAN_ADVISE:
        return 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return 512 * usage.ru_inblock + 65536 * usage.ru_majflt


def will_need(spans: Iterable[tuple[int, int]]) -> None:
    """Start reading just these (address, bytes), all at once. A page fault would read far around each."""
    if CAN_ADVISE:
        for address, size in spans:
            slack = address % mmap.PAGESIZE
            _libc.madvise(address - slack, size + slack, mmap.MADV_WILLNEED)
