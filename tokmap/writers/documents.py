"""What `add_docs` is given, checked and cut into batches."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tokmap.arguments import gives_items
from tokmap.encoders.tokenizer import Encoded
from tokmap.errors import TokMapError, UsageError
from tokmap.format.arrays import Tokens, edges
from tokmap.sources.batch import BATCH_SIZE, DOCUMENT_COST


def batches(docs: Iterable[Any], vocab_size: int, place: str) -> Iterator[list[str] | Encoded]:
    """Runs of texts as lists, and runs of id sequences already joined."""
    if not gives_items(docs):
        raise UsageError(
            f"docs must be an iterable of documents, not one {type(docs).__name__}. "
            "For a single text pass [text]; of a table, pass one column; to read files use tokmap.build."
        )
    batch: list[Any] = []
    size = first = 0
    holds_text = False

    def finished() -> list[str] | Encoded:
        return batch if holds_text else _join(batch, vocab_size, place, first)

    for number, document in enumerate(docs):
        is_text = isinstance(document, str)
        if batch and (size >= BATCH_SIZE or is_text != holds_text):
            yield finished()
            batch, size, first = [], 0, number
        holds_text = is_text
        batch.append(document if is_text else _as_ids(document, f"{place}, document {number:,}"))
        size += len(batch[-1]) + DOCUMENT_COST
    if batch:
        yield finished()


def _as_ids(document: Any, place: str) -> Tokens:
    if isinstance(document, Mapping):
        keys = ", ".join(map(str, document))
        raise TokMapError(f"{place}: is a mapping (keys: {keys}). Pass one field: (row['text'] for row in rows).")
    if isinstance(document, bytes | bytearray):
        raise TokMapError(f"{place}: is bytes. Decode it to str, or pass list(data) to use the bytes as ids.")
    try:
        ids = np.asarray(document)
    except (ValueError, TypeError, RuntimeError):
        ids = np.asarray(None)
    if ids.ndim != 1:
        raise TokMapError(
            f"{place}: must be a str or a flat sequence of ids, not {document!r:.60}. "
            "For a single document of ids pass [ids]."
        )
    if len(ids) and ids.dtype.kind not in "iu":
        wrong = next((item for item in document if type(item) is not int or abs(item) >= 2**63), document[0])
        raise TokMapError(f"{place}: holds {wrong!r:.40}, which is not an integer id. Pass token ids or a str.")
    if ids.dtype == np.uint64 and len(ids) and ids.max() >= 2**63:
        raise TokMapError(f"{place}: the id {ids.max()} is beyond any vocabulary. Check the ids.")
    return ids.astype(np.int64)  # a copy, in case the caller fills one buffer again and again


def _join(documents: list[Tokens], vocab_size: int, place: str, first: int) -> Encoded:
    ids, bounds = np.concatenate(documents), edges([len(document) for document in documents])
    if len(ids) and (ids.min() < 0 or ids.max() >= vocab_size):
        at = int(np.argmax((ids < 0) | (ids >= vocab_size)))
        number = int(bounds.searchsorted(at, "right")) - 1
        fault = "negative" if ids[at] < 0 else f"beyond the vocabulary of {vocab_size:,}"
        raise TokMapError(
            f"{place}, document {first + number:,}, position {at - bounds[number]:,}: the id {ids[at]} is "
            f"{fault}. Check the ids, and the tokenizer or vocab_size."
        )
    return Encoded(ids, bounds)
