"""Every truncation and every flipped byte of a small cache.

The default run flips one bit of each byte, passes over most of the header's padding, and tries the readers on a fifth.
The long run tries all.
"""

from contextlib import suppress

import pytest

import tokmap
from tests.support import LONG, write_ids
from tokmap import TokMapError
from tokmap.storage.opening import open_cache


def is_caught(path):
    try:
        return not tokmap.verify(path).ok
    except TokMapError:
        return True


def read_every_way(path):
    """Each may give wrong ids, since only `verify` reads every byte. None may fail in any other way."""
    for read in (
        lambda: list(tokmap.open(path)),
        lambda: tokmap.info(path),
        lambda: list(tokmap.TokMapDataset(path, 3, output="hf", mask_documents=True)),
        lambda: list(tokmap.TokMapDataset(path, 3, mode="packed")),
        lambda: tokmap.TokMapLoader(tokmap.TokMapDataset(path, 2), 3).locate(0),
    ):
        with suppress(TokMapError):
            read()


@pytest.mark.slow
@pytest.mark.parametrize("file", ["manifest", "first shard", "last shard"])
def test_verify_catches_all_damage_and_no_read_crashes(tmp_path, file):
    write_ids(tmp_path, [[1, 2, 3], [], [4, 5, 6, 7], [8], [9, 10]], shard_tokens=5)
    shards = [entry.name for entry in open_cache(tmp_path).manifest.streams[0].shards]
    path = tmp_path / {"manifest": "tokmap.json", "first shard": shards[0], "last shard": shards[-1]}[file]
    whole = path.read_bytes()
    assert not is_caught(tmp_path)
    for at in range(len(whole)):
        is_padding = 224 <= at < 4088 and file != "manifest"
        if is_padding and LONG == 1 and at % 97:
            continue
        masks = [1 << bit for bit in range(8)] if LONG > 1 else [1 << at % 8]
        for damaged in [whole[:at], *(whole[:at] + bytes([whole[at] ^ mask]) + whole[at + 1 :] for mask in masks)]:
            path.unlink()  # truncating in place would pull the file from under a live map
            path.write_bytes(damaged)
            assert is_caught(tmp_path), (at, len(damaged))
            if not is_padding and (LONG > 1 or at % 5 == 0):
                read_every_way(tmp_path)
