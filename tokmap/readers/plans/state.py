"""`State`: the dict that `state_dict` gives, written and checked. format_spec.md describes its fields."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from tokmap.errors import TokMapError
from tokmap.order.schedule import Position
from tokmap.readers.plans.position import RunPosition
from tokmap.readers.sampling.mixture import Count

VERSION = 2  # a state that has seen no change of course has version 1


class State(msgspec.Struct, omit_defaults=True):
    """A loader's saved position, with the settings of the plan that it is a position in."""

    version: Count
    step: Count
    epoch: Count
    consumed: Count
    samples: Count  # in an epoch
    settings: dict[str, Any]  # all of the plan that decides the order
    change: RunPosition | None = None  # where the run stood at the latest change
    now: RunPosition | None = None  # where it stands; like `change`, only in version 2
    checksum: str | None = None  # of all the above
    shards: dict[str, str] = {}  # see `sharing.shard_records`
    # Whether a curriculum's later stages were edited after its first epoch. That is no change of course, but `settings`
    # then no longer tell `seen` what the earlier epochs served.
    is_rewritten: bool = False

    def __post_init__(self) -> None:
        if self.consumed > self.samples:
            raise ValueError("`consumed` is beyond `samples`")

    @property
    def position(self) -> Position:
        return Position(self.step, self.epoch, self.consumed)


def write_state(state: State) -> dict[str, Any]:
    """The state as JSON values, with its checksum."""
    state.checksum = _checksum(state) if state.change else None
    saved: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(state))
    return saved


def read_state(given: object) -> State:
    """A user's dict as a `State`. It raises unless the dict is one, of a known version and with its checksum."""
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
    """A hash of all that decides the order. Optional keys are left out, so that every release agrees on it."""
    change, now = (one and replace(one, served={}, taken_over={}) for one in (state.change, state.now))
    covered = replace(state, change=change, now=now, checksum=None, shards={}, is_rewritten=False)
    return xxh3_64_hexdigest(msgspec.json.encode(covered, order="sorted"))
