"""The saved position of a sampler or loader, and the check that it belongs to the same order."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokmap.errors import TokMapError
from tokmap.order.schedule import Position

VERSION = 1


def save_state(position: Position, samples: int, settings: dict[str, Any]) -> dict[str, Any]:
    return {"version": VERSION, **position._asdict(), "samples": samples, "settings": settings}


def load_state(state: object, settings: dict[str, Any]) -> tuple[Position, int]:
    """The position, and the length of an epoch when it was saved."""
    numbers = ("version", *Position._fields, "samples")
    if isinstance(state, Mapping) and isinstance(state.get("version"), int) and state["version"] > VERSION:
        raise TokMapError(f"This state has version {state['version']}, newer than {VERSION}. Upgrade tokmap.")
    if not (
        isinstance(state, Mapping)
        and all(isinstance(state.get(key), int) and state[key] >= 0 for key in numbers)
        and state["consumed"] <= state["samples"]
        and isinstance(state.get("settings"), Mapping)
    ):
        raise TokMapError("This is not a tokmap state. Pass what state_dict() returned, unchanged.")

    saved = state["settings"]
    if isinstance(saved.get("stages"), list) and "stages" in settings:  # stages may have been appended
        settings = settings | {"stages": settings["stages"][: len(saved["stages"])]}
        if saved.get("extent") != settings["extent"]:
            raise TokMapError(
                f"This state was saved with an extent of {saved.get('extent')}, and the curriculum now has "
                f"{settings['extent']}. Pass extent={saved.get('extent')} to Curriculum to keep the old order."
            )
    if found := list(_differences("", saved, settings)):
        raise TokMapError(
            f"This state belongs to another sample order: {'; '.join(found[:6])}. "
            "Restore those, or start afresh without the state."
        )
    return Position(state["step"], state["epoch"], state["consumed"]), state["samples"]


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
