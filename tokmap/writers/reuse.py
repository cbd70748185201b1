"""Whether the cache at a path is the one that a build would write, and if not, what has changed."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from tokmap.format.manifest import Manifest
from tokmap.notes import abbreviated
from tokmap.remote.address import Address
from tokmap.sources.revision import REVISION, partition_keys
from tokmap.writers.old_builds import Stamps, compare_listings, reading_differences
from tokmap.writers.preparation import Prepared

RULES = "reading_rules"  # the key under which a recipe records their revision
_AFRESH = "Pass overwrite=True (--overwrite) to build it again."


class Verdict(NamedTuple):
    changes: list[str]  # without any, the cache is reused
    doubts: list[str]  # why it may not be what a fresh build would give, all the same


def pack_stamps(prepared: Prepared) -> bytes:
    """A list of names and stamps for each source, and then the records of any files that were compared."""
    compared = [{"compared": prepared.compared}] if prepared.compared else []
    return json.dumps([*(job.source.stamps for job in prepared.jobs), *compared], indent=0).encode()


def examine(prepared: Prepared, existing: Manifest) -> Verdict:
    store, settings, jobs, record = prepared.store, prepared.recipe, prepared.jobs, existing.build
    if record is None:
        return Verdict(["it was not made by a build"], [])
    found = ["documents were appended to it"] if record.amended else []
    is_old = RULES not in record.recipe
    found += _differences("", {RULES: REVISION} | record.recipe, settings | {RULES: REVISION})
    doubts = []
    recorded = [stamps for stamps in json.loads(store.attachment(record.inputs)) if isinstance(stamps, list)]
    for job, stamps in zip(jobs, recorded, strict=False):
        source = job.source
        then, now = [(name, stamp) for name, stamp in stamps], source.stamps
        if is_old:
            then, now, differences = compare_listings(source, then)
            if differences := differences + reading_differences(source):
                doubts.append(
                    f"{source.name} was built under earlier reading rules, and would now be read differently: "
                    f"{'; '.join(differences)}. {_AFRESH}"
                )
        found += _changed_files(then, now, with_keys=not is_old)
        if source.blind and not source.is_versioned:
            doubts.append(
                f"{source.name}: a change to {abbreviated(source.blind)} cannot be detected, since the server gives no "
                f"ETag or date. The cache is taken to be up to date. {_AFRESH}"
            )
        if not job.is_repeatable:
            found.append(f"{job.source.name} involves an iterable or code, and has no Source(version=...)")
    sizes = store.sizes()
    lost = [entry.name for entry in existing.files() if sizes.get(entry.name) != entry.size]
    return Verdict(found + [f"its file {name} is missing or cut short" for name in lost], doubts)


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


def _changed_files(old: Stamps, new: Stamps, with_keys: bool) -> Iterator[str]:
    def identity(file: Any) -> object:
        return file and (Address.parse(file[0]).name, with_keys and partition_keys(file[0]), file[1])

    if all(identity(then) == identity(now) for then, now in zip_longest(old, new)):
        return
    before, after = dict(old), dict(new)
    found = [f"{name} is no longer an input" for name in before if name not in after]
    found += [f"{name} is a new input" for name in after if name not in before]
    found += [f"{name} has changed" for name in after if before.get(name, after[name]) != after[name]]
    yield from found or ["the order of the inputs has changed"]
