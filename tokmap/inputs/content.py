"""`Content`: what a file holds, decompressed, with every fault as an error that names the file."""

import io
from typing import Any, BinaryIO

from tokmap.errors import TokMapError
from tokmap.inputs.compression import decompressed
from tokmap.inputs.file import InputFile

_HEAD = 1 << 13  # bytes by which a file's content is judged
_MOST_HELD = 1 << 31  # bytes of a file that has to be held in memory, since it is read from its end
_COLUMNAR_MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")


class Content(io.RawIOBase):
    """A stream over the `stored` bytes of a file. `head` is its first few thousand bytes."""

    def __init__(self, file: InputFile, stored: BinaryIO) -> None:
        self.file, self.stored = file, stored
        self.place = ""  # how far a reader has come, for a message
        self._reported = 0
        self.rewound = 0  # bytes that have had to be read again, to go back
        self._start(stored)

    def _start(self, stream: Any) -> None:
        self._stream, self._waiting, self._position = stream, b"", 0
        self.head = self._waiting = self.read(_HEAD)
        self._position = 0

    def decompress(self) -> "Content":
        """Go on with the decompressed bytes. It is a step of its own, so that the stored ones can be judged first.

        In a file such as df.parquet.gzip the pages are compressed, and the file is not.
        """
        if self.file.compression and not self.head.startswith(_COLUMNAR_MAGIC):
            self._start(decompressed(io.BufferedReader(_Joined(self._waiting, self.stored)), self.file.compression))
        return self

    @property
    def is_decompressed(self) -> bool:
        return self._stream is not self.stored

    @property
    def can_jump(self) -> bool:
        """Whether `seek` gets anywhere without reading up to there."""
        return not self.is_decompressed and self.file.has_ranges and self.stored.seekable()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self.stored.seekable()

    def read(self, size: int = -1) -> bytes:
        """Fewer than `size` bytes only at the end."""
        data = self._waiting if size < 0 else self._waiting[:size]
        self._waiting = self._waiting[len(data) :]
        try:
            if size != len(data):
                data += self._stream.read(size - len(data) if size > 0 else -1)
        except TokMapError:
            raise
        except Exception as error:  # each decompressor has its own
            raise self.damaged(error) from error
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        """To go back in a compressed file, it is decompressed again from its start."""
        is_back = position < self._position
        if is_back and not self.seekable():
            raise TokMapError(f"{self.file.name}: is a pipe, and cannot be read twice. Save it to a file first.")
        if is_back and not self.can_jump:
            self.rewound += position
        if self.can_jump or (is_back and not self.is_decompressed):
            self._waiting, self._position = b"", self.stored.seek(position)
        elif is_back:
            self.stored.seek(0)
            self._start(self.stored)
            self.decompress()
        while self._position < position and self.read(min(position - self._position, 1 << 20)):
            pass
        return self._position

    def start_at(self, position: int) -> None:
        """Go to where a part of the file starts, without counting what lies before it as progress."""
        self._reported = self.seek(position)

    def stored_position(self) -> int:
        return self.stored.tell() if self.is_decompressed and self.seekable() else self._position

    def progress(self) -> int:
        """Stored bytes read since the last call."""
        position = self.stored_position()
        advance, self._reported = position - self._reported, position
        return advance

    def damaged(self, error: object) -> TokMapError:
        fault = "is truncated" if isinstance(error, EOFError) else "cannot be read"
        return TokMapError(f"{self.file.name}: {fault}{self.place} ({error}). Fetch or copy it again.")


def seekable(content: Content) -> BinaryIO:
    """A stream for the formats that keep their index at the end. What cannot be read from there is held in memory."""
    file = content.file
    if content.can_jump:
        content.stored.seek(0)
        return content.stored
    held = io.BytesIO()
    while file.size <= _MOST_HELD and held.tell() <= _MOST_HELD and (data := content.read(1 << 24)):
        held.write(data)
    if max(file.size, held.tell()) > _MOST_HELD:
        raise TokMapError(
            f"{file.name}: can only be read from its start, so it would have to be held in memory, and it is above "
            f"the limit of {_MOST_HELD:,} bytes. Unpack or download it first."
        )
    held.seek(0)
    return held


class _Joined(io.RawIOBase):
    """A stream with the bytes that were taken from it put back, which works for a pipe too."""

    def __init__(self, taken: bytes, rest: Any) -> None:
        self._taken, self._rest = io.BytesIO(taken), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._taken.readinto(buffer) or int(self._rest.readinto(buffer))
