"""What the rules in `select.py` work on: the `Request` that they are given, and the `Listing` that they narrow down."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from tokmap.errors import TokMapError
from tokmap.inputs.archives import OutOfReach
from tokmap.inputs.comparisons import Comparisons
from tokmap.inputs.file import InputFile
from tokmap.inputs.opening import Opener, open_content, open_stored
from tokmap.inputs.splits import HELD_OUT, split_of
from tokmap.inputs.walk import walk
from tokmap.notes import LEFT_OUT, Note, abbreviated

HIDDEN = "hidden"  # the one reason that gets no note, since nobody expects such files to be read
_REASONS_SHOWN = 10


@dataclass
class Request:
    """What the rules need to know of the build or conversion that asks for files."""

    is_data: Callable[[InputFile], bool] = lambda file: True  # whether it can read a file of this name
    fields: tuple[str, ...] | None = None  # that hold a row's text; None for `convert`, which reads no text
    format: str | None = None  # that a build was told to read all files as
    skips_bad_rows: bool = False
    source: str = "default"
    split: str = "train"
    has_budget: bool = False
    held_out: Mapping[InputFile, str] = field(default_factory=dict)  # what is given for validation, with its split
    comparisons: Comparisons = field(default_factory=Comparisons)
    # The rest is for choosing among the members of an archive.
    archive: InputFile | None = None
    members: list[InputFile] = field(default_factory=list)
    is_partial: bool = False  # the archive has more members than those
    open: Opener = open_stored

    @property
    def is_build(self) -> bool:
        return self.fields is not None

    @cached_property
    def held_out_splits(self) -> dict[str, str]:
        """The split of each held-out file, by its identity."""
        return {file.identity: split for file, split in self.held_out.items()}

    def is_held_out(self, file: InputFile) -> bool:
        """In a build, the user says which files are. In a conversion, their names do."""
        if self.is_build:
            return file.identity in self.held_out_splits
        return split_of(file.relative, file.relative) in HELD_OUT

    def read(self, file: InputFile, limit: int = -1) -> bytes:
        """What a small file holds, or nothing if it cannot be read twice."""
        if not file.is_pipe:
            with suppress(OutOfReach), open_content(file, self.open) as content:
                return content.read(limit)
        return b""

    def files_near(self, file: InputFile, up: int, name: str = "") -> list[InputFile]:
        """The files at `name` in the folder that lies `up` levels above a file's own, or without `name` all in it.

        This is how a rule finds an index or a log, which the listing itself may not have reached.
        """
        if self.archive is None:
            return walk(str(file.address.folder(up).child(name))).files
        folders = file.relative.split("/")[:-1]
        if up > len(folders):
            return []
        path = "/".join(filter(None, [*folders[: len(folders) - up], name]))
        start = len(path) + 1 if path else 0
        return [
            member._replace(relative=member.relative[start:] or name)
            for member in self.members
            if not path or member.relative == path or member.relative.startswith(f"{path}/")
        ]


@dataclass
class Listing:
    """The files that are read, in order, and those that are not."""

    files: list[InputFile] = field(default_factory=list)
    left_out: list[tuple[InputFile, str]] = field(default_factory=list)  # each with the reason
    merged_into: dict[InputFile, InputFile] = field(default_factory=dict)  # for each part that was left out, its merge
    folders: set[str] = field(default_factory=set)  # that the walk passed
    missing: list[str] = field(default_factory=list)  # the paths that gave no file
    notes: list[Note] = field(default_factory=list)  # on files that are read though they may not be meant
    refusals: list[str] = field(default_factory=list)  # why they cannot be read, though a finished cache may stand

    def leave_out(self, reasons: Mapping[InputFile, str]) -> None:
        if reasons:
            self.left_out += [(file, reasons[file]) for file in self.files if file in reasons]
            self.files = [file for file in self.files if file not in reasons]

    def all_notes(self) -> list[Note]:
        return left_out_notes((file.display_name, reason) for file, reason in self.left_out) + self.notes

    def check(self) -> None:
        """Raise the refusals, if there are any."""
        if self.refusals:
            raise TokMapError("\n".join(self.refusals))


def display_names(files: Iterable[InputFile]) -> str:
    """The first few files, for a message."""
    return abbreviated([file.display_name for file in files])


def left_out_notes(left_out: Iterable[tuple[str, str]]) -> list[Note]:
    """A note for these names and reasons, if there are any.

    >>> print(*left_out_notes([("README.md", "a side file"), (".git", HIDDEN)]))
    left out 1 file: README.md (a side file)
    """
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out:
        if reason != HIDDEN:
            by_reason.setdefault(reason, []).append(name)
    count = sum(map(len, by_reason.values()))
    named = "; ".join(f"{abbreviated(names)} ({reason})" for reason, names in [*by_reason.items()][:_REASONS_SHOWN])
    return [Note(LEFT_OUT, f"left out {count:,} file{'s' * (count > 1)}: {named}")] if count else []
