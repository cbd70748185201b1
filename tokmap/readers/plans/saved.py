"""The saved position of a sampler or loader, and the check that it belongs to the same order."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from tokmap.errors import TokMapError
from tokmap.order.schedule import Position
from tokmap.readers.sampling.standing import Count, Standing

VERSION = 2  # a state that has seen no change of course has version 1
OTHER_DATA = (
    "The same tokens under another tokenizer file name or shard_tokens count as other data, so that may be all that "
    "differs."
)


class State(msgspec.Struct, omit_defaults=True):
    version: Count
    step: Count
    epoch: Count
    consumed: Count
    samples: Count  # in an epoch
    settings: dict[str, Any]  # all of the plan that decides the order
    change: Standing | None = None  # where the run stood at the latest change
    now: Standing | None = None
    checksum: str | None = None  # of all the rest

    def __post_init__(self) -> None:
        if self.consumed > self.samples:
            raise ValueError("`consumed` is beyond `samples`")

    @property
    def position(self) -> Position:
        return Position(self.step, self.epoch, self.consumed)


def save_state(
    position: Position, samples: int, settings: dict[str, Any], change: Standing | None, now: Standing | None
) -> dict[str, Any]:
    state = State(2 if change else 1, *position, samples, settings, change, now)
    state.checksum = _checksum(state) if change else None
    saved: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(state))
    return saved


def read_state(given: object) -> State:
    if isinstance(given, Mapping) and isinstance(given.get("version"), int) and given["version"] > VERSION:
        raise TokMapError(f"This state has version {given['version']}, newer than {VERSION}. Upgrade tokmap.")
    try:
        state = msgspec.convert(given, State)
        is_changed = state.version == 2 or state.change or state.now
        if is_changed and (not (state.change and state.now) or state.checksum != _checksum(state)):
            raise ValueError("its checksum does not match")
    except (msgspec.MsgspecError, ValueError, TypeError) as error:
        raise not_a_state(error) from error
    return state


def not_a_state(cause: object) -> TokMapError:
    return TokMapError(f"This is not a tokmap state ({cause}). Pass what state_dict() returned, unchanged.")


def _checksum(state: State) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(msgspec.structs.replace(state, checksum=None), order="sorted"))


def objection(state: State, settings: dict[str, Any]) -> str | None:
    """Why the state does not belong to the order that has these settings, or None if it does."""
    saved = state.settings
    if isinstance(saved.get("stages"), list) and "stages" in settings:  # those that have not begun may change
        begun = _stages_begun(state)
        saved, settings = (one | {"stages": one["stages"][:begun]} for one in (saved, settings))
        if saved.get("extent") != settings["extent"]:
            remedy = (
                ""
                if saved.get("remainders")
                else f" Pass extent={saved.get('extent')} to Curriculum to keep the old order."
            )
            return (
                f"This state was saved with an extent of {saved.get('extent')}, and the curriculum now has "
                f"{settings['extent']}.{remedy}"
            )
    if found := list(differences("", saved, settings)):
        return (
            f"This state belongs to another sample order: {'; '.join(found[:6])}. "
            + f"{OTHER_DATA} " * any("data was '" in one for one in found)
            + "Restore those, or start afresh without the state."
        )
    return None


def _stages_begun(state: State) -> int:
    if state.now:
        return state.now.stage + 1
    left = state.consumed
    for begun, stage in enumerate(state.settings["stages"]):
        if left <= 0 and begun:
            return begun
        left -= stage["samples"] if isinstance(stage, Mapping) and isinstance(stage.get("samples"), int) else 0
    return len(state.settings["stages"])


def differences(name: str, saved: object, now: object) -> Iterator[str]:
    if name == "stages" and isinstance(saved, list) and isinstance(now, list):
        if len(saved) != len(now):
            yield f"{len(saved)} stages have begun, and now there are {len(now)}"
        for number, pair in enumerate(zip(saved, now, strict=False)):
            yield from differences(f"stage {number}", *pair)
    elif isinstance(saved, Mapping) and isinstance(now, Mapping):
        for key in {**now, **saved}:
            yield from differences(f"{name} {key}".strip(), saved.get(key), now.get(key))
    elif saved != now:
        name = name.replace("row width", "the row width (seq_len, plus 1 for xy)")
        yield f"{name} was {saved!r} and is now {now!r}"
