"""Reading the next steps on a thread while the present ones are served."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from tokmap.errors import TokMapError
from tokmap.readers.rows import Rows

Block = dict[int, Rows]  # consecutive steps
# Works out where at most so many steps lie, from a step on, and gives the function that reads them. Only that
# goes to the thread: the many small numpy calls of planning would each fight for the interpreter's lock.
Plan = Callable[[int, int], Callable[[], Block]]

_LONGEST = 1 << 16  # steps; the reader has tighter limits of its own


class ReadAhead:
    """A step out of order is read alone. Steps in order are read in blocks, each up to twice as long as the last.

    Waiting for the disk then overlaps with training, and copying rows overlaps with widening them.
    """

    def __init__(self) -> None:
        self.block: Block = {}
        self._stop = self._count = -1
        self._next: Future[Block] | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._owner = os.getpid()

    def advance(self, step: int, plan: Plan) -> Rows:
        """Make `block` one that starts at this step."""
        if self._owner != os.getpid():  # threads do not survive a fork
            self._next, self._pool, self._owner = None, None, os.getpid()
        follows, ahead, self._next = step == self._stop, self._next, None
        # If reading ahead failed, the fault may lie in a later step, or have passed. This step is then read alone.
        if follows and ahead and not ahead.exception():
            block = ahead.result()
        else:
            block, self._count = plan(step, 1)(), 1
        self.block, self._stop = block, step + len(block)
        if follows:
            self._count = min(2 * self._count, _LONGEST)
            self._pool = self._pool or ThreadPoolExecutor(1, "tokmap-read-ahead")
            # RuntimeError: no thread can start, as when the main one has ended.
            with suppress(TokMapError, RuntimeError):
                self._next = self._pool.submit(plan(self._stop, self._count))
        return block[step]

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, ()
