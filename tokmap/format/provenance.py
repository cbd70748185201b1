"""The records by which a manifest says how its cache was made. Reading tokens needs none of them."""

from typing import Any

from msgspec import Struct


class Append(Struct, kw_only=True):
    """One build with `append=True`."""

    version: int  # of the cache afterwards
    inputs: dict[str, list[str]]  # the paths or dataset given to each source; empty if they gave no documents
    files: int  # how many were new


class MergedInput(Struct, kw_only=True, omit_defaults=True):
    """One input of `merge`: a cache, or a view of one."""

    path: str
    version: int
    documents: int  # that it gave
    tokens: int
    times: int = 1  # that it was given
    split: str | None = None  # None for all, as is `source`
    source: str | None = None
    chosen: list[str] = []  # how a view was made, step by step, such as "where score >= 3"
    chosen_from: dict[str, list[str]] = {}  # if a view was written to new shards: by source, its old shards' hashes
    recipe: dict[str, Any] | None = None  # of the build that made it
    merged: list["MergedInput"] = []  # if a merge made it
