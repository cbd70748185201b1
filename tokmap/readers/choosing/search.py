"""`find`: a scan of a view's tokens for ids or texts.

A text has other ids at its two ends than it has alone. So the scan only picks documents that may hold it, and their
decoded text decides. It looks for the text's inner ids; or, for a text too short to have any, for its bytes among
those that the tokens spell; or, where a decoder does more than join bytes, it picks every document.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from tokmap.arguments import gives_items
from tokmap.arrays import Int64s, Tokens, edges
from tokmap.errors import UsageError
from tokmap.mapped.reader import TokenReader
from tokmap.readers.choosing.matching import Array, Patterns
from tokmap.readers.choosing.spelling import Spelling, spelling_of
from tokmap.readers.view import CacheView

Place = tuple[int, int, int]  # document, offset and query
Spell = Callable[[Tokens], tuple[Array, Int64s]]

_AT_ONCE = 1 << 19  # tokens, which stay in the processor's cache from being copied to being compared
_SAMPLES, _SAMPLE = 16, 1 << 12  # runs of tokens, to tell the rare from the common
_FEWEST_IDS = 3  # with fewer, so many documents would be decoded that spelling them all is quicker


@dataclass(frozen=True)
class Match:
    source: str
    document: int  # its index in the cache that was searched
    offset: int  # of the token in which the match begins, among the document's ids
    query: int  # which one of a list; 0 if there was one


def find(view: CacheView, given: Any) -> list[Match]:
    queries = dict(enumerate(_queries(view, given)))
    texts = {number: query for number, query in queries.items() if isinstance(query, str)}
    patterns = {number: query for number, query in queries.items() if number not in texts}
    spelling = spelling_of(view.kept, view.tokenizer.vocab_size) if texts else None
    # Without a fingerprint, the ids may come from another way of splitting than that of the kept tokenizer.
    if spelling and spelling.joins_words and view.tokenizer.encoder_fingerprint:
        inner = zip(texts, spelling.inner_ids(list(texts.values())), strict=True)
        patterns |= {number: ids for number, ids in inner if len(ids) >= _FEWEST_IDS}
    short = {number: text for number, text in texts.items() if number not in patterns}
    spelled = {n: spelling.sure_bytes(text) for n, text in short.items()} if spelling and spelling.joins_all else {}
    spelled = {number: data for number, data in spelled.items() if len(data)}
    everywhere = short.keys() - spelled.keys()

    places, candidates = [], defaultdict(set)
    for place in (*_scan(view.tokens, patterns), *_scan(view.tokens, spelled, spelling.spell if spelling else None)):
        if place[2] in texts:
            candidates[place[0]].add(place[2])
        else:
            places.append(place)
    for document in range(view.tokens.num_documents) if everywhere else sorted(candidates):
        wanted = {number: texts[number] for number in everywhere | candidates.get(document, set())}
        places += _confirm(view, spelling, document, wanted)
    ends = edges([stream.documents for stream in view.streams])[1:].tolist()
    return [Match(view.streams[bisect_right(ends, place[0])].source, *place) for place in sorted(places)]


def _queries(view: CacheView, given: Any) -> list[Any]:
    items = [given] if not gives_items(given) else given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    if items and gives_items(given) and (isinstance(items[0], Integral) or getattr(items[0], "shape", None) == ()):
        items = [items]
    for number, query in enumerate(items):
        name = f"Query {number}" if len(items) > 1 else "The query"
        if not isinstance(query, str):
            query = items[number] = np.asarray(query if gives_items(query) and not isinstance(query, bytes) else None)
            if query.ndim != 1 or (len(query) and query.dtype.kind not in "iu"):
                raise UsageError(f"{name} is neither a text nor a list of ids.")
            if len(query) and not 0 <= query.min() <= query.max() < view.tokenizer.vocab_size:
                raise UsageError(f"{name} has an id outside the vocabulary of {view.tokenizer.vocab_size:,}.")
        if not len(query):
            raise UsageError(f"{name} is empty, and would match everywhere. Leave it out.")
    return items


def _scan(tokens: TokenReader, queries: Mapping[int, Array], spell: Spell | None = None) -> Iterator[Place]:
    """Where these patterns lie within a document. With `spell`, they are bytes, and may run on past its end."""
    total = tokens.num_tokens
    if not queries or not total:
        return
    starts = np.linspace(0, max(total - _SAMPLE, 0), _SAMPLES).astype(np.int64)
    sample = tokens.gather(starts, min(_SAMPLE, total)).ravel()
    patterns, numbers = Patterns(list(queries.values()), spell(sample)[0] if spell else sample), np.array(list(queries))
    step = max(_AT_ONCE, patterns.longest)
    for start in range(0, total, step):
        ids = tokens.read(start, min(start + step + patterns.longest, total))
        data, bounds = spell(ids) if spell else (ids, None)
        positions, which = patterns.find(data)
        if bounds is not None:
            positions = bounds.searchsorted(positions, "right") - 1
        if not (is_ours := positions < step).any():
            continue
        positions, which = positions[is_ours] + start, which[is_ours]
        documents = tokens.count_before(positions + 1) - 1
        found = np.column_stack([documents, positions - tokens.starts_of(documents), numbers[which]])
        if bounds is None:
            found = found[positions + patterns.lengths[which] <= tokens.starts_of(documents + 1)]
        else:
            found = np.unique(found * [1, 0, 1], axis=0)  # only the documents count
        yield from map(tuple, found.tolist())


def _confirm(view: CacheView, spelling: Spelling | None, document: int, texts: Mapping[int, str]) -> list[Place]:
    stored = view.tokens.read(*view.tokens.document_edges(document, document + 1).tolist())
    text, inner = view.kept.text(stored)
    found = sorted((offset, number) for number, wanted in texts.items() for offset in _occurrences(text, wanted))
    if not found:
        return []
    ids, characters = stored[inner], [offset for offset, _ in found]
    offsets = spelling and spelling.token_offsets(ids, text, characters)
    if not offsets:
        stops = range(1, len(ids))
        offsets = [
            bisect_right(stops, at, key=lambda stop: len(view.kept.decode(ids[:stop].tolist()))) for at in characters
        ]
    return [(document, inner.start + offset, number) for offset, (_, number) in zip(offsets, found, strict=True)]


def _occurrences(text: str, wanted: str) -> Iterator[int]:
    at = -1
    while (at := text.find(wanted, at + 1)) >= 0:
        yield at
