"""Read-only memory maps that keep no file open, and the hints that make cold ones fast."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s

CAN_ADVISE = hasattr(mmap, "MADV_WILLNEED")

if CAN_ADVISE:
    import resource

    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
    _libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    _libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

_HINTED_SPANS = 512  # for which hints stay on after the last read from storage
_UNWATCHED_SPANS = 1024  # between looks at the disk while all is warm, since each look is a system call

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


class PrefetchHints:
    """Says when a reader should tell the kernel which pages it is about to touch.

    Such hints make cold, scattered reads many times faster, and warm ones three times slower. So they follow the disk.
    """

    def __init__(self) -> None:
        self.spans_left = 1  # for which to give hints; 0 while the data is warm
        self._disk_reads = self._spans = self._bytes = 0
        self._previous = -(2**62)  # where the last cold read began

    def is_scattered(self, starts: Int64s, stops: Int64s) -> bool:
        """False for reads that move through the data in order: the kernel's read-ahead serves those best."""
        size = int((stops - starts).sum())
        previous, self._previous = self._previous, int(starts[0])
        if len(starts) == 1:
            return size < 1 << 16 and not 0 <= self._previous - previous < 1 << 16
        return bool((starts[1:] < starts[:-1]).any() or stops[-1] - starts[0] > 64 * size)

    def count(self, spans: int, size: int) -> None:
        """Note a finished read of so many spans and bytes."""
        self._spans += spans
        self._bytes += size
        if self.spans_left or self._spans >= _UNWATCHED_SPANS:
            # A few misses are not enough: without hints the kernel reads around those, and soon there are none.
            reads = disk_reads()
            is_cold = reads - self._disk_reads > self._bytes // 4
            self.spans_left = _HINTED_SPANS if is_cold else max(self.spans_left - spans, 0)
            self._disk_reads, self._spans, self._bytes = reads, 0, 0
