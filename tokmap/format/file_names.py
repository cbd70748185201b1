"""The names that tokmap gives to the files of a cache."""

import re

_OWN = re.compile(
    r"[0-9a-f]{32}\.(tokmap|tokenizer\.json|inputs\.json|hashes|columns\.parquet)"
    r"|tokmap-[0-9a-f]{32}\.(tmp|journal)|tokmap-build\.journal|tokmap\.(json|lock)"
)


def is_own(name: str) -> bool:
    """Whether tokmap gives files such names. It deletes no others, and never takes one of these for an input."""
    return _OWN.fullmatch(name) is not None
