"""The proof that one file is a copy of others, which is the only ground on which it is left out as one.

Each comparison reads the whole of what it compares, at any size. Its result is recorded with the stamps of the files,
so that a rerun reads nothing while they stay the same.
"""

from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

from tokmap.errors import TokMapError
from tokmap.inputs.file import InputFile, natural_order
from tokmap.inputs.opening import Opener, open_content
from tokmap.remote.retry import RemoteError

_FIRST_LOOK = 1 << 12  # bytes that settle most comparisons of files that differ
_CHUNK = 1 << 20


class Result(NamedTuple):
    """What one file has in common with some candidates. The verdict is one of these.

    "copy": it holds what its matches hold, and nothing else.
    "holds": it holds all that its matches hold, and more.
    "differs": it is like its matches in name only.
    "pending": a dry run, which compares nothing, expects "copy".
    """

    verdict: str
    matches: list[InputFile]


class Comparisons:
    """Makes each comparison once, and remembers it.

    A record is a list of texts: the kind of comparison, the file's name and stamp, the verdict, a digest of all the
    candidates' names and stamps, and then the name and stamp of each match. For example:

        ["compressed", "d/a.txt.gz", "41:1700:1700", "copy", "9f3c...", "d/a.txt", "96:1650:1650"]

    "copy" holds for as long as the file and its matches keep their stamps. Any other verdict also needs the same
    candidates, since a new one might match.
    """

    def __init__(self, recorded: Iterable[list[str]] = (), may_read: bool = True) -> None:
        self.may_read = may_read
        self._known: dict[tuple[str, ...], list[list[str]]] = {}
        self._used: list[list[str]] = []
        for record in recorded:
            if len(record) >= 5 and len(record) % 2:
                self._known.setdefault(tuple(record[:3]), []).append(record)

    def records(self) -> list[list[str]]:
        """The records that this build relied on, for the cache to keep."""
        return [list(record) for record in sorted(set(map(tuple, self._used)))]

    def copies(self) -> list[set[str]]:
        """The names in each set of files that this build found to hold the same."""
        return [{record[1], *record[5::2]} for record in self._used if record[3] == "copy"]

    def result(self, kind: str, file: InputFile, candidates: "Candidates", compare: Callable[[], Result]) -> Result:
        """The recorded result, or else that of `compare`. A file that cannot be read differs; its reader says why."""
        key = (kind, *_name_and_stamp(file))
        for record in self._known.get(key, ()):
            verdict, digest, *matched = record[3:]
            matches = [candidates.by_stamp.get(pair) for pair in zip(matched[::2], matched[1::2], strict=True)]
            if all(matches) and (verdict == "copy" or digest == candidates.digest):
                self._used.append(record)
                return Result(verdict, [*filter(None, matches)])
        try:
            result = compare()
        except RemoteError:
            raise
        except (TokMapError, OSError):
            return Result("differs", [])
        if result.verdict != "pending":
            matched = [text for match in result.matches for text in _name_and_stamp(match)]
            self._used.append(record := [*key, result.verdict, candidates.digest, *matched])
            self._known.setdefault(key, []).append(record)
        return result


class Candidates:
    """The files that another is compared with, by name and stamp."""

    def __init__(self, files: Iterable[InputFile]) -> None:
        self.by_stamp = {_name_and_stamp(file): file for file in files}
        self.digest = xxh3_128_hexdigest(ascii(sorted(self.by_stamp)).encode())


def _name_and_stamp(file: InputFile) -> tuple[str, str]:
    """What tells a file from any other. Members of one archive share its stamp, and may even share a name."""
    return file.name, f"{file.stamp}@{file.position}" if file.position else file.stamp


def content_digest(file: InputFile, open: Opener, limit: int | None = None) -> tuple[int, bytes]:
    """The length and the 128-bit hash of what a file holds once it is decompressed, or of its first `limit` bytes."""
    with open_content(file, open) as content:
        return digest_of(content, limit)


def have_same_content(one: InputFile, other: InputFile, open: Opener) -> bool:
    """Whether two files hold the same, however each is compressed."""
    return all(content_digest(one, open, size) == content_digest(other, open, size) for size in (_FIRST_LOOK, None))


def is_concatenation(merge: InputFile, parts: list[InputFile], open: Opener) -> bool:
    """Whether `merge` is all the parts end to end, in any order. Of numpy's files, the arrays are compared."""
    heads = {}
    for part in sorted(parts, key=lambda part: natural_order(part.relative)):
        with open(part) as stream:
            heads[part] = _skip_header(part, stream), stream.read(_FIRST_LOOK)
    with open(merge) as whole:
        dtype = _skip_header(merge, whole)

        def comes_next(part: InputFile, start: int) -> bool:
            with open(part) as stream:
                _skip_header(part, stream)
                size, digest = digest_of(stream)
            whole.seek(start)
            return digest_of(whole, size) == (size, digest)

        while heads:  # the first bytes of the parts say which of them may come next
            start, ahead = whole.tell(), whole.read(_FIRST_LOOK)
            likely = (part for part, (kind, head) in heads.items() if kind == dtype and ahead.startswith(head))
            if (found := next((part for part in likely if comes_next(part, start)), None)) is None:
                return False
            del heads[found]
        return not whole.read(1)


def _skip_header(file: InputFile, stream: BinaryIO) -> object:
    """Move past the header of a `.npy` file, and give what says how its bytes are read. Other files have none."""
    from numpy.lib import format as npy

    if file.relative.endswith(".npy"):
        try:
            parse = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            _, is_by_column, dtype = parse(stream)
        except Exception:  # OLMo's have no header, and a damaged one fails in all the ways that Python source can
            stream.seek(0)
        else:
            return object() if is_by_column else dtype.str  # arrays that are stored by column are never joined so
    return None


def digest_of(stream: Any, limit: int | None = None) -> tuple[int, bytes]:
    """The length and the 128-bit hash of the rest of a stream, or of its next `limit` bytes."""
    digest, size = xxh3_128(), 0
    while size != limit and (chunk := stream.read(_CHUNK if limit is None else min(_CHUNK, limit - size))):
        digest.update(chunk)
        size += len(chunk)
    return size, digest.digest()
