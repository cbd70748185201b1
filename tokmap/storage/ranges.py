"""Ranges of a remote cache's shards, and the checks that an answer passes before it becomes tokens."""

import io
from collections.abc import Callable

from tokmap.format.checksums import check_chunks, chunks_around, parse_checksums
from tokmap.format.header import CHUNK, SIZE, Header
from tokmap.format.manifest import ShardEntry
from tokmap.format.shard import read_header
from tokmap.remote.address import Address
from tokmap.remote.range_clients import Answer
from tokmap.remote.ranges import fetch_range
from tokmap.remote.retry import NotFound, RemoteError
from tokmap.storage.base import Range


class RemoteRanges:
    """Fetches ranges of one cache's shards, and decides whether each answer can be used.

    A shard's first ETag is trusted, as a local file is. Another ETag may be a mirror's name for the same bytes, or
    an upload of other bytes. So bytes that come under it must first match the shard's checksums.
    """

    def __init__(self, folder: Address, on_other_version: Callable[[str], None]) -> None:
        self._folder, self._on_other_version = folder, on_other_version
        self._first_versions: dict[str, str] = {}
        self._checksums: dict[str, tuple[Header, list[int]]] = {}
        self._proved: dict[tuple[str, str], int] = {}  # for a shard and an ETag, a bit for each chunk that has matched

    async def read(self, one: Range) -> bytes:
        answer, name = await self._fetch(one), one.entry.name
        if answer.version is None or self._first_versions.setdefault(name, answer.version) == answer.version:
            return answer.data
        self._on_other_version(name)
        proved = self._proved.get((name, answer.version), 0)
        if one.start >= SIZE and not _chunk_bits(one) & ~proved:
            return answer.data
        return await self._checked(one, answer)

    async def _checked(self, one: Range, answer: Answer) -> bytes:
        """The bytes of a range, proved to be the shard's own.

        The manifest vouches for the header, the header for the table of checksums, and the table for each chunk between
        the two. So the whole chunks around the range are fetched.
        """
        entry, place = one.entry, f"{one.store.place}/{one.entry.name}"
        assert isinstance(entry, ShardEntry)
        if one.start < SIZE:
            read_header(io.BytesIO(answer.data), entry.size, entry, place)
            return answer.data
        if entry.name not in self._checksums:
            first = await self._fetch(one._replace(start=0, stop=SIZE))
            header = read_header(io.BytesIO(first.data), entry.size, entry, place)
            table = await self._fetch(one._replace(start=header.sections["checksums"].offset, stop=entry.size))
            self._checksums[entry.name] = header, parse_checksums(header, table.data, place)
        header, checksums = self._checksums[entry.name]
        if one.start >= (end := header.sections["checksums"].offset):
            return b"".join(each.to_bytes(8, "little") for each in checksums)[one.start - end : one.stop - end]
        start, stop = chunks_around(header, one.start, one.stop)
        if (start, stop) != (one.start, one.stop):
            answer = await self._fetch(one._replace(start=start, stop=stop))
        check_chunks(checksums, start, answer.data, place)
        if answer.version:  # a server that gives no ETag could change the bytes unseen
            key = entry.name, answer.version
            self._proved[key] = self._proved.get(key, 0) | _chunk_bits(one)
        return answer.data[one.start - start : one.stop - start]

    async def _fetch(self, one: Range) -> Answer:
        store, entry, start, stop = one
        try:
            answer = await fetch_range(self._folder, entry.name, start, stop)
        except NotFound:
            raise store.missing(entry) from None
        if answer.start is None:
            raise RemoteError(
                f'{store.place}/{entry.name}: the server sends no ranges. Pass read="map", which keeps a local copy.'
            )
        if answer.size is not None and answer.size != entry.size:
            raise store.wrong_size(entry, answer.size)
        return answer


def _chunk_bits(one: Range) -> int:
    """A bit for each chunk that the range touches: 0b110 for one that lies in the second and third."""
    first, last = (one.start - SIZE) // CHUNK, (one.stop - 1 - SIZE) // CHUNK
    return (2 << last) - (1 << first)
