"""The error users catch, the two ways other errors become it, and warnings."""

import errno
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from traceback import walk_stack
from typing import Any


class TokMapError(Exception):
    """Something the user can fix. The message names the place, the cause and the remedy.

    >>> try:
    ...     tokmap.open("data/missing")
    ... except tokmap.TokMapError as error:
    ...     print(error)
    data/missing: no such cache. Check the path, or make one with `tokmap build`.
    """


class UsageError(TokMapError):
    """An argument that is wrong whatever the data. The command exits with 2 instead of 1."""


class WrongType(UsageError, TypeError):
    """An argument of the wrong kind, where Python's own containers would raise `TypeError`."""


class RepeatWarning(UserWarning):
    """A set-up serves the same samples again, or leaves some out, without the program having asked for that."""


_REMEDIES = {
    errno.ENOSPC: "Free some space and run it again.",
    errno.EDQUOT: "Free some space and run it again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path.",
    errno.EISDIR: "Check the path.",
}


@contextmanager
def os_errors(place: object) -> Iterator[None]:
    """Report an `OSError` as a `TokMapError` about `place`."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Check the storage and run it again.")
        raise TokMapError(f"{place}: {error.strerror or error}. {remedy}") from error


def require(module: str, extra: str) -> Any:
    """Import a module that one of tokmap's extras provides, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise TokMapError(
            f"This needs {module}, which is not installed. Run: pip install 'tokmap[{extra}]' "
            f"(in a clone: pip install '.[{extra}]')"
        ) from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into tokmap, however deep the cause lies."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    outside = (level for level, name in enumerate(modules, 1) if name.partition(".")[0] != "tokmap")
    warnings.warn(message, category, stacklevel=next(outside, 1))
