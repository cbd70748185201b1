"""Where a run stood, worked out from a state of version 1, which has only its plan's settings and a position."""

from fractions import Fraction
from typing import Any

from msgspec.structs import replace

from tokmap.errors import TokMapError
from tokmap.order.hashing import child_keys, key_text, root_key
from tokmap.readers.plans.curriculum import StageRecord, Staging
from tokmap.readers.plans.saved import State
from tokmap.readers.sampling.extents import deal, packed_cut, pool_name
from tokmap.readers.sampling.mixture import normalised
from tokmap.readers.sampling.standing import Ledger, Leg, Shuffle, Standing, Tally, counted, through_stages

LONE = "the dataset"  # the name of one that ran alone, until a plan names it


def standing_of(state: State, overlap: int, notes: list[str]) -> Standing:
    """`overlap` is what a row holds beyond `seq_len`. A state with the wrong fields raises whatever they cause."""
    settings, samples = state.settings, state.epoch * state.samples + state.consumed
    if "stages" in settings:
        return _of_curriculum(state, overlap, notes)
    seq_len = width_of(settings) - overlap
    start = Standing(state.step, done=samples * seq_len, mixture_seed=settings.get("mixture seed"))
    if "sources" in settings:
        cuts = {name: _without(settings["sources"][name], "weight") for name in settings["names"]}
        tallies = {name: Tally(cut.get("data"), cut=cut) for name, cut in cuts.items()}
        leg = Leg(seq_len, state.samples, _shares(settings, [samples], notes))
        return replace(start, sources=counted(tallies, leg, samples))
    key = key_text(child_keys(root_key(settings["seed"], "shuffle", 0), state.epoch)) if settings["shuffle"] else None
    cut = _without(settings, "shuffle", "seed", "samples")
    tally = Tally(cut["data"], samples, start.done, 0, state.samples * seq_len, cut, Shuffle(state.epoch, key))
    return replace(start, sources={LONE: tally})


def width_of(settings: dict[str, Any]) -> int:
    """Of a dataset's or a mixture's rows."""
    return int(settings["row width"]) if "row width" in settings else width_of(next(iter(settings["sources"].values())))


def _of_curriculum(state: State, overlap: int, notes: list[str]) -> Standing:
    settings, left = state.settings, state.consumed
    start = Standing(state.step, extent=settings["extent"], is_loose="remainders" in settings)
    legs, tallies = [], {}
    pools: dict[str, Ledger] = {}
    for stage in settings["stages"]:
        seq_len, size = stage["row width"] - overlap, stage["samples"]
        leg = Leg(seq_len, size, _shares(stage, [size, min(left, size)] if left > 0 else [], notes))
        for name, count in leg.counts(size).items():
            source, extent = stage["sources"][name], Staging.cut(StageRecord(seq_len, {}, None, None), start)
            cut, per_extent = (packed_cut(source), 1) if "mode" in source else (extent, extent // seq_len)
            pool, (key, _, first) = pool_name(source["data"], cut), source["order"].partition("+")
            if pool not in pools and key != key_text(root_key(settings["curriculum seed"], "curriculum", name, cut)):
                raise TokMapError('Its rows were cut for another output, "xy" or not. Use the output of that run.')
            ledger = Ledger(key, int(first) // per_extent)
            leg.deals[name], pools[pool] = deal(ledger, pool, seq_len, per_extent, count)
            leg.pools[pool], tallies[name] = pools[pool], Tally(source["data"])
        legs.append(leg)
        left -= size
    if sum(leg.size for leg in legs) != state.samples:
        raise ValueError("its stages do not add up to `samples`")
    return through_stages(replace(start, sources=tallies), legs, legs, state.epoch, state.consumed)


def _shares(settings: dict[str, Any], totals: list[int], notes: list[str]) -> dict[str, Fraction]:
    """The weights are saved as floats. These are the simplest fractions that round to them."""
    floats: dict[str, float] = {name: settings["sources"][name]["weight"] for name in settings["names"]}
    if not all(0 < weight <= 1 for weight in floats.values()) or abs(sum(floats.values()) - 1) > 1e-9:
        raise ValueError("its weights are not shares")
    shares = {name: _simplest(weight) for name, weight in floats.items()}
    if sum(shares.values()) != 1:  # then they are only very close, which matters if a count lies on an edge
        nudged = [
            {name: share * (1 + Fraction(sign * (floats[name] == weight), 2**50)) for name, share in shares.items()}
            for weight in set(floats.values())
            for sign in (-1, 1)
        ]
        legs = [Leg(1, 0, some) for some in (shares, *nudged)]
        if any(leg.counts(total) != legs[0].counts(total) for total in totals for leg in legs):
            notes.append(
                "what each source gave is uncertain by a sample or two, since the state has its weights as floats"
            )
    return normalised(shares)


def _simplest(weight: float) -> Fraction:
    low, high = 1, Fraction(weight).denominator
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if float(Fraction(weight).limit_denominator(middle)) == weight else (middle + 1, high)
    return Fraction(weight).limit_denominator(low)


def _without(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
