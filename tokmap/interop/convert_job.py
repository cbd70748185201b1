"""What `convert` asks of a format's module and gets back, and the reading that all of them share."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokmap.arrays import Documents, Int64s, Tokens
from tokmap.errors import TokMapError, os_errors
from tokmap.inputs.splits import SPLIT_WORDS
from tokmap.mapped.mapping import map_file

if TYPE_CHECKING:
    from tokmap.encoders.tokenizer import Tokenizer

T = TypeVar("T")
Dtype = np.dtype[Any]

CHUNK_TOKENS = 1 << 19  # few enough to stay in the processor's cache from the range check to the checksum
NO_STARTS: Int64s = np.empty(0, np.int64)


class Folder(NamedTuple):
    """The token files of one folder, in order. A format's module finds the side files by their names."""

    path: Path
    files: list[Path]
    is_whole: bool  # the folder was given, not some of its files, so an index in it decides what is read


@dataclass
class Part:
    """The tokens of one input file."""

    path: Path
    read: Callable[[], Iterator[Documents]]  # may be called more than once; the chunks carry the starts of any rows
    exact: bool = False  # the file's rows are documents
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
    mask: str | None = None  # the field that holds the loss mask
    keep: tuple[str, ...] = ()
    notes: list[str] = dataclass_field(default_factory=list)
    declared: dict[str, Any] = dataclass_field(default_factory=dict)  # vocab_size, bos, eos, tokenizer
    characters: "Tokenizer | None" = None
    accounted_for: set[Path] = dataclass_field(default_factory=set)  # read, or passed over with a note

    def declare(self, **facts: object) -> None:
        for name, value in facts.items():
            if value is not None and (known := self.declared.setdefault(name, value)) != value:
                self.notes.append(
                    f"the side files disagree on {name}: {known!r} and {value!r}; "
                    "if different tokenizers made them, convert the files apart"
                )


def damaged(place: object, cause: str) -> TokMapError:
    return TokMapError(f"{place}: {cause}. Restore it from a copy, or write it again.")


def located(path: Path) -> Path:
    """One spelling of a file's path. A link keeps its own name, since that says what it holds."""
    return path.parent.resolve() / path.name


def listed(folder: Folder, index: Path, entries: Iterable[tuple[str, T]]) -> list[tuple[Path, T]]:
    """The files that an index names, with their entries: all of them, or those that were asked for."""
    paths = []
    for name, entry in entries:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or not name.isprintable():
            raise damaged(index, f"lists {name!r}, which is not a file in its folder")
        paths.append((folder.path / name, entry))
    if folder.is_whole:
        return paths
    known, asked = {path for path, _ in paths}, set()
    for file in folder.files:
        if not (names := known & {file, file.with_suffix("")}):  # a compressed file is listed by its plain name
            raise TokMapError(f"{file}: is not listed in {index}. Convert the folder, or a file that is listed.")
        asked |= names
    return [(path, entry) for path, entry in paths if path in asked]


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


def corpus_in(path: Path) -> str:
    """`wiki` for `wiki_train_0003.bin`: the name without its split and its shard number."""
    words = [word for word in re.split(r"[_.-]", path.stem) if not word.isdigit()]
    return printable("_".join(word for word in words if word.lower() not in SPLIT_WORDS)) or "default"


def printable(name: str) -> str:
    """A file's name as a manifest can hold it."""
    return "".join(filter(str.isprintable, name))[:200]
