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
    source: str
    document: int  # its index in the cache that was searched
    offset: int  # of the token in which the match begins, among the document's ids
    query: int  # which one of a list; 0 if there was one


def find(view: CacheView, given: Any, overlap: int | None) -> list[Match]:
    overlap = None if overlap is None else whole("overlap", overlap)
    queries = dict(enumerate(_queries(view, given, overlap is not None)))
    texts = {number: query for number, query in queries.items() if isinstance(query, str)}
    # Each has three rows: documents, offsets and queries.
    found = [np.empty((3, 0), np.int64), *_find_ids(view.tokens, {n: q for n, q in queries.items() if n not in texts})]
    if texts:
        from tokmap.readers.choosing.text_search import find_texts

        found += find_texts(view, texts, overlap)
    places = np.concatenate(found, axis=1)
    places = places[:, np.lexsort(places[::-1])]
    ends = edges([stream.documents for stream in view.streams])[1:]
    sources = [view.streams[number].source for number in ends.searchsorted(places[0], "right").tolist()]
    return list(map(Match, sources, *places.tolist()))


def _queries(view: CacheView, given: Any, for_overlap: bool) -> list[Any]:
    items = [given] if not gives_items(given) else given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    if items and gives_items(given) and (isinstance(items[0], Integral) or getattr(items[0], "shape", None) == ()):
        items = [items]
    for number, query in enumerate(items):
        name = f"Query {number}" if len(items) > 1 else "The query"
        if not isinstance(query, str):
            if for_overlap:
                raise UsageError(f"{name} is not a text, and overlap compares letters. Decode it, or leave it out.")
            query = items[number] = np.asarray(query if gives_items(query) and not isinstance(query, bytes) else None)
            if query.ndim != 1 or (len(query) and query.dtype.kind not in "iu"):
                raise UsageError(f"{name} is neither a text nor a list of ids.")
            if len(query) and not 0 <= query.min() <= query.max() < view.tokenizer.vocab_size:
                raise UsageError(f"{name} has an id outside the vocabulary of {view.tokenizer.vocab_size:,}.")
        if not len(query) and not for_overlap:
            raise UsageError(f"{name} is empty, and would match everywhere. Leave it out.")
    return items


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
