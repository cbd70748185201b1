"""One source's way through its units, and how a budget is met exactly when they run out of order.

A unit that starts before its predecessors have finished is given what is left of the budget so far, which is
too much. Results are accepted in order. The one unit that turns out to cross the budget is run again with
the exact remainder, so the cut is always the one that a single process would make.
"""

import os
from collections import Counter

import tokmap
from tokmap.encoders.encoder import Encoder
from tokmap.format.store import Store
from tokmap.sources.records import FilePart
from tokmap.sources.units import Inputs, Unit, expected_tokens
from tokmap.writers.journal import Segment, Work, entry_name, load_work
from tokmap.writers.recipe import Entry, Recipe
from tokmap.writers.unit import Rules, Task

_NOT_IDENTITY = ("path", "share", "max_tokens", "fallback")  # settings that leave a unit's documents as they are


class Lane:
    def __init__(self, entry: Entry, inputs: Inputs, recipe: Recipe, encoder: Encoder) -> None:
        self.entry, self.inputs = entry, inputs
        source, splits = inputs.source, entry.source.split == "train"
        val, keep_hashes = recipe.val if splits else None, splits and bool(recipe.val_tokens)
        self._rules = Rules(source._reading(), recipe.stop, recipe.shard_tokens, recipe.seed, val, keep_hashes)
        has_code = encoder.tokenizer.has_code
        self.is_repeatable = source.version is not None or not (source._is_opaque() or has_code)
        self.is_local = inputs.is_live or source._is_opaque() or has_code
        settings = sorted((key, value) for key, value in source._settings().items() if key not in _NOT_IDENTITY)
        self._identity = entry_name(
            (tokmap.__version__, entry.number, encoder.info, encoder.wanted, settings),
            (recipe.stop, recipe.shard_tokens, recipe.seed, val, keep_hashes),
            inputs.stamps if source.hub else None,
            None if self.is_repeatable else os.urandom(16),
        )
        self.size = sum(part.size for unit in inputs.units for part in unit)
        guesses = filter(None, [entry.budget, sum(map(expected_tokens, inputs.units))])
        self.expected_tokens = min(guesses, default=0)  # 0 if there is no telling
        self.accepted: list[Work] = []
        self.running: dict[int, Work] = {}  # the latest word from each
        self._waiting: dict[int, Work | Exception] = {}  # finished out of turn
        self._exact: set[int] = set()
        self._next = self._tokens = self._documents = self._progress = 0
        self.resumed = 0  # tokens

    @property
    def left(self) -> int | None:
        return None if self.entry.budget is None else self.entry.budget - self._tokens

    @property
    def met_budget(self) -> bool:
        return bool(self.accepted) and self.accepted[-1].ended_by == "budget"

    @property
    def is_done(self) -> bool:
        return self.met_budget or len(self.accepted) == len(self.inputs.units)

    def start_next(self, store: Store, present: dict[str, int]) -> tuple[int, Task] | None:
        """The next unit worth running now, if any. Units that the journal has as finished are passed over."""
        while (index := self._next_index()) is not None:
            name = self.journal_name(index)
            done = load_work(store, name) if present.pop(name, None) else Work()
            if not all(present.get(file.name) == file.size for file in done.files()):
                done = Work()
            is_exact = index == len(self.accepted)
            if done.ended_by and (done.suits(self.left) or not is_exact):
                self.resumed += done.tokens
                self.finish(index, done)
                continue
            done = done if done.suits(self.left) else Work()
            self.resumed += done.tokens
            self.running[index] = done
            if is_exact:
                self._exact.add(index)
            return index, Task(store, name, self.inputs.units[index], self._rules, self.left, done)
        return None

    def _next_index(self) -> int | None:
        turn = len(self.accepted)
        if self.is_done:
            return None
        if turn < self._next and turn not in self.running:
            return turn  # its first result was not accepted
        if self._next == len(self.inputs.units) or (self._next > turn and not self._is_worth_starting()):
            return None
        self._next += 1
        return self._next - 1

    def _is_worth_starting(self) -> bool:
        """Whether the budget is likely to outlast the units that have been started."""
        left, turn = self.left, len(self.accepted)
        if left is None:
            return not any(isinstance(result, Exception) for result in self._waiting.values())
        each = self._tokens / turn if turn else expected_tokens(self.inputs.units[0]) or left
        return (self._next - turn) * each < left

    def finish(self, index: int, result: Work | Exception) -> None:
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
        return entry_name(self._identity, index, _identity(self.inputs.units[index]))

    def journal_names(self) -> list[str]:
        """Of the units that have been started."""
        return [self.journal_name(index) for index in range(self._next)]

    def totals(self) -> tuple[int, int, int]:
        """Tokens, documents and bytes of input so far, counting work that is not yet accepted."""
        others = [] if self.is_done else [*self.running.values(), *self._waiting.values()]
        works = [work for work in others if isinstance(work, Work)]
        return (
            self._tokens + sum(work.tokens for work in works),
            self._documents + sum(work.documents for work in works),
            self._progress + sum(work.progress for work in works),
        )

    def segments(self) -> list[Segment]:
        return [segment for work in self.accepted for segment in work.segments]

    def skipped(self) -> dict[str, int]:
        return dict(sorted(sum((Counter(work.skipped) for work in self.accepted), Counter()).items()))


def _identity(unit: Unit) -> list[object]:
    files = [part for part in unit if isinstance(part, FilePart)]
    return [(part.file.stamp, part.file.compression, part.format, part.index, part.count) for part in files]
