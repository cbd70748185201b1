"""Dealing a pool's extents to stages, and putting back what a stage has not served.

All of it is arithmetic on counts, so it works from a state's settings as well as from a plan.

A pool's blocks are numbered on through its shuffled extents, pass after pass. Say that an extent holds 4 blocks, that 2
extents have been dealt, and that a stage wants 6 blocks. It gets the blocks 8 to 13, in a shuffle of its own, and the
cursor moves on to 4 extents. The blocks 14 and 15 are spare, and the next stage starts at 16. But if the run changes
course after 2 samples, the stage's other 4 blocks and the 2 spare ones become the cursor's `rest`, and are dealt first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from tokmap.readers.plans.position import PoolCursor, RunPosition, SourceCount, counted
from tokmap.readers.sampling.blends import BlendSegment
from tokmap.readers.sampling.extents import BlockRange, Pool


class Allocation(NamedTuple):
    """What one source of a stage is dealt."""

    pool: str
    blocks: list[BlockRange]  # in the order in which they are served
    new: list[BlockRange]  # if it took new extents: the last of `blocks`, and then any spare blocks
    dealt_before: int  # the extents that the pool had dealt until then


@dataclass
class DealtStage:
    """A stage's blend, and the blocks that its sources were dealt."""

    segment: BlendSegment
    allocations: dict[str, Allocation] = field(default_factory=dict)  # by source; none if the stage has ended
    cursors: dict[str, PoolCursor] = field(default_factory=dict)  # by pool, after this stage's deal
    taken_over: list[str] = field(default_factory=list)  # the sources that were datasets until this stage

    def deal(self, name: str, pool: str, cursor: PoolCursor, per_extent: int, count: int) -> list[BlockRange]:
        """Give a source so many blocks: first what is left of earlier deals, and then new extents."""
        seq_len, first = self.segment.seq_len, cursor.dealt * per_extent
        blocks, rest = _split(cursor.rest, count)
        wanted = count - sum(some.count for some in blocks)
        new = [BlockRange(seq_len, wanted, 0, wanted, first)] if wanted else []
        if spare := -wanted % per_extent:
            new.append(BlockRange(seq_len, spare, 0, spare, first + wanted))
        self.allocations[name] = Allocation(pool, blocks + new[:1], new, cursor.dealt)
        self.cursors[pool] = PoolCursor(cursor.key, cursor.dealt + (wanted + spare) // per_extent, tuple(rest))
        return self.allocations[name].blocks

    def counted(self, sources: dict[str, SourceCount], stop: int, times: int = 1) -> dict[str, SourceCount]:
        """The counts once the stage has run to its sample `stop`, so many times."""
        counts = counted(sources, self.segment, stop, times)
        return counts | {name: replace(counts[name], cut=None, lead=None) for name in self.taken_over}

    def served(self, earlier: dict[str, tuple[BlockRange, ...]], stop: int) -> dict[str, tuple[BlockRange, ...]]:
        """By pool, all the blocks served so far: the earlier ones, and this stage's before its sample `stop`."""
        served = dict(earlier)
        for name, count in self.segment.counts(stop).items():
            pool, blocks, _, _ = self.allocations[name]
            if count:
                both = [*served.get(pool, ()), *_split(blocks, count)[0]]
                served[pool] = _merged(sorted(both, key=lambda one: (one.first, one.seq_len, one.size, one.start)))
        return served

    def cursors_at(self, stop: int) -> dict[str, PoolCursor]:
        """Its pools' cursors at the sample `stop`, with what it was dealt and has not served put back."""
        cursors = dict(self.cursors)
        is_latest = dict.fromkeys(cursors, True)  # two names may share a pool, and only its latest deal can be undone
        for name, count in reversed(self.segment.counts(stop).items()):
            pool, blocks, new, dealt_before = self.allocations[name]
            cursor, rest = cursors[pool], _split(blocks, count)[1]
            if new and rest[-1:] == new[:1] and is_latest[pool]:  # its new extents are untouched, and go back whole
                cursors[pool] = PoolCursor(cursor.key, dealt_before, _merged([*rest[:-1], *cursor.rest]))
            else:
                cursors[pool] = replace(cursor, rest=_merged([*rest, *new[1:], *cursor.rest]))
                is_latest[pool] &= not new
        return cursors


def position_after(
    start: RunPosition, stages: Sequence[DealtStage], later: Sequence[DealtStage], epoch: int, consumed: int
) -> RunPosition:
    """Where a curriculum stands after so many samples of an epoch.

    `stages` are as they were dealt from `start`, in its epoch. Each epoch after that follows `later`.
    """
    if epoch > start.epoch:
        sources = start.sources
        for stage in stages[start.stage :]:
            sources = stage.counted(sources, stage.segment.size)
        for stage in later if epoch > start.epoch + 1 else ():
            sources = stage.counted(sources, stage.segment.size, epoch - start.epoch - 1)
        start = replace(start, epoch=epoch, stage=0, done=0, sources=sources, pools={}, served={}, taken_over={})
        stages = later
    now, past = start, start.pools
    consumed -= sum(stage.segment.size for stage in stages[: start.stage])
    for number, stage in enumerate(stages[start.stage :], start.stage):
        stop = min(consumed, stage.segment.size)
        if stop > stage.segment.first:
            now = replace(
                now,
                stage=number,
                done=stop * stage.segment.seq_len,
                sources=stage.counted(now.sources, stop),
                pools=past | stage.cursors_at(stop),
                served=stage.served(now.served, stop),
                taken_over=now.taken_over
                | {old: now.sources[old] for old in stage.taken_over if now.sources[old].samples},
            )
            past = past | stage.cursors
        consumed -= stop
    return now


def at_length(cursor: PoolCursor, pool: Pool, seq_len: int) -> tuple[PoolCursor, int]:
    """Fit a cursor's `rest` to a stage's length. Gives the new cursor, and the tokens that must wait for the next pass.

    A block of 16 can be served as two of 8. Blocks of 8 cannot be joined, since they lie anywhere.
    """
    if all(blocks.seq_len == seq_len for blocks in cursor.rest):
        return cursor, 0
    cursor = _without_later_passes(cursor, pool)
    rest, waiting = [], 0
    for blocks in cursor.rest:
        if blocks.seq_len == seq_len:
            rest.append(blocks)
        elif _can_be_cut(blocks, pool, seq_len):
            count, recut = blocks.count * (blocks.seq_len // seq_len), (blocks.seq_len, blocks.start)
            rest.append(BlockRange(seq_len, blocks.size, 0, count, blocks.first, recut=recut))
        else:
            waiting += blocks.count * blocks.seq_len
    return replace(cursor, rest=tuple(rest)), waiting


def _can_be_cut(blocks: BlockRange, pool: Pool, seq_len: int) -> bool:
    """Whether these blocks can be served as shorter ones.

    The new length must divide theirs. A `BlockRange` can also describe the result only if they are the end of one deal
    of extents, lie within one pass, and have not been cut before.
    """
    if blocks.seq_len % seq_len or blocks.shuffle or blocks.recut or blocks.stop < blocks.size:
        return False
    pass_size = pool.size * pool.per_extent(blocks.seq_len)
    return (blocks.first + blocks.start) // pass_size == (blocks.first + blocks.stop - 1) // pass_size


def _without_later_passes(cursor: PoolCursor, pool: Pool) -> PoolCursor:
    """Give back the part of the `rest` that lies in passes which have not begun, so that it need not wait."""
    head = cursor.rest[0]
    per_extent = pool.per_extent(head.seq_len)
    end = head.first + head.start
    pass_end = end + -end % (pool.size * per_extent)
    for blocks in cursor.rest:  # only if all from here on is unserved
        if blocks.shuffle or blocks.recut or blocks.seq_len != head.seq_len or blocks.first + blocks.start != end:
            return cursor
        end = blocks.first + blocks.stop
    if end != cursor.dealt * per_extent or end <= pass_end:
        return cursor
    # Each pass has its own shuffle, so cutting a deal at the end of one changes no earlier sample.
    sizes = [(blocks, min(blocks.size, pass_end - blocks.first)) for blocks in cursor.rest]
    rest = [replace(blocks, size=size, stop=min(blocks.stop, size)) for blocks, size in sizes if size > blocks.start]
    return PoolCursor(cursor.key, pass_end // per_extent, tuple(rest))


def _split(ranges: Iterable[BlockRange], count: int) -> tuple[list[BlockRange], list[BlockRange]]:
    """The first so many blocks of these ranges, and the others."""
    head, tail = [], []
    for blocks in ranges:
        middle = min(blocks.start + count, blocks.stop)
        count -= middle - blocks.start
        if middle > blocks.start:
            head.append(replace(blocks, stop=middle))
        if middle < blocks.stop:
            tail.append(replace(blocks, start=middle))
    return head, tail


def _merged(ranges: Iterable[BlockRange]) -> tuple[BlockRange, ...]:
    """The same blocks, with each range that continues the one before it joined to that one."""
    merged: list[BlockRange] = []
    for blocks in ranges:
        if merged and replace(merged[-1], start=merged[-1].stop, stop=blocks.stop) == blocks:
            blocks = replace(blocks, start=merged.pop().start)
        merged.append(blocks)
    return tuple(merged)
