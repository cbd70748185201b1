"""Finding tokens in a text."""

import re
from collections.abc import Iterable


def any_of(tokens: Iterable[str]) -> str:
    """A regex for the longest of these at a place. It is a tree, since there can be thousands that start alike."""
    rests: dict[str, list[str]] = {}
    for token in sorted(set(tokens), reverse=True):
        rests.setdefault(token[:1], []).append(token[1:])
    branches = [
        re.escape(first + rest[0]) if len(rest) == 1 else re.escape(first) + any_of(rest)
        for first, rest in rests.items()
    ]
    return f"(?:{'|'.join(branches) if branches else '(?!)'})"
