"""The samples that a run has taken so far, as a plan lists them. `seen.py` finds their documents."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Int64s
from tokmap.readers.plans.position import SourceCount
from tokmap.readers.plans.sharing import KnownData
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.sampling.mixture import PassOrder, pass_order
from tokmap.readers.sampling.modes import Cutting
from tokmap.readers.view import CacheView

# Samples at a time. So few stay in the processor's cache, and a row may have a span for each of its tokens.
_MOST_SAMPLES, _MOST_TOKENS = 1 << 15, 1 << 24


class Served(NamedTuple):
    """The samples taken from one layout: some whole passes, and then the first `more` samples of another pass."""

    layout: Layout
    passes: range
    order: PassOrder  # of the last, unfinished pass
    more: int

    @property
    def work(self) -> tuple[int, int]:
        """How many samples must be looked up in the whole passes, and how many in the last.

        If every pass has the same samples, one whole pass stands for them all.
        """
        if self.passes and not (self.layout.needs_epoch or self.layout.shuffled):
            return self.layout.size, 0
        return len(self.passes) * self.layout.size, self.more

    def spans(self) -> Iterator[Spans]:
        """Where those samples lie, in any order and a bounded number at a time."""
        layout, (whole, more) = self.layout, self.work
        for first in range(0, whole, self._step):
            passes, index = np.divmod(np.arange(first, min(first + self._step, whole)), layout.size)
            passes += self.passes.start
            yield layout.spans(index, int(passes[0]) if passes[0] == passes[-1] else passes)
        for index in self._last_pass() if more else ():
            yield layout.spans(index, self.order.number)

    @property
    def _step(self) -> int:
        """Samples at a time. It is a multiple of 8, for the bits of `_last_pass`."""
        return max(min(_MOST_SAMPLES, _MOST_TOKENS // self.layout.width) // 8, 1) * 8

    def _last_pass(self) -> Iterator[Int64s]:
        """The last pass's samples. Many are sorted first, with a bit for each: neighbours are quicker to look up."""
        size, starts = self.layout.size, range(0, self.more, self._step)
        pieces = (self.order.samples(np.arange(at, min(at + self._step, self.more)), size) for at in starts)
        if self.order.key is None or self.more < size // 64:
            yield from pieces
            return
        bits = np.zeros(size // 8 + 1, np.uint8)
        for index in pieces:
            np.add.at(bits, index >> 3, (1 << (index & 7)).astype(np.uint8))  # no sample comes twice
        for first in range(0, size, self._step):
            some = np.unpackbits(bits[first // 8 : (first + self._step) // 8], bitorder="little")
            if len(index := np.flatnonzero(some)):
                yield index + first


class Search(NamedTuple):
    """The caches whose documents are asked about. It lets a plan pass over the sources that cannot hold any."""

    targets: Sequence[CacheView]
    known: KnownData

    def concerns(self, data: str) -> bool:
        """Whether this data may hold any of the targets' tokens."""
        return any(self.known.shares(target, data) is not False for target in self.targets)


class Untraced(NamedTuple):
    """A source that has given tokens in an order which the state no longer holds."""

    name: str
    data: str  # its fingerprint


def served_as_datasets(
    counts: Mapping[str, SourceCount], seed: int | None, layouts: Mapping[str, Layout], search: Search
) -> Iterator[Served | Untraced]:
    """The samples that sources have given as a lone dataset, or as parts of the mixture with this seed.

    `layouts` are those that the plan still has. The others are made again from their counts' settings.
    """
    for name, count in counts.items():
        if not count.samples or not any(map(search.concerns, count.fingerprints)):
            continue
        layout = layouts.get(name)
        if layout is None or layout.settings() != count.cut:
            layout = _made_again(count, search.known)
        if layout is None or count.skipped is not None:
            yield from (Untraced(name, data) for data in count.fingerprints)
        else:
            passes, rest = divmod(count.samples, layout.size)
            yield Served(layout, range(passes), pass_order(seed or 0, name, passes, count.lead), rest)


def _made_again(count: SourceCount, known: KnownData) -> Layout | None:
    """The layout of a dataset that has left the plan, if its data can be found."""
    if not (count.data and count.cut and (cache := known.cache(count.data))):
        return None
    with warnings.catch_warnings(action="ignore"):  # they were given when it was first made
        layout = Cutting.of(count.cut).lay_out(cache)
    return layout if layout.settings() == count.cut else None
