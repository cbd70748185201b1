"""`resume`: from a plan and a saved state to the plan that the run follows from there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from tokmap.errors import TokMapError
from tokmap.notes import Note, note_texts
from tokmap.order.schedule import Position
from tokmap.readers.plans.compat import EQUAL_WEIGHTS, FIRST_RELEASE, as_first_released
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.plans.position import RunPosition
from tokmap.readers.plans.saved import SavedPlan, saved_plan
from tokmap.readers.plans.sharing import KnownData, shard_record
from tokmap.readers.plans.state import State, not_a_state
from tokmap.readers.versions import earlier_fingerprints


class Resumed(NamedTuple):
    """The outcome of loading a state: the plan to follow, the position in it, and what the user should be told."""

    plan: RunPlan
    at: Position
    notes: list[Note]  # to warn of
    is_edited: bool  # whether the plan is not quite the one that saved the state

    def warnings(self) -> list[str]:
        opening = "After the change of course, " if self.is_edited else ""
        return [f"{opening}{text}." for text in note_texts(self.notes)]


def resume(state: State, plan: RunPlan, seed: int | None, may_change: bool) -> Resumed:
    """Go on from a state under a plan, or raise with the way out. Neither is altered."""
    try:
        return _resume(state, plan, seed, may_change)
    except TokMapError:
        if hints := list(dict.fromkeys(_versions_needed(state, plan))):
            raise TokMapError(" ".join(hints)) from None
        raise


def _versions_needed(state: State, plan: RunPlan) -> Iterator[str]:
    """Advice for each of a plan's caches that has grown since the state was saved with it."""
    caches = {cache.fingerprint: cache for cache in plan.caches}
    # The settings may be damaged, so fingerprints are looked for in their text.
    named = set(re.findall("[0-9a-f]{16}", repr((state.settings, state.now))))
    lacking = named - caches.keys()
    records = {record for key, record in state.shards.items() if not lacking.isdisjoint(key.split())}
    for cache in (cache for data, cache in caches.items() if data not in named):
        # A random `sample` of an earlier version had other documents, so a view is also known by its shards.
        by_shards = cache.is_chosen and shard_record(cache) not in records
        for earlier, fingerprint in earlier_fingerprints(cache):
            if fingerprint in lacking or (by_shards and shard_record(earlier) in records):
                yield f"{cache.path} has grown since this state was saved. Open it with version={earlier.version}."
                break


def _resume(state: State, plan: RunPlan, seed: int | None, may_change: bool) -> Resumed:
    saved = saved_plan(state)
    mismatch = plan.mismatch(saved, seed)
    if mismatch is None:
        return _same_course(saved, plan, seed)
    if not state.change and (earlier := as_first_released(plan)).mismatch(saved, seed) is None:
        return Resumed(earlier, earlier.restored(saved, seed), [EQUAL_WEIGHTS], is_edited=False)
    try:
        changed = _new_course(saved, plan, seed)
    except TokMapError:
        if may_change:
            raise
        raise TokMapError(mismatch) from None
    if not may_change:
        raise TokMapError(f'{mismatch} To go on from here under the new plan, pass on_change="continue".')
    return changed


def on_course(plan: RunPlan, course: bytes) -> RunPlan:
    """A worker's copy of a plan, laid out as the loader's own was. `course` is that one's."""
    if course == FIRST_RELEASE:
        return as_first_released(plan)
    return plan.lay_out(msgspec.json.decode(course, type=RunPosition))


def _same_course(saved: SavedPlan, plan: RunPlan, seed: int | None) -> Resumed:
    """The order so far is the same. At most a curriculum's stages that have not begun were edited."""
    change, now = saved.state.change, saved.state.now
    is_edited = plan.has_an_end and saved.settings != plan.settings(seed)
    if is_edited and change and now and now.epoch > change.epoch:
        change = now  # the edit would alter what the epochs since the change have given
    plan = plan.lay_out(change) if change else plan
    with _reading_settings():
        notes = plan.notes(saved, KnownData(plan.caches, saved.state.shards)) if is_edited else []
    return Resumed(plan, plan.restored(saved, seed), notes, is_edited)


def _new_course(saved: SavedPlan, plan: RunPlan, seed: int | None) -> Resumed:
    """Change course: take over the saved run's position, and lay the plan out from there."""
    notes: list[Note] = []
    with _reading_settings():
        try:
            change = plan.take_over(saved, seed, notes)
        except TokMapError as error:
            raise TokMapError(f"This state cannot be continued under this plan. {error}") from None
        plan = plan.lay_out(change)
        notes += plan.notes(saved, KnownData(plan.caches, saved.state.shards))
    return Resumed(plan, plan.start, notes, is_edited=True)


@contextmanager
def _reading_settings() -> Iterator[None]:
    """Report whatever goes wrong with a state's settings, which have no schema, as damage to the state."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration) as error:
        raise not_a_state(f"its settings are damaged: {error!r}") from error
