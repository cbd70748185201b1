"""A unit's batches through the tokenizer, and what becomes of the rows that it cannot take."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from tokmap.arrays import Documents
from tokmap.conversation import UNTRAINED
from tokmap.encoders.chat.encoder import chat_encoder, render
from tokmap.encoders.encoder import Encoder, Unencodable
from tokmap.errors import TokMapError
from tokmap.sources.batch import Batch
from tokmap.sources.collector import SKIP
from tokmap.sources.source import ReadOptions
from tokmap.sources.units import Unit, read_unit
from tokmap.threads import in_order
from tokmap.writers.jobs.journal import UnitResult

_UNCUT_LIMIT = 16_000_000  # bytes that are tokenized in one piece: a quarter of the default max_doc_bytes


class EncodedBatch(NamedTuple):
    batch: Batch
    documents: Documents  # one for each of its texts
    refused: dict[int, str]  # as in `UnitResult`
    error: TokMapError | None = None  # about the row that follows


def encode_unit(
    unit: Unit, options: ReadOptions, chat: bytes | None, done: UnitResult, encoder: Encoder, threads: int
) -> Generator[EncodedBatch, None, None]:
    """A row that is an error is raised only after all before it, since the budget may be met by then."""
    limit = max(options.limit // 4, _UNCUT_LIMIT)

    def encode(numbered: tuple[list[int] | range, Batch]) -> EncodedBatch:
        numbers, batch = numbered
        refused: dict[int, str] = {}
        error = None
        while True:
            try:
                return EncodedBatch(batch, encode_batch(batch, encoder, limit), refused, error)
            except Unencodable as failure:
                reasons = {at: refusal.reason for at, refusal in failure.refusals.items()}
                if options.skip_errors:
                    refused |= {numbers[at]: reason for at, reason in reasons.items()}
                else:
                    at, refusal = next(iter(failure.refusals.items()))
                    error = TokMapError(f"{batch.place(at)}: {refusal.cause}. {refusal.remedy}, or {SKIP}.")
                    reasons = dict.fromkeys(range(at, len(batch.texts)), refusal.reason)
                numbers = [number for at, number in enumerate(numbers) if at not in reasons]
                batch = batch.without(reasons)

    batches = _remaining(documents_of(unit, options, chat, threads), done)
    with closing(in_order(encode, batches, threads)) as results:
        for result in results:
            yield result
            if result.error:
                raise result.error


def encode_batch(batch: Batch, encoder: Encoder, limit: int | None = None) -> Documents:
    return chat_encoder(encoder).encode(batch.rendered, limit) if batch.rendered else encoder.encode(batch.texts, limit)


def documents_of(unit: Unit, options: ReadOptions, chat: bytes | None, threads: int = 1) -> Iterator[Batch]:
    """The unit's batches, with a text for each document. A chat row gives any number, once it is rendered."""
    if chat is None:
        yield from read_unit(unit, options)
        return
    for batch, error in in_order(partial(_rendered, options, chat), read_unit(unit, options), threads):
        yield batch
        if error:
            raise error


def _rendered(options: ReadOptions, chat: bytes, batch: Batch) -> tuple[Batch, TokMapError | None]:
    rows, error = render(chat, str(options.train_on), batch.texts) if batch.texts else [], None
    broken = next((at for at, row in enumerate(rows) if isinstance(row, str)), None)
    if broken is not None and not options.skip_errors:
        error = TokMapError(f"{batch.place(broken)}: {rows[broken]}. Fix the row or the template, or {SKIP}.")
        rows[broken:] = ["after the error"] * (len(rows) - broken)
    documents = [[] if isinstance(row, str) else row for row in rows]
    reasons = {
        at: "broken" if isinstance(rows[at], str) else UNTRAINED for at, some in enumerate(documents) if not some
    }
    batch = batch.repeated([*map(len, documents)], reasons)
    batch.rendered = [document for some in documents for document in some]
    return batch, error


def _remaining(batches: Iterator[Batch], done: UnitResult) -> Iterator[tuple[list[int] | range, Batch]]:
    """The batches without the documents that are in shards already. Those are read, but not tokenized.

    With each come the numbers of its texts among all that the unit gives.
    """
    first, left = 0, done.documents
    for batch in batches:
        numbers: list[int] | range = range(first, first + len(batch.texts))
        if refused := {number - first: reason for number, reason in done.refused.items() if number in numbers}:
            batch = batch.without(refused)
        first += len(numbers)
        numbers = [number for number in numbers if number not in done.refused] if refused else numbers
        passed = min(left, len(batch.texts))
        left -= passed
        yield numbers[passed:], batch.after(passed) if passed else batch
