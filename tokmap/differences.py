"""Where the settings that were stored, with a build or in a state, differ from today's."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Path = tuple[str | int, ...]


class Difference(NamedTuple):
    """One setting that has changed. A setting that is missing on one side is None there."""

    path: Path  # the keys and list positions that lead to it
    then: Any
    now: Any

    def describe(self, name: str) -> str:
        """A clause for a message, in which the setting is called `name`."""
        return f"{name} was {_shown(self.then)} and is now {_shown(self.now)}"


def differences(then: object, now: object, path: Path = ()) -> Iterator[Difference]:
    """Compare two trees of JSON values: dicts key by key, and equally long lists of dicts item by item.

    >>> (found,) = differences({"stages": [{"seq_len": 8}], "seed": 0}, {"stages": [{"seq_len": 16}], "seed": 0})
    >>> found.path, found.describe("seq_len")
    (('stages', 0, 'seq_len'), 'seq_len was 8 and is now 16')
    """
    if then == now:
        return
    if isinstance(then, Mapping) and isinstance(now, Mapping):
        for key in {**then, **now}:
            yield from differences(then.get(key), now.get(key), (*path, key))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now) and _are_dicts(then + now):
        for at, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, (*path, at))
    else:
        yield Difference(path, then, now)


def _are_dicts(items: list[Any]) -> bool:
    return all(isinstance(item, Mapping) for item in items)


def _shown(value: object) -> str:
    return "unset" if value is None else f"{value!r:.80}"
