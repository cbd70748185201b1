"""From the spans of a batch back to caches, sources and documents."""

from dataclasses import dataclass, field

import numpy as np

from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.view import CacheView


@dataclass(frozen=True)
class Location:
    """Where a row, or one piece of a packed row, comes from.

    Tokens and documents are numbered as in `tokmap.open(cache, split, source)`.

    >>> place = tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=16), 2, shuffle=False).locate(0)[1]
    >>> isinstance(place, tokmap.Location), place.row, place.start, place.stop, place.documents
    (True, 1, 16, 33, range(1, 3))
    """

    row: int
    cache: str
    split: str
    source: str
    start: int
    stop: int
    documents: range
    _view: CacheView = field(repr=False, compare=False)

    def text(self) -> str:
        """Those tokens, decoded.

        >>> tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=4), 2, shuffle=False).locate(0)[0].text()
        'Article 0 has a few'
        """
        return self._view.decode(self._view.only(self.source).tokens.read(self.start, self.stop).tolist())


def locate(layout: Layout, spans: Spans) -> list[Location]:
    locations = []
    starts, lengths = spans.table(layout.width)
    for row, slot in np.argwhere(lengths).tolist():
        number = int(layout.bounds.searchsorted(starts[row, slot], "right")) - 1
        cache = layout.caches[number]
        start = int(starts[row, slot] - layout.bounds[number])
        stop = start + int(lengths[row, slot])
        source = int(cache.bounds.searchsorted(start, "right")) - 1
        base, earlier = int(cache.bounds[source]), sum(s.documents for s in cache.streams[:source])
        before = cache.tokens.documents_before
        documents = range(before(start + 1) - 1 - earlier, before(stop) - earlier)
        place = (cache.path, cache.split, cache.streams[source].source)
        locations.append(Location(row, *place, start - base, stop - base, documents, cache))
    return locations
