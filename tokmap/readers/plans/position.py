"""`RunPosition`: where a run stands, in terms that hold under any plan.

States store these structs, so their field names cannot change.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tokmap.readers.sampling.blends import BlendSegment
from tokmap.readers.sampling.extents import BlockRange
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.sampling.mixture import Count, PassOrder

_OWED_UNIT = 2**32  # parts of a sample


class SourceCount(Struct, frozen=True, omit_defaults=True):
    """What one source has given so far."""

    data: str | None  # its fingerprint; None for a mixture within a mixture
    samples: Count = 0
    tokens: Count = 0
    owed: int = 0  # the sum of its weights less its samples, in 2**-32 of a sample
    supply: Count | None = None  # the tokens in one pass
    cut: dict[str, Any] | None = None  # its dataset's settings; None once a curriculum deals it from a pool
    lead: PassOrder | None = None  # the order of a pass that it began under another name, or as a lone dataset
    # Turning `shuffle_documents` on or off starts a fresh pass, and this counts the places passed over to get there.
    # Unless it is None, the source's earlier samples did not follow `cut`.
    skipped: Count | None = None

    @property
    def place(self) -> int:
        """How far it is in its dataset's order, counted over all passes."""
        return self.samples + (self.skipped or 0)

    @property
    def fingerprints(self) -> list[str]:
        """The data that it reads: one cache, or all those of an inner mixture."""
        return [self.data] if self.data else list(_fingerprints_in(self.cut or {}))


class PoolCursor(Struct, frozen=True):
    """How far a curriculum has dealt out one pool of extents."""

    key: str  # of the pool's shuffle, in hex
    dealt: Count = 0  # extents, counted over all passes
    rest: tuple[BlockRange, ...] = ()  # dealt and not served; the next stage gets these first


class RunPosition(Struct, frozen=True, omit_defaults=True):
    """All that a change of course needs to know of the run so far."""

    step: Count = 0
    epoch: Count = 0  # of a curriculum; a mixture's epochs are one stream
    stage: Count = 0
    done: Count = 0  # tokens of the stage, or of the whole mixture
    sources: dict[str, SourceCount] = {}
    pools: dict[str, PoolCursor] = {}
    mixture_seed: int | None = None
    extent: Count | None = None  # the one in force, whatever the plan's default
    is_loose: bool = False  # whether every `seq_len` is dealt those extents, and leaves their remainders unread
    # The last two fields do not affect the order. They tell `seen` what a curriculum has served in this epoch.
    served: dict[str, tuple[BlockRange, ...]] = {}  # by pool
    taken_over: dict[str, SourceCount] = {}  # the sources that began as datasets, as they were when a pool took over


def segment_from(position: RunPosition, seq_len: int, size: int, shares: Mapping[str, Fraction]) -> BlendSegment:
    """The blend that goes on from a position, and pays each source what it is owed."""
    owed = [Fraction(position.sources[name].owed if name in position.sources else 0, _OWED_UNIT) for name in shares]
    return BlendSegment(seq_len, size, shares, position.done // seq_len, owed)


def counted(
    sources: Mapping[str, SourceCount], segment: BlendSegment, stop: int, times: int = 1
) -> dict[str, SourceCount]:
    """The counts once a segment has run to its sample `stop`, so many times."""
    counts = dict(sources)
    for name, samples in segment.counts(stop).items():
        count, due = counts[name], segment.shares[name] * max(stop - segment.first, 0)
        counts[name] = replace(
            count,
            samples=count.samples + times * samples,
            tokens=count.tokens + times * samples * segment.seq_len,
            owed=count.owed + round((due - samples) * _OWED_UNIT) if times == 1 else count.owed,
        )
    return counts


def empty_counts(datasets: Mapping[str, Layout], seq_len: int) -> dict[str, SourceCount]:
    """The counts of datasets that have given nothing yet."""
    cuts = {name: layout.settings() for name, layout in datasets.items()}
    return {
        name: SourceCount(cut.get("data"), supply=datasets[name].size * seq_len, cut=cut) for name, cut in cuts.items()
    }


def with_sources(position: RunPosition, empty: Mapping[str, SourceCount]) -> RunPosition:
    """The position with a plan's sources added. A name that has given nothing may now stand for other data."""
    sources = dict(position.sources)
    for name, new in empty.items():
        count = sources.get(name, new)
        if not count.samples:
            sources[name] = replace(new, owed=count.owed)
        elif count.data == new.data:
            sources[name] = replace(count, supply=new.supply)
    return replace(position, sources=sources)


def _fingerprints_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """The fingerprints in the settings of a dataset, or of a mixture at any depth."""
    if "data" in settings:
        yield settings["data"]
    for inner in settings.get("sources", {}).values():
        yield from _fingerprints_in(inner)
