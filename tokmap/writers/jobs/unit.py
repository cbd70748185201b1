"""Running one unit of a build: read, tokenize, write shards, and journal each as it is finished."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from tokmap.arrays import Documents
from tokmap.encoders.dropped_text import DroppedText
from tokmap.encoders.encoder import Encoder
from tokmap.encoders.tokenizer import well_formed
from tokmap.notes import note_texts
from tokmap.order.hashing import Keys
from tokmap.sources.batch import Batch
from tokmap.sources.source import ReadOptions
from tokmap.sources.units import Unit, read_unit
from tokmap.storage.base import Store
from tokmap.storage.sink import SHARD_DOCUMENTS, Sink
from tokmap.writers.encode import RowEncoder
from tokmap.writers.jobs.journal import Segment, UnitResult, save_result

Report = Callable[[UnitResult], None]


@dataclass(frozen=True)
class UnitOptions:
    """What the recipe asks of each unit of one source."""

    read: ReadOptions
    stop: str
    shard_tokens: int
    seed: int
    val: Fraction | None
    keep_hashes: bool
    chat: bytes | None  # the setup for rendering, if the rows are chats
    held_out: Keys | None  # for an append under `val_tokens`: the hashes of the documents whose copies are skipped


@dataclass(frozen=True)
class Task:
    """One unit of input, with all that a worker needs to run it."""

    store: Store
    entry: str  # in the journal
    unit: Unit
    options: UnitOptions
    budget: int | None
    done: UnitResult  # by an earlier run


def run_unit(
    task: Task, encoder: Encoder, report: Report = lambda work: None, tokenizing: Executor | None = None
) -> UnitResult:
    """Run a unit to its end, or to its budget.

    With `tokenizing`, one thread of that pool does all the work but waiting for the last shard to be stored.
    """
    with (
        Sink(task.store, encoder.info, task.options.shard_tokens) as kept,
        Sink(task.store, encoder.info, task.options.shard_tokens) as held_out,
    ):
        rows = RowEncoder.of_source(encoder, task.options.read, task.options.chat, task.options.held_out)
        writer = _SegmentWriter(task, rows, kept, held_out)
        if tokenizing:
            tokenizing.submit(_tokenize, task, rows, writer, report, threads=1).result()
        else:
            _tokenize(task, rows, writer, report, encoder.threads)
        writer.finish_segment(writer.work)
    return writer.work


def _tokenize(task: Task, rows: RowEncoder, writer: "_SegmentWriter", report: Report, threads: int) -> None:
    from tokmap.writers.columns import ColumnMaker

    work = writer.work
    skipped: Counter[str] = Counter()
    columns, origin = ColumnMaker(task.options.read.keep), None
    # Other processes render chat rows. So even a unit that has one thread keeps them busy while it tokenizes.
    batches = _remaining(rows.render_all(read_unit(task.unit, task.options.read), rows.encoder.threads), task.done)
    passed = task.done.documents  # texts before this batch, less those that an earlier run refused
    with closing(rows.encode_all(batches, threads)) as results:
        for batch, encoded, refused, _ in results:
            work.refused = work.refused | _numbered(refused, passed, task.done.refused)
            passed += len(batch.texts) + len(refused)
            work.notes = note_texts([*work.notes, *batch.notes])
            room = None if task.budget is None else task.budget - work.tokens
            if room is None or encoded.edges[-1] < room:
                skipped += batch.skipped()
            else:
                crossing = int(encoded.edges.searchsorted(room)) - 1
                skipped += batch.skipped(before=crossing + 1)
                encoded = _cut(encoded, crossing, room, task.options.stop)
                work.ended_by = "budget"
            if len(encoded):
                writer.write(replace(encoded, columns=columns.of_batch(batch, len(encoded))), batch)
            origin = batch.origins[-1][1] if batch.origins else origin
            work.progress += batch.progress
            report(work)
            if work.ended_by:
                break
    work.lines = origin.length if origin else 0
    work.ended_by, work.budget, work.skipped = work.ended_by or "input", task.budget, dict(skipped)


def _remaining(batches: Iterable[Batch], done: UnitResult) -> Iterator[Batch]:
    """The batches without the texts that an earlier run stored or refused. Those are read, but not tokenized."""
    first, left = 0, done.documents
    for batch in batches:
        numbers = range(first, first + len(batch.texts))
        if refused := {number - first: reason for number, reason in done.refused.items() if number in numbers}:
            batch = batch.without(refused)
        first += len(numbers)
        stored = min(left, len(batch.texts))
        left -= stored
        yield batch.after(stored) if stored else batch


def _numbered(refused: dict[int, str], passed: int, earlier: dict[int, str]) -> dict[int, str]:
    """A batch's refusals by their numbers in the unit, which count the texts that were refused `earlier` too."""
    numbered, gaps = {}, sorted(earlier) if refused else []
    for index, reason in refused.items():
        number = passed + index
        for gap in gaps:
            number += gap <= number
        numbered[number] = reason
    return numbered


