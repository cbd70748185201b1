"""Whether the cache at a path is the one that a build would write, and if not, what has changed."""

import json
import os
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from tokmap.format.manifest import Manifest
from tokmap.storage.base import Store
from tokmap.writers.jobs.source_job import SourceJob


def pack_stamps(jobs: list[SourceJob]) -> bytes:
    return json.dumps([job.source.stamps for job in jobs], indent=0).encode()


def changes(store: Store, existing: Manifest, settings: dict[str, Any], jobs: list[SourceJob]) -> list[str]:
    record = existing.build
    if record is None:
        return ["it was not made by a build"]
    found = ["documents were appended to it"] if record.amended else []
    found += _differences("", record.recipe, settings)
    for job, old in zip(jobs, json.loads(store.attachment(record.inputs)), strict=False):
        found += _changed_files(old, job.source.stamps)
        if not job.is_repeatable:
            found.append(f"{job.source.name} involves an iterable or code, and has no Source(version=...)")
    sizes = store.sizes()
    lost = [entry.name for entry in existing.files() if sizes.get(entry.name) != entry.size]
    return found + [f"its file {name} is missing or cut short" for name in lost]


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if name == "tokenizer" and old["fingerprint"] != new["fingerprint"]:
        yield f"the tokenizer or its separators changed ({old['name']} then, {new['name']} now)"
    elif name == "tokenizer" or old == new:
        return
    elif isinstance(old, dict) and isinstance(new, dict):
        # Files are compared by their stamps, so another spelling of a path is no change.
        for key in {**old, **new}:
            if key != "path" or name.startswith("metadata"):
                yield from _differences(f"{name}.{key}" if name else key, old.get(key), new.get(key))
    elif name.startswith("sources.") and _are_sources(old, new):
        for pair in zip(old, new, strict=True):
            yield from _differences(name, *pair)
    else:
        yield f"{name} was {_shown(old)} and is now {_shown(new)}"


def _are_sources(old: Any, new: Any) -> bool:
    return isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and isinstance(old[0], dict)


def _shown(value: Any) -> str:
    return "unset" if value is None else f"{value!r:.80}"


def _changed_files(old: list[list[str]], new: list[tuple[str, str]]) -> Iterator[str]:
    def identity(file: Any) -> object:
        return file and (os.path.basename(file[0]), file[1])

    if all(identity(then) == identity(now) for then, now in zip_longest(old, new)):
        return
    before, after = {file[0]: file[1] for file in old}, dict(new)
    found = [f"{name} is no longer an input" for name in before if name not in after]
    found += [f"{name} is a new input" for name in after if name not in before]
    found += [f"{name} has changed" for name in after if before.get(name, after[name]) != after[name]]
    yield from found or ["the order of the inputs has changed"]
