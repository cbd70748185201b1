"""The first 4096 bytes of a shard."""

import struct
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from tokmap.errors import TokMapError

MAGIC = b"\x89TOKMAP\n"
MAJOR, MINOR = 1, 0
SIZE = 4096
CHUNK = 1 << 20  # bytes that one checksum covers
ALIGNMENT = 64

BYTES, INT64, UINT64 = 0, 8, 9  # element types; those of tokens are their widths: 1, 2 and 4
RESTORE = "Restore it from a copy, or write the cache again with --overwrite."

_FIXED = struct.Struct("<8sHHBxHQQQ16s8x")
_SECTION = struct.Struct("<16sBB6xQQ")
_CHECKSUM = struct.Struct("<Q")
_BODY = SIZE - _CHECKSUM.size
_MANDATORY = ("tokens", "documents", "metadata", "checksums")
_KNOWN = (*_MANDATORY, "mask")


class Section(NamedTuple):
    """One entry of a header's section table: where a part of the shard lies."""

    dtype: int
    offset: int
    length: int
    required: bool = True

    @property
    def end(self) -> int:
        return self.offset + self.length


class Header(NamedTuple):
    """A shard's counts, and where each of its sections lies."""

    width: int  # bytes per token
    tokens: int
    documents: int
    length: int  # of the whole file
    digest: bytes  # of the checksums section, which makes the header stand for every byte of the file
    sections: dict[str, Section]

    def pack(self) -> bytes:
        body = _FIXED.pack(
            MAGIC, MAJOR, MINOR, self.width, len(self.sections), self.tokens, self.documents, self.length,
            self.digest,
        )  # fmt: skip
        for name, section in self.sections.items():
            body += _SECTION.pack(name.encode(), section.dtype, section.required, section.offset, section.length)
        body = body.ljust(_BODY, b"\0")
        return body + _CHECKSUM.pack(xxh3_64_intdigest(body))


def parse_header(data: bytes, place: object) -> Header:
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise TokMapError(f"{place}: not a tokmap shard (it starts with {data[:8]!r}). {RESTORE}")
    if len(data) < SIZE:
        raise TokMapError(f"{place}: truncated to {len(data)} bytes, inside its header. {RESTORE}")
    _, major, _, width, count, tokens, documents, length, digest = _FIXED.unpack_from(data)
    if major > MAJOR:
        raise TokMapError(f"{place}: has format version {major}, and this tokmap reads up to {MAJOR}. Upgrade tokmap.")
    table_end = _FIXED.size + count * _SECTION.size
    if _CHECKSUM.unpack_from(data, _BODY)[0] != xxh3_64_intdigest(data[:_BODY]) or table_end > _BODY:
        raise TokMapError(f"{place}: the header is damaged (its checksum does not match). {RESTORE}")

    sections = {}
    for raw, dtype, flags, offset, size in _SECTION.iter_unpack(data[_FIXED.size : table_end]):
        name = raw.rstrip(b"\0").decode("latin-1")
        if flags & 1 and name not in _KNOWN:
            raise TokMapError(f"{place}: needs the section {name!r}, unknown to this tokmap. Upgrade tokmap.")
        sections[name] = Section(dtype, offset, size, bool(flags & 1))
    header = Header(width, tokens, documents, length, digest, sections)
    if not _is_consistent(header):
        raise TokMapError(f"{place}: the header's counts and sections contradict each other. {RESTORE}")
    return header


def _is_consistent(header: Header) -> bool:
    if header.width not in (1, 2, 4) or any(name not in header.sections for name in _MANDATORY):
        return False
    tokens, documents, _, checksums = (header.sections[name] for name in _MANDATORY)
    mask = header.sections.get("mask")
    return (
        (tokens.dtype, tokens.offset, tokens.length) == (header.width, SIZE, header.tokens * header.width)
        and documents.length == 8 * header.documents
        and (mask is None or mask.length == -(-header.tokens // 8))
        and checksums.length == 8 * -(-(checksums.offset - SIZE) // CHUNK)
        and checksums.end == header.length
        and all(
            section.offset >= SIZE
            and section.offset % ALIGNMENT == 0
            and (name == "checksums" or section.end <= checksums.offset)
            for name, section in header.sections.items()
        )
    )
