"""Flushing a large file to disk while it is written, so that the fsync which ends it has little left to wait for."""

import os
from concurrent.futures import Future

from tokmap.background import in_background

_STEP = 1 << 25  # bytes


class Flusher:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._flush: Future[None] | None = None
        self._flushed = 0

    def keep_up(self, size: int) -> None:
        """The file now has this many bytes."""
        if size - self._flushed >= _STEP and (self._flush is None or self._flush.done()):
            self.wait()
            self._flush, self._flushed = in_background(lambda: os.fsync(self._descriptor)), size

    def wait(self) -> None:
        """Raises if a flush failed. The kernel tells that to one fsync only, so no later one would."""
        if self._flush:
            self._flush.result()
