"""What the two padded modes share: rows of whole documents, and the fate of a document that is longer than a row."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tokmap.arguments import choice
from tokmap.arrays import Bools, Int64s, edges
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.format.manifest import Stream
from tokmap.mapped.indexes.folder import Facts
from tokmap.mapped.indexes.index import Index, index_in_memory, index_name, is_large, pieces, stored_index
from tokmap.mapped.indexes.writer import IndexWriter
from tokmap.readers.sampling.evaluation import EveryPaddedTarget, EveryTarget, long_documents
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.view import CacheView, check_boundaries

PADDED_MODES = ("packed", "documents")
_CHECKED_AT_ONCE = 1 << 22  # tokens whose loss mask is read at a time


def checked_overlong(overlong: str, mode: str) -> str:
    choice("overlong", overlong, ("auto", "split", "truncate", "drop", "raise"))
    if overlong != "auto" and mode not in PADDED_MODES:
        raise UsageError(f'overlong applies to mode="packed" or "documents", not "{mode}". Leave it out.')
    return overlong


def check_padding(mode: str, output: str) -> None:
    if mode in PADDED_MODES and output == "tokens":
        raise UsageError(f'mode="{mode}" pads rows, and output="tokens" cannot say where. Use "xy" or "hf".')


@dataclass
class Shortened:
    """How many documents `overlong` has cut short, and how many it has left out."""

    truncated: int = 0
    dropped: int = 0


class Padded(Layout):
    """Rows that hold whole documents and then padding. A subclass decides which documents share a row."""

    mode: ClassVar[str]

    def __init__(self, cache: CacheView, width: int, overlong: str) -> None:
        check_boundaries(cache, f'mode="{self.mode}"')
        self.caches, self.width, self._overlong = [cache], width, overlong
        if not cache.tokens.num_tokens:
            raise TokMapError(f"{cache.path}: split {cache.split!r} has no tokens to pack. Add data.")
        self.size, truncated, dropped = (self._index.facts[name] for name in ("rows", "truncated", "dropped"))
        self._is_shortened = bool(truncated or dropped)
        if self._is_shortened:
            self._report(truncated, dropped)

    @cached_property
    def _index(self) -> Index:
        """What each row holds. A large index is made once, on disk, and only from data that passes its checks."""
        cache = self.caches[0]

        def make(writer: IndexWriter) -> Facts:
            shortened = Shortened()
            return {"rows": self._write(writer, shortened)} | asdict(shortened)

        def make_from_sound_data(writer: IndexWriter) -> Facts:
            with cache.stored.checking(masks=self._overlong == "truncate"):
                return make(writer)

        if not is_large(self._entries):
            return index_in_memory(make)
        name = index_name(self.mode, cache.fingerprint, self.width, self._overlong)
        subject = f'the index of {cache.path} for mode="{self.mode}" and rows of {self.width:,}'
        return stored_index(name, subject, make_from_sound_data)

    @property
    def _entries(self) -> int:
        """About how many entries the index will have, which decides whether it stays in memory."""
        return self.tokens.num_documents

    @abstractmethod
    def _write(self, writer: IndexWriter, shortened: Shortened) -> int:
        """Writes the arrays of the index, and returns the number of rows."""

    def _report(self, truncated: int, dropped: int) -> None:
        """Warns of the documents that `overlong` has cut short or left out. It is an error if none is left."""
        cache = self.caches[0]
        fate = "dropped" if self._overlong == "drop" else "truncated"
        message = (
            f"{cache.path}: {truncated + dropped:,} of {cache.tokens.num_documents:,} documents are longer "
            f"than a row of {self.width:,} tokens, and are {fate}."
        )
        if self._overlong == "truncate" and dropped:
            message += f" {dropped:,} of those are left with no target, and are dropped."
        if not self.size:
            raise TokMapError(f"{message} That leaves none. Raise seq_len.")
        warn(message)

    def _sources(self) -> Iterator[tuple[Stream, range]]:
        """Each source, with the numbers of its documents."""
        streams = self.caches[0].streams
        bounds = edges([stream.documents for stream in streams]).tolist()
        return zip(streams, map(range, bounds, bounds[1:]), strict=True)

    def _pieces(self, documents: range) -> Iterator[tuple[Int64s, Int64s]]:
        """The starts and stored lengths of these documents, a piece at a time."""
        for some in pieces(documents):
            bounds = self.tokens.document_edges(some.start, some.stop)
            yield bounds[:-1], np.diff(bounds)

    def _fitted(self, stream: Stream, documents: range, shortened: Shortened) -> Iterator[tuple[Int64s, Int64s]]:
        """The starts of a source's documents and their lengths after `overlong`, a piece at a time.

        A dropped document has the length 0. After the last piece, it raises if a document is too long and may not be
        split, so that the error can say how many there are.
        """
        count = longest = 0
        for starts, lengths in self._pieces(documents):
            long = np.flatnonzero(lengths > self.width)
            count, longest = count + len(long), max(longest, int(lengths.max()))
            if self._shortens:
                is_kept = self._has_target(starts[long]) if self._overlong == "truncate" else np.zeros(len(long), bool)
                lengths[long] = is_kept * self.width
                shortened.truncated += int(is_kept.sum())
                shortened.dropped += int((~is_kept).sum())
            yield starts, lengths
        if count:
            self._check_split(stream, count, longest)

    def _check_split(self, stream: Stream, count: int, longest: int) -> None:
        """Refuses a source's overlong documents under "raise", and under "auto" if the source has a loss mask."""
        cache = self.caches[0]
        is_masked = self._overlong == "auto" and cache.has_mask_in(stream.source)
        if is_masked or self._overlong == "raise":
            reason = "Splitting one would part a reply from its prompt. " if is_masked else ""
            raise TokMapError(
                f"{cache.path}: {count:,} of the {stream.documents:,} documents of source {stream.source!r} "
                f"are longer than a row of {self.width:,} tokens, and the longest has {longest:,}. {reason}"
                'Raise seq_len, or pass overlong="truncate", "drop" or "split".'
            )

    @property
    def _shortens(self) -> bool:
        return self._overlong in ("truncate", "drop")

    def _has_target(self, starts: Int64s) -> Bools:
        """Whether each full row that starts here has a trained token, other than its first, which is no target."""
        if not self.tokens.has_mask or not len(starts):
            return np.ones(len(starts), bool)
        groups = np.array_split(starts, min(len(starts) * self.width // _CHECKED_AT_ONCE + 1, len(starts)))
        return np.concatenate([self.tokens.gather_mask(some, self.width)[:, 1:].any(axis=1) for some in groups])

    def for_evaluation(self) -> Layout:
        """These same rows, unless they split a document. Such documents are then read in rows that overlap."""
        if self._is_shortened:
            return self
        cache = self.caches[0]
        long = long_documents(cache, self.width)
        if not len(long[0]):
            return self
        short = copy.copy(self)  # the copy lacks the cached index, and makes its own
        short._overlong = "drop"  # noqa: SLF001
        short.size = short._index.facts["rows"]  # noqa: SLF001
        return EveryPaddedTarget(short, EveryTarget(cache, self.width, self.width, long))

    def settings(self) -> dict[str, Any]:
        settings = {"data": self.caches[0].fingerprint, "mode": self.mode, "row width": self.width}
        return settings | ({"overlong": self._overlong} if self._is_shortened else {})
