"""Caches of any size whose tokens take no disk: they are zeros, in sparse files."""

import os
from pathlib import Path

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest, xxh3_128_hexdigest

from tokmap.arrays import edges
from tokmap.format.header import ALIGNMENT, BYTES, CHUNK, INT64, SIZE, UINT64, Header, Section
from tokmap.format.manifest import Manifest, ShardEntry, TokenizerInfo
from tokmap.storage.opening import open_store

MEAN_LENGTH = 500
SHARD_DOCUMENTS = 500_000  # of that length, they nearly fill a shard of the default size
_TOKENIZER = TokenizerInfo(vocab_size=50_257)


def sparse_cache(path: Path, shards: int, shard_tokens: int, marks: dict[int, int] | None = None) -> Path:
    """Each shard is one document. `marks` gives ids by position. It reads properly, but would fail `verify`."""
    path.mkdir(parents=True, exist_ok=True)
    entries = []
    end = SIZE + 2 * shard_tokens
    checksums = Section(UINT64, end + 128, 8 * -(-(end + 128 - SIZE) // CHUNK))
    sections = {
        "tokens": Section(2, SIZE, 2 * shard_tokens),
        "documents": Section(INT64, end, 8),
        "metadata": Section(BYTES, end + 64, 0),
        "checksums": checksums,
    }
    for number in range(shards):
        header = Header(2, shard_tokens, 1, checksums.end, number.to_bytes(16), sections).pack()
        digest = xxh3_128_hexdigest(header)
        entries.append(ShardEntry(f"{digest}.tokmap", checksums.end, digest, shard_tokens, 1))
        with open(path / entries[-1].name, "wb", buffering=0) as file:
            file.write(header)
            file.truncate(checksums.end)
            for position, token in (marks or {}).items():
                if position // shard_tokens == number:
                    os.pwrite(file.fileno(), token.to_bytes(2, "little"), SIZE + 2 * (position % shard_tokens))
    return _with_manifest(path, entries)


def web_lengths(count: int) -> np.ndarray:
    """Lengths of documents, spread as those of web pages are."""
    return np.random.default_rng(0).lognormal(np.log(MEAN_LENGTH) - 0.32, 0.8, count).astype(np.int64) + 2


def many_documents(path: Path, documents: int, distinct: int | None = None) -> Path:
    """A cache that passes `verify`, with real offsets and a column `score` from 0 to 9. They take 9 bytes a document.

    With `distinct`, so many shards take turns, and all the tokens can be warm.
    """
    import pyarrow

    from tokmap.storage.columns import with_columns

    path.mkdir(parents=True, exist_ok=True)
    shards, entries = documents // SHARD_DOCUMENTS, []
    lengths, scores = web_lengths(SHARD_DOCUMENTS), np.random.default_rng(1).integers(10, size=SHARD_DOCUMENTS)
    for number in range(distinct or shards):
        table = pyarrow.table({"score": np.roll(scores, 2 * number).astype(np.int8)})
        entries.append(with_columns(open_store(path), _sparse_shard(path, np.roll(lengths, number)), table))
    return _with_manifest(path, [entries[number % len(entries)] for number in range(shards)])


def _sparse_shard(path: Path, lengths: np.ndarray) -> ShardEntry:
    bounds = edges(lengths)
    tokens, metadata = int(bounds[-1]), msgspec.msgpack.encode(msgspec.structs.asdict(_TOKENIZER))
    holes = 2 * tokens // CHUNK  # chunks of nothing but tokens
    tail, start = bytearray(2 * tokens % CHUNK), SIZE + holes * CHUNK
    sections = {"tokens": Section(2, SIZE, 2 * tokens)}
    for name, dtype, data in (("documents", INT64, bounds[:-1].tobytes()), ("metadata", BYTES, metadata)):
        tail += bytes(-len(tail) % ALIGNMENT)
        sections[name] = Section(dtype, start + len(tail), len(data))
        tail += data
    tail += bytes(-len(tail) % ALIGNMENT)
    written = [xxh3_64_intdigest(memoryview(tail)[at : at + CHUNK]) for at in range(0, len(tail), CHUNK)]
    checksums = np.array([xxh3_64_intdigest(bytes(CHUNK))] * holes + written, "<u8").tobytes()
    sections["checksums"] = Section(UINT64, start + len(tail), len(checksums))
    size = sections["checksums"].end
    header = Header(2, tokens, len(lengths), size, xxh3_128_digest(checksums), sections).pack()
    digest, first = xxh3_128_hexdigest(header), sections["documents"].offset
    with open(path / f"{digest}.tokmap", "wb") as file:
        file.write(header)
        file.seek(first)
        file.write(tail[first - start :] + checksums)
    return ShardEntry(f"{digest}.tokmap", size, digest, tokens, len(lengths))


def _with_manifest(path: Path, entries: list[ShardEntry]) -> Path:
    manifest = Manifest(tokenizer=_TOKENIZER)
    manifest.extend("train", "default", entries)
    (path / "tokmap.json").write_bytes(manifest.pack())
    return path
