"""What `convert` asks of a format's module and gets back, and the reading that all of them share."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Documents, Int64s, Tokens
from tokmap.errors import TokMapError, os_errors
from tokmap.format.manifest import Boundaries
from tokmap.mapped.mapping import map_file
from tokmap.storage.detect import SPLIT_WORDS, visible

if TYPE_CHECKING:
    from tokmap.encoders.tokenizer import Tokenizer

T = TypeVar("T")
Dtype = np.dtype[Any]

CHUNK_TOKENS = 1 << 19  # few enough to stay in the processor's cache from the range check to the checksum
NO_STARTS: Int64s = np.empty(0, np.int64)


@dataclass
class Part:
    """The tokens of one input file."""

    path: Path
    read: Callable[[], Iterator[Documents]]  # may be called more than once
    exact: bool = False  # the file records its documents, and the chunks carry their starts
    source: str = "default"
    row_length: int | None = None
    dtype: Dtype | None = None  # as stored, where an export should be able to repeat it


@dataclass
class ConvertJob:
    """One conversion: what the user said, and what the format's module learns from side files."""

    dtype: Dtype | None
    vocab_size: int | None  # the user's, or their tokenizer's
    field: str | None
    scratch: Path  # a folder for temporary files
    notes: list[str] = dataclass_field(default_factory=list)
    declared: dict[str, Any] = dataclass_field(default_factory=dict)  # vocab_size, bos, eos, tokenizer
    characters: "Tokenizer | None" = None
    accounted_for: set[Path] = dataclass_field(default_factory=set)  # read, or passed over with a note

    def declare(self, **facts: object) -> None:
        self.declared |= {name: value for name, value in facts.items() if value is not None}


def damaged(place: object, cause: str) -> TokMapError:
    return TokMapError(f"{place}: {cause}. Restore it from a copy, or write it again.")


def files(path: Path, *suffixes: str) -> list[Path]:
    """The file itself, or a folder's files of these kinds, with `shard_2` before `shard_10`."""
    if not path.is_dir():
        return [path]
    found = [each for each in visible(path) if each.suffix in suffixes and not each.is_dir()]
    return sorted(found, key=lambda each: re.sub(r"[0-9]+", lambda run: run[0].zfill(30), each.name))


def folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def listed(path: Path, index: Path, entries: Iterable[tuple[str, T]]) -> list[tuple[Path, T]]:
    """The files that an index names, with their entries: all if `path` is a folder, else that one."""
    chosen = []
    for name, entry in entries:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or not name.isprintable():
            raise damaged(index, f"lists {name!r}, which is not a file in its folder")
        if path.is_dir() or index.parent / name == path:
            chosen.append((index.parent / name, entry))
    if not chosen and not path.is_dir():
        raise TokMapError(f"{path}: is not listed in {index}. Convert the folder, or a file that is listed.")
    return chosen


def read_json(path: Path, shape: type[T]) -> T:
    with os_errors(path):
        data = path.read_bytes()
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise damaged(path, f"is not the JSON that this format keeps ({error})") from error


def mapped(path: Path) -> NDArray[np.uint8]:
    """A file's bytes. Slicing them allocates nothing, whatever count a damaged header gives."""
    with os_errors(path), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        return map_file(file, size) if size else np.empty(0, np.uint8)


def check_size(path: Path, size: int, expected: int, witness: str) -> None:
    if size != expected:
        raise damaged(path, f"has {size:,} bytes, but {witness} calls for {expected:,}")


def integers(place: object, dtype: Dtype) -> Dtype:
    if dtype.kind not in "iu":
        raise TokMapError(f"{place}: holds {dtype.name} values, and token ids are integers. Give a file of ids.")
    return dtype


def rises(values: NDArray[Any], first: int, last: int) -> bool:
    """Whether offsets run from `first` to `last` without ever going back."""
    return bool(len(values) and values[0] == first and values[-1] == last and (values[1:] >= values[:-1]).all())


def in_chunks(ids: Tokens, starts: Int64s = NO_STARTS) -> Iterator[Documents]:
    first = 0
    for low in range(0, max(len(ids), 1), CHUNK_TOKENS):
        high = low + CHUNK_TOKENS
        # Empty documents at the very end start after the last token.
        last = len(starts) if high >= len(ids) else int(starts.searchsorted(high))
        yield Documents.starting_at(ids[low:high], starts[first:last] - low)
        first = last


def flat_part(path: Path, ids: Tokens, starts: Int64s | None = None) -> Part:
    """A file whose ids lie end to end, with its document starts if it has them."""
    known = NO_STARTS if starts is None else starts
    return Part(path, lambda: in_chunks(ids, known), exact=starts is not None, dtype=ids.dtype)


def ids_column(place: object, job: ConvertJob, columns: list[str], likely: list[str]) -> str:
    """The user's column; else one with a customary name; else the only one that could hold ids."""
    if job.field is None:
        choices = [name for name in ("input_ids", "tokens") if name in columns][:1] or likely
    else:
        choices = [job.field] if job.field in columns else []
    if len(choices) != 1:
        cause = "cannot tell which field holds the ids" if job.field is None else f"no field {job.field!r}"
        raise TokMapError(f"{place}: {cause} (found: {', '.join(columns)}). Name it with field= (--field).")
    if others := [name for name in columns if name != choices[0]]:
        job.notes.append(f"ids come from the field {choices[0]!r}; not converted: {', '.join(others)}")
    return choices[0]


def split_in(name: str) -> str | None:
    """`val` for `fineweb_val_000000.bin` and for `eval0.npy`."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def corpus_in(path: Path) -> str:
    """`wiki` for `wiki_train_0003.bin`: the name without its split and its shard number."""
    words = [word for word in re.split(r"[_.-]", path.stem) if not word.isdigit()]
    return printable("_".join(word for word in words if word.lower() not in SPLIT_WORDS)) or "default"


def splits_of(paths: list[Path]) -> list[str]:
    """Files that name no split are training data, unless others are: then they must not leak into it."""
    named = [split_in(path.stem) for path in paths]
    return [
        split or (corpus_in(path) if "train" in named else "train") for path, split in zip(paths, named, strict=True)
    ]


def printable(name: str) -> str:
    """A file's name as a manifest can hold it."""
    return "".join(filter(str.isprintable, name))[:200]


class BoundaryFinder:
    """Starts a document at each `bos` and after each `eos`; with neither, at the start of each file.

    It is fed one stream's chunks in order, since a document can run on from one chunk or file to the next.
    """

    def __init__(self, bos: int | None, eos: int | None) -> None:
        self._bos, self._eos = bos, eos
        self._due = True  # the next token starts a document, whatever it is
        self._found = False

    @property
    def boundaries(self) -> Boundaries:
        return "inferred" if self._found else "none"

    def next_file(self, after_exact: bool) -> None:
        self._due |= after_exact or (self._bos is None and self._eos is None)

    def starts(self, ids: Tokens) -> Int64s:
        if not len(ids):
            return NO_STARTS
        opening = NO_STARTS if self._bos is None else np.flatnonzero(ids == self._bos)
        following = NO_STARTS if self._eos is None else np.flatnonzero(ids == self._eos) + 1
        self._found |= bool(len(opening) or len(following))
        starts = np.sort(np.concatenate([np.zeros(int(self._due), np.int64), opening, following]), kind="stable")
        # An EOS at the very end starts a document only if another token comes.
        self._due = bool(len(starts) and starts[-1] == len(ids))
        return starts[np.diff(starts, append=len(ids)) > 0]
