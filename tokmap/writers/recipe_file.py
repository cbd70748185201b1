"""Recipes in TOML, which hold the arguments of `build` under the same names."""

import dataclasses
import os
from typing import Any

from tokmap.arguments import PathLike, beside, read_toml, table
from tokmap.errors import UsageError
from tokmap.sources.source import Source
from tokmap.writers.options import BuildOptions

_BUILD_KEYS = [field.name for field in dataclasses.fields(BuildOptions) if field.name not in ("executor", "progress")]
_SOURCE_KEYS = [field.name for field in dataclasses.fields(Source)]
_LOADERS = ("json", "csv", "text", "parquet", "arrow")  # for these, `data_files` are local and not the hub's


def read_recipe(file: PathLike) -> dict[str, Any]:
    """Arguments for `build`. The file's paths are taken from its own folder."""
    arguments = read_toml(file)
    try:
        arguments = table("the recipe", arguments, _BUILD_KEYS)
        if isinstance(arguments.get("path"), str):
            arguments["path"] = beside(file, arguments["path"])
        if "tokenizer" in arguments:
            arguments["tokenizer"] = _path_or_name(file, arguments["tokenizer"])
        if "chat_template" in arguments:
            arguments["chat_template"] = _path_or_name(file, arguments["chat_template"])
        for key in ("bos", "eos"):
            if arguments.get(key) == "none":  # TOML has no null
                arguments[key] = None
        sources = arguments.get("sources")
        if isinstance(sources, dict):
            arguments["sources"] = {name: _sources(file, name, given) for name, given in sources.items()}
        elif sources is not None:
            arguments["sources"] = _sources(file, "default", sources)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from error
    return arguments


def _sources(file: PathLike, name: str, given: object) -> list[Source]:
    is_several = isinstance(given, list) and any(isinstance(item, dict) for item in given)
    return [_source(file, f"source {name}", item) for item in (given if is_several else [given])]  # type: ignore[attr-defined]


def _source(file: PathLike, place: str, given: object) -> Source:
    options = table(place, given if isinstance(given, dict) else {"path": given}, _SOURCE_KEYS)
    for key in options.keys() & {"path", "data_files"}:
        paths = options[key] if isinstance(options[key], list) else [options[key]]
        if not paths or not all(isinstance(path, str) for path in paths):
            raise UsageError(f"{place}: {key} must be a path or a list of paths, not {options[key]!r}.")
        options[key] = (
            [beside(file, path) for path in paths] if key == "path" or options.get("hub") in _LOADERS else paths
        )
    if "hub" in options:
        options["hub"] = _path_or_name(file, options["hub"])
    if "fallback" in options:
        options["fallback"] = _source(file, f"{place}, fallback", options["fallback"])
    try:
        return Source(**options)
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error


def _path_or_name(file: PathLike, given: object) -> object:
    is_path = isinstance(given, str) and (os.path.exists(beside(file, given)) or given.endswith(".json"))
    return beside(file, str(given)) if is_path else given
