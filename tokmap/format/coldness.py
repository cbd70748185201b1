"""When a reader should tell the kernel which pages it is about to touch.

Such hints make cold, scattered reads many times faster, and warm ones three times slower. So they follow the disk.
"""

from tokmap.format import mapping
from tokmap.format.arrays import Int64s

_SPELL = 512  # spans for which hints stay on after the last read from storage
_GLANCE = 1024  # spans between looks at the disk while all is warm, since each look is a system call


class Coldness:
    def __init__(self) -> None:
        self.spell = 1  # 0 while the data is warm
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
        if self.spell or self._spans >= _GLANCE:
            # A few misses are not enough: without hints the kernel reads around those, and soon there are none.
            reads = mapping.disk_reads()
            self.spell = _SPELL if reads - self._disk_reads > self._bytes // 4 else max(self.spell - spans, 0)
            self._disk_reads, self._spans, self._bytes = reads, 0, 0
