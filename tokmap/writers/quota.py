"""`val_tokens`: a validation set of a given size, drawn from across each source.

The documents with the lowest hashes of their text are taken. So the choice is the same on every run, is spread
over the whole source, and keeps all copies of a text together.
"""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tokmap.encoders.tokenizer import Encoded
from tokmap.format.arrays import Int64s
from tokmap.format.manifest import ShardEntry, TokenizerInfo
from tokmap.format.sink import Sink
from tokmap.format.store import Store
from tokmap.format.tape import Tape
from tokmap.order.hashing import Keys
from tokmap.writers.journal import Segment

_SPARE = 4  # candidates are kept for this many times a quota: some turn out to have too many copies
_STEP = 1 << 22  # tokens moved at a time


def divide(total: int, weights: list[int]) -> list[int]:
    """Parts in proportion that add up exactly."""
    marks = [round(Fraction(total * sum(weights[:at]), sum(weights) or 1)) for at in range(len(weights) + 1)]
    return np.diff(marks).tolist()


class Quota:
    def __init__(self, store: Store, tokenizer: TokenizerInfo, shard_tokens: int) -> None:
        self._store, self._tokenizer, self._shard_tokens = store, tokenizer, shard_tokens

    def choose(self, sources: list[list[Segment]], quotas: list[int]) -> Keys:
        """The sorted hashes of the texts to hold out."""
        lowest = [self._lowest(segments, _SPARE * quota) for segments, quota in zip(sources, quotas, strict=True)]
        candidates = np.unique(np.concatenate(lowest))
        if not len(candidates):
            return candidates
        tokens = np.zeros((len(candidates), len(sources)), np.int64)  # in all the copies that a source has
        length = np.zeros(len(candidates), np.int64)
        for source, segments in enumerate(sources):
            for hashes, lengths in self._documents(segments):
                nearest = np.minimum(candidates.searchsorted(hashes), len(candidates) - 1)
                found = candidates[nearest] == hashes
                np.add.at(tokens[:, source], nearest[found], lengths[found])
                length[nearest[found]] = lengths[found]

        room, chosen = list(quotas), np.zeros(len(candidates), bool)
        # First only texts that take no source more than one document past its quota; then any that help.
        for is_strict in (True, False):
            for at in np.flatnonzero(~chosen).tolist():
                if max(room) <= 0:
                    break
                copies = [(source, count) for source, count in enumerate(tokens[at].tolist()) if count]
                fits = all(count - length[at] < room[source] for source, count in copies)
                if fits if is_strict else any(room[source] > 0 for source, _ in copies):
                    chosen[at] = True
                    for source, count in copies:
                        room[source] -= count
        return candidates[chosen]

    def move(self, segments: list[Segment], chosen: Keys) -> tuple[list[ShardEntry], list[ShardEntry]]:
        """A source's training and validation shards. Only those that hold a chosen text are rewritten."""
        train: list[ShardEntry] = []
        with self._sink() as kept, self._sink() as held_out:
            for segment in segments:
                is_chosen = np.isin(self._hashes(segment), chosen)
                if not is_chosen.any():
                    train += segment.shards
                    continue
                tape = self._tape(segment)
                bounds = tape.document_edges(0, tape.num_documents)
                first = 0
                while first < tape.num_documents:
                    stop = max(int(bounds.searchsorted(bounds[first] + _STEP, "right")) - 1, first + 1)
                    documents = Encoded(
                        tape.read(bounds[first], bounds[stop]), bounds[first : stop + 1] - bounds[first]
                    )
                    for sink, wanted in ((held_out, is_chosen[first:stop]), (kept, ~is_chosen[first:stop])):
                        ids, starts = documents.select(wanted)
                        sink.write(ids, starts[:-1])
                    first = stop
                train += kept.finish()
            return train, held_out.finish()

    def _lowest(self, segments: list[Segment], tokens: int) -> Keys:
        """The lowest distinct hashes whose texts come to this many tokens."""
        hashes, lengths = np.empty(0, np.uint64), np.empty(0, np.int64)
        for more_hashes, more_lengths in self._documents(segments) if tokens else ():
            hashes, firsts = np.unique(np.concatenate([hashes, more_hashes]), return_index=True)
            lengths = np.concatenate([lengths, more_lengths])[firsts]
            count = int(lengths.cumsum().searchsorted(tokens)) + 16
            hashes, lengths = hashes[:count], lengths[:count]
        return hashes

    def _documents(self, segments: list[Segment]) -> Iterator[tuple[Keys, Int64s]]:
        for segment in segments:
            tape = self._tape(segment)
            yield self._hashes(segment), np.diff(tape.document_edges(0, tape.num_documents))

    def _hashes(self, segment: Segment) -> Keys:
        return np.frombuffer(self._store.attachment(segment.hashes) if segment.hashes else b"", "<u8")

    def _tape(self, segment: Segment) -> Tape:
        return Tape.of(self._store, segment.shards, self._tokenizer.dtype)

    def _sink(self) -> Sink:
        return Sink(self._store, self._tokenizer, self._shard_tokens)
