"""Reading a little of a source, from all over it, to show its first documents and to estimate its size."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tokmap.arrays import Documents
from tokmap.encoders.chat.records import Rendered
from tokmap.encoders.dropped_text import DroppedText
from tokmap.encoders.encoder import Encoder
from tokmap.errors import TokMapError
from tokmap.inputs.file import FilePart
from tokmap.inputs.opening import open_stored
from tokmap.notes import Note
from tokmap.sources.batch import Batch, Origin
from tokmap.sources.formats import can_cut
from tokmap.sources.streams import StreamPart
from tokmap.sources.units import Unit, read_unit
from tokmap.writers.encode import RowEncoder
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
_WOULD_STOP = "would stop"  # the kind of the note about a fault


class First(NamedTuple):
    """One of the first documents of a source, and where it came from."""

    place: str
    encoded: Documents
    is_whole: bool  # of a very long text, only the two ends are tokenized


@dataclass
class Sample:
    """What was learned of a source by reading a little of it."""

    first: list[First] = field(default_factory=list)
    tokens: float = 0  # of the whole source, as are `documents`
    documents: float = 0
    is_known: bool = True  # a stream does not say how long it is
    is_exact: bool = True  # all of it was read and tokenized
    skipped: Counter[str] = field(default_factory=Counter)  # of the rows that were read
    rows: int = 0
    notes: list[Note | str] = field(default_factory=list)


@dataclass
class _Reading:
    """What reading at one place in a source gave."""

    tokens: float = 0
    documents: int = 0
    size: int = 0  # in stored bytes
    is_whole: bool = False
    chats: list[DroppedText] = field(default_factory=list)  # the notes on each of its batches


def sample_of(job: SourceJob, encoder: Encoder) -> Sample:
    """Read a little of a source.

    A fault before the first document is raised. Any other is noted, since a budget may end the build before it.
    """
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
    start, spread = DroppedText.sum(sampler.chats_at_start), DroppedText.sum(sampler.chats)
    counted = DroppedText(chats=start.chats | spread.chats, first_rows=spread.first_rows | start.first_rows)
    notes = counted.notes(job.source.name)
    sampler.sample.notes += notes if sampler.sample.is_exact else [f"of the rows sampled, {note}" for note in notes]
    return sampler.sample


class _Sampler:
    """Reads a source at a few places, and fills in its `Sample`."""

    def __init__(self, job: SourceJob, encoder: Encoder) -> None:
        self.sample = Sample()
        self._job, self._options = job, replace(job.options.read, is_sample=True)
        self._rows = RowEncoder.of_source(encoder, self._options, job.options.chat, job.options.held_out)
        # The notes on the chat rows that `estimate` read, and on those that `take_first` did. The two may overlap.
        self.chats: list[DroppedText] = []
        self.chats_at_start: list[DroppedText] = []

    def take_first(self) -> None:
        options, first = self._job.options, self.sample.first
        try:
            for batch in self._for_a_while(self._job.source.units):
                wanted = np.ones(len(batch.texts), bool)
                if options.val:
                    wanted = text_hashes(batch.texts, options.seed) >= np.uint64(int(options.val * 2**64))
                for at in np.flatnonzero(wanted).tolist():
                    if len(first) == _FIRST:
                        break
                    text = batch.texts[at]
                    ends = text if batch.rendered or len(text) <= 2 * _ENDS else text[:_ENDS] + text[-_ENDS:]
                    if len(encoded := self._encode(batch.place(at), [ends], batch.rendered[at : at + 1])):
                        first.append(First(batch.place(at), encoded, ends is text))
                self.sample.notes += batch.notes
                self.chats_at_start.append(self._rows.chat_notes(batch))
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
        deadline, readings, parts = time.monotonic() + _SECONDS, [], []
        for at in _spread(len(places)):
            part, weight = places[at]
            readings.append((self._read(part, is_small), weight))
            parts.append(part)
            if time.monotonic() > deadline and len(readings) >= 2:
                break
        files = {whole.file: at for at, whole in enumerate(wholes)}
        for at in sorted(range(len(parts)), key=lambda at: (files[parts[at].file], parts[at].index)):
            self.chats += readings[at][0].chats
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
        read = Batch()
        try:
            for batch in self._rows.render_all(read_unit([part], self._options)):
                read.texts += batch.texts
                read.rendered += batch.rendered
                characters += sum(map(len, batch.texts))
                reading.size += batch.progress
                self.sample.rows += len(batch.texts) + len(batch.skips)
                self.sample.skipped += batch.skipped()
                self.sample.notes += batch.notes
                reading.chats.append(self._rows.chat_notes(batch))
                if max(characters, reading.size // 4) >= _READ and reading.size:
                    break
            else:
                reading.is_whole = True
                reading.size = part.file.size if part.count == 1 else reading.size
        except TokMapError as error:
            self._note(error)
        reading.documents = len(read.texts)
        try:
            if read.texts:
                self._count_tokens(reading, read, part.file.name, takes_all=is_small and characters <= _WHOLE)
        except TokMapError as error:
            self._note(error)
            return _Reading()
        return reading

    def _count_tokens(self, reading: _Reading, read: Batch, place: str, takes_all: bool) -> None:
        """Tokenize all that was read at a place, or some of it, and scale the count up to all of it."""
        texts, rendered, characters = read.texts, read.rendered, sum(map(len, read.texts))
        if rendered:
            step = 1 if takes_all else characters // _TOKENIZED + 1
            reading.is_whole &= step == 1
            length, sampled = (sum(len(one.text) for one in some) for some in (rendered, rendered[::step]))
            reading.tokens = len(self._encode(place, texts[::step], rendered[::step]).ids) * length / sampled
            return
        chosen = texts if takes_all else _thinned(texts, characters)
        reading.is_whole &= chosen is texts
        info, encoded = self._rows.encoder.info, self._encode(place, chosen, [])
        separators = (info.bos is not None) + (info.eos is not None)
        bare = len(encoded.ids) - separators * len(encoded)
        reading.documents = round(len(texts) * len(encoded) / len(chosen))
        reading.tokens = bare * characters / sum(map(len, chosen)) + separators * reading.documents

    def _encode(self, place: str, texts: list[str], rendered: list[Rendered]) -> Documents:
        """The documents of some texts or excerpts, without those that the build would skip."""
        batch = Batch(texts, numbers=[0] * len(texts), origins=[(0, Origin(place, None))], rendered=rendered)
        (encoded,) = self._rows.encode_all([batch])
        return encoded.documents

    def _for_a_while(self, units: list[Unit]) -> Iterator[Batch]:
        """Batches from the start, part by part, so that a few small files are not joined with a thousand more."""
        deadline = time.monotonic() + _SECONDS
        for part in (part for unit in units for part in unit):
            for batch in self._rows.render_all(read_unit([part], self._options)):  # type: ignore[arg-type]
                yield batch
                if time.monotonic() > deadline:
                    return

    def _note(self, error: TokMapError) -> None:
        if not any(note.kind == _WOULD_STOP for note in self.sample.notes if isinstance(note, Note)):
            self.sample.notes.append(Note(_WOULD_STOP, f"the build would stop if it got to this: {error}"))


def _slices(part: FilePart) -> int:
    """Into how many parts a file is cut, so that each is a small sample."""
    if part.format != "parquet":
        return max(part.file.size // _SLICE, 1)
    from tokmap.inputs.arrow import ParquetFile

    try:
        with open_stored(part.file) as stored:
            return max(len(ParquetFile(part.file.name, stored).row_groups), 1)
    except TokMapError:  # its reader says what is wrong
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