def _cut(encoded: Documents, crossing: int, room: int, stop: str) -> Documents:
    """End a batch at the budget, which the document `crossing` reaches."""
    if stop == "exact":
        return encoded.cut(room, crossing + 1)[0]
    return encoded.slice(0, crossing + (stop == "after" or int(encoded.edges[crossing + 1]) == room))


def text_hashes(texts: list[str], seed: int) -> Keys:
    try:
        hashes = [xxh3_64_intdigest(text.encode(), seed) for text in texts]
    except UnicodeEncodeError:
        return text_hashes([well_formed(text) for text in texts], seed)
    return np.array(hashes, np.uint64)


class _SegmentWriter:
    """Writes a unit's documents to shards, and journals each segment as it ends.

    A segment ends before the document that would overfill a shard, wherever the batches happen to end.
    """

    def __init__(self, task: Task, rows: RowEncoder, kept: Sink, held_out: Sink) -> None:
        self.work = replace(task.done, segments=list(task.done.segments), progress=0)
        self._task, self._rows, self._kept, self._held_out = task, rows, kept, held_out
        self._tokens = self._documents = 0
        self._hashes = bytearray()

    def write(self, encoded: Documents, batch: Batch) -> None:
        options, bounds = self._task.options, encoded.edges
        first, count = 0, len(encoded)
        while first < count:
            fitting = int(bounds.searchsorted(bounds[first] + options.shard_tokens - self._tokens, "right")) - 1
            stop = min(max(fitting, first + (not self._documents)), first + SHARD_DOCUMENTS - self._documents)
            if stop > first:
                self._add(encoded.slice(first, stop), batch, slice(first, stop))
            if stop < count:
                self.finish_segment(replace(self.work, ended_by=None))
            first = stop

    def _add(self, documents: Documents, batch: Batch, part: slice) -> None:
        options, texts = self._task.options, batch.texts[part]
        self._tokens += len(documents.ids)
        self._documents += len(texts)
        self.work.tokens += len(documents.ids)
        self.work.documents += len(texts)
        self.work.losses = DroppedText.sum([self.work.losses, self._rows.dropped_text(batch, documents, part)])
        if options.keep_hashes:
            self._hashes += text_hashes(texts, options.seed).astype("<u8").data
        if options.val:
            chosen = text_hashes(texts, options.seed) < np.uint64(int(options.val * 2**64))
            self._held_out.write(documents.select(chosen))
            documents = documents.select(~chosen)
        self._kept.write(documents)

    def finish_segment(self, state: UnitResult) -> None:
        store = self._task.store
        if self._documents:
            hashes = store.attach(bytes(self._hashes), ".hashes") if self._hashes else None
            self.work.segments.append(Segment(self._kept.finish(), self._held_out.finish(), hashes))
        self._tokens = self._documents = 0
        self._hashes.clear()
        save_result(store, self._task.entry, state)
