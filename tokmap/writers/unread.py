"""Which of a source's inputs a cache has read already, and which are new. An append adds only the new ones.

A file has been read if the cache's record has its path, and its stamp is the same. If the stamp is not, that is an
error. So is a file that may be one of those under another path, since its documents would then be there twice.
"""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache
from typing import NamedTuple

from tokmap.arguments import is_url
from tokmap.differences import differences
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


class ReadInputs:
    """All that a cache has read, to hold today's sources against."""

    def __init__(self, records: list[SourceRecord], comparisons: Comparisons) -> None:
        self._records, self._comparisons = records, comparisons
        self._folder = cache(os.path.realpath)
        self._by_place: dict[str, list[ReadFile]] = defaultdict(list)
        for record in records:
            for name, stamp in record.stamps:
                self._by_place[self._place(name)].append(ReadFile(record, name, stamp, self._place(name)))
        self._met: set[ReadFile] = set()
        self._met_records: set[SourceRecord] = set()

    def unread(self, source: PlannedSource) -> Unread:
        """Sort a source's inputs. It raises for those that can be neither added nor passed over."""
        own = SourceRecord.of(source)
        alike = [record for record in self._records if record.stream == own.stream and record.reading == own.reading]
        result = self._of_files(source, own, alike) if source.listing.files else self._of_stream(source, own, alike)
        self._met_records |= {result.record} if result.record else set()
        return result

    def not_given(self) -> list[str]:
        """The names of what the cache has read, and no source has reached since."""
        files = [one.name for several in self._by_place.values() for one in several if one not in self._met]
        return files + [one.name for one in self._records if not one.stamps and one not in self._met_records]

    def _place(self, name: str) -> str:
        """The same for every spelling of a path. A link to a file is not followed: it is one of the `Lookalikes`."""
        folder, base = os.path.split(os.path.expanduser(name))
        return name if is_url(name) else os.path.join(self._folder(folder), base)

    def _of_stream(self, source: PlannedSource, own: SourceRecord, alike: list[SourceRecord]) -> Unread:
        """A hub dataset or an iterable. Without a version, nothing can tell whether an iterable has been read."""
        same = next((record for record in alike if set(own.stamps) <= set(record.stamps)), None)
        if same and (source.is_hub or source.is_versioned):
            self._met |= {
                one for name, _ in own.stamps for one in self._by_place[self._place(name)] if one.record is same
            }
            return Unread(source, same, [], False, [])
        read = {_without_commit(name) for one in self._records if one.stream == own.stream for name, _ in one.stamps}
        if again := [name for name, _ in own.stamps if _without_commit(name) in read]:
            raise TokMapError(
                f"{source.name}: has read {abbreviated(again)}, in another revision or with other settings. "
                "Give only the new files, with data_files (--data-files)."
            )
        return Unread(source, alike[-1] if alike else None, [], True, [])

    def _of_files(self, source: PlannedSource, own: SourceRecord, alike: list[SourceRecord]) -> Unread:
        known: list[ReadFile] = []
        new, held_out = [], []
        faults: list[str] = []
        elsewhere: dict[str, list[InputFile]] = defaultdict(list)  # by the other stream that read them
        for file, (_, stamp) in zip(source.listing.files, source.stamps, strict=True):
            read = [] if file.is_pipe else self._by_place.get(self._place(file.name), [])
            here = [one for one in read if one.record.stream == own.stream]
            others = [one.record for one in read if one.record.has_rows_of(own)]
            if here:
                known.append(earlier := next((one for one in here if one.record in alike), here[0]))
                faults += _faults(file, stamp, earlier, own)
            elif not own.is_held_out and any(record.is_held_out for record in others):
                held_out.append(file)
            elif own.is_held_out and not all(record.is_held_out for record in others):
                faults.append(f"{file.name}: is in the training data already, so it cannot be held out. Leave it out.")
            else:
                new.append(NewFile(file, stamp, self._place(file.name)))
                if others:
                    elsewhere["/".join(others[0].stream)].append(file)
        unread, moved = self._without_lookalikes(new, own, known, faults)
        if faults:
            more = [f"And {len(faults) - _SHOWN:,} more files."] if len(faults) > _SHOWN else []
            raise TokMapError("\n".join(faults[:_SHOWN] + more))
        self._met |= {*known}
        notes = [note.about(source.name) for note in _notes(len(known), moved, held_out, elsewhere)]
        record = known[-1].record if known else next((one for one in alike if one.budget == own.budget), None)
        return Unread(source, record or (alike[-1] if alike else None), unread, bool(unread), notes)

    def _without_lookalikes(
        self, new: list[NewFile], own: SourceRecord, known: list[ReadFile], faults: list[str]
    ) -> tuple[list[InputFile], list[InputFile]]:
        """Of the files at new paths: those that are new, and those that have only moved, which join `known`."""
        if not new:
            return [], []
        related = {record for record in self._records if record.must_not_repeat(own)}
        read = (one for several in self._by_place.values() for one in several if one.record in related)
        lookalikes = Lookalikes(read, set(known), self._comparisons)
        moved = {one.file: earlier for one in new if (earlier := lookalikes.moved(one, own.stream))}
        for file, earlier in moved.items():
            known.append(earlier)
            faults += _faults(file, earlier.stamp, earlier, own)
        unread = [one for one in new if one.file not in moved]
        for one in unread:
            if earlier := lookalikes.suspected(one):
                faults.append(
                    f"{one.file.name}: may be {earlier.name}, which the cache has read. If it is, give only the new "
                    "files. To add it all the same, give it to a source of another name (--source)."
                )
        return [one.file for one in unread], list(moved)


def _faults(file: InputFile, stamp: str, earlier: ReadFile, own: SourceRecord) -> Iterator[str]:
    """Why a file that has been read cannot be passed over. `stamp` is the one that a build would record now."""
    if is_hash(earlier.stamp) != is_hash(stamp):  # its source has grown past the size where the kind changes
        stamp = hashed(file).stamp if is_hash(earlier.stamp) else file.stamp
    if stamp != earlier.stamp:
        yield (
            f"{file.name}: has changed since the cache read it, and an append only adds new files. Give only those, "
            "or pass overwrite=True (--overwrite) in place of append to build it all again."
        )
    elif changed := other_settings(earlier.record, own):
        yield f"{file.name}: was read with other settings ({changed}). Give the same, or only the new files."


def other_settings(then: SourceRecord, now: SourceRecord, ignored: Container[object] = ()) -> str:
    """How two `Source`s differ in reading a file, in words. It is empty if they do not."""
    found = (one for one in differences(then.reading, now.reading) if one.path[0] not in ignored)
    return "; ".join(one.describe(".".join(map(str, one.path))) for one in found)


def _notes(
    known: int, moved: list[InputFile], held_out: list[InputFile], elsewhere: dict[str, list[InputFile]]
) -> Iterator[Note]:
    if known:
        yield Note("read already", f"passed over {known:,} file{'s' * (known > 1)} that the cache has read")
    if moved:
        yield Note("moved", f"read already under another path, with the same name and stamp: {display_names(moved)}")
    if held_out:
        yield Note("held out", f"left out what the cache holds out: {display_names(held_out)}")
    for stream, files in elsewhere.items():
        yield Note(READ_TWICE, f"{stream} has read {display_names(files)} too, so those documents are there twice")


def _without_commit(name: str) -> str:
    return re.sub(r"[@/][0-9a-f]{40}/", "/", name)
