"""Where shards lie in memory, so that one indexing call can copy rows out of all of them.

Every raw address in tokmap is in this file.
"""

import os
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, Literal, get_args
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tokmap.arrays import Bools, Int64s, Tokens
from tokmap.errors import TokMapError, os_errors
from tokmap.format.checksums import check_chunks, covering, parse_checksums
from tokmap.format.header import RESTORE
from tokmap.format.manifest import ShardEntry
from tokmap.format.shard import read_header
from tokmap.mapped import mapping
from tokmap.mapped.spans import Pieces, copy_spans
from tokmap.storage.base import Store

MAX_MAPS = 40_000  # in a process; Linux allows 65,530 by default
_SHARDS_AT_ONCE = 256  # a copy keeps so many mapped until it is done, whatever the limit on maps
_NOWHERE = 2**62  # a place beyond all memory, which numpy refuses with an IndexError

StoredShards = Sequence[tuple[Store, ShardEntry]]
Section = Literal["tokens", "documents", "mask"]
_SECTIONS = get_args(Section)
_INT64 = np.dtype("<i8")


class _AddressSpace(np.ndarray[Any, Any]):
    """Memory as an array. Reading it where nothing is mapped kills the interpreter, so it does not print."""

    def __repr__(self) -> str:
        return "<the address space>"

    __str__ = __repr__


