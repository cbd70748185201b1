"""What a finished build recorded of its inputs: each `Source`'s settings, and the name and stamp of each of its files.

The settings are in the manifest's recipe, by source name. The files are in a side file, `<hash>.inputs.json`: a list of
names and stamps for each `Source`, in the recipe's order, and then the records of any files that were compared.
"""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from tokmap.format.manifest import BuildRecord, escaped
from tokmap.sources.planning import PlannedSource
from tokmap.storage.base import Store

Stamps = list[tuple[str, str]]  # each file's name and stamp

RULES = "reading_rules"  # the key under which a recipe records their revision


@dataclass
class SourceRecord:
    """One `Source` of a build. Several may have one name."""

    name: str
    settings: dict[str, Any]  # its arguments that are not at their defaults, and its `budget`
    stamps: Stamps

    @classmethod
    def of(cls, source: PlannedSource) -> Self:
        return cls(source.name, escaped(source.settings), list(source.stamps))


@dataclass
class RecordedInputs:
    """All the `Source`s of a build."""

    sources: list[SourceRecord] = field(default_factory=list)
    compared: list[list[str]] = field(default_factory=list)  # the records of `Comparisons`

    @classmethod
    def load(cls, store: Store, build: BuildRecord) -> Self:
        lists = json.loads(store.attachment(build.inputs))
        compared = lists.pop()["compared"] if isinstance(lists[-1], dict) else []
        named = [(name, settings) for name, several in build.recipe["sources"].items() for settings in several]
        sources = [
            SourceRecord(name, dict(settings), [(file, stamp) for file, stamp in stamps])
            for (name, settings), stamps in zip(named, lists, strict=True)
        ]
        return cls(sources, compared)

    def settings(self) -> dict[str, Any]:
        """Their part of a recipe."""
        by_name = self._by_name()
        return {"order": list(by_name), "sources": {name: [one.settings for one in by_name[name]] for name in by_name}}

    def pack(self) -> bytes:
        """The side file."""
        stamps = [source.stamps for several in self._by_name().values() for source in several]
        return json.dumps([*stamps, *([{"compared": self.compared}] if self.compared else [])], indent=0).encode()

    def _by_name(self) -> dict[str, list[SourceRecord]]:
        by_name: dict[str, list[SourceRecord]] = {}
        for source in self.sources:
            by_name.setdefault(source.name, []).append(source)
        return by_name


def revision_of(build: BuildRecord) -> int:
    """The revision of the reading rules under which it was made."""
    return int(build.recipe.get(RULES, 0))
