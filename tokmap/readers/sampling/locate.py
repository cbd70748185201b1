"""From the spans of a batch back to caches, sources and documents."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tokmap.arrays import edges
from tokmap.readers.sampling.layout import Layout, Spans
from tokmap.readers.view import CacheView


@dataclass(frozen=True)
class Location:
    """Where a row comes from, or one piece of it if the row is packed, or of a view or of shuffled documents.

    Tokens and documents are numbered as in `tokmap.open(cache, split, source)`, for a view too.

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
        return self._view.kept.decode(self._view.tokens.read(self.start, self.stop).tolist())

    def rows(self) -> list[dict[str, Any]]:
        """The columns of those documents, as `TokMap.row` gives them.

        >>> tokmap.TokMapLoader(tokmap.TokMapDataset("data/wiki", seq_len=4), 2).locate(0)[0].rows()[0]["_source"]
        'default'
        """
        from tokmap.readers.choosing.columns import Columns

        return Columns(self._view).rows(self.documents)


def source_names(layout: Layout, spans: Spans) -> list[str | None]:
    """For each row, its name in a mixture or curriculum, or else its source in the cache. None for filler."""
    names, starts = [], []
    for name, cache, base in zip(layout.names, layout.caches, layout.bounds.tolist(), strict=False):
        names += [stream.source if name is None else name for stream in cache.streams]
        starts.append(cache.bounds[:-1] + base)
    sources = np.concatenate(starts).searchsorted(spans.firsts, "right") - 1
    is_real = spans.filled(layout.width) > 0
    return [names[source] if real else None for source, real in zip(sources.tolist(), is_real.tolist(), strict=True)]


def locate(layout: Layout, spans: Spans) -> list[Location]:
    """A `Location` for each stored piece of these rows."""
    locations = []
    bases: dict[tuple[int, int], CacheView] = {}  # each source of each cache, whole
    lengths, firsts = spans.in_full(layout.width)
    rows = np.arange(spans.rows).repeat(np.diff(firsts))
    for row, position, size in zip(rows.tolist(), spans.start.tolist(), lengths.tolist(), strict=True):
        number = int(layout.bounds.searchsorted(position, "right")) - 1
        cache = layout.caches[number]
        bounds = edges([stream.tokens for stream in cache.base_streams])
        for first, length in cache.base_spans(position - int(layout.bounds[number]), size):
            source = int(bounds.searchsorted(first, "right")) - 1
            name, start = cache.base_streams[source].source, first - int(bounds[source])
            if (number, source) not in bases:
                bases[number, source] = cache.whole_source(name)
            base = bases[number, source]
            before = base.tokens.documents_before
            documents = range(before(start + 1) - 1, before(start + length))
            locations.append(Location(row, cache.path, cache.split, name, start, start + length, documents, base))
    return locations
