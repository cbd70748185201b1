"""Checks for the kinds of argument that recur: counts, sizes, shares, choices, names and TOML tables."""

import difflib
import math
import operator
import os
import re
import reprlib
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

from tokmap.errors import UsageError, WrongType, os_errors

PathLike = str | os.PathLike[str]
Size = int | float | str
T = TypeVar("T")

LARGEST = 2**62
BUILT_IN_COLUMNS = ("_file", "_row", "_source", "_document", "_tokens")
_SIZE = re.compile(r"([0-9][0-9_]{0,30}(?:\.[0-9]{1,20})?(?:e[0-9]{1,2})?) ?([kmbgt]?)", re.ASCII)
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


def whole(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= LARGEST:
        raise UsageError(f"{name} must be a whole number from {minimum} to 2**62, not {value!r}.")
    return int(value)


def as_index(value: Any, what: str, remedy: str) -> int:
    """Whatever a list would take as an index, such as a numpy integer. `what` is the thing that it chooses."""
    try:
        return operator.index(value)
    except TypeError:
        raise WrongType(f"{what} is chosen by one whole number, not by {reprlib.repr(value)}. {remedy}") from None


def seed_number(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UsageError(f"seed must be a whole number, not {value!r}.")
    return int(value) % 2**64


def size(name: str, value: object) -> int:
    """A positive count, written as 1500, 1.5e3 or "1.5K"."""
    number = None
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip().lower())):
        number = Fraction(match[1].replace("_", "")) * _SUFFIXES[match[2]]
    elif not isinstance(value, str):
        number = _exact(value)
    if number is None or number.denominator != 1 or not 1 <= number <= LARGEST:
        raise UsageError(f"{name} must be a positive count such as 5000, 400M or 1.5B, not {value!r}.")
    return int(number)


def weight(name: str, value: object) -> Fraction:
    """A number of 0 or more, exactly as it was written: 0.1 is one tenth."""
    number = _exact(value)
    if number is None or number < 0:
        raise UsageError(f"{name} must be a number of 0 or more, not {value!r}.")
    return number


def fraction(name: str, value: object) -> Fraction:
    number = _exact(value)
    if number is None or not 0 < number < 1:
        raise UsageError(f"{name} must be between 0 and 1, such as 0.1, not {value!r}.")
    return number


def _exact(value: object) -> Fraction | None:
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    return Fraction(str(value)) if isinstance(value, Integral) or math.isfinite(value) else None


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false, not {value!r}.")
    return value


def choice(name: str, value: T, options: Iterable[object]) -> T:
    allowed = list(options)
    if value not in allowed:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def label(name: str, value: object) -> str:
    """The name of a split or source. It is stored in the manifest, and is never part of a shard's path."""
    if not isinstance(value, str) or not 0 < len(value) <= 200 or not value.isprintable():
        raise UsageError(f"{name} must be a name of 1 to 200 printable characters, not {value!r}.")
    return value


def gives_items(value: object) -> bool:
    """Whether iterating gives its items. A text gives letters, and a mapping or a data frame gives names."""
    is_iterable = isinstance(value, Iterable) or hasattr(value, "__getitem__")
    return is_iterable and not isinstance(value, str | bytes | Mapping) and not hasattr(value, "columns")


def read_toml(path: PathLike) -> dict[str, Any]:
    with os_errors(path):
        data = Path(path).read_bytes()
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML in UTF-8: {error}. Fix it and run again.") from error


def table(place: str, value: object, keys: Collection[str]) -> dict[str, Any]:
    """A TOML table that holds none but the given keys."""
    if not isinstance(value, Mapping):
        raise UsageError(f"{place} must be a table, not {value!r}.")
    for key in value:
        if key not in keys:
            close = difflib.get_close_matches(key, keys, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"Use: {', '.join(keys)}."
            raise UsageError(f"{place}: unknown key {key!r}. {advice}")
    return dict(value)


def is_url(path: PathLike) -> bool:
    """Chained ones too, such as `simplecache::s3://bucket/a.jsonl`."""
    text = os.fspath(path)
    return "://" in text and re.match(r"([a-z]+::)*[A-Za-z][A-Za-z0-9+.-]+://", text) is not None


def beside(file: PathLike, path: str) -> str:
    """A path that `file` names, taken from that file's folder."""
    return path if is_url(path) else os.path.join(os.path.dirname(file), os.path.expanduser(path))


def redact(text: PathLike) -> str:
    """A path or a message, less the parts of its URLs that can hold credentials: user, password and query."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", os.fspath(text))
    text = re.sub(r"(?i)(https?://[^\s?]*)\?\S*", r"\1", text)
    # Elsewhere a question mark may be a glob's, and a file's name may hold spaces.
    return re.sub(r"://.*", lambda rest: re.sub(r"\?[^\s=/:]*=\S*", "", rest[0]), text)


def names(argument: str, given: object) -> tuple[str, ...]:
    """One name or path, or a list of them, each once."""
    some = () if given is None else [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(some, Sequence) or not all(isinstance(name, str | os.PathLike) and name for name in some):
        raise UsageError(f"{argument} must be a name or a list of names, not {given!r}.")
    return tuple(dict.fromkeys(map(os.fspath, some)))


def column_names(keep: object) -> tuple[str, ...]:
    kept = names("keep", keep)
    if taken := [name for name in kept if name in BUILT_IN_COLUMNS]:
        raise UsageError(
            f"keep cannot hold {taken[0]!r}, which is a built-in column. Rename the field, or leave it out."
        )
    return kept
