"""Looking for texts in a view's documents: exactly, or by the runs of letters that they share."""

import reprlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tokmap.arrays import Int64s, Tokens
from tokmap.errors import TokMapError, warn
from tokmap.readers.choosing.matching import Patterns, sample_of
from tokmap.readers.choosing.overlap import FEWEST_LETTERS, SharedRuns, letters
from tokmap.readers.choosing.passages import Passages, passages
from tokmap.readers.choosing.sieve import sieve_for
from tokmap.readers.choosing.token_text import Bytes, Texts, token_text
from tokmap.readers.text import KeptTokenizer
from tokmap.readers.view import CacheView
from tokmap.threads import in_order, thread_count

_AT_ONCE = 1 << 18  # documents
_SLACK = 8  # characters that the cut ends of some ids may add to their text


class _Occurrences:
    """Finds every place where a query stands in a text."""

    def __init__(self, queries: Sequence[str], sample: Bytes) -> None:
        self.longest = max(map(len, queries))
        encoded = [np.frombuffer(query.encode(errors="surrogatepass"), np.uint8) for query in queries]
        self._patterns = Patterns(encoded, sample)

    def find(self, texts: Texts) -> tuple[Int64s, Int64s, Int64s]:
        """For each match the number of its text, its place in `texts.data`, and its query."""
        places, queries = self._patterns.find(texts.data)
        numbers = texts.starts.searchsorted(places, "right") - 1
        is_within = (numbers >= 0) & (places + self._patterns.lengths[queries] <= texts.stops[numbers])
        return numbers[is_within], places[is_within], queries[is_within]


def find_texts(view: CacheView, texts: dict[int, str], overlap: int | None) -> list[Int64s]:
    """Takes the queries by their numbers. Each array that it gives has three rows: documents, offsets and queries."""
    tokens, spelling = view.tokens, token_text(view.kept, view.tokenizer)
    compared = str if overlap is None else letters  # what is compared of a text
    queries = {number: compared(text) for number, text in texts.items()}
    if overlap is not None:
        queries = _long_enough(queries)
    _warn_of_normalized(view.kept, {number: texts[number] for number in queries}, compared)
    if not queries or not tokens.num_tokens:
        return []
    wanted, numbers, total = list(queries.values()), np.array(list(queries)), tokens.num_documents
    chosen: Iterator[Int64s] = (np.arange(at, min(at + _AT_ONCE, total)) for at in range(0, total, _AT_ONCE))
    finder: _Occurrences | SharedRuns
    if overlap is None:
        sample = sample_of(tokens)
        finder = _Occurrences(wanted, spelling.spell(sample)[0])
        if sieve := sieve_for(wanted, spelling, sample):
            chosen = sieve.documents(tokens)
    else:
        finder = SharedRuns(wanted, overlap)

    def holds_a_match(ids: Tokens) -> bool:
        return len(compared(view.kept.decode(ids.tolist()))) > finder.longest + _SLACK

    def search(some: Passages) -> Int64s:
        found = [np.empty((3, 0), np.int64)]
        for part in spelling.texts(some.documents):
            which, places, queries = finder.find(part)
            offsets = some.first + part.tokens_at(which, places)
            is_own = (some.own[0] <= offsets) & (offsets < some.own[1])
            found.append(np.array([some.numbers[which], offsets, numbers[queries]])[:, is_own])
        return np.concatenate(found, axis=1)

    found = list(in_order(search, passages(tokens, chosen, holds_a_match, spelling.pieces), thread_count()))
    if overlap is None or not found:
        return found
    # Each part of a long document has a first run of its own, and they come in order.
    places = np.concatenate(found, axis=1)
    return [places[:, np.unique(places[0] * (numbers[-1] + 1) + places[2], return_index=True)[1]]]


def _long_enough(queries: dict[int, str]) -> dict[int, str]:
    if short := [number for number, query in queries.items() if len(query) < FEWEST_LETTERS]:
        warn(
            f"Left out {len(short):,} of {len(queries):,} queries, which have under {FEWEST_LETTERS} letters and "
            f"digits and would match by chance. The first is query {short[0]}. Look for those without overlap."
        )
    return {number: query for number, query in queries.items() if len(query) >= FEWEST_LETTERS}


def _warn_of_normalized(kept: KeptTokenizer, texts: dict[int, str], compared: Callable[[str], str]) -> None:
    """A text that the tokenizer changes is not in the cache as it stood in the input."""
    stored: dict[int, str] = {}
    # A text that survives alone or between letters is safe: many tokenizers strip the spaces around a document.
    for around in ("a", "") if kept.can_encode else ():
        try:
            encoded = kept.encode([around + text + around for text in texts.values()])
        except TokMapError:  # a build would have refused such a text too
            return
        stored = {number: kept.decode(encoded.document(at).tolist()) for at, number in enumerate(texts)}
        texts = {number: text for number, text in texts.items() if compared(text) not in compared(stored[number])}
        if not texts:
            return
    if stored:
        number = next(iter(texts))
        warn(
            f"The tokenizer normalizes or loses characters in {len(texts):,} of the queries, so they may be in the "
            f"input and not be found. Query {number} would be stored as {reprlib.repr(stored[number])}. Look for "
            "cache.decode(cache.encode(text)) instead" + (", or pass overlap=." if compared is str else ".")
        )
