"""One source's way through its units, and how a budget is met exactly when they run out of order.

A unit that starts before its predecessors have finished is given what is left of the budget so far, which is
too much. Results are accepted in order. The one unit that turns out to cross the budget is run again with
the exact remainder, so the cut is always the one that a single process would make.
"""

import os
from collections import Counter
from dataclasses import replace
from functools import cached_property

from xxhash import xxh3_128_hexdigest

from tokmap.encoders.dropped_text import DroppedText
from tokmap.encoders.encoder import Encoder
from tokmap.format.manifest import TokenizerInfo
from tokmap.inputs.file import FilePart
from tokmap.notes import note_texts
from tokmap.order.hashing import Keys
from tokmap.sources.batch import Origin
from tokmap.sources.compat import changed_settings, changes_to
from tokmap.sources.planning import PlannedSource
from tokmap.sources.records import lines_before
from tokmap.sources.revision import REVISION
from tokmap.sources.units import expected_tokens
from tokmap.storage.base import Store
from tokmap.threads import in_order, thread_count
from tokmap.writers.jobs.journal import Segment, UnitResult, entry_name, load_result
from tokmap.writers.jobs.unit import Task, UnitOptions
from tokmap.writers.options import BuildOptions

_NOTES = 10  # that reading one source may add to the summary
# The names of journal entries are stored, so the text that they hash follows neither a release's number nor a class.
_NAMING = "0.1.0"
_FACTS = ("name", "vocab_size", "vocab_fingerprint", "encoder_fingerprint", "bos", "eos", "bos_added", "eos_added")


class _TokenizerFacts:
    """A tokenizer, as the text that an entry's name hashes."""

    def __init__(self, info: TokenizerInfo) -> None:
        self._info = info

    def __repr__(self) -> str:
        return f"TokenizerInfo({', '.join(f'{name}={getattr(self._info, name)!r}' for name in _FACTS)})"


