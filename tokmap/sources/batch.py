"""Documents on their way to the tokenizer, with where each came from and a record of the rows that were left out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import itemgetter
from typing import Any, Literal

BATCH_SIZE = 1 << 20  # characters
DOCUMENT_COST = 32  # a document counts for this many more, so that tiny ones do not make a huge batch


@dataclass(eq=False)
class Origin:
    """What rows are numbered within, from 0: a file, a part of one, a member of an archive, or a stream."""

    name: str  # as the user gave it, without credentials
    counts: Literal["line", "row", "record"] | None = "row"  # None if it is all one document
    # Set for a part that is numbered from the middle of its file. It reads the file up to there, so it is for
    # messages; the sum of the earlier parts' `length` is the same number.
    lines_before: Callable[[], int] | None = None
    length: int = 0  # the lines of a part, once it has been read to its end

    def place(self, number: int) -> str:
        """Such as "a.jsonl, line 12"."""
        if self.counts is None and not number:
            return self.name
        before = self.lines_before() if self.lines_before else 0
        return f"{self.name}, {self.counts or 'line'} {before + number + 1}"


@dataclass
class Batch:
    """Some texts to be tokenized together, with the rows that they came from."""

    texts: list[str] = field(default_factory=list)
    # (how many of `texts` came before the row, why it was left out), so that a count can stop at a budget
    skips: list[tuple[int, str]] = field(default_factory=list)
    progress: int = 0  # bytes of input that it stands for
    numbers: list[int] = field(default_factory=list)  # of each text's line or row, within its origin
    # (how many of `texts` came before, where those from there on come from), also for an origin that gave none
    origins: list[tuple[int, Origin]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the summary
    kept: list[tuple[Any, ...]] = field(default_factory=list)  # with `keep`, each text's values of those fields
    hashed: list[str] = field(default_factory=list)  # of chat rows, what takes each text's place once it is rendered
    rendered: list[Any] = field(default_factory=list)  # of chat rows, what the template made of each

    def skip(self, reason: str) -> None:
        self.skips.append((len(self.texts), reason))

    def skipped(self, before: int | None = None) -> Counter[str]:
        return Counter(reason for at, reason in self.skips if before is None or at < before)

    def origin(self, index: int) -> Origin:
        return self.origins[bisect_right(self.origins, index, key=itemgetter(0)) - 1][1]

    def place(self, index: int) -> str:
        """Names the file and the line or row of a text, for a message."""
        return self.origin(index).place(self.numbers[index])

    def after(self, count: int) -> "Batch":
        """Without its first `count` texts. What was skipped or noted among them is kept."""
        return replace(
            self,
            texts=self.texts[count:],
            numbers=self.numbers[count:],
            kept=self.kept[count:],
            rendered=self.rendered[count:],
            skips=[(at - count, reason) for at, reason in self.skips],
            origins=[(max(at - count, 0), origin) for at, origin in self.origins],
        )

    def repeated(self, times: list[int], reasons: Mapping[int, str]) -> "Batch":
        """With each text so many times. Those with `reasons` are counted as skipped."""
        order = [at for at, count in enumerate(times) for _ in range(count)]
        moved = [*accumulate(times, initial=0)]

        def chosen(values: list[Any]) -> list[Any]:
            return values and [values[at] for at in order]

        return replace(
            self,
            texts=chosen(self.texts),
            numbers=chosen(self.numbers),
            kept=chosen(self.kept),
            rendered=chosen(self.rendered),
            skips=[(moved[at] if at > 0 else at, why) for at, why in (*self.skips, *reasons.items())],
            origins=[(moved[at], origin) for at, origin in self.origins],
        )

    def without(self, reasons: Mapping[int, str]) -> "Batch":
        return self.repeated([at not in reasons for at in range(len(self.texts))], reasons)

    def extend(self, other: "Batch") -> None:
        self.skips += [(len(self.texts) + at, reason) for at, reason in other.skips]
        self.origins += [(len(self.texts) + at, origin) for at, origin in other.origins]
        self.texts += other.texts
        self.numbers += other.numbers
        self.kept += other.kept
        self.hashed += other.hashed
        self.notes += other.notes
        self.progress += other.progress


def joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Small batches, as from many small files, joined until they are worth a call to the tokenizer."""
    pending, size = Batch(), 0
    try:
        for batch in batches:
            pending.extend(batch)
            size += sum(map(len, batch.texts)) + DOCUMENT_COST * (len(batch.texts) + len(batch.skips))
            if size >= BATCH_SIZE // 2:
                yield pending
                pending, size = Batch(), 0
    except Exception:
        yield pending  # the budget may be met before the fault, which then does not matter
        raise
    yield pending
