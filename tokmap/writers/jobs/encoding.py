"""A unit's batches through the tokenizer, and what becomes of the rows that it cannot take."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

from tokmap.arrays import Documents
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
    unit: Unit, options: ReadOptions, done: UnitResult, encoder: Encoder, threads: int
) -> Generator[EncodedBatch, None, None]:
    """A row that is an error is raised only after all before it, since the budget may be met by then."""
    limit = max(options.limit // 4, _UNCUT_LIMIT)

    def encode(numbered: tuple[list[int] | range, Batch]) -> EncodedBatch:
        numbers, batch = numbered
        try:
            return EncodedBatch(batch, encoder.encode(batch.texts, limit), {})
        except Unencodable as failure:
            refusals, error = failure.refusals, None
        if not options.skip_errors:
            at, refusal = next(iter(refusals.items()))
            error = TokMapError(f"{batch.place(at)}: {refusal.cause}. {refusal.remedy}, or {SKIP}.")
            refusals = dict.fromkeys(range(at, len(batch.texts)), refusal)
        for at in reversed(refusals):
            batch = batch.without(at, refusals[at].reason)
        refused = {} if error else {numbers[at]: refusal.reason for at, refusal in refusals.items()}
        return EncodedBatch(batch, encoder.encode(batch.texts, limit), refused, error)

    with closing(in_order(encode, _remaining(unit, options, done), threads)) as results:
        for result in results:
            yield result
            if result.error:
                raise result.error


def _remaining(unit: Unit, options: ReadOptions, done: UnitResult) -> Iterator[tuple[list[int] | range, Batch]]:
    """The unit's batches without the documents that are in shards already. Those are read, but not tokenized.

    With each come the numbers of its texts among all that the unit gives.
    """
    first, left = 0, done.documents
    for batch in read_unit(unit, options):
        numbers: list[int] | range = range(first, first + len(batch.texts))
        first += len(batch.texts)
        if refused := [number for number in done.refused if number in numbers]:
            for number in sorted(refused, reverse=True):
                batch = batch.without(number - numbers[0], done.refused[number])
            numbers = [number for number in numbers if number not in done.refused]
        passed = min(left, len(batch.texts))
        left -= passed
        yield numbers[passed:], batch.after(passed) if passed else batch
