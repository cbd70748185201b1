"""The saved position of a sampler or loader, and the check that it belongs to the same order."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from tokmap.errors import TokMapError
from tokmap.order.schedule import Position

VERSION = 1

_Count = Annotated[int, msgspec.Meta(ge=0)]


class State(msgspec.Struct):
    version: _Count
    step: _Count
    epoch: _Count
    consumed: _Count
    samples: _Count  # in an epoch
    settings: dict[str, Any]  # all that decides the order

    def __post_init__(self) -> None:
        if self.consumed > self.samples:
            raise ValueError("`consumed` is beyond `samples`")

    @property
    def position(self) -> Position:
        return Position(self.step, self.epoch, self.consumed)


def save_state(position: Position, samples: int, settings: dict[str, Any]) -> dict[str, Any]:
    return msgspec.structs.asdict(State(VERSION, *position, samples, settings))


def read_state(state: object) -> State:
    if isinstance(state, Mapping) and isinstance(state.get("version"), int) and state["version"] > VERSION:
        raise TokMapError(f"This state has version {state['version']}, newer than {VERSION}. Upgrade tokmap.")
    try:
        return msgspec.convert(state, State)
    except msgspec.ValidationError as error:
        raise TokMapError(
            f"This is not a tokmap state ({error}). Pass what state_dict() returned, unchanged."
        ) from error


def objection(state: State, settings: dict[str, Any]) -> str | None:
    """Why the state does not belong to the order that has these settings, or None if it does."""
    saved = state.settings
    if isinstance(saved.get("stages"), list) and "stages" in settings:  # stages may have been appended
        settings = settings | {"stages": settings["stages"][: len(saved["stages"])]}
        if saved.get("extent") != settings["extent"]:
            return (
                f"This state was saved with an extent of {saved.get('extent')}, and the curriculum now has "
                f"{settings['extent']}. Pass extent={saved.get('extent')} to Curriculum to keep the old order."
            )
    if found := list(_differences("", saved, settings)):
        return (
            f"This state belongs to another sample order: {'; '.join(found[:6])}. "
            "Restore those, or start afresh without the state."
        )
    return None


def _differences(name: str, saved: object, now: object) -> Iterator[str]:
    if name == "stages" and isinstance(saved, list) and isinstance(now, list):
        if len(saved) != len(now):
            yield f"there were {len(saved)} stages, and now there are {len(now)}"
        for number, pair in enumerate(zip(saved, now, strict=False)):
            yield from _differences(f"stage {number}", *pair)
    elif isinstance(saved, Mapping) and isinstance(now, Mapping):
        for key in {**now, **saved}:
            yield from _differences(f"{name} {key}".strip(), saved.get(key), now.get(key))
    elif saved != now:
        name = name.replace("row width", "the row width (seq_len, plus 1 for xy)")
        yield f"{name} was {saved!r} and is now {now!r}"