@cache
def _address_space(dtype: np.dtype[Any]) -> _AddressSpace:
    """Element `i` lies at address `(i + 1) * itemsize`, since no array can begin at address 0."""
    layout = {"data": (dtype.itemsize, True), "shape": (2**48 // dtype.itemsize,), "typestr": dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout)).view(_AddressSpace)


class MappedShard:
    """A shard's tokens and document starts, once its header and length have proved to be the expected."""

    def __init__(self, store: Store, entry: ShardEntry, dtype: np.dtype[Any]) -> None:
        path = store.local(entry)
        with os_errors(path), path.open("rb", buffering=0) as file:
            header = read_header(file, os.fstat(file.fileno()).st_size, entry, path)
            if header.width != dtype.itemsize:
                raise TokMapError(f"{path}: does not hold {dtype.name}, as the manifest says. {RESTORE}")
            data = mapping.map_file(file, header.length)
        tokens, starts = header.sections["tokens"], header.sections["documents"]
        self.tokens: Tokens = data[tokens.offset : tokens.end].view(dtype)
        self.starts: Int64s = data[starts.offset : starts.end].view("<i8")
        address: int = data.__array_interface__["data"][0]
        sections, self._header, self._data, self._path = header.sections, header, data, path
        self.addresses = {name: address + sections[name].offset if name in sections else 0 for name in _SECTIONS}

    def check(self, section: Section) -> None:
        """Raise if the shard has this section and it does not match its checksums."""
        if section in self._header.sections:
            table, (start, stop) = self._header.sections["checksums"], covering(self._header, section)
            checksums = parse_checksums(self._header, self._data[table.offset : table.end].data, self._path)
            check_chunks(checksums, start, self._data[start:stop].data, self._path)


class RowAddresses:
    """Copies rows of one width out of mapped shards, in half the time of a slice for each.

    `_memory` is the whole address space as an array: element `i` is the row at address `(i + 1) * itemsize`. Never
    print it or hand it out, since reading where nothing is mapped kills the interpreter.

    The row that starts at token `p` is `_memory[origins[zone of p] + p]`. Zone `2k + 1` holds the starts whose rows
    lie wholly in shard `k`. The origin of every other zone, and of a shard that is not mapped, is `_NOWHERE`. So no
    start can lead outside a map.
    """

    def __init__(self, held: "_Held", bounds: Int64s, dtype: np.dtype[Any], width: int) -> None:
        self._shards, self._origins = held.shards, held.origins  # the first keeps alive all that the second points to
        firsts, ends, size = bounds[:-1], bounds[1:], dtype.itemsize
        # The last start in each zone, but for the final one, which has no end. A shard shorter than a row has none.
        self._zones = np.column_stack([firsts - 1, np.maximum(ends - width, firsts - 1)]).ravel()
        self._row: Any = np.dtype((dtype, (width,)))
        layout = {"data": (size, True), "shape": (2**48 // size,), "strides": (size,), "typestr": f"|V{width * size}"}
        self._memory = np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3}))

    def copy(self, starts: Int64s) -> tuple[Tokens, Bools | None]:
        """The rows, and which of them are still to be filled in: those that span shards, or lie in an unmapped one."""
        places: Int64s = self._origins[self._zones.searchsorted(starts)]
        places += starts
        try:
            return self._memory[places].view(self._row), None
        except IndexError:
            astray = places >= _NOWHERE
        if astray.all():
            return np.empty(len(starts), self._row), astray
        places[astray] = places.min()  # any row that can be copied will do
        return self._memory[places].view(self._row), astray


class _Held:
    """The maps that one `ShardMaps` has used since the process last reached its limit."""

    def __init__(self, count: int) -> None:
        self.shards: dict[int, MappedShard] = {}
        self.origins = np.full(2 * count + 1, _NOWHERE, np.int64)
        self.addresses = {section: np.zeros(count, np.int64) for section in _SECTIONS}  # 0 if not mapped
        self.rows: dict[int, RowAddresses] = {}  # by width


# Only this keeps maps alive, apart from reads that are under way. So the limit holds across all readers.
_held: WeakKeyDictionary["ShardMaps", _Held] = WeakKeyDictionary()
# The stages and mixtures that read one open cache share its maps.
_mapped: WeakValueDictionary[tuple[Store, ShardEntry], MappedShard] = WeakValueDictionary()
# The document offsets of shards that are read by ranges, by the shard's name. They count towards the limit too.
ranged_starts: WeakKeyDictionary[Store, dict[str, Int64s]] = WeakKeyDictionary()


def make_room_for_a_map() -> None:
    """If the process is at its limit of maps, drop those of all shards. They are mapped again when needed."""
    if mapping.live_maps() >= MAX_MAPS:
        _held.clear()
        ranged_starts.clear()


class ShardMaps:
    """Shards by number, mapped when first asked for. When the process has too many maps, all are dropped."""

    def __init__(self, shards: StoredShards, dtype: np.dtype[Any], bounds: Int64s) -> None:
        """`bounds` says at which token each shard starts."""
        self._shards, self._dtype, self._bounds = shards, dtype, bounds
        self._rows: dict[int, ref[RowAddresses]] = {}  # a shortcut to `_Held.rows`, which every batch takes

    def __getitem__(self, number: int) -> MappedShard:
        return self._holding().shards.get(number) or self._map(number)

    def rows(self, width: int) -> RowAddresses:
        if (known := self._rows.get(width)) and (rows := known()):
            return rows
        held = self._holding()
        rows = held.rows[width] = RowAddresses(held, self._bounds, self._dtype, width)
        self._rows[width] = ref(rows)
        return rows

    def copy(self, section: Section, pieces: Pieces, out: NDArray[Any]) -> None:
        """Copy pieces of a section to their places in `out`. They are counted in elements of its type."""
        held = self._holding()  # keeps its shards mapped until this returns
        addresses = held.addresses[section][pieces.parts]
        if addresses.all():
            _copy_from(addresses, pieces, out)
            return
        del held
        numbers, ranks = np.unique(pieces.parts, return_inverse=True)
        for first in range(0, len(numbers), _SHARDS_AT_ONCE):
            shards = [self[number] for number in numbers[first : first + _SHARDS_AT_ONCE].tolist()]
            some = (ranks >= first) & (ranks < first + len(shards))
            addresses = np.array([shard.addresses[section] for shard in shards], np.int64)
            _copy_from(addresses[ranks[some] - first], pieces.some(some), out)
            del shards

    def starts(self, numbers: Int64s, documents: Int64s) -> Int64s:
        """The stored offsets of documents, which must exist. `numbers` has the shard of each, or one for all."""
        held = self._holding()  # keeps its shards mapped until this returns
        addresses = held.addresses["documents"][numbers]
        if addresses.all():
            return np.asarray(_address_space(_INT64)[(addresses >> 3) - 1 + documents])
        del held
        starts, places = np.empty(len(documents), _INT64), np.arange(len(documents))
        self.copy("documents", Pieces(*np.broadcast_arrays(numbers, documents, 1, places)), starts)
        return starts

    def prefetch(self, pieces: Pieces) -> None:
        size, spans = self._dtype.itemsize, []
        for number, start, length in zip(*(array.tolist() for array in pieces[:3]), strict=True):
            addresses = self[number].addresses
            spans.append((addresses["tokens"] + start * size, length * size))
            if addresses["mask"]:
                spans.append((addresses["mask"] + start // 8, length // 8 + 1))
        mapping.will_need(spans)

    def _holding(self) -> _Held:
        return _held.get(self) or _held.setdefault(self, _Held(len(self._shards)))

    def _map(self, number: int) -> MappedShard:
        store, entry = self._shards[number]
        key = store, replace(entry, columns=None)  # an open cache's columns may change, and its tokens never do
        shard = _mapped.get(key)
        if shard is None:
            make_room_for_a_map()
            shard = _mapped[key] = MappedShard(store, entry, self._dtype)
        held = self._holding()
        shard = held.shards.setdefault(number, shard)  # another thread may have been quicker
        place = shard.addresses["tokens"] // self._dtype.itemsize - 1  # no array can begin at address 0
        held.origins[2 * number + 1] = place - int(self._bounds[number])
        for section, address in shard.addresses.items():
            held.addresses[section][number] = address
        return shard


def _copy_from(addresses: Int64s, pieces: Pieces, out: NDArray[Any]) -> None:
    starts = addresses // out.itemsize - 1 + pieces.starts
    copy_spans(_address_space(out.dtype), starts, pieces.lengths, out, pieces.places)
