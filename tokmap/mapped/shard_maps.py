"""Where shards lie in memory, so that one indexing call can copy rows out of all of them.

Every raw address in tokmap is in this file.
"""

import os
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from tokmap.arrays import Bools, Int64s, Tokens
from tokmap.errors import TokMapError, os_errors
from tokmap.format.header import RESTORE
from tokmap.format.manifest import ShardEntry
from tokmap.format.shard import read_header
from tokmap.mapped import mapping
from tokmap.storage.base import Store

MAX_MAPS = 40_000  # in a process; Linux allows 65,530 by default
WIDEST = 2**15 - 1  # tokens in a row of `RowAddresses`: numpy describes no array of 2**63 bytes
_NOWHERE = 2**62  # a place beyond all memory, which numpy refuses with an IndexError

StoredShards = Sequence[tuple[Store, ShardEntry]]
Piece = tuple[int, int, int]  # a shard's number, and a start and a stop within it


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
        self.address: int = self.tokens.__array_interface__["data"][0]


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
        places: Int64s = self._origins[self._zones.searchsorted(starts)] + starts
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
        self.rows: dict[int, RowAddresses] = {}  # by width


# Only this keeps maps alive, apart from reads that are under way. So the limit holds across all readers.
_held: WeakKeyDictionary["ShardMaps", _Held] = WeakKeyDictionary()
# The stages and mixtures that read one open cache share its maps.
_mapped: WeakValueDictionary[tuple[Store, ShardEntry], MappedShard] = WeakValueDictionary()


class ShardMaps:
    """Shards by number, mapped when first asked for. When the process has too many maps, all are dropped."""

    def __init__(self, shards: StoredShards, dtype: np.dtype[Any], bounds: Int64s) -> None:
        """`bounds` says at which token each shard starts."""
        self._shards, self._dtype, self._bounds = shards, dtype, bounds

    def __getitem__(self, number: int) -> MappedShard:
        return self._holding().shards.get(number) or self._map(number)

    def rows(self, width: int) -> RowAddresses:
        held = self._holding()
        if width not in held.rows:
            held.rows[width] = RowAddresses(held, self._bounds, self._dtype, width)
        return held.rows[width]

    def prefetch(self, pieces: Iterable[Piece]) -> None:
        size = self._dtype.itemsize
        mapping.will_need((self[number].address + low * size, (high - low) * size) for number, low, high in pieces)

    def _holding(self) -> _Held:
        return _held.get(self) or _held.setdefault(self, _Held(len(self._shards)))

    def _map(self, number: int) -> MappedShard:
        stored = self._shards[number]
        shard = _mapped.get(stored)
        if shard is None:
            if mapping.live_maps() >= MAX_MAPS:
                _held.clear()
            shard = _mapped[stored] = MappedShard(*stored, self._dtype)
        held = self._holding()
        shard = held.shards.setdefault(number, shard)  # another thread may have been quicker
        place = shard.address // self._dtype.itemsize - 1  # no array can begin at address 0
        held.origins[2 * number + 1] = place - int(self._bounds[number])
        return shard
