"""Documents on their way to the tokenizer, with a record of the rows that were left out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

BATCH_SIZE = 1 << 20  # characters
DOCUMENT_COST = 32  # a document counts for this many more, so that tiny ones do not make a huge batch


@dataclass
class Batch:
    texts: list[str] = field(default_factory=list)
    # (how many of `texts` came before the row, why it was left out), so that a count can stop at a budget
    skips: list[tuple[int, str]] = field(default_factory=list)
    progress: int = 0  # bytes of input that it stands for

    def skip(self, reason: str) -> None:
        self.skips.append((len(self.texts), reason))

    def skipped(self, before: int | None = None) -> Counter[str]:
        return Counter(reason for at, reason in self.skips if before is None or at < before)


def joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Small batches, as from many small files, joined until they are worth a call to the tokenizer."""
    pending, size = Batch(), 0
    try:
        for batch in batches:
            pending.skips += [(len(pending.texts) + at, reason) for at, reason in batch.skips]
            pending.texts += batch.texts
            pending.progress += batch.progress
            size += sum(map(len, batch.texts)) + DOCUMENT_COST * (len(batch.texts) + len(batch.skips))
            if size >= BATCH_SIZE // 2:
                yield pending
                pending, size = Batch(), 0
    except Exception:
        yield pending  # the budget may be met before the fault, which then does not matter
        raise
    yield pending
