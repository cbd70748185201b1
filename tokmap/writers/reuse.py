"""Whether the cache at a path is the one that a build would write, and if not, what has changed."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from tokmap.differences import Difference, differences
from tokmap.errors import TokMapError
from tokmap.format.manifest import Manifest
from tokmap.inputs.file import partition_values
from tokmap.notes import abbreviated
from tokmap.remote.address import Address
from tokmap.sources.planning import PlannedSource
from tokmap.writers.compat import Comparison, compare_listings, reading_doubts
from tokmap.writers.preparation import Prepared
from tokmap.writers.record import RULES, UNSPENT, Stamps, revision_of
from tokmap.writers.unread import ReadInputs

_AFRESH = "Pass overwrite=True (--overwrite) to build it again."


class Verdict(NamedTuple):
    """How a build differs from the cache that is at its path."""

    changes: list[str]  # without any, the cache is reused
    doubts: list[str]  # why it may not be what a fresh build would give, all the same


def examine(prepared: Prepared, existing: Manifest) -> Verdict:
    """Compare a build with the cache that is at its path."""
    sizes, build = prepared.store.sizes(), existing.build
    lost = [
        f"its file {one.name} is missing or cut short" for one in existing.files() if sizes.get(one.name) != one.size
    ]
    if prepared.growth:  # an append has found nothing new
        return Verdict(lost, [])
    if build is None:
        return Verdict(["it was not made by a build"], [])
    revision = revision_of(build)
    changes = ["documents were appended to it"] if build.amended else []
    listings: list[tuple[PlannedSource, Comparison]] = []
    if build.appends:
        its_sources = {key: build.recipe[key] for key in ("order", "sources")}  # those are compared file by file
        changes += _changed_settings(build.recipe, prepared.recipe | its_sources)
        changes += _changes_to_a_grown_cache(prepared)
    else:
        changes += _changed_settings(build.recipe, prepared.recipe)
        for job, record in zip(prepared.jobs, prepared.recorded.sources, strict=False):
            listings.append((job.source, compare_listings(prepared, job.source, record.stamps, revision)))
        for _, (then, now, _) in listings:
            changes += _changed_files(then, now, with_keys=revision > 0)
    for job in prepared.jobs:
        if not job.is_repeatable:
            changes.append(f"{job.source.name} involves an iterable or code, and has no Source(version=...)")
    if changes or lost:
        return Verdict(changes + lost, [])
    doubts = [*_blind_spots(prepared), *reading_doubts(prepared, existing, revision, listings)]
    return Verdict([], [f"{doubt}. {_AFRESH}" for doubt in doubts])


def _blind_spots(prepared: Prepared) -> Iterator[str]:
    """A warning for each source whose files could have changed with no sign of it."""
    for source in (job.source for job in prepared.jobs):
        if source.blind and not source.is_versioned:
            yield (
                f"{source.name}: a change to {abbreviated(source.blind)} cannot be detected, since the server gives no "
                "ETag or date. The cache is taken to be up to date"
            )


def _changes_to_a_grown_cache(prepared: Prepared) -> Iterator[str]:
    """How the inputs differ from all that the cache has read. The order in which appends brought them is no matter."""
    read = ReadInputs(prepared.recorded.sources, prepared.comparisons)
    for source in (job.source for job in prepared.jobs):
        try:
            _, record, files, is_new, _ = read.unread(source)
        except TokMapError as error:
            yield from str(error).splitlines()
            continue
        if is_new:
            yield from (f"{name} is a new input" for name in [file.name for file in files] or [source.name])
        elif record and record.budget != source.budget:
            yield Difference((), record.budget, source.budget).describe(f"sources.{source.name}.budget")
    yield from (f"{name} is no longer an input" for name in read.not_given())


def _changed_settings(then: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for found in differences(then, now):
        match found.path:
            case ("tokenizer", "fingerprint"):
                names = then["tokenizer"]["name"], now["tokenizer"]["name"]
                yield "the tokenizer or its separators changed ({} then, {} now)".format(*names)
            case ("tokenizer", "name"):
                pass
            case ("sources", _, int(), *keys, "path") if set(keys) <= {"fallback"}:
                pass  # files are compared by their stamps, so another spelling of a path is no change
            case ("sources", _, int(), key) if key == UNSPENT:
                pass  # an outcome, and no setting
            case path if path != (RULES,):
                yield found.describe(".".join(key for key in path if isinstance(key, str)))
    # To a template, true is not 1, and a variable that is null is still defined.
    old, new = (recipe.get("chat", {}).get("options") for recipe in (then, now))
    if not any(differences(old, new)) and json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
        yield Difference((), old, new).describe("chat.options")


def _changed_files(old: Stamps, new: Stamps, with_keys: bool) -> Iterator[str]:
    def identity(file: Any) -> object:
        """Folders such as lang=en give their files' rows a field, so a file that moves between them has changed."""
        return file and (Address.parse(file[0]).name, with_keys and partition_values(file[0]), file[1])

    if all(identity(then) == identity(now) for then, now in zip_longest(old, new)):
        return
    before, after = dict(old), dict(new)
    found = [f"{name} is no longer an input" for name in before if name not in after]
    found += [f"{name} is a new input" for name in after if name not in before]
    found += [f"{name} has changed" for name in after if before.get(name, after[name]) != after[name]]
    yield from found or ["the order of the inputs has changed"]
