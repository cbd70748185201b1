"""Read a tokmap cache with numpy alone. Copy this file into your project; it follows format_spec.md.

    python numpy_reader.py CACHE [SPLIT [SOURCE]]    # prints each document's ids, one document a line

It makes the checks that the specification requires. Checksums are left to `tokmap verify`.
"""

import itertools
import json
import re
import struct
import sys
from pathlib import Path

import numpy as np

HEADER = struct.Struct("<8sHHBxHQQQ")
SECTION = struct.Struct("<16sBB6xQQ")
KNOWN_SECTIONS = {b"tokens", b"documents", b"mask", b"metadata", b"checksums"}


def map_shard(folder, entry, dtype):
    """Return a shard's tokens, its document starts and its loss mask's bytes (or None), all mapped from the file."""
    if not re.fullmatch(r"[0-9a-f]{32}\.[a-z.]{1,32}", entry["name"]):
        raise ValueError(f"{folder}: {entry['name']!r} is not a shard's name")
    path = folder / entry["name"]
    data = np.memmap(path, np.uint8, "r")
    if len(data) < 4096 or bytes(data[:8]) != b"\x89TOKMAP\n":
        raise ValueError(f"{path} is not a tokmap shard")
    _, major, _, width, section_count, tokens, documents, size = HEADER.unpack_from(data)
    if major > 1:
        raise ValueError(f"{path} has format version {major}: upgrade this reader")
    listed = (entry["size"], dtype.itemsize, entry["tokens"], entry["documents"])
    if (size, width, tokens, documents) != listed or len(data) != size:
        raise ValueError(f"{path} does not match its header or the manifest")

    sections = {}
    for name, _, flags, offset, length in SECTION.iter_unpack(data[64 : 64 + SECTION.size * section_count]):
        name = name.rstrip(b"\0")
        if flags & 1 and name not in KNOWN_SECTIONS:
            raise ValueError(f"{path} requires the section {name!r}: upgrade this reader")
        sections[name] = data[offset : offset + length]
    ids, starts = sections[b"tokens"].view(dtype), sections[b"documents"].view("<i8")
    if (len(ids), len(starts)) != (tokens, documents):
        raise ValueError(f"{path} has sections that do not match its header")
    mask = sections.get(b"mask")
    if (mask is not None) != ("trained" in entry) or (mask is not None and len(mask) != (tokens + 7) // 8):
        raise ValueError(f"{path} has a mask that does not match its header or the manifest")
    return ids, starts, mask


class Stream:
    """One source of one split. Offsets count from 0, and a range leaves out its end."""

    def __init__(self, folder, entry, dtype):
        shards = [map_shard(folder, shard, dtype) for shard in entry["shards"]]
        self.source, self.dtype = entry["source"], dtype
        self.shards = [ids for ids, _, _ in shards]
        self.masks = [mask for _, _, mask in shards]
        self.shard_edges = np.cumsum([0, *map(len, self.shards)])
        starts = [starts + first for (_, starts, _), first in zip(shards, self.shard_edges, strict=False)]
        self.document_edges = np.concatenate([*starts, self.shard_edges[-1:]])

    def pieces(self, start, stop):
        """Yield each shard that a range lies in, and the range within that shard."""
        if not 0 <= start <= stop <= self.shard_edges[-1]:
            raise IndexError(f"tokens {start} to {stop} are outside a stream of {self.shard_edges[-1]}")
        shard = np.searchsorted(self.shard_edges, start, side="right") - 1
        while start < stop:
            first, end = self.shard_edges[shard], min(self.shard_edges[shard + 1], stop)
            yield shard, start - first, end - first
            start, shard = end, shard + 1

    def tokens(self, start, stop):
        """Return the ids from `start` up to `stop`, which may lie in several shards."""
        pieces = [self.shards[shard][low:high] for shard, low, high in self.pieces(start, stop)]
        return np.concatenate([np.empty(0, self.dtype), *pieces])

    def mask(self, start, stop):
        """Return whether each of those tokens is trained."""
        pieces = [np.empty(0, bool)]
        for shard, low, high in self.pieces(start, stop):
            at, mask = np.arange(low, high), self.masks[shard]
            pieces.append(np.ones(len(at), bool) if mask is None else (mask[at // 8] >> (at % 8)) & 1 == 1)
        return np.concatenate(pieces)

    def documents(self):
        """Yield the ids of each document."""
        for start, stop in itertools.pairwise(self.document_edges):
            yield self.tokens(start, stop)


def open_streams(folder, split="train", source=None):
    """Return the streams of a split, in order: all of them, or the one of `source`."""
    folder = Path(folder)
    manifest = json.loads((folder / "tokmap.json").read_text(encoding="utf-8"))
    if manifest.get("format") != "tokmap":
        raise ValueError(f"{folder} is not a tokmap cache")
    if manifest["version"] > 1 or set(manifest["requires"]) - {"mask"}:
        raise ValueError(f"{folder} needs a newer version of the format: upgrade this reader")
    dtype = np.dtype(manifest["dtype"]).newbyteorder("<")
    entries = [each for each in manifest["streams"] if each["split"] == split and source in (None, each["source"])]
    if not entries:
        raise ValueError(f"{folder} has no stream with split {split!r} and source {source!r}")
    return [Stream(folder, entry, dtype) for entry in entries]


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    for stream in open_streams(*sys.argv[1:]):
        for document in stream.documents():
            print(*document)
