"""A remote file as a seekable stream, which continues after a fault and never joins two versions of the file."""

import io
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_64

from tokmap.arguments import redact
from tokmap.remote.clients import RemoteFile, Reply, client_of
from tokmap.remote.retry import RemoteError, remote_errors, retried

_SMALLEST, _LARGEST = 1 << 20, 1 << 28  # bytes in a request; they grow while the file is read in order
_OVERLAP = 1 << 12


class Changed(RemoteError):
    """A remote file was replaced or removed between two requests."""


def changed(url: str) -> Changed:
    return Changed(f"{redact(url)}: has changed while it was being read. Run it again once that has stopped.")


class RemoteReader(io.RawIOBase):
    """Reads one version of a remote file, in as many requests as that takes.

    Every reply must bear the first one's stamp. Where a stamp says too little, bytes that were read before are
    compared as well: all of them if the server sends them again anyway, and otherwise the last few thousand.

    A caller that checks the bytes itself gives `on_other_version`. It is called at another stamp, and reading goes on.
    """

    def __init__(self, url: str, stamp: str | None = None, on_other_version: Callable[[], None] | None = None) -> None:
        self._url, self._on_other_version = url, on_other_version
        self._reply: Reply | None = None
        self._position = 0  # the caller's
        self._reached = 0  # the reply's
        self._request = _SMALLEST // 4
        self._tail = b""  # ends at `_reached`
        self._digest, self._digested = xxh3_64(), 0  # of the start of a file without ranges
        self._read_retried = retried(self._read)
        with remote_errors(url):
            self._client = client_of(url)
            self.file = retried(self._client.stat, first_contact=stamp is None)()
        if stamp not in (None, self.file.stamp):
            raise changed(url)
        self._size = self.file.size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = self.size() if whence == io.SEEK_END else self._position if whence == io.SEEK_CUR else 0
        if base + offset < 0:
            raise OSError("a position before the start of the file")
        self._position = base + offset
        return self._position

    def size(self) -> int:
        """The file's size. If the server does not say, this reads the file through."""
        position = self._position
        while self._size is None:
            self.read(_SMALLEST)
        self._position = position
        return self._size

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_SMALLEST), b""))

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        if not view or (self._size is not None and self._position >= self._size):
            return 0
        with remote_errors(self._url):
            data = self._read_retried(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def check_unchanged(self) -> None:
        """Raise if the file has changed. Call it after the last read, since not every reply names its version."""
        if not self._client.replies_name_version:
            with remote_errors(self._url):
                self._check_version(retried(self._client.stat)())

    def close(self) -> None:
        self._drop()
        super().close()

    def _read(self, count: int) -> bytes:
        try:
            if not self._is_within_reply():
                self._connect(count)
            self._pass_over(self._position)
            return self._take(count) if self._reached == self._position else b""
        except BaseException:
            self._drop()
            raise

    def _is_within_reply(self) -> bool:
        if self._reply is None or self._position < self._reached:
            return False
        is_near = not self.file.has_ranges or self._position - self._reached < _SMALLEST // 4
        return is_near and (self._reply.stop is None or self._position < self._reply.stop)

    def _connect(self, count: int) -> None:
        self._drop()
        continues = self._position == self._reached
        self._request = min(self._request * 4, _LARGEST) if continues else _SMALLEST
        tail = self._tail if continues and not self.file.is_versioned else b""
        start = self._position - len(tail)
        stop = self._position + max(self._request, count) if self.file.has_ranges else None
        try:
            self._reply = reply = self._client.fetch(start, stop)
        except FileNotFoundError:
            raise changed(self._url) from None
        self._check_version(reply.file)
        if reply.start > start or (reply.stop is not None and reply.stop <= self._position):
            raise ConnectionError("the server sent other bytes than were asked for")
        before = self._reached, self._tail, self._digest, self._digested
        try:
            self._catch_up(reply, tail)
        except BaseException:  # the next attempt must compare with the same bytes
            self._reached, self._tail, self._digest, self._digested = before
            raise

    def _check_version(self, now: RemoteFile) -> None:
        if now.stamp != self.file.stamp:
            if self._on_other_version is None or now.size != self.file.size:
                raise changed(self._url)
            self._on_other_version()

    def _catch_up(self, reply: Reply, tail: bytes) -> None:
        self._reached, self._tail = reply.start, b""
        if not self.file.has_ranges:
            digest, digested = self._digest.digest(), self._digested
            self._digest, self._digested = xxh3_64(), 0
            if digested <= self._position:
                self._pass_over(digested)
                if self._digest.digest() != digest:
                    raise changed(self._url)
        if tail:
            self._pass_over(self._position)
            if not self._tail.endswith(tail):
                raise changed(self._url)

    def _pass_over(self, stop: int) -> None:
        while self._reached < stop and self._take(min(stop - self._reached, _SMALLEST)):
            pass

    def _take(self, count: int) -> bytes:
        assert self._reply is not None
        data = self._reply.read(count)
        if not data:
            if self._reached < (self._reply.stop or 0):
                raise ConnectionError(f"the reply ended early, at byte {self._reached:,}")
            if self._reply.stop is None:
                self._size = self._reached
        self._reached += len(data)
        self._tail = (self._tail + data[-_OVERLAP:])[-_OVERLAP:]
        if not self.file.has_ranges:
            self._digest.update(data)
            self._digested = self._reached
        return data

    def _drop(self) -> None:
        reply, self._reply = self._reply, None
        if reply is not None:
            reply.close()
