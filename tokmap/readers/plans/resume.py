"""Going on under one plan from a state that another saved: what is allowed, and what the user must be told."""

from msgspec.structs import replace

from tokmap.errors import TokMapError
from tokmap.order.schedule import Position
from tokmap.readers.plans.course import Course, with_tallies
from tokmap.readers.plans.curriculum import Staging
from tokmap.readers.plans.past import LONE, standing_of, width_of
from tokmap.readers.plans.plan import RunPlan
from tokmap.readers.plans.saved import OTHER_DATA, State, differences, not_a_state, objection
from tokmap.readers.sampling.mixture import MixtureLayout, shuffle_of
from tokmap.readers.sampling.standing import Standing

_AFRESH = "or start afresh without the state"
_LONE_IS_GONE = (
    "no source is the dataset that the run began with, so whatever a source shares with it may repeat. To finish its "
    "epoch, give that dataset as one source"
)
_UNCORRECTED = (
    "This state was saved when a Mixture of one cache's random windows with num_samples gave every source the same "
    "weight. It goes on at those saved weights. To weight the sources by their sizes, start afresh without the state."
)


def continued(state: State, plan: RunPlan, seed: int | None, may_change: bool) -> tuple[Course, Position, list[str]]:
    """The course that a state goes on with under a plan, its position there, and what to warn of."""
    reason = objection(state, plan.settings(seed))
    if reason is None:
        is_edited = state.settings != plan.settings(seed)
        is_later = state.now and state.change and state.now.epoch > state.change.epoch
        course = Course(plan, state.now if is_edited and is_later else state.change)
        notes = _new_notes(course, state) if is_edited and state.change else []
    elif not state.change and not objection(state, plan.uncorrected().settings(seed)):
        course, notes = Course(plan.uncorrected()), [_UNCORRECTED]
    else:
        try:
            course, notes = _changed(state, plan, seed is not None)
        except TokMapError:
            if may_change:
                raise
            raise TokMapError(reason) from None
        if not may_change:
            raise TokMapError(f'{reason} To go on from here under the new plan, pass on_change="continue".')
        return course, course.start, [f"After the change of course, {note}." for note in notes]
    position = state.position
    if plan.stages[0].layout.endless and seed is None:  # the position holds under another num_samples
        position = Position(state.step, *divmod(state.epoch * state.samples + state.consumed, plan.stages[0].size))
    return course, position, notes


