"""Which of a source's inputs a cache has read already, and which are new. An append adds only the new ones.

A file has been read if the cache's record has its path, and its stamp is the same. If the stamp is not, that is an
error. So is a file that may be one of those under another path, since its documents would then be there twice.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from tokmap.arguments import is_url
from tokmap.errors import TokMapError
from tokmap.inputs.comparisons import Comparisons
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import display_names
from tokmap.inputs.stamps import hashed, is_hash
from tokmap.notes import Note, abbreviated
from tokmap.sources.planning import PlannedSource
from tokmap.writers.lookalikes import Lookalikes, NewFile, ReadFile
from tokmap.writers.record import SourceRecord

READ_TWICE = "read twice"  # the kind of the note that another source has read a file too
_SHOWN = 8  # faults in one error


class Unread(NamedTuple):
    """What one `Source` would add to a cache."""

    source: PlannedSource
    record: SourceRecord | None  # the cache's `Source` that it goes on from: of its name and split, and read alike
    files: list[InputFile]  # those of its listing that are new
    is_new: bool  # whether it adds anything; one that reads no files is new as a whole, or not at all
    notes: list[Note]


@dataclass
class _SortedFiles:
    """The files of one `Source`, by what the cache has done with each."""

    read: list[ReadFile] = field(default_factory=list)  # by this stream
    moved: dict[InputFile, ReadFile] = field(default_factory=dict)  # those of them that have another path now
    held_out: list[InputFile] = field(default_factory=list)  # by the cache, so they are not trained on
    new: list[NewFile] = field(default_factory=list)
    elsewhere: dict[tuple[str, str], list[InputFile]] = field(default_factory=dict)  # new here, but read by this stream
    faults: list[str] = field(default_factory=list)  # about those that can be neither added nor passed over

    def check(self) -> None:
        if self.faults:
            more = [f"And {len(self.faults) - _SHOWN:,} more files."] if len(self.faults) > _SHOWN else []
            raise TokMapError("\n".join(self.faults[:_SHOWN] + more))

    def notes(self) -> Iterator[Note]:
        if count := len(self.read):
            yield Note("read already", f"passed over {count:,} file{'s' * (count > 1)} that the cache has read")
        if self.moved:
            names = display_names(self.moved)
            yield Note("moved", f"read already under another path, with the same name and stamp: {names}")
        if self.held_out:
            yield Note("held out", f"left out what the cache holds out: {display_names(self.held_out)}")
        for (split, name), files in self.elsewhere.items():
            said = f"{split}/{name} has read {display_names(files)} too, so those documents are there twice"
            yield Note(READ_TWICE, said)


class ReadInputs:
    """All that a cache has read. It tells which of today's inputs are new, one `Source` at a time."""

    def __init__(self, records: list[SourceRecord], comparisons: Comparisons) -> None:
        self._records, self._comparisons = records, comparisons
        self._real_folder = cache(os.path.realpath)
        self._by_place: dict[str, list[ReadFile]] = defaultdict(list)
        for record in records:
            for name, stamp in record.stamps:
                place = self._place(name)
                self._by_place[place].append(ReadFile(record, name, stamp, place))
        self._met: set[ReadFile] = set()  # what the `Source`s so far have reached
        self._met_records: set[SourceRecord] = set()
        self._new_names: dict[SourceRecord, dict[str, str]] = defaultdict(dict)  # of the files that have moved

    def unread(self, source: PlannedSource) -> Unread:
        """Sort a source's inputs. It raises for those that can be neither added nor passed over."""
        own = SourceRecord.of(source)
        alike = [record for record in self._records if record.stream == own.stream and record.reading == own.reading]
        result = self._of_files(source, own, alike) if source.listing.files else self._of_stream(source, own, alike)
        if result.record:
            self._met_records.add(result.record)
        return result

    def not_given(self) -> list[str]:
        """The names of what the cache has read, and no `Source` so far has reached."""
        files = [one.name for one in self._files() if one not in self._met]
        return files + [one.name for one in self._records if not one.stamps and one not in self._met_records]

    def record_moves(self) -> None:
        """Enter the files that have moved under their new paths, where a later append will notice a change to them."""
        for record, names in self._new_names.items():
            record.stamps = [(names.get(name, name), stamp) for name, stamp in record.stamps]

    def _files(self) -> Iterator[ReadFile]:
        return (one for several in self._by_place.values() for one in several)

    def _place(self, name: str) -> str:
        """The one spelling of a path. A link to a file is not followed: it is one of the `Lookalikes`."""
        folder, base = os.path.split(os.path.expanduser(name))
        return name if is_url(name) else os.path.join(self._real_folder(folder), base)

    def _of_stream(self, source: PlannedSource, own: SourceRecord, alike: list[SourceRecord]) -> Unread:
        """Sort a hub dataset or an iterable. Without a version, nothing can tell whether an iterable has been read."""
        same = next((record for record in alike if set(own.stamps) <= set(record.stamps)), None)
        if same and (source.is_hub or source.is_versioned):
            for name, _ in own.stamps:
                self._met.update(one for one in self._by_place[self._place(name)] if one.record is same)
            return Unread(source, same, [], is_new=False, notes=[])
        read = {_without_commit(one.name) for one in self._files() if one.record.stream == own.stream}
        if again := [name for name, _ in own.stamps if _without_commit(name) in read]:
            raise TokMapError(
                f"{source.name}: has read {abbreviated(again)}, in another revision or with other settings. "
                "Give only the new files, with data_files (--data-files)."
            )
        return Unread(source, alike[-1] if alike else None, [], is_new=True, notes=[])

    def _of_files(self, source: PlannedSource, own: SourceRecord, alike: list[SourceRecord]) -> Unread:
        files = self._sort_by_path(source, own, alike)
        if files.new:
            self._find_lookalikes(files, own)
        self._refuse_a_forgotten_name(files, own)
        files.check()
        self._met.update(files.read)
        for file, earlier in files.moved.items():
            self._new_names[earlier.record][earlier.name] = file.name

        with_its_budget = [record for record in alike if record.budget == own.budget]
        records = [one.record for one in files.read[-1:]] or with_its_budget[:1] or alike[-1:]
        notes = [note.about(source.name) for note in files.notes()]
        return Unread(source, next(iter(records), None), [one.file for one in files.new], bool(files.new), notes)

    def _sort_by_path(self, source: PlannedSource, own: SourceRecord, alike: list[SourceRecord]) -> _SortedFiles:
        files = _SortedFiles()
        for file, (_, stamp) in zip(source.listing.files, source.stamps, strict=True):
            place = self._place(file.name)
            readings = [] if file.is_pipe else self._by_place.get(place, [])
            here = [one for one in readings if one.record.stream == own.stream]
            others = [one.record for one in readings if one.record.has_rows_of(own)]
            if here:
                earlier = next((one for one in here if one.record in alike), here[0])
                files.read.append(earlier)
                files.faults += _faults(file, stamp, earlier, own)
            elif not own.is_held_out and any(record.is_held_out for record in others):
                files.held_out.append(file)
            elif own.is_held_out and not all(record.is_held_out for record in others):
                said = "is in the training data already, so it cannot be held out. Leave it out."
                files.faults.append(f"{file.name}: {said}")
            else:
                files.new.append(NewFile(file, stamp, place))
                if others:
                    files.elsewhere.setdefault(others[0].stream, []).append(file)
        return files

    def _find_lookalikes(self, files: _SortedFiles, own: SourceRecord) -> None:
        """Of the files at new paths, take as read those that have only moved, and refuse any that may be old."""
        related = {record for record in self._records if record.must_not_repeat(own)}
        candidates = (one for one in self._files() if one.record in related)
        lookalikes = Lookalikes(candidates, set(files.read), self._comparisons)
        for new in files.new:
            if earlier := lookalikes.moved(new, own.stream):
                files.moved[new.file] = earlier
                files.read.append(earlier)
                files.faults += _faults(new.file, earlier.stamp, earlier, own)
        files.new = [new for new in files.new if new.file not in files.moved]
        for new in files.new:
            if suspicion := lookalikes.suspected(new):
                files.faults.append(
                    f"{new.file.name}: may be {suspicion.earlier.name}, which the cache has read ({suspicion.reason}). "
                    "If it is, give only the new files. To add it all the same, give it to a source of another name "
                    "(--source)."
                )

    def _refuse_a_forgotten_name(self, files: _SortedFiles, own: SourceRecord) -> None:
        """Refuse to make the source "default" out of another's files. That is what leaving out --source would do."""
        if own.name == "default" and all(record.stream != own.stream for record in self._records):
            for (_, name), some in files.elsewhere.items():
                files.faults.append(
                    f"{display_names(some)}: read already by the source {name!r}. To add to that source, give its "
                    f"name (--source {name}). To store those documents twice, give a new name."
                )


def _faults(file: InputFile, stamp: str, earlier: ReadFile, own: SourceRecord) -> Iterator[str]:
    """Why a file that has been read cannot be passed over. `stamp` is the one that a build would record now."""
    if _stamp_like(earlier.stamp, file, stamp) != earlier.stamp:
        yield (
            f"{file.name}: has changed since the cache read it, and an append only adds new files. Give only those, "
            "or pass overwrite=True (--overwrite) in place of append to build it all again."
        )
    elif changed := earlier.record.other_settings(own):
        yield f"{file.name}: was read with other settings ({changed}). Give the same, or only the new files."


def _stamp_like(recorded: str, file: InputFile, current: str) -> str:
    """A file's stamp, of the kind that it was recorded with.

    That need not be the kind of `current`: a source that grows past some size is no longer hashed, and earlier releases
    knew the files of some stores by size alone.
    """
    if is_hash(recorded):
        return current if is_hash(current) else hashed(file).stamp
    if recorded.isdecimal():
        return str(file.size)
    return file.stamp if is_hash(current) else current


def _without_commit(name: str) -> str:
    """The address of a hub dataset's file, as it is in any revision."""
    return re.sub(r"[@/][0-9a-f]{40}/", "/", name)
