"""From the spans of a batch back to caches, sources and documents."""

from dataclasses import dataclass, field

import numpy as np

from tokmap.readers.cache import TokMap
from tokmap.readers.layout import Layout, Spans


@dataclass(frozen=True)
class Location:
    """Where a row, or one piece of a packed row, comes from.

    Tokens and documents are numbered as in `tokmap.open(cache, split, source)`.
    """

    row: int
    cache: str
    split: str
    source: str
    start: int
    stop: int
    documents: range
    _opened: TokMap = field(repr=False, compare=False)

    def text(self) -> str:
        """Those tokens, decoded."""
        source = self._opened._only(self.source)
        return source.decode(source.tokens(self.start, self.stop))


def locate(layout: Layout, spans: Spans) -> list[Location]:
    locations = []
    starts, lengths = spans.table(layout.width)
    for row, slot in np.argwhere(lengths).tolist():
        number = int(layout.bounds.searchsorted(starts[row, slot], "right")) - 1
        cache = layout.caches[number]
        start = int(starts[row, slot] - layout.bounds[number])
        stop = start + int(lengths[row, slot])
        source = int(cache._bounds.searchsorted(start, "right")) - 1
        base, earlier = int(cache._bounds[source]), sum(s.documents for s in cache._streams[:source])
        before = cache._tape.documents_before
        documents = range(before(start + 1) - 1 - earlier, before(stop) - earlier)
        place = (cache.path, cache.split, cache.sources[source])
        locations.append(Location(row, *place, start - base, stop - base, documents, cache))
    return locations
