"""What a finished build recorded of its inputs: each `Source`'s settings, and the name and stamp of each of its files.

The settings are in the manifest's recipe, by source name. The files are in a side file, `<hash>.inputs.json`: a list of
names and stamps for each `Source`, in the recipe's order, and then the records of any files that were compared.
"""

import json
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from tokmap.differences import differences
from tokmap.format.manifest import BuildRecord, escaped
from tokmap.inputs.splits import HELD_OUT, split_of
from tokmap.sources.planning import PlannedSource
from tokmap.storage.base import Store

Stamps = list[tuple[str, str]]  # each file's name and stamp

RULES = "reading_rules"  # a recipe's key for the revision of the rules by which its files were read
UNSPENT = "unspent"  # a source's key for what is left of a budget that it has not met
_BUDGETING = ("budget", "share", "max_tokens", UNSPENT)
# These say where the rows are, and what is an error. They leave the documents of a file that was read as they are.
_LENIENT = ("path", "fallback", "on_error", "max_doc_bytes")


@dataclass(eq=False)
class SourceRecord:
    """What a cache recorded of one `Source`: its settings and its files. Several may have one name."""

    name: str
    settings: dict[str, Any]  # its arguments that are not at their defaults, and its `budget`
    stamps: Stamps

    @classmethod
    def of(cls, source: PlannedSource) -> Self:
        return cls(source.name, escaped(source.settings), list(source.stamps))

    @property
    def stream(self) -> tuple[str, str]:
        """Its split and name."""
        return self.settings.get("split", "train"), self.name

    @property
    def is_held_out(self) -> bool:
        return split_of(self.stream[0]) in HELD_OUT

    @property
    def budget(self) -> int | None:
        budget: int | None = self.settings["budget"]
        return budget

    @property
    def unspent(self) -> int:
        """The tokens that it has room for, if it has a budget."""
        return int(self.settings.get(UNSPENT, 0))

    def set_unspent(self, tokens: int) -> None:
        self.settings.pop(UNSPENT, None)
        self.settings |= {UNSPENT: tokens} if tokens else {}

    @cached_property
    def reading(self) -> dict[str, Any]:
        """The settings that decide which documents a file gives."""
        reading = {key: value for key, value in self.settings.items() if key not in (*_BUDGETING, *_LENIENT)}
        field = reading.get("field", "text")
        return reading | {"field": field[0] if isinstance(field, list) and len(field) == 1 else field}

    def other_settings(self, later: "SourceRecord", ignored: Container[object] = ()) -> str:
        """How a later `Source` differs from this one in reading a file, in words. It is empty if it does not."""
        found = (one for one in differences(self.reading, later.reading) if one.path[0] not in ignored)
        return "; ".join(one.describe(".".join(map(str, one.path))) for one in found)

    def has_rows_of(self, other: "SourceRecord") -> bool:
        """Whether the two take the same rows from a file."""
        return all(self.reading.get(key) == other.reading.get(key) for key in ("field", "where"))

    def must_not_repeat(self, other: "SourceRecord") -> bool:
        """Whether a copy of one of its files would do harm in `other`: in the same source, or across splits."""
        return self.stream == other.stream or (self.is_held_out != other.is_held_out and self.has_rows_of(other))

    def add(self, later: "SourceRecord") -> None:
        """Take in the files of an append that reads them alike."""
        paths = [one.settings.get("path") for one in (self, later)]
        self.settings |= {key: value for key, value in later.settings.items() if key in _LENIENT}
        if isinstance(paths[0], list) and isinstance(paths[1], list):
            self.settings["path"] = list(dict.fromkeys([*paths[0], *paths[1]]))[:100]
        self.stamps += later.stamps

    def shortfall(self) -> str:
        """The note for a budget that it has not met."""
        budget = self.budget or 0
        return f"{self.name} fell short: it has {budget - self.unspent:,} tokens of a budget of {budget:,}"


@dataclass
class RecordedInputs:
    """What a cache recorded of all its `Source`s, and of the files that were compared to find copies."""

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

    def with_comparisons(self, records: list[list[str]]) -> "RecordedInputs":
        """The same sources, in a list of their own, with these records of comparisons too."""
        distinct = dict.fromkeys(map(tuple, [*self.compared, *records]))
        return RecordedInputs(list(self.sources), [*map(list, distinct)])

    def add(self, new: SourceRecord, earlier: SourceRecord | None) -> SourceRecord:
        """Enter an append's files in the record that they go on from, or else as a new one. Give that record."""
        if earlier is None:
            self.sources.append(new)
            return new
        earlier.add(new)
        return earlier

    def settings(self) -> dict[str, Any]:
        """Their part of a recipe."""
        by_name = self._by_name()
        return {"order": list(by_name), "sources": {name: [one.settings for one in by_name[name]] for name in by_name}}

    def pack(self) -> bytes:
        """The bytes of the side file."""
        stamps = [source.stamps for several in self._by_name().values() for source in several]
        return json.dumps([*stamps, *([{"compared": self.compared}] if self.compared else [])], indent=0).encode()

    def _by_name(self) -> dict[str, list[SourceRecord]]:
        by_name: dict[str, list[SourceRecord]] = {}
        for source in self.sources:
            by_name.setdefault(source.name, []).append(source)
        return by_name


def revision_of(build: BuildRecord) -> int:
    """The revision of the reading rules under which a cache was built."""
    return int(build.recipe.get(RULES, 0))
