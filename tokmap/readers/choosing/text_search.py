"""Looking for texts in a view's documents: exactly, or by the runs of letters that they share."""

import reprlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tokmap.arrays import Int64s, Tokens
from tokmap.errors import TokMapError, warn
from tokmap.readers.choosing.letters import letters
from tokmap.readers.choosing.matching import Patterns, sample_of
from tokmap.readers.choosing.overlap import SharedRuns
from tokmap.readers.choosing.passages import Passages, passages
from tokmap.readers.choosing.sieve import sieve_for
from tokmap.readers.choosing.token_text import Bytes, Texts, token_text
from tokmap.readers.text import KeptTokenizer
from tokmap.readers.view import CacheView
from tokmap.threads import in_order, thread_count

_FEWEST_LETTERS = 20  # a shorter query would overlap by chance
_AT_ONCE = 1 << 18  # documents
_SLACK = 8  # characters that the cut ends of some ids may add to their text


class _Occurrences:
    """Finds every place where a query stands in a text. `longest` is the most characters that a match can have."""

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
    """Search for texts, which are given by their numbers. Each array has three rows: documents, offsets and queries."""
    return _find_exactly(view, texts) if overlap is None else _find_overlaps(view, texts, overlap)


def _find_exactly(view: CacheView, texts: dict[int, str]) -> list[Int64s]:
    spelling = token_text(view.kept, view.tokenizer)
    _warn_of_normalized(view.kept, texts, str)
    if not view.tokens.num_tokens:
        return []
    wanted, sample = list(texts.values()), sample_of(view.tokens)
    sieve = sieve_for(wanted, spelling, sample)
    chosen = sieve.documents(view.tokens) if sieve else _all_documents(view)
    return _scan(view, chosen, _Occurrences(wanted, spelling.spell(sample)[0]), list(texts), str)


def _find_overlaps(view: CacheView, texts: dict[int, str], overlap: int) -> list[Int64s]:
    queries = _long_enough({number: letters(text) for number, text in texts.items()})
    _warn_of_normalized(view.kept, {number: texts[number] for number in queries}, letters)
    if not queries or not view.tokens.num_tokens:
        return []
    found = _scan(view, _all_documents(view), SharedRuns(list(queries.values()), overlap), list(queries), letters)
    # Each part of a long document has a first run of its own. They come in order, so keep the earliest.
    places = np.concatenate(found, axis=1)
    pairs = places[0] * (max(queries) + 1) + places[2]
    return [places[:, np.unique(pairs, return_index=True)[1]]]


def _all_documents(view: CacheView) -> Iterator[Int64s]:
    total = view.tokens.num_documents
    return (np.arange(at, min(at + _AT_ONCE, total)) for at in range(0, total, _AT_ONCE))


def _scan(
    view: CacheView,
    chosen: Iterator[Int64s],
    finder: _Occurrences | SharedRuns,
    numbers: list[int],
    compared: Callable[[str], str],
) -> list[Int64s]:
    """Run a finder over the chosen documents. Its queries have these `numbers`, and it sees `compared(text)`."""
    spelling, query_numbers = token_text(view.kept, view.tokenizer), np.array(numbers)

    def holds_a_match(ids: Tokens) -> bool:
        return len(compared(view.kept.decode(ids.tolist()))) > finder.longest + _SLACK

    def search(batch: Passages) -> Int64s:
        found = [np.empty((3, 0), np.int64)]
        for texts in spelling.texts(batch.documents):
            which, places, queries = finder.find(texts)
            offsets = batch.first + texts.tokens_at(which, places)
            is_own = (batch.own[0] <= offsets) & (offsets < batch.own[1])
            found.append(np.array([batch.numbers[which], offsets, query_numbers[queries]])[:, is_own])
        return np.concatenate(found, axis=1)

    return list(in_order(search, passages(view.tokens, chosen, holds_a_match, spelling.pieces), thread_count()))


def _long_enough(queries: dict[int, str]) -> dict[int, str]:
    if short := [number for number, query in queries.items() if len(query) < _FEWEST_LETTERS]:
        warn(
            f"Left out {len(short):,} of {len(queries):,} queries, which have under {_FEWEST_LETTERS} letters and "
            f"digits and would match by chance. The first is query {short[0]}. Look for those without overlap."
        )
    return {number: query for number, query in queries.items() if len(query) >= _FEWEST_LETTERS}


def _warn_of_normalized(kept: KeptTokenizer, texts: dict[int, str], compared: Callable[[str], str]) -> None:
    """Warn of the queries that the tokenizer changes, since the cache does not hold those as the input did."""
    if not kept.can_encode:
        return
    # A text that survives between letters or alone is safe: many tokenizers strip the spaces around a document.
    for around in ("a", ""):
        try:
            encoded = kept.encode([around + text + around for text in texts.values()])
        except TokMapError:  # a build would have refused such a text too
            return
        stored = {number: kept.decode(encoded.document(at).tolist()) for at, number in enumerate(texts)}
        texts = {number: text for number, text in texts.items() if compared(text) not in compared(stored[number])}
        if not texts:
            return
    number = next(iter(texts))
    warn(
        f"The tokenizer normalizes or loses characters in {len(texts):,} of the queries, so they may be in the "
        f"input and not be found. Query {number} would be stored as {reprlib.repr(stored[number])}. Look for "
        "cache.decode(cache.encode(text)) instead" + (", or pass overlap=." if compared is str else ".")
    )
