"""Telling other tools' token files apart, by their magic bytes and side files."""

from pathlib import Path


def recognise(path: Path) -> str | None:
    """The name of the foreign format that a file or folder looks like."""
    return None
