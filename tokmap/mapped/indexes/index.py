"""Getting an index: in memory if it is small, and otherwise from its folder, which one process fills for all."""

import io
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from tokmap._version import __version__
from tokmap.arrays import Int64s, Lookup
from tokmap.errors import TokMapError, warn
from tokmap.mapped.indexes.folder import Facts, IndexFolder, Make, MappedArray, write_folder
from tokmap.mapped.indexes.writer import IndexWriter, say
from tokmap.storage.local_copies import cache_folder

IN_MEMORY = 1 << 20  # documents, up to which an index is not stored
AT_ONCE = 1 << 20  # documents or runs, which bounds the memory that making an index takes
_REVISION = 2  # raise it when any kind of index changes its arrays or facts
_WORTH_SORTING = 256  # keys of a search


class Index(NamedTuple):
    """Named arrays, in memory or mapped from files, and a few facts about them."""

    facts: Facts
    arrays: Mapping[str, Lookup]


def is_large(documents: int) -> bool:
    """Whether an index over so many documents belongs on disk."""
    return documents > IN_MEMORY


def pieces(whole: range) -> list[range]:
    """Cut a range of documents or runs into parts that are small enough to hold in memory."""
    return [whole[at : at + AT_ONCE] for at in range(0, len(whole), AT_ONCE)]


def index_name(*depends_on: object) -> str:
    """A name for all that an index depends on, given as JSON values."""
    return xxh3_128_hexdigest(msgspec.json.encode(depends_on))


def index_in_memory(make: Make, subject: str | None = None) -> Index:
    """Make an index that only this process holds. With a `subject`, progress is shown."""
    buffers: dict[str, io.BytesIO] = {}
    writer = IndexWriter(lambda name: buffers.setdefault(name, io.BytesIO()), subject)
    facts = make(writer)
    return Index(facts, {name: np.frombuffer(buffers[name].getvalue(), dtype) for name, dtype in writer.dtypes.items()})


def stored_index(name: str, subject: str, make: Make, make_again: Make | None = None) -> Index:
    """Map the index of this name from disk. `subject` says what it is, in messages.

    `make` is called only if the index is missing. If it later proves damaged, `make_again` is, or else `make`.
    """
    stored = _Stored(index_name(name, _REVISION, __version__), subject, make, make_again or make)
    found = stored.found
    if isinstance(found, Index):
        return found
    return Index(found.facts, {name: _CheckedArray(stored, name, array) for name, array in found.arrays.items()})


class _Stored:
    """Finds or makes an index's folder, and repairs it. If it cannot be written, the index is held in memory."""

    def __init__(self, name: str, subject: str, make: Make, make_again: Make) -> None:
        self._path, self._subject, self._make_again = cache_folder() / "indexes" / name, subject, make_again
        self.found: IndexFolder | Index = self._find(make)

    def repair(self, damaged: IndexFolder) -> None:
        """Make the index again, unless another thread or process already has."""

        def make_the_same(writer: IndexWriter) -> Facts:
            facts = self._make_again(writer)
            if facts != damaged.facts:
                raise TokMapError(
                    f"{self._path}: is damaged, and {self._subject} cannot be made again, since the data has changed. "
                    "Open the cache again to read the new data."
                )
            return facts

        if self.found is damaged:
            self.found = self._find(make_the_same, damaged.unique_id)

    def _find(self, make: Make, damaged_id: str | None = None) -> IndexFolder | Index:
        try:
            if found := _opened(self._path, damaged_id):
                return found
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock():
                return _opened(self._path, damaged_id) or self._write(make)
        except OSError as error:
            with suppress(OSError):
                if found := _opened(self._path, damaged_id):  # a machine that the lock did not reach was quicker
                    return found
            warn(
                f"{self._path.parent}: {error.strerror or error}, so {self._subject} is computed in memory, by every "
                "rank and worker and at every start. Point TOKMAP_CACHE_DIR at a folder with room."
            )
        return index_in_memory(make, self._subject)

    def _lock(self) -> Any:
        """Wait for the right to write the index. The system frees the lock if its holder dies."""
        lock = filelock.FileLock(f"{self._path}.lock")
        try:
            return lock.acquire(timeout=0)
        except filelock.Timeout:
            say(f"waiting for {self._subject}, which another process has begun (it holds {lock.lock_file})")
            return lock.acquire()

    def _write(self, make: Make) -> IndexFolder:
        cause = ", since the one there is damaged" if self._path.exists() else ""
        say(f"making {self._subject} in {self._path}{cause}")
        start = time.monotonic()
        folder = write_folder(self._path, make, self._subject)
        size = sum(array.values.nbytes for array in folder.arrays.values())
        say(f"{self._subject}: 100%, {size / 1e6:,.0f} MB in {time.monotonic() - start:,.0f} s")
        return folder


def _opened(path: Path, damaged_id: str | None) -> IndexFolder | None:
    """Open an index's folder. None if it is missing or visibly damaged, or is still the one with `damaged_id`."""
    try:
        folder = IndexFolder(path)
    except (FileNotFoundError, ValueError):
        return None
    return None if folder.unique_id == damaged_id else folder


class _CheckedArray:
    """An array of a stored index. No answer rests on a value whose chunk has not matched its checksum."""

    def __init__(self, stored: _Stored, name: str, array: MappedArray) -> None:
        self._stored, self._name = stored, name
        self.dtype, self._length = array.values.dtype, len(array.values)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, places: Int64s | slice) -> NDArray[Any]:
        return self._answer(lambda values: values[places], lambda _: [places])

    def searchsorted(self, keys: NDArray[Any], side: Literal["left", "right"] = "left") -> Int64s:
        """A binary search that checks only the two values between which each key falls.

        A damaged value on the way may send the search in the wrong direction. But the true array is sorted, so if both
        neighbours are intact, the place is right.
        """

        def neighbours(found: Int64s) -> Iterator[Int64s]:
            yield np.maximum(found - 1, 0)
            yield np.minimum(found, self._length - 1)

        return self._answer(lambda values: _search(values, keys, side), neighbours)

    def _answer(self, ask: Callable[[Any], Any], rests_on: Callable[[Any], Iterable[Int64s | slice]]) -> NDArray[Any]:
        """Give `ask(values)`. If the places in `rests_on(answer)` are damaged, repair the index and ask again."""
        while isinstance(found := self._stored.found, IndexFolder):
            array = found.arrays[self._name]
            answer: NDArray[Any] = ask(array.values)
            if array.is_all_checked or all(map(array.is_intact_at, rests_on(answer))):
                return answer
            self._stored.repair(found)
        return np.asarray(ask(found.arrays[self._name]))


def _search(values: NDArray[Any], keys: NDArray[Any], side: Literal["left", "right"]) -> Int64s:
    """`searchsorted`, with many keys taken in order, so that each search keeps to pages that were just read."""
    if len(keys) < _WORTH_SORTING or (keys[1:] >= keys[:-1]).all():
        return values.searchsorted(keys, side)
    order, found = keys.argsort(), np.empty(len(keys), np.int64)
    found[order] = values.searchsorted(keys[order], side)
    return found
