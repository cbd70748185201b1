"""The end of a build: finished units become streams, and the validation split is taken out of them."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tokmap.arrays import Documents, Int64s, edges
from tokmap.errors import TokMapError
from tokmap.format.manifest import Manifest, ShardEntry, TokenizerInfo
from tokmap.mapped.tokens import ShardedTokens
from tokmap.order.hashing import Keys
from tokmap.storage.base import Store
from tokmap.storage.sink import Sink
from tokmap.writers.jobs.journal import Segment
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import BuildOptions

Shards = list[ShardEntry]

_SPARE = 4  # candidates are kept for this many times a quota: some turn out to have too many copies
_STEP = 1 << 22  # tokens moved at a time


def fill_streams(manifest: Manifest, jobs: list[SourceJob], options: BuildOptions, store: Store) -> bool:
    """Add the shards of finished jobs to their streams. Says whether any were drawn for validation."""
    training: dict[str, list[SourceJob]] = {}
    for job in jobs:
        manifest.extend(job.source.split, job.source.name, [], skipped=job.skipped())
        if job.source.split == "train":
            training.setdefault(job.source.name, []).append(job)
    divided = _divide(list(training.values()), options, store, manifest.tokenizer)
    for name, (train, val) in zip(training, divided, strict=True):
        manifest.extend("train", name, train)
        if val:
            manifest.extend("val", name, val)
    for job in jobs:
        if job.source.split != "train":
            shards = [shard for segment in job.segments() for shard in segment.shards]
            manifest.extend(job.source.split, job.source.name, shards)
    return any(val for _, val in divided)


def _divide(
    sources: list[list[SourceJob]], options: BuildOptions, store: Store, tokenizer: TokenizerInfo
) -> list[tuple[Shards, Shards]]:
    """The training and validation shards of each source."""
    segments = [[segment for job in jobs for segment in job.segments()] for jobs in sources]
    if options.val_tokens and sources:
        budgets = [[job.source.budget for job in jobs] for jobs in sources]
        if all(map(all, budgets)):
            weights = [sum(filter(None, some)) for some in budgets]
        else:
            weights = [sum(job.totals()[0] for job in jobs) for jobs in sources]
        quota = _Quota(store, tokenizer, options.shard_tokens)
        chosen = quota.choose(segments, _in_proportion(options.val_tokens, weights))
        return [quota.move(some, chosen) for some in segments]
    pairs = [([s for one in some for s in one.shards], [s for one in some for s in one.held_out]) for some in segments]
    if options.val_tail:
        return [_cut_tail(shards, options.val_tail, store, tokenizer) for shards, _ in pairs]
    return pairs


def _cut_tail(shards: Shards, share: Fraction, store: Store, tokenizer: TokenizerInfo) -> tuple[Shards, Shards]:
    """Only the shard that the cut falls in is rewritten. A document that it falls in becomes two."""
    total = sum(shard.tokens for shard in shards)
    cut = total - int(total * share)
    if cut == total:
        return shards, []
    stored = ShardedTokens.of(store, shards, tokenizer.dtype)
    bounds = edges([shard.tokens for shard in shards])
    index = int(bounds.searchsorted(cut, "right")) - 1
    start, stop = bounds[index : index + 2].tolist()
    with Sink(store, tokenizer, stop - start) as sink:
        for documents in stored.chunks(start, cut) if cut > start else ():
            sink.write(documents)
        head = sink.finish()
        first = stored.documents_before(cut)
        if stored.document_edges(first, first)[0] > cut:  # the second half begins here, with the row of the first
            sink.write(
                Documents(stored.read(0, 0), np.zeros(2, np.int64), None, stored.columns(range(first - 1, first)))
            )
        for documents in stored.chunks(cut, stop):
            sink.write(documents)
        return shards[:index] + head, sink.finish() + shards[index + 1 :]


def refuse_empty(manifest: Manifest, options: BuildOptions, drew_val: bool, place: str) -> None:
    """A new cache must have tokens in each split that was asked for."""
    for split in dict.fromkeys(stream.split for stream in manifest.streams):
        streams = [stream for stream in manifest.streams if stream.split == split]
        if not any(stream.tokens for stream in streams):
            skipped = ", ".join(f"{count:,} {why}" for stream in streams for why, count in stream.skipped.items())
            advice = "Hold out less" if split == "train" and drew_val else "Check the inputs, field, where and budget"
            raise TokMapError(
                f"{place}: no documents for the split {split!r}{f' (skipped: {skipped})' if skipped else ''}, "
                f"so nothing was written. {advice}."
            )
    if options.wants_val and not drew_val:
        raise TokMapError(
            f"{place}: the validation split came out empty, so nothing was written. "
            "Ask for a larger one, or use val_tokens, which always takes a document."
        )


def _in_proportion(total: int, weights: list[int]) -> list[int]:
    """Parts in proportion that add up exactly."""
    marks = [round(Fraction(total * sum(weights[:at]), sum(weights) or 1)) for at in range(len(weights) + 1)]
    return np.diff(marks).tolist()


class _Quota:
    """`val_tokens`: a validation set of a given size, drawn from across each source.

    The documents with the lowest hashes of their text are taken. So the choice is the same on every run, is spread
    over the whole source, and keeps all copies of a text together.
    """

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
                stored = self._tokens(segment)
                bounds = stored.document_edges(0, stored.num_documents)
                first = 0
                while first < stored.num_documents:
                    stop = max(int(bounds.searchsorted(bounds[first] + _STEP, "right")) - 1, first + 1)
                    start, end = int(bounds[first]), int(bounds[stop])
                    (documents,) = stored.chunks(start, end, end - start + 1, documents=range(first, stop))
                    for sink, wanted in ((held_out, is_chosen[first:stop]), (kept, ~is_chosen[first:stop])):
                        sink.write(documents.select(wanted))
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
            stored = self._tokens(segment)
            yield self._hashes(segment), np.diff(stored.document_edges(0, stored.num_documents))

    def _hashes(self, segment: Segment) -> Keys:
        return np.frombuffer(self._store.attachment(segment.hashes) if segment.hashes else b"", "<u8")

    def _tokens(self, segment: Segment) -> ShardedTokens:
        return ShardedTokens.of(self._store, segment.shards, self._tokenizer.dtype)

    def _sink(self) -> Sink:
        return Sink(self._store, self._tokenizer, self._shard_tokens)
