"""`IndexWriter`, through which an index's arrays are written to files or to memory."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s, edges

Advance = Callable[[float], None]  # notes that a further share of the work is done

_PIECE = 1 << 23  # bytes that are read back at once
_SECONDS_BETWEEN_LINES = 5


class IndexWriter:
    """Writes named arrays a piece at a time, each to a file of its own.

    It writes with system calls and not through a map, so a full disk is an error and not a SIGBUS.
    """

    def __init__(self, create: Callable[[str], BinaryIO], subject: str | None = None) -> None:
        """`create` gives a new file for an array. With a `subject`, progress is shown on stderr."""
        self.files: dict[str, BinaryIO] = {}
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self._create, self._subject = create, subject
        self._totals: dict[str, int] = {}
        self._done, self._reported = 0.0, time.monotonic()

    def start(self, dtype: Any, *names: str) -> None:
        """Begin empty arrays of one type."""
        for name in names:
            self.files[name], self.dtypes[name] = self._create(name), np.dtype(dtype).newbyteorder("<")

    def append(self, name: str, values: Any) -> None:
        self.files[name].seek(0, 2)
        self.files[name].write(np.ascontiguousarray(values, self.dtypes[name]).data)

    def append_edges(self, name: str, lengths: Int64s) -> None:
        """Append the running totals of lengths, each before its own length is added.

        The lengths [2, 3] and then [4] append [0, 2] and then [5]. `end_edges` closes the array with 9.
        """
        bounds = edges(lengths) + self._totals.get(name, 0)
        self.append(name, bounds[:-1])
        self._totals[name] = int(bounds[-1])

    def end_edges(self, name: str) -> int:
        """Append the total of all the lengths that `append_edges` was given, and return it."""
        self.append(name, [total := self._totals.get(name, 0)])
        return total

    def scatter(self, name: str, values: Int64s, counts: Int64s, places: Int64s) -> None:
        """Write values in groups.

        The first `counts[0]` go to `places[0]` of the array, the next `counts[1]` to `places[1]`, and so on.
        """
        file, size, done = self.files[name], self.dtypes[name].itemsize, 0
        data = np.ascontiguousarray(values, self.dtypes[name]).data
        for count, place in zip(counts.tolist(), places.tolist(), strict=True):
            file.seek(place * size)
            file.write(data[done : done + count])
            done += count

    def pieces(self, name: str) -> Iterator[NDArray[Any]]:
        """Read an array back from its start, a piece at a time."""
        self.files[name].seek(0)
        while data := self.files[name].read(_PIECE):
            yield np.frombuffer(data, self.dtypes[name])

    def advance(self, share: float) -> None:
        """Note that a further share of the work is done, and show the total every few seconds."""
        self._done += share
        if self._subject and time.monotonic() - self._reported >= _SECONDS_BETWEEN_LINES:
            self._reported = time.monotonic()
            say(f"{self._subject}: {min(self._done, 0.99):.0%}")


def say(line: str) -> None:
    """Print a line on stderr, if that can be done. There is no progress bar, since stderr is often a log file."""
    with suppress(OSError, AttributeError):
        sys.stderr.write(f"tokmap: {line}\n")
        sys.stderr.flush()
