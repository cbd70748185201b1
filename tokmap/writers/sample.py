"""Reading a little of a source, from all over it, to show its first documents and to estimate its size."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Documents
from tokmap.encoders.chat.encoder import chat_encoder
from tokmap.encoders.chat.records import Rendered
from tokmap.encoders.encoder import Encoder
from tokmap.errors import TokMapError
from tokmap.notes import Note
from tokmap.sources.batch import Batch
from tokmap.sources.files import FilePart, open_stored
from tokmap.sources.formats import can_cut
from tokmap.sources.source import ReadOptions
from tokmap.sources.streams import StreamPart
from tokmap.sources.units import Unit
from tokmap.writers.jobs.encoding import documents_of
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.jobs.unit import text_hashes

_FIRST = 3  # documents that are shown
_ENDS = 1 << 17  # characters
_PLACES = 48  # in the files of each kind, at which to read
_SLICE = 1 << 19  # bytes that are read at a place, where a file can be entered in the middle
_READ = 1 << 22  # characters read of any other file. Fewer would be skewed by a decompressor's read-ahead.
_TOKENIZED = 1 << 15  # characters for each place
_WHOLE = 1 << 21  # bytes up to which a source is read and tokenized whole
_SECONDS = 2  # after which reading stops, for each kind of file


class First(NamedTuple):
    place: str
    encoded: Documents
    is_whole: bool  # of a very long text, only the two ends are tokenized


@dataclass
class Sample:
    first: list[First] = field(default_factory=list)
    tokens: float = 0  # of the whole source, as are `documents`
    documents: float = 0
    is_known: bool = True  # a stream does not say how long it is
    is_exact: bool = True  # all of it was read and tokenized
    skipped: Counter[str] = field(default_factory=Counter)  # of the rows that were read
    rows: int = 0
    notes: list[Note | str] = field(default_factory=list)
    fault: TokMapError | None = None  # the first that was met


@dataclass
class _Reading:
    """What one place gave."""

    tokens: float = 0
    documents: int = 0
    size: int = 0  # in stored bytes
    is_whole: bool = False


def sample_of(job: SourceJob, encoder: Encoder) -> Sample:
    """A fault before the first document is raised. Any other is noted, since a budget may end the build before it."""
    sampler = _Sampler(job, encoder)
    sampler.take_first()
    kinds: dict[object, list[FilePart]] = {}
    for part in (part for unit in job.source.units for part in unit):
        if isinstance(part, FilePart) and not part.index and not part.file.is_pipe:
            kinds.setdefault((part.format, part.file.compression), []).append(replace(part, count=1))
        elif isinstance(part, StreamPart) or part.file.is_pipe:
            sampler.sample.is_known = sampler.sample.is_exact = False
    for wholes in kinds.values():
        sampler.estimate(wholes)
    return sampler.sample


class _Sampler:
    def __init__(self, job: SourceJob, encoder: Encoder) -> None:
        self.sample = Sample()
        self._job, self._encoder, self._chat = job, encoder, chat_encoder(encoder)
        self._options = replace(job.options.read, is_sample=True)

    def take_first(self) -> None:
        options, first = self._job.options, self.sample.first
        try:
            for batch in _for_a_while(self._job.source.units, self._options, options.chat):
                wanted = np.ones(len(batch.texts), bool)
                if options.val:
                    wanted = text_hashes(batch.texts, options.seed) >= np.uint64(int(options.val * 2**64))
                for at in np.flatnonzero(wanted)[: _FIRST - len(first)].tolist():
                    if batch.rendered:
                        first.append(First(batch.place(at), self._chat.encode([batch.rendered[at]]), True))
                        continue
                    text = batch.texts[at]
                    ends = text if len(text) <= 2 * _ENDS else text[:_ENDS] + text[-_ENDS:]
                    first.append(First(batch.place(at), self._encoder.encode([ends]), ends is text))
                self.sample.notes += batch.notes
                if len(first) == _FIRST:
                    return
        except TokMapError as error:
            if not first:
                raise
            self._note(error)

    def estimate(self, wholes: list[FilePart]) -> None:
        """Add the tokens and documents of some files of one kind."""
        total = sum(whole.file.size for whole in wholes)
        is_small = total <= _WHOLE and len(wholes) <= 100 * _PLACES
        places = [(whole, float(whole.file.size)) for whole in wholes] if is_small else self._places(wholes, total)
        deadline, readings = time.monotonic() + _SECONDS, []
        for at in _spread(len(places)):
            part, weight = places[at]
            readings.append((self._read(part, is_small), weight))
            if time.monotonic() > deadline and len(readings) >= 2:
                break
        self.sample.is_exact &= is_small and len(readings) == len(places) and all(one.is_whole for one, _ in readings)
        usable = [(one, weight) for one, weight in readings if one.size]
        if covered := sum(weight for _, weight in usable):
            self.sample.tokens += sum(one.tokens * weight / one.size for one, weight in usable) * total / covered
            self.sample.documents += sum(one.documents * weight / one.size for one, weight in usable) * total / covered
        elif total:
            self.sample.is_known = False

    def _places(self, wholes: list[FilePart], total: int) -> list[tuple[FilePart, float]]:
        """The parts at evenly spaced bytes, and how many bytes each stands for."""
        ends = np.cumsum([whole.file.size for whole in wholes])
        weights: dict[FilePart, float] = {}
        for byte in (total * (2 * step + 1) // (2 * _PLACES) for step in range(_PLACES)):
            at = int(ends.searchsorted(byte, "right"))
            part, size = wholes[at], wholes[at].file.size
            if can_cut(part, self._options):
                count = _slices(part)
                part = replace(part, index=(byte - int(ends[at]) + size) * count // size, count=count)
            weights[part] = weights.get(part, 0) + total / _PLACES
        if can_cut(first := wholes[0], self._options):  # something to go by, should all other places fail
            weights.setdefault(replace(first, count=_slices(first)), 1.0)
        return [*weights.items()]

    def _read(self, part: FilePart, is_small: bool) -> _Reading:
        reading, characters = _Reading(), 0
        texts: list[str] = []
        rendered: list[Rendered] = []
        try:
            for batch in documents_of([part], self._options, self._job.options.chat):
                rendered += batch.rendered
                texts += batch.texts
                characters += sum(map(len, batch.texts))
                reading.size += batch.progress
                self.sample.rows += len(batch.texts) + len(batch.skips)
                self.sample.skipped += batch.skipped()
                self.sample.notes += batch.notes
                if max(characters, reading.size // 4) >= _READ and reading.size:
                    break
            else:
                reading.is_whole = True
                reading.size = part.file.size if part.count == 1 else reading.size
        except TokMapError as error:
            self._note(error)
        reading.documents = len(texts)
        if rendered:
            some = rendered if is_small and characters <= _WHOLE else rendered[:: characters // _TOKENIZED + 1]
            reading.is_whole &= len(some) == len(rendered)
            length, sampled = (sum(len(one.text) for one in documents) for documents in (rendered, some))
            reading.tokens = len(self._chat.encode(some).ids) * length / sampled
            return reading
        chosen = texts if is_small and characters <= _WHOLE else _thinned(texts, characters)
        reading.is_whole &= chosen is texts
        if chosen:
            info = self._encoder.info
            separators = (info.bos is not None) + (info.eos is not None)
            bare = len(self._encoder.encode(chosen).ids) - separators * len(chosen)
            reading.tokens = bare * characters / sum(map(len, chosen)) + separators * len(texts)
        return reading

    def _note(self, error: TokMapError) -> None:
        if self.sample.fault is None:
            self.sample.fault = error
            self.sample.notes.append(f"the build would stop if it got to this: {error}")


def _for_a_while(units: list[Unit], options: ReadOptions, chat: bytes | None) -> Iterator[Batch]:
    """Part by part, so that a few small files are not joined with a thousand more."""
    deadline = time.monotonic() + _SECONDS
    for part in (part for unit in units for part in unit):
        for batch in documents_of([part], options, chat):  # type: ignore[arg-type]
            yield batch
            if time.monotonic() > deadline:
                return


def _slices(part: FilePart) -> int:
    """Into how many parts a file is cut, so that each is a small sample."""
    if part.format != "parquet":
        return max(part.file.size // _SLICE, 1)
    import pyarrow.parquet

    try:
        with open_stored(part.file) as stored:
            return max(int(pyarrow.parquet.ParquetFile(stored).num_row_groups), 1)
    except (pyarrow.ArrowException, OSError):  # its reader says what is wrong
        return 1


def _spread(count: int) -> list[int]:
    """The numbers below `count`, from the last, in an order of which every beginning is spread over all of them."""
    return sorted(range(count), key=lambda at: (count - 1 - at) * 0.618034 % 1)


def _thinned(texts: list[str], characters: int) -> list[str]:
    """Evenly spaced excerpts. A long text gives more of them than a short one, as it gives more tokens."""
    if characters <= _TOKENIZED:
        return texts
    ends, length = np.cumsum([*map(len, texts)]), _TOKENIZED // 32
    excerpts: list[str] = []
    for mark in range(0, characters - length, characters // 32):
        at, wanted = int(ends.searchsorted(mark, "right")), length
        start = mark - int(ends[at]) + len(texts[at])
        while wanted:
            excerpts.append(texts[at][start : start + wanted])
            at, start, wanted = at + 1, 0, wanted - len(excerpts[-1])
    return excerpts
