"""What a write did."""

from collections.abc import Iterable
from dataclasses import dataclass

from tokmap.format.manifest import Manifest
from tokmap.notes import Note, note_texts


@dataclass(frozen=True)
class StreamSummary:
    """What one source of one split holds, and how many of its rows were skipped, by reason."""

    split: str
    source: str
    documents: int
    tokens: int
    skipped: dict[str, int]


@dataclass(frozen=True)
class Summary:
    """What the cache holds after a write, and how it got there. Print it, or read its fields.

    >>> summary = tokmap.merge(["data/wiki"], "data/copy")
    >>> isinstance(summary, tokmap.Summary), summary.tokens, summary.streams[1].split
    (True, 2420, 'val')
    """

    path: str
    documents: int
    tokens: int
    streams: tuple[StreamSummary, ...]  # one for each source of each split
    engine: str | None = None  # "fast" or "reference"; None if no text was tokenized
    engine_reason: str | None = None  # why not the fast one
    reused: bool = False  # the cache was up to date, and nothing was written
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        verb = "is up to date, nothing to do" if self.reused else "written"
        lines = [f"{self.path} {verb}: {self.tokens:,} tokens in {self.documents:,} documents"]
        for stream in self.streams:
            skipped = ", ".join(f"{count:,} {reason}" for reason, count in stream.skipped.items())
            lines.append(
                f"  {stream.split}/{stream.source}: {stream.tokens:,} tokens, {stream.documents:,} documents"
                + (f" (skipped: {skipped})" if skipped else "")
            )
        if self.engine:
            lines.append(f"engine: {self.engine}" + (f" ({self.engine_reason})" if self.engine_reason else ""))
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])


def summarise(
    path: str,
    manifest: Manifest,
    *,
    engine: str | None = None,
    engine_reason: str | None = None,
    reused: bool = False,
    notes: Iterable[Note | str] = (),
) -> Summary:
    streams = tuple(
        StreamSummary(stream.split, stream.source, stream.documents, stream.tokens, dict(stream.skipped))
        for stream in manifest.streams
    )
    documents, tokens = sum(s.documents for s in streams), sum(s.tokens for s in streams)
    return Summary(path, documents, tokens, streams, engine, engine_reason, reused, tuple(note_texts(notes)))
