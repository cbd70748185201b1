"""The second back end of the gather: just the bytes that are needed, by requests or by `pread`."""

import io
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError, os_errors
from tokmap.format.checksums import check_chunks, covering, parse_checksums
from tokmap.format.header import RESTORE, SIZE, Header
from tokmap.format.shard import read_header
from tokmap.mapped import mapping
from tokmap.mapped.shard_maps import Section, StoredShards, make_room_for_a_map, ranged_starts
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
        store, entry = self._shards[number]
        starts = ranged_starts.get(store, {}).get(entry.name)
        if starts is None:
            self.keep_starts([number])
            make_room_for_a_map()
            path, size = self._starts_file(number), 8 * entry.documents
            with os_errors(path), path.open("rb") as file:
                data = mapping.map_file(file, size) if size > _WORTH_A_MAP else np.frombuffer(file.read(), np.uint8)
            starts = ranged_starts.setdefault(store, {})[entry.name] = data.view("<i8")
        return starts

    def keep_starts(self, numbers: Sequence[int]) -> None:
        """Fetch the document offsets of those of these shards that the local folder lacks, and check them."""
        missing = [
            *{self._shards[number][1].hash: number for number in numbers if not self._has_starts(number)}.values()
        ]
        self._fetch(missing, [])
        chunks = [Range(*self._shards[number], *covering(self._header(number), "documents")) for number in missing]
        turns = np.cumsum([one.stop - one.start for one in chunks]) // _OFFSETS_AT_ONCE
        for turn in np.unique(turns):
            some = [(missing[at], chunks[at]) for at in np.flatnonzero(turns == turn).tolist()]
            tables = [
                one._replace(start=self._header(number).sections["checksums"].offset, stop=one.entry.size)
                for number, one in some
            ]
            fetched = _fetch([*(one for _, one in some), *tables])
            for (number, one), data, table in zip(some, fetched, fetched[len(some) :], strict=False):
                self._keep(number, one.start, data, table)

    def _keep(self, number: int, start: int, chunks: bytes, table: bytes) -> None:
        """`chunks` start at byte `start` of the shard, and hold its offsets. `table` holds its checksums."""
        (store, entry), header = self._shards[number], self._header(number)
        place, section = f"{store.place}/{entry.name}", header.sections["documents"]
        check_chunks(parse_checksums(header, table, place), start, chunks, place)
        data = chunks[section.offset - start : section.end - start]
        if (np.diff(np.frombuffer(data, "<i8"), prepend=0, append=entry.tokens) < 0).any():
            raise TokMapError(f"{place}: its document offsets are damaged. {RESTORE}")
        LocalCopies.keep(self._starts_file(number), data)

    def _starts_file(self, number: int) -> Path:
        store, entry = self._shards[number]
        # Earlier releases kept unchecked offsets, as HASH.offsets.
        return LocalCopies(store.place).folder() / f"{entry.hash}.checked.offsets"

    def _has_starts(self, number: int) -> bool:
        store, entry = self._shards[number]
        if entry.name in ranged_starts.get(store, ()):
            return True
        path = self._starts_file(number)
        return path.exists() and path.stat().st_size == 8 * entry.documents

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
