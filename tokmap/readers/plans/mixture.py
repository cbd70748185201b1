"""`MixturePlan`: an endless blend of datasets, each of which keeps its own order through any change of course."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from msgspec.structs import replace

from tokmap.errors import TokMapError
from tokmap.notes import Note
from tokmap.order.schedule import Position
from tokmap.readers.plans.dataset import MixtureEvaluationPlan, evaluation_stages
from tokmap.readers.plans.plan import RunPlan, shuffle_settings
from tokmap.readers.plans.position import RunPosition, SourceCount, counted, empty_counts, segment_from, with_sources
from tokmap.readers.plans.repeats import EarlierSources, fresh_pass
from tokmap.readers.plans.saved import SavedPlan, check_same, check_seed, describe_mismatch
from tokmap.readers.plans.served import Search, Served, Untraced, served_as_datasets
from tokmap.readers.plans.sharing import KnownData
from tokmap.readers.sampling.layout import Layout
from tokmap.readers.sampling.mixture import MixtureLayout, Past, pass_order


@dataclass(frozen=True)
class MixturePlan(RunPlan):
    """The plan of a `Mixture`. To go on from a change of course, it needs only how many samples each source gave."""

    planned: MixtureLayout  # from the start of a run
    current: MixtureLayout  # from the latest change of course
    idle: Mapping[str, Layout]  # the datasets that have a weight of 0

    def settings(self, seed: int | None) -> dict[str, Any]:
        # Unshuffled, its epochs are cuts of one stream, so their length does not decide the order.
        size = {} if seed is None else {"samples": self.planned.size}
        return shuffle_settings(seed) | size | self.current.settings()

    def mismatch(self, saved: SavedPlan, seed: int | None) -> str | None:
        settings, change = self.settings(seed), saved.state.change
        # Whether a cap binds depends on what was given before the change. So if all else agrees, compare from there.
        ignored = {"capped": None}
        if self.planned.caps and change and not describe_mismatch(saved.settings | ignored, settings | ignored):
            settings = self.lay_out(change).settings(seed)
        return describe_mismatch(saved.settings, settings)

    def served(self, at: Position, seed: int | None, search: Search) -> Iterator[Served | Untraced]:
        if seed is not None or self.stages[0].size != self.planned.size:
            return super().served(at, seed, search)
        layouts = {**self.idle, **self.planned.parts}
        return served_as_datasets(self.position_at(at).sources, self.planned.seed, layouts, search)

    def position_at(self, at: Position) -> RunPosition:
        start, stage = self._with_sources(self.change or RunPosition()), self.stages[0]
        samples = at.epoch * stage.size + at.consumed
        sources = counted(start.sources, self.current.segment, samples)
        return replace(start, step=at.step, done=samples * stage.seq_len, sources=sources)

    def take_over(self, saved: SavedPlan, seed: int | None, notes: list[Note]) -> RunPosition:
        width, layout = saved.row_width(), self.planned
        position = self._saved_position(saved, seed, notes)
        if width != layout.width:
            raise TokMapError(
                f"The row width (seq_len, plus 1 for xy) was {width} and is now {layout.width}, and a mixture has just "
                "one. Restore it, or go on as a Curriculum, whose stages each have their own seq_len."
            )
        check_seed(position.mixture_seed, layout.seed)
        sources = self._matched(position, notes)
        return self._with_sources(replace(position, sources=sources, mixture_seed=layout.seed))

    def _matched(self, position: RunPosition, notes: list[Note]) -> dict[str, SourceCount]:
        """The counts by this plan's names. A dataset that was renamed finishes its pass in the old order."""
        sources, parts = dict(position.sources), self.planned.parts
        gone = defaultdict(list)  # by fingerprint, the names that have given samples and left the plan
        for old, count in sources.items():
            if old not in parts and count.samples:
                gone[count.data].append(old)
        for name, part in parts.items():
            cut = part.settings()
            if name in sources and sources[name].samples:
                sources[name] = _under_the_same_name(name, sources[name], part, notes)
            elif olds := [old for old in gone[cut.get("data")] if old in sources and sources[old].cut == cut]:
                count = sources.pop(olds[0])
                lead = pass_order(position.mixture_seed or 0, olds[0], count.place // part.size, count.lead)
                sources[name] = replace(count, lead=lead)
        return sources

    def lay_out(self, change: RunPosition) -> Self:
        planned, counts = self.planned, change.sources
        segment = segment_from(change, planned.segment.seq_len, planned.size, planned.weights)
        pasts = {name: Past(count.samples, count.place, count.lead) for name, count in counts.items()}
        current = MixtureLayout(planned.parts, segment, planned.seed, planned.may_repeat, planned.caps, pasts)
        return self._with_change(change, [current], current=current)

    def notes(self, saved: SavedPlan, known: KnownData) -> list[Note]:
        """A note for each source that joins the run, if it may hold tokens that another has given."""
        counts, parts = self._with_sources(self.change or RunPosition()).sources, self.planned.parts
        earlier, history = EarlierSources(known), self._history_at_change(known)
        for name, count in counts.items():
            if count.samples:
                earlier.add(name, name, count.fingerprints)
        saved_cuts, notes = saved.datasets(), []
        for name, part in parts.items():
            cut, is_fresh = counts[name].cut, not counts[name].samples
            if saved_cuts.get(name) == cut or (not is_fresh and cut in saved_cuts.values()):
                continue  # the saved plan had it too, perhaps under another name
            others = [other for other in earlier.near(part.caches) if other != name]
            found = earlier.notes_on_shards(name, part.caches, others, is_fresh)
            if found and all(map(history.is_unseen_view, part.caches)):  # only a source that goes on can repeat it
                found = earlier.notes_on_shards(name, part.caches, [one for one in others if one in parts], is_fresh)
            notes += found or earlier.notes_on_copies(name, part.caches, others)
        return notes

    @property
    def start(self) -> Position:
        change, stage = self.change or RunPosition(), self.stages[0]
        return Position(change.step, *divmod(change.done // stage.seq_len, stage.size))

    def restored(self, saved: SavedPlan, seed: int | None) -> Position:
        if seed is not None:
            return saved.state.position
        return Position(saved.state.step, *divmod(saved.samples_done, self.stages[0].size))  # of any num_samples

    def for_evaluation(self) -> RunPlan:
        return MixtureEvaluationPlan(evaluation_stages(self), self.output, self.mask_documents, self.named)

    def _with_sources(self, position: RunPosition) -> RunPosition:
        return with_sources(position, empty_counts({**self.planned.parts, **self.idle}, self.stages[0].seq_len))


def _under_the_same_name(name: str, count: SourceCount, part: Layout, notes: list[Note]) -> SourceCount:
    """The count with which a source goes on. Of its dataset, only `shuffle_documents` may have changed."""
    then, now = count.cut or {}, part.settings()
    is_shuffled = "shuffle_documents" in now
    if is_shuffled == ("shuffle_documents" in then):
        check_same(name, count.cut, now)
        return count
    ignored = dict.fromkeys(["shuffle_documents", "dataset seed"])
    check_same(name, then | ignored, now | ignored)
    notes.append(fresh_pass(name, count, f"shuffle_documents was turned {'on' if is_shuffled else 'off'}"))
    next_pass = count.place + -count.place % part.size
    return replace(count, cut=now, lead=None, skipped=next_pass - count.samples)
