"""Reading the next steps on a thread while the present ones are served."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from tokmap.background import in_background
from tokmap.errors import TokMapError
from tokmap.readers.rows import Rows

Block = dict[int, Rows]  # consecutive steps
# Works out where at most so many steps lie, from a step on, and gives the function that reads them. Only that
# goes to the thread: the many small numpy calls of planning would each fight for the interpreter's lock.
Plan = Callable[[int, int], Callable[[], Block]]

_LONGEST = 1 << 16  # steps; a plan has tighter limits of its own


class _Next(NamedTuple):
    step: int
    steps: int = 1
    block: Future[Block] | None = None
    process: int = 0  # whose thread reads it: threads do not survive a fork


class ReadAhead:
    """A step out of order is read alone. Steps in order are read in blocks, each up to twice as long as the last.

    Waiting for the disk then overlaps with training, and copying rows overlaps with widening them.
    """

    def __init__(self) -> None:
        self.block: Block = {}
        self._next = _Next(-1)

    def rows(self, step: int, plan: Plan) -> Rows:
        block = self.block
        if step not in block:
            block = self.block = self._advance(step, plan)
        return block[step]

    def _advance(self, step: int, plan: Plan) -> Block:
        expected, count, coming, process = self._next  # at once, as callers may be on several threads
        # If reading ahead failed, the fault may lie in a later step, or have passed. This step is then read alone.
        if step == expected and coming and process == os.getpid() and not coming.exception():
            block = coming.result()
        else:
            block, count = plan(step, 1)(), 1
        stop, count = step + len(block), min(2 * count, _LONGEST)
        self._next = _Next(stop)
        if step == expected:
            with suppress(TokMapError):  # that is for the step itself to raise
                # A daemon, or a program that is done would wait for downloads that it no longer needs.
                self._next = _Next(stop, count, in_background(plan(stop, count), daemon=True), os.getpid())
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, ()
