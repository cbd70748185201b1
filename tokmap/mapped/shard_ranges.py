"""The second back end of the gather: just the bytes that are needed, by requests or by `pread`."""

import io
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError, os_errors
from tokmap.format.header import RESTORE, SIZE, Header
from tokmap.format.shard import read_header
from tokmap.mapped import mapping
from tokmap.mapped.shard_maps import Section, StoredShards
from tokmap.mapped.spans import Pieces, copy_spans
from tokmap.storage.base import Range, Store, read_ranges
from tokmap.storage.local_copies import LocalCopies

_LARGEST = 1 << 21  # bytes in a request
_OFFSETS_AT_ONCE = 1 << 26  # bytes
_WORTH_A_MAP = 1 << 16  # bytes of offsets

# The stages and mixtures that read one open cache share these.
_headers: WeakKeyDictionary[Store, dict[str, Header]] = WeakKeyDictionary()


class ShardRanges:
    def __init__(self, shards: StoredShards, dtype: np.dtype[Any]) -> None:
        self._shards, self._dtype = shards, dtype
        self._starts: dict[int, Int64s] = {}

    def copy(self, section: Section, pieces: Pieces, out: NDArray[Any]) -> None:
        """As `ShardMaps.copy`. Pieces that touch, or nearly do, are fetched together."""
        size, pieces = out.itemsize, pieces.some(np.lexsort((pieces.starts, pieces.parts)))
        apart = pieces.parts * (int((pieces.starts + pieces.lengths).max()) * 2 + 1)  # so that no two shards touch
        starts, stops = pieces.starts + apart, np.maximum.accumulate(pieces.starts + pieces.lengths + apart)
        is_first = np.append(True, starts[1:] - stops[:-1] > pieces.lengths[1:] // 8)
        firsts, owners = np.flatnonzero(is_first), is_first.cumsum() - 1
        lengths = stops[np.append(firsts[1:], len(starts)) - 1] - starts[firsts]
        numbers = pieces.parts[firsts].tolist()
        if section == "mask":
            self._fetch(numbers, [])
        wanted = []
        for number, start, length in zip(numbers, pieces.starts[firsts].tolist(), lengths.tolist(), strict=True):
            # Tokens always follow the header, so the two can be asked for at once.
            start = start * size + (SIZE if section == "tokens" else self._header(number).sections[section].offset)
            store, entry = self._shards[number]
            wanted.append(Range(store, entry, start, start + length * size))
        data = np.frombuffer(b"".join(self._fetch(numbers, wanted)), out.dtype)
        copy_spans(data, edges(lengths)[owners] + starts - starts[firsts][owners], pieces.lengths, out, pieces.places)

    def starts(self, number: int) -> Int64s:
        if number not in self._starts:
            self.keep_starts([number])
            path = self._starts_file(number)
            with os_errors(path), path.open("rb") as file:
                size = 8 * self._shards[number][1].documents
                data = mapping.map_file(file, size) if size > _WORTH_A_MAP else np.frombuffer(file.read(), np.uint8)
            self._starts[number] = data.view("<i8")
        return self._starts[number]

    def keep_starts(self, numbers: Sequence[int]) -> None:
        """Fetch the document offsets of those of these shards that the local folder lacks."""
        missing = [number for number in numbers if number not in self._starts and not self._has_starts(number)]
        self._fetch(missing, [])
        sections = [self._header(number).sections["documents"] for number in missing]
        turns = np.cumsum([section.length for section in sections]) // _OFFSETS_AT_ONCE
        for turn in np.unique(turns):
            some = np.flatnonzero(turns == turn).tolist()
            wanted = [Range(*self._shards[missing[at]], sections[at].offset, sections[at].end) for at in some]
            for at, data in zip(some, self._fetch([], wanted), strict=True):
                self._keep(missing[at], data)

    def _keep(self, number: int, data: bytes) -> None:
        store, entry = self._shards[number]
        if (np.diff(np.frombuffer(data, "<i8"), prepend=0, append=entry.tokens) < 0).any():
            raise TokMapError(f"{store.place}/{entry.name}: its document offsets are damaged. {RESTORE}")
        LocalCopies(store.place).keep(self._starts_file(number), data)

    def _starts_file(self, number: int) -> Any:
        store, entry = self._shards[number]
        return LocalCopies(store.place).folder() / f"{entry.hash}.offsets"

    def _has_starts(self, number: int) -> bool:
        path = self._starts_file(number)
        return bool(path.exists() and path.stat().st_size == 8 * self._shards[number][1].documents)

    def _header(self, number: int) -> Header:
        store, entry = self._shards[number]
        return _headers[store][entry.name]

    def _fetch(self, numbers: Sequence[int], wanted: Sequence[Range]) -> list[bytes]:
        """The bytes of each range, once these shards' headers have proved to be those that the manifest names."""
        shards = [self._shards[number] for number in dict.fromkeys(numbers)]
        unchecked = [(store, entry) for store, entry in shards if entry.name not in _headers.setdefault(store, {})]
        results = _fetch([*(Range(store, entry, 0, SIZE) for store, entry in unchecked), *wanted])
        for (store, entry), data in zip(unchecked, results, strict=False):
            place = f"{store.place}/{entry.name}"
            header = read_header(io.BytesIO(data), entry.size, entry, place)
            if header.width != self._dtype.itemsize:
                raise TokMapError(f"{place}: does not hold {self._dtype.name}, as the manifest says. {RESTORE}")
            _headers[store][entry.name] = header
        return results[len(unchecked) :]


def _fetch(ranges: Sequence[Range]) -> list[bytes]:
    """Long ranges are read in parts, which a remote store fetches side by side."""
    parts = [
        [one._replace(start=at, stop=min(at + _LARGEST, one.stop)) for at in range(one.start, one.stop, _LARGEST)]
        for one in ranges
    ]
    results = iter(read_ranges([*chain.from_iterable(parts)]))
    return [b"".join(islice(results, len(some))) for some in parts]
