"""A cache of any size that takes no disk: its shards are sparse files of zeros."""

import os
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from tokmap.format.header import BYTES, CHUNK, INT64, SIZE, UINT64, Header, Section
from tokmap.format.manifest import Manifest, ShardEntry, TokenizerInfo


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
    manifest = Manifest(tokenizer=TokenizerInfo(vocab_size=50_257))
    manifest.extend("train", "default", entries)
    (path / "tokmap.json").write_bytes(manifest.pack())
    return path
