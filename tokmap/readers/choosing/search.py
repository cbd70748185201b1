"""`find`: a scan of a view for ids, for texts, or for runs of letters that it shares with texts.

Ids are looked for among the tokens. A text is looked for in the documents' text, since the same text can have many ids.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from tokmap.arguments import gives_items, whole
from tokmap.arrays import Int64s, edges
from tokmap.errors import UsageError
from tokmap.mapped.reader import TokenReader
from tokmap.readers.choosing.matching import Array, Patterns, sample_of
from tokmap.readers.view import CacheView

_AT_ONCE = 1 << 19  # tokens, which stay in the processor's cache from being copied to being compared


@dataclass(frozen=True)
class Match:
    """One place where `find` found a query."""

    source: str
    document: int  # its index in the cache that was searched
    offset: int  # of the token in which the match begins, among the document's ids
    query: int  # which one of a list; 0 if there was one


def find(view: CacheView, given: Any, overlap: int | None) -> list[Match]:
    """What `TokMap.find` does."""
    overlap = None if overlap is None else whole("overlap", overlap)
    queries = dict(enumerate(_queries(view, given, overlap is not None)))
    texts = {number: query for number, query in queries.items() if isinstance(query, str)}
    ids = {number: query for number, query in queries.items() if not isinstance(query, str)}
    found = [np.empty((3, 0), np.int64), *_find_ids(view.tokens, ids)]  # three rows: documents, offsets and queries
    if texts:
        from tokmap.readers.choosing.text_search import find_texts  # which imports pyarrow

        found += find_texts(view, texts, overlap)
    places = np.concatenate(found, axis=1)
    places = places[:, np.lexsort(places[::-1])]
    ends = edges([stream.documents for stream in view.streams])[1:]
    sources = [view.streams[number].source for number in ends.searchsorted(places[0], "right").tolist()]
    return list(map(Match, sources, *places.tolist()))


def _queries(view: CacheView, given: Any, for_overlap: bool) -> list[str | Array]:
    """The queries, checked. `given` is a text, a list of ids, or a list of either."""
    items = [given]
    if gives_items(given):
        items = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
        if items and (isinstance(items[0], Integral) or getattr(items[0], "shape", None) == ()):
            items = [items]
    queries: list[str | Array] = []
    for number, item in enumerate(items):
        name = f"Query {number}" if len(items) > 1 else "The query"
        if for_overlap and not isinstance(item, str):
            raise UsageError(
                f"{name} is not a text, and overlap compares letters. Pass a list of texts, such as one column of a "
                "table, and decode any ids."
            )
        queries.append(item if isinstance(item, str) else _as_ids(item, name, view.tokenizer.vocab_size))
        if not len(queries[-1]) and not for_overlap:
            raise UsageError(f"{name} is empty, and would match everywhere. Leave it out.")
    return queries


def _as_ids(given: Any, name: str, vocab_size: int) -> Array:
    ids = np.asarray(given if gives_items(given) else None)
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise UsageError(f"{name} is neither a text nor a list of ids.")
    if len(ids) and not 0 <= ids.min() <= ids.max() < vocab_size:
        raise UsageError(f"{name} has an id outside the vocabulary of {vocab_size:,}.")
    return ids


def _find_ids(tokens: TokenReader, queries: dict[int, Array]) -> Iterator[Int64s]:
    total = tokens.num_tokens
    if not queries or not total:
        return
    patterns, numbers = Patterns(list(queries.values()), sample_of(tokens)), np.array(list(queries))
    step = max(_AT_ONCE, patterns.longest)
    for start in range(0, total, step):
        positions, which = patterns.find(tokens.read(start, min(start + step + patterns.longest, total)))
        if (is_ours := positions < step).any():
            positions, which = positions[is_ours] + start, which[is_ours]
            documents = tokens.count_before(positions + 1) - 1
            is_within = positions + patterns.lengths[which] <= tokens.starts_of(documents + 1)
            yield np.array([documents, positions - tokens.starts_of(documents), numbers[which]])[:, is_within]
