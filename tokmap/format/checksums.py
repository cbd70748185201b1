"""Checking a part of a shard against the checksums that the shard holds, one for each chunk."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from tokmap.errors import TokMapError
from tokmap.format.header import CHUNK, RESTORE, SIZE, Header


def covering(header: Header, section: str) -> tuple[int, int]:
    """The first byte of the chunks that hold a section, and the byte after them."""
    return chunks_around(header, header.sections[section].offset, header.sections[section].end)


def chunks_around(header: Header, start: int, stop: int) -> tuple[int, int]:
    """The same, for any bytes between the header and the checksums."""
    return start - (start - SIZE) % CHUNK, min(stop + (SIZE - stop) % CHUNK, header.sections["checksums"].offset)


def parse_checksums(header: Header, table: Any, place: object) -> list[int]:
    """The checksum of each chunk, from the bytes of the section that holds them."""
    if xxh3_128_digest(table) != header.digest:
        raise TokMapError(f"{place}: its table of checksums is damaged. {RESTORE}")
    checksums: list[int] = np.frombuffer(table, "<u8").tolist()
    return checksums


def check_chunks(checksums: list[int], start: int, data: Any, place: object) -> None:
    """Raise unless these bytes are the whole chunks that the shard has from byte `start` on."""
    data = memoryview(data)
    for at in range(0, len(data), CHUNK):
        chunk, first = data[at : at + CHUNK], start + at
        if xxh3_64_intdigest(chunk) != checksums[(first - SIZE) // CHUNK]:
            raise TokMapError(
                f"{place}: damaged between bytes {first:,} and {first + len(chunk):,} "
                f"(the checksum does not match). {RESTORE}"
            )