class SourceJob:
    """The progress of one `Source`: which of its units to start next, and the results that it has accepted."""

    def __init__(
        self,
        source: PlannedSource,
        options: BuildOptions,
        encoder: Encoder,
        chat: bytes | None,
        held_out: Keys | None = None,
    ) -> None:
        self.source = source
        splits = source.split == "train"
        val, keep_hashes = options.val if splits else None, splits and bool(options.val_tokens)
        eos = None if encoder.info.eos is None else encoder.tokenizer.decode([encoder.info.eos])
        reading = replace(source.options, eos=eos or None)
        chat = chat if reading.train_on else None
        held_out = held_out if splits else None
        choosing = options.stop, options.shard_tokens, options.seed, val, keep_hashes
        self.options = UnitOptions(reading, *choosing, chat, held_out)
        has_code, self._parse_special = encoder.tokenizer.has_code, encoder.tokenizer.parse_special
        self.is_repeatable = source.is_versioned or not (source.is_opaque or has_code)  # gives the same again
        self.is_local = source.is_live or source.is_opaque or has_code  # cannot be sent to a worker
        self.is_resumable = self.is_repeatable and (source.is_versioned or not source.blind)
        # What was finished without meeting a bad row is what skipping them would give. The reverse does not hold.
        unskipping = [pair for pair in source.identity if pair[0] != "on_error"]
        self._identities = [
            entry_name(
                (_NAMING, source.number, _TokenizerFacts(encoder.info), encoder.wanted, settings),
                choosing if held_out is None else (choosing, xxh3_128_hexdigest(held_out.tobytes())),
                source.stamps if source.is_hub else None,
                None if self.is_resumable else os.urandom(16),
            )
            for settings in (source.identity, unskipping)[: 1 + source.options.skip_errors]
        ]
        self.size = sum(part.size for unit in source.units for part in unit)
        guesses = filter(None, [source.budget, sum(map(expected_tokens, source.units))])
        self.expected_tokens = min(guesses, default=0)  # 0 if there is no telling
        self.accepted: list[UnitResult] = []
        self.running: dict[int, UnitResult] = {}  # the latest word from each
        self._waiting: dict[int, UnitResult | Exception] = {}  # finished out of turn
        self._exact: set[int] = set()
        self._next = self._tokens = self._documents = self._progress = 0
        self.resumed = 0  # tokens

    @property
    def left(self) -> int | None:
        return None if self.source.budget is None else self.source.budget - self._tokens

    @property
    def met_budget(self) -> bool:
        return bool(self.accepted) and self.accepted[-1].ended_by == "budget"

    @property
    def is_done(self) -> bool:
        return self.met_budget or len(self.accepted) == len(self.source.units)

    def start_next(self, store: Store, present: dict[str, int]) -> tuple[int, Task] | None:
        """The next unit worth running now, if any. Units that the journal has as finished are passed over."""
        while (index := self._next_index()) is not None:
            name = self.journal_name(index)
            done = self._saved(index, store, present)
            is_exact = index == len(self.accepted)
            if done.ended_by and (done.suits(self.left) or not is_exact):
                self.resumed += done.tokens
                self.finish(index, done)
                continue
            done = done if done.suits(self.left) else UnitResult()
            self.resumed += done.tokens
            self.running[index] = done
            if is_exact:
                self._exact.add(index)
            return index, Task(store, name, self.source.units[index], self.options, self.left, done)
        return None

    def _saved(self, index: int, store: Store, present: dict[str, int]) -> UnitResult:
        """The most that the journal has of a unit. Each entry is offered once."""
        works = []
        for revision in range(REVISION, -1, -1):
            names = [name for name in self._names(index, revision) if present.pop(name, None)]
            if names and self._reads_alike(index, revision):
                works += [load_result(store, name) for name in names]
        whole = [work for work in works if all(present.get(file.name) == file.size for file in work.files())]
        return max(whole, key=lambda work: (work.tokens, bool(work.ended_by)), default=UnitResult())

    def _next_index(self) -> int | None:
        turn = len(self.accepted)
        if self.is_done:
            return None
        if turn < self._next and turn not in self.running:
            return turn  # its first result was not accepted
        if self._next == len(self.source.units) or (self._next > turn and not self._is_worth_starting()):
            return None
        self._next += 1
        return self._next - 1

    def _is_worth_starting(self) -> bool:
        """Whether the budget is likely to outlast the units that have been started."""
        left, turn = self.left, len(self.accepted)
        if left is None:
            return not any(isinstance(result, Exception) for result in self._waiting.values())
        each = self._tokens / turn if turn else expected_tokens(self.source.units[0]) or left
        return (self._next - turn) * each < left

    def finish(self, index: int, result: UnitResult | Exception) -> None:
        self.running.pop(index, None)
        self._waiting[index] = result
        while not self.is_done and (turn := len(self.accepted)) in self._waiting:
            work = self._waiting.pop(turn)
            if isinstance(work, Exception):
                if self.left is None or turn in self._exact:
                    raise work
                return  # the fault may lie beyond the budget
            if not work.suits(self.left):
                return
            self.accepted.append(work)
            self._tokens += work.tokens
            self._documents += work.documents
            self._progress += work.progress

    def journal_name(self, index: int) -> str:
        return self._names(index, REVISION)[0]

    def _names(self, index: int, revision: int) -> list[str]:
        """The names that a unit's entry may have, if it was made under this revision of the reading rules."""
        parts = self._parts(index)
        files = [(part.file.stamp, part.file.compression, part.format, part.index, part.count) for part in parts]
        # Names count, since they are stored with the documents. Revision 0 stored none, and its work is as good.
        facts = (files, [part.file.name for part in parts], revision, self.options.chat) if revision else files
        # An archive's members are checked against the held-out files as it is read, so those count too.
        beside = next((part.file.beside for part in parts if part.file.beside), None)
        held_out = [sorted(file.name for file in beside.held_out)] if beside and beside.held_out else []
        return [entry_name(identity, index, facts, *held_out) for identity in self._identities]

    def _reads_alike(self, index: int, revision: int) -> bool:
        """Whether that revision is known to give a unit the documents that today's does."""
        options = self.source.options
        return not changed_settings(revision, options, self._parse_special) and not any(
            change for part in self._parts(index) for change in changes_to(part, revision, options)
        )

    def _parts(self, index: int) -> list[FilePart]:
        return [part for part in self.source.units[index] if isinstance(part, FilePart)]

    def journal_names(self) -> list[str]:
        """The names of the journal entries of the units that have been started."""
        return [self.journal_name(index) for index in range(self._next)]

    def totals(self) -> tuple[int, int, int]:
        """Tokens, documents and bytes of input so far, counting work that is not yet accepted."""
        others = [] if self.is_done else [*self.running.values(), *self._waiting.values()]
        works = [work for work in others if isinstance(work, UnitResult)]
        return (
            self._tokens + sum(work.tokens for work in works),
            self._documents + sum(work.documents for work in works),
            self._progress + sum(work.progress for work in works),
        )

    @cached_property
    def _late_starts(self) -> dict[int, tuple[FilePart, int]]:
        """For each accepted unit that starts in the middle of a file, that part and how many lines came before it.

        The unit itself could not know. Ask only once the source is done.
        """
        lines: int | None = 0
        starts = {}
        for at, (unit, work) in enumerate(zip(self.source.units, self.accepted, strict=False)):
            part = unit[0]
            if isinstance(part, FilePart) and part.index and part.format != "parquet" and work.lines is not None:
                before = lines_before(part, self.source.options) if lines is None else lines
                starts[at] = part, before
                lines = work.lines + before * (len(unit) == 1)
            else:
                lines = work.lines
        return starts

    def dropped_text(self) -> DroppedText:
        """What the accepted units lost of their text, with every first row named by its line in the whole file."""
        parts = [work.losses for work in self.accepted]
        for at, (part, before) in self._late_starts.items():
            parts[at] = parts[at].placed(Origin(part.file.name, "line").place, before)
        return DroppedText.sum(parts)

    def number_rows(self, store: Store) -> None:
        """Correct the stored row numbers of the units that start in the middle of a file."""
        from tokmap.writers.columns import renumbered

        late = [(one, before) for at, (_, before) in self._late_starts.items() for one in self.accepted[at].segments]

        def renumber(pair: tuple[Segment, int]) -> None:
            for shards in (pair[0].shards, pair[0].held_out):
                shards[:] = [renumbered(store, shard, pair[1]) for shard in shards]

        list(in_order(renumber, late, min(thread_count(), 8)))

    def segments(self) -> list[Segment]:
        return [segment for work in self.accepted for segment in work.segments]

    def skipped(self) -> dict[str, int]:
        return dict(sorted(sum((Counter(work.skipped) for work in self.accepted), Counter()).items()))

    def notes(self) -> list[str]:
        """The notes from planning the source, and the first few from reading it."""
        read = list(dict.fromkeys(note for work in self.accepted for note in work.notes))
        more = [f"{self.source.name}: {len(read) - _NOTES:,} more notes like these"] if len(read) > _NOTES else []
        return note_texts([*self.source.notes, *read[:_NOTES], *more])
