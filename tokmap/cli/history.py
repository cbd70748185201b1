"""The lines of `tokmap info` that say how a cache was made."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tokmap.notes import abbreviated

if TYPE_CHECKING:
    from tokmap.readers.inspection import Info, VersionFacts

_LISTED = 10  # versions, or inputs of one merge; --json has them all
_OPTIONS = ("val", "val_tokens", "val_tail", "seed", "parse_special")  # of a build, shown if they are set
_NOT_SHOWN = ("path", "hub", "share", "max_tokens", "unspent")  # of a source's settings


def history_lines(facts: "Info") -> Iterator[str]:
    """The cache's versions, what it was merged from, and what it was built from, each under its heading."""
    sections = {
        "version": [str(facts.cache_version), *(_versions(facts.versions) if facts.cache_version > 1 else ())],
        "merged": list(_merged(facts.merged)),
        "built": list(_built(facts.recipe)),
    }
    for heading, lines in sections.items():
        yield from (f"{heading if not at else '':<11}{line}" for at, line in enumerate(lines))


def _versions(versions: "Sequence[VersionFacts]") -> Iterator[str]:
    if len(versions) > _LISTED:
        yield f"({len(versions) - _LISTED:,} earlier ones are not shown)"
    for one in versions[-_LISTED:]:
        given = "; ".join(f"{name}: {abbreviated(paths)}" for name, paths in one.appended.items())
        counts = f"{one.tokens:,} tokens in {one.documents:,} documents"
        yield f"{one.version} {'added' if one.version > 1 else 'had'} {counts}" + (f", from {given}" if given else "")


def _built(recipe: dict[str, Any] | None) -> Iterator[str]:
    if recipe is None:
        return
    for name, sources in recipe["sources"].items():
        for source in sources:
            given = source.get("hub") or source.get("path")
            settings = _settings({key: value for key, value in source.items() if key not in _NOT_SHOWN})
            inputs = abbreviated(given) if isinstance(given, list) else given
            yield f"{name}: {inputs}" + (f" ({settings})" if settings else "")
    if options := _settings({name: recipe.get(name) for name in _OPTIONS}):
        yield f"with {options}"


def _merged(inputs: Sequence[dict[str, Any]]) -> Iterator[str]:
    for one in inputs[:_LISTED]:
        part = "/".join(one[key] for key in ("split", "source") if key in one)
        words = [one["path"], f"version {one['version']}", part, *one.get("chosen", ())]
        times = f", {one['times']:,} times" if "times" in one else ""
        yield f"{', '.join(filter(None, words))}: {one['tokens']:,} tokens in {one['documents']:,} documents{times}"
        yield from (f"  {line}" for line in (*_merged(one.get("merged", ())), *_built(one.get("recipe"))))
    if len(inputs) > _LISTED:
        yield f"and {len(inputs) - _LISTED:,} more"


def _settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in settings.items() if value)
