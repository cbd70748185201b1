"""Reading shards without a map: just the bytes that are needed, by requests or by `pread`."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError, os_errors
from tokmap.format.checksums import check_chunks, covering, parse_checksums
from tokmap.format.header import CHUNK, RESTORE, SIZE, Header
from tokmap.format.shard import read_header
from tokmap.mapped import mapping
from tokmap.mapped.shard_maps import Section, StoredShards, make_room_for_a_map, ranged_starts
from tokmap.mapped.spans import Pieces, copy_spans, groups
from tokmap.storage.base import Range, Store, read_ranges
from tokmap.storage.local_copies import LocalCopies

_LARGEST = 1 << 21  # bytes in a request
_OFFSETS_AT_ONCE = 1 << 26  # bytes
_WORTH_A_MAP = 1 << 16  # bytes of offsets

# The stages and mixtures that read one open cache share these.
_headers: WeakKeyDictionary[Store, dict[str, Header]] = WeakKeyDictionary()


class ShardRanges:
    """Reads parts of shards by number. Document offsets are fetched whole, checked, and kept on local disk."""

    def __init__(self, shards: StoredShards, dtype: np.dtype[Any]) -> None:
        self._shards, self._dtype = shards, dtype

    def copy(self, section: Section, pieces: Pieces, out: NDArray[Any]) -> None:
        """Copy pieces of a section to their places in `out`. Those that touch, or nearly do, are fetched together."""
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
        """Where a shard's documents start among its tokens."""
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
        by_hash = {self._shards[number][1].hash: number for number in numbers if not self._has_starts(number)}
        missing = list(by_hash.values())  # a shard may be listed more than once
        self._fetch(missing, [])
        sizes = [8 * self._shards[number][1].documents + 2 * CHUNK for number in missing]  # with the chunks around them
        for _, some in groups(np.cumsum(sizes, dtype=np.int64) // _OFFSETS_AT_ONCE):
            batch = np.array(missing)[some].tolist()
            for number, data in zip(batch, self._checked_sections(batch, "documents"), strict=True):
                store, entry = self._shards[number]
                if (np.diff(np.frombuffer(data, "<i8"), prepend=0, append=entry.tokens) < 0).any():
                    raise TokMapError(f"{store.place}/{entry.name}: its document offsets are damaged. {RESTORE}")
                LocalCopies.keep(self._starts_file(number), data)

    def check(self, number: int, section: Section) -> None:
        """Raise if a shard has this section and it does not match its checksums."""
        self._fetch([number], [])
        if section in self._header(number).sections:
            list(self._checked_sections([number], section))

    def _checked_sections(self, numbers: Sequence[int], section: Section) -> Iterator[bytes]:
        """One section of each of these shards, whose headers are known, once it has matched its checksums."""
        wanted = []
        for number in numbers:
            (store, entry), header = self._shards[number], self._header(number)
            wanted.append(Range(store, entry, *covering(header, section)))
            wanted.append(Range(store, entry, header.sections["checksums"].offset, entry.size))
        fetched = _read_in_parts(wanted)
        for number, asked, chunks, table in zip(numbers, wanted[::2], fetched[::2], fetched[1::2], strict=True):
            header, place = self._header(number), f"{asked.store.place}/{asked.entry.name}"
            check_chunks(parse_checksums(header, table, place), asked.start, chunks, place)
            yield chunks[header.sections[section].offset - asked.start : header.sections[section].end - asked.start]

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
        results = _read_in_parts([*(Range(store, entry, 0, SIZE) for store, entry in unchecked), *wanted])
        for (store, entry), data in zip(unchecked, results, strict=False):
            place = f"{store.place}/{entry.name}"
            header = read_header(io.BytesIO(data), entry.size, entry, place)
            if header.width != self._dtype.itemsize:
                raise TokMapError(f"{place}: does not hold {self._dtype.name}, as the manifest says. {RESTORE}")
            _headers[store][entry.name] = header
        return results[len(unchecked) :]


def _read_in_parts(ranges: Sequence[Range]) -> list[bytes]:
    """The bytes of each range. Long ones are read in parts, which a remote store fetches side by side."""
    parts = [
        [one._replace(start=at, stop=min(at + _LARGEST, one.stop)) for at in range(one.start, one.stop, _LARGEST)]
        for one in ranges
    ]
    results = iter(read_ranges([*chain.from_iterable(parts)]))
    return [b"".join(islice(results, len(some))) for some in parts]
