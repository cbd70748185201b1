"""The end of a build: finished units become streams, and the validation split is taken out of them."""

from fractions import Fraction

import numpy as np

from tokmap.errors import TokMapError
from tokmap.format.manifest import Manifest, ShardEntry, TokenizerInfo
from tokmap.format.sink import Sink
from tokmap.format.store import Store
from tokmap.format.tape import Tape
from tokmap.writers.lane import Lane
from tokmap.writers.quota import Quota, divide
from tokmap.writers.recipe import Recipe

Shards = list[ShardEntry]


def fill_streams(manifest: Manifest, lanes: list[Lane], recipe: Recipe, store: Store) -> None:
    training: dict[str, list[Lane]] = {}
    for lane in lanes:
        manifest.extend(lane.entry.source.split, lane.entry.name, [], skipped=lane.skipped())
        if lane.entry.source.split == "train":
            training.setdefault(lane.entry.name, []).append(lane)
    divided = _divide(list(training.values()), recipe, store, manifest.tokenizer)
    for name, (train, val) in zip(training, divided, strict=True):
        manifest.extend("train", name, train)
        if val:
            manifest.extend("val", name, val)
    for lane in lanes:
        if lane.entry.source.split != "train":
            shards = [shard for segment in lane.segments() for shard in segment.shards]
            manifest.extend(lane.entry.source.split, lane.entry.name, shards)
    _refuse_empty(manifest, recipe, any(val for _, val in divided), store.place)


def _divide(
    sources: list[list[Lane]], recipe: Recipe, store: Store, tokenizer: TokenizerInfo
) -> list[tuple[Shards, Shards]]:
    """The training and validation shards of each source."""
    segments = [[segment for lane in lanes for segment in lane.segments()] for lanes in sources]
    if recipe.val_tokens and sources:
        budgets = [[lane.entry.budget for lane in lanes] for lanes in sources]
        if all(map(all, budgets)):
            weights = [sum(filter(None, some)) for some in budgets]
        else:
            weights = [sum(lane.totals()[0] for lane in lanes) for lanes in sources]
        quota = Quota(store, tokenizer, recipe.shard_tokens)
        chosen = quota.choose(segments, divide(recipe.val_tokens, weights))
        return [quota.move(some, chosen) for some in segments]
    pairs = [([s for one in some for s in one.shards], [s for one in some for s in one.held_out]) for some in segments]
    if recipe.val_tail:
        return [_cut_tail(shards, recipe.val_tail, store, tokenizer) for shards, _ in pairs]
    return pairs


def _cut_tail(shards: Shards, share: Fraction, store: Store, tokenizer: TokenizerInfo) -> tuple[Shards, Shards]:
    """Only the shard that the cut falls in is rewritten. A document that it falls in becomes two."""
    total = sum(shard.tokens for shard in shards)
    cut = total - int(total * share)
    if cut == total:
        return shards, []
    index = 0
    while cut >= shards[index].tokens:
        cut -= shards[index].tokens
        index += 1
    tape = Tape.of(store, shards[index : index + 1], tokenizer.dtype)
    with Sink(store, tokenizer, tape.num_tokens) as sink:
        for tokens, starts in tape.chunks(0, cut) if cut else ():
            sink.write(tokens, starts)
        head = sink.finish()
        for number, (tokens, starts) in enumerate(tape.chunks(cut, tape.num_tokens)):
            is_inside = number == 0 and not (len(starts) and starts[0] == 0)
            sink.write(tokens, np.insert(starts, 0, 0) if is_inside else starts)
        return shards[:index] + head, sink.finish() + shards[index + 1 :]


def _refuse_empty(manifest: Manifest, recipe: Recipe, drew_val: bool, place: str) -> None:
    for split in dict.fromkeys(stream.split for stream in manifest.streams):
        streams = [stream for stream in manifest.streams if stream.split == split]
        if not any(stream.tokens for stream in streams):
            skipped = ", ".join(f"{count:,} {why}" for stream in streams for why, count in stream.skipped.items())
            advice = "Hold out less" if split == "train" and drew_val else "Check the inputs, field, where and budget"
            raise TokMapError(
                f"{place}: no documents for the split {split!r}{f' (skipped: {skipped})' if skipped else ''}, "
                f"so nothing was written. {advice}."
            )
    if recipe.wants_val and not drew_val:
        raise TokMapError(
            f"{place}: the validation split came out empty, so nothing was written. "
            "Ask for a larger one, or use val_tokens, which always takes a document."
        )