def _changed(state: State, plan: RunPlan, is_shuffled: bool) -> tuple[Course, list[str]]:
    """The course that starts at the state, and notes of what will repeat or wait. Or an error with the way out."""
    saved, stage = state.settings, plan.stages[0]
    notes: list[str] = []
    try:
        _check_kinds(state, plan, is_shuffled)
        standing = state.now or standing_of(state, stage.layout.width - stage.seq_len, notes)
        if plan.curriculum:
            standing = _into_curriculum(standing, state, plan.curriculum, notes)
        else:
            assert isinstance(stage.layout, MixtureLayout)
            standing = _into_mixture(standing, width_of(saved), stage.layout, notes)
    except TokMapError as error:
        raise TokMapError(f"This state cannot be continued under this plan. {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration) as error:
        raise not_a_state(f"its settings are damaged: {error!r}") from error
    course = Course(plan, replace(standing, sources=with_tallies(standing.sources, plan)))
    return course, notes + _new_notes(course, state)


def _new_notes(course: Course, state: State) -> list[str]:
    """Without the fresh passes that the saved plan had too."""
    saved, now = state.settings.get("stages", []), course.plan.settings(None).get("stages", [])

    def is_as_planned(stage: int) -> bool:
        return stage < len(saved) and all(saved[stage].get(key) == now[stage][key] for key in ("row width", "names"))

    return [
        f"in stage {at}, {note}" for at, note in course.notes if not ("cut in another" in note and is_as_planned(at))
    ]


def _check_kinds(state: State, plan: RunPlan, is_shuffled: bool) -> None:
    saved, stage = state.settings, plan.stages[0]
    is_lone = "stages" not in saved and "sources" not in saved
    if not plan.curriculum and (not isinstance(stage.layout, MixtureLayout) or "stages" in saved):
        kinds = "a Curriculum" if "stages" in saved else "a Mixture or a Curriculum"
        raise TokMapError(f"That run can only go on as {kinds}. Give the loader one, {_AFRESH}.")
    if is_shuffled or (saved["shuffle"] and not is_lone):
        raise TokMapError(
            "With shuffle=True, a mixture or curriculum serves no prefix of any source, so its counts do not tell what "
            f"was seen. Leave shuffle out from the start of a run, restore the old plan, {_AFRESH}."
        )
    is_stage = "sources" in saved and "mixture seed" not in saved
    if is_stage or (is_lone and saved["samples"] != state.samples) or stage.size != stage.layout.size:
        raise TokMapError(f"One stage alone, or a subclass with its own __len__, cannot change. Restore it, {_AFRESH}.")


def _into_mixture(standing: Standing, width: int, layout: MixtureLayout, notes: list[str]) -> Standing:
    if width != layout.width:
        raise TokMapError(
            f"The row width (seq_len, plus 1 for xy) was {width} and is now {layout.width}, and a mixture has just "
            "one. Restore it, or go on as a Curriculum, whose stages each have their own seq_len."
        )
    _check_seed(standing.mixture_seed, layout.seed)
    sources = dict(standing.sources)
    for name, part in layout.parts.items():
        cut, tally = part.settings(), sources.get(name)
        if tally and tally.samples:
            _check_same(name, tally.cut, cut)
            continue
        for old, tally in list(sources.items()):
            if (
                old in layout.parts
                or not tally.samples
                or tally.cut is None
                or tally.data not in (cut.get("data"), None)
            ):
                continue
            if tally.cut == cut:  # under a new name, it finishes its pass in the old order
                lead = shuffle_of(old, tally, tally.samples // part.size, standing.mixture_seed)
                sources[name] = replace(sources.pop(old), lead=lead)
                break
            if tally.data and name not in standing.sources:
                notes.append(f"{name} is the data of {old} cut in another way, so what that gave may repeat")
    if LONE in sources and standing.mixture_seed is None:
        notes.append(_LONE_IS_GONE)
    return replace(standing, sources=sources, mixture_seed=layout.seed)


def _into_curriculum(standing: Standing, state: State, staging: Staging, notes: list[str]) -> Standing:
    _check_seed(state.settings.get("curriculum seed"), staging.seed)
    if standing.stage >= len(staging.stages):
        raise TokMapError(
            f"The run is in stage {standing.stage}, counted from 0, and the plan has only {len(staging.stages)} now. "
            "Keep the stages that are past: they are not served again."
        )
    sources = dict(standing.sources)
    used = {name: staging.caches[name].fingerprint for s in staging.stages[standing.stage :] for name in s.shares}
    for name, data in used.items():
        if name in sources and sources[name].samples:
            _check_same(name, {"data": sources[name].data}, {"data": data})
        elif LONE in sources and sources[LONE].data == data:
            sources[name] = sources.pop(LONE)
    if "stages" not in state.settings:
        notes += [_LONE_IS_GONE] * (LONE in sources)
        inner = [name for name, tally in sources.items() if tally.data is None and tally.samples]
        notes += [f"{name} was a mixture itself, so its caches start a fresh pass, and may repeat" for name in inner]
        return replace(standing, sources=sources, extent=staging.extent, is_loose=staging.is_loose)
    if staging.extent not in (standing.extent, state.settings["extent"]):
        if staging.has_own_extent:
            raise TokMapError(
                f"Its caches were dealt in extents of {standing.extent}, not {staging.extent}. "
                f"Pass extent={standing.extent}, or leave it out."
            )
        notes.append(
            f"the run keeps its extent of {standing.extent:,} tokens, though this plan's own would be "
            f"{staging.extent:,}. A stage whose seq_len does not divide it "
            + ("leaves a little of each extent unread" if standing.is_loose else "starts a fresh pass, and may repeat")
        )
    return replace(standing, sources=sources)


def _check_seed(saved: int | None, seed: int) -> None:
    if saved not in (None, seed):
        raise TokMapError(
            f"The seed was {saved} and is now {seed}, which gives every source another order. Restore it."
        )


def _check_same(name: str, saved: object, now: object) -> None:
    if found := list(differences(name, saved, now)):
        raise TokMapError(
            f"{'; '.join(found[:6])}. "
            + f"{OTHER_DATA} " * any("data was '" in one for one in found)
            + f"Restore {name}, or give the new one a name of its own, which then starts from its beginning."
        )
