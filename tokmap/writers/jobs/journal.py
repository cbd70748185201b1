"""What each unit of a build has finished, kept beside the manifest so that a rerun can carry on.

An entry is named by a hash of all that decides the unit's tokens. So a changed file or setting simply finds no
entry, and the units that it does not affect keep theirs.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from tokmap.encoders.dropped_text import DroppedText
from tokmap.format.manifest import FileEntry, ShardEntry
from tokmap.storage.base import Store


class Segment(Struct):
    """About one shard's worth of whole documents, which a rerun keeps or makes again as one."""

    shards: list[ShardEntry]
    held_out: list[ShardEntry]  # by `val`
    hashes: FileEntry | None  # of each document's text, for `val_tokens`


class UnitResult(Struct):
    """What a unit has stored so far, and how it ended if it has. It is the unit's entry in the journal."""

    segments: list[Segment] = []
    documents: int = 0
    tokens: int = 0
    skipped: dict[str, int] = {}
    progress: int = 0  # bytes of input
    lines: int | None = None  # of its last part, which the next unit may continue; revision 0 did not count them
    ended_by: Literal["input", "budget"] | None = None
    budget: int | None = None  # the one that ended it
    notes: list[str] = []  # by its readers
    losses: DroppedText = DroppedText()  # of the documents in `segments`
    # Why the tokenizer refused a text, by its number in the unit. A rerun counts its way past the others.
    refused: dict[int, str] = {}

    def suits(self, budget: int | None) -> bool:
        """Whether a run with this budget would have done the same."""
        if self.ended_by == "budget":
            return budget == self.budget
        return budget is None or self.tokens < budget

    def files(self) -> Iterator[FileEntry]:
        for segment in self.segments:
            yield from (file for shard in (*segment.shards, *segment.held_out) for file in shard.files())
            yield from filter(None, [segment.hashes])


def entry_name(*facts: object) -> str:
    return f"tokmap-{xxh3_128_hexdigest(ascii(facts).encode())}.journal"


def save_result(store: Store, name: str, work: UnitResult) -> None:
    data = msgspec.json.encode(work)
    store.write(name, xxh3_128_hexdigest(data).encode() + data)


def load_result(store: Store, name: str) -> UnitResult:
    """An entry that is absent or damaged only means that its work is done again."""
    saved = store.read(name) or b""
    if saved[:32] != xxh3_128_hexdigest(saved[32:]).encode():
        return UnitResult()
    return msgspec.json.decode(saved[32:], type=UnitResult)
