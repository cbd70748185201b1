"""Where the shards of a tape lie in memory, so that one indexing call can copy rows out of all of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokmap.format import mapping
from tokmap.format.arrays import Int64s, Tokens
from tokmap.format.manifest import ShardEntry
from tokmap.format.shard import map_shard
from tokmap.format.store import Store

NOWHERE = 2**62  # a place beyond all memory, which numpy refuses with an IndexError

Shards = Sequence[tuple[Store, ShardEntry]]


class Mapped(NamedTuple):
    tokens: Tokens
    starts: Int64s
    address: int  # of the first token


class Chart(Struct):
    """For rows of one width. The row that starts at token `p` is `memory[origins[zone of p] + p]`.

    Zone `2k + 1` holds the starts whose rows lie wholly in shard `k`. The origin of every other zone, and of a
    shard that is not mapped yet, is `NOWHERE`. So no start can lead outside a map.
    """

    zones: Int64s  # the last start in each, but for the final zone, which has no end
    origins: Int64s  # the atlas's own array, which fills in as shards are mapped
    memory: NDArray[np.void]
    row: np.dtype[np.integer[Any]]  # turns an element of `memory` into a row of ids


class Atlas(dict[int, Mapped]):
    """Shards by number, mapped when first asked for. None is unmapped while this object lives."""

    def __init__(self, shards: Shards, dtype: np.dtype[Any], bounds: Int64s) -> None:
        self._shards, self._dtype, self._bounds = shards, dtype, bounds
        self._origins = np.full(2 * len(shards) + 1, NOWHERE, np.int64)
        self.charts: dict[int, Chart] = {}

    def __missing__(self, number: int) -> Mapped:
        store, entry = self._shards[number]
        tokens, starts = map_shard(store.local(entry), entry, self._dtype)
        mapped = Mapped(tokens, starts, tokens.__array_interface__["data"][0])
        mapped = self.setdefault(number, mapped)  # another thread may have been quicker
        place = mapped.address // self._dtype.itemsize - 1  # `memory` cannot begin at address 0
        self._origins[2 * number + 1] = place - int(self._bounds[number])
        return mapped

    def draw(self, width: int) -> Chart:
        firsts, ends = self._bounds[:-1], self._bounds[1:]
        # In a shard that is shorter than a row, the zone is empty.
        zones = np.column_stack([firsts - 1, np.maximum(ends - width, firsts - 1)]).ravel()
        row: Any = np.dtype((self._dtype, (width,)))
        self.charts[width] = chart = Chart(zones, self._origins, mapping.memory(width, self._dtype.itemsize), row)
        return chart
