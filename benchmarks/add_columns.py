"""Adding a column to 10 million documents, against pyarrow's rewrite of its files: python -m benchmarks.add_columns"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import tokmap
from benchmarks.harness import Report, medians, process, seconds
from tokmap.arrays import Documents
from tokmap.format.columns import file_column
from tokmap.format.manifest import Manifest, TokenizerInfo
from tokmap.storage.sink import Sink
from tokmap.storage.transaction import transaction

SHARD = 500_000  # documents
_STREAMED = f"""
import sys, numpy, tokmap
shards = range(len(tokmap.open(sys.argv[1])) // {SHARD})
tokmap.add_columns(sys.argv[1], ({{"score": numpy.random.default_rng(at).random({SHARD}, "f4")}} for at in shards))
"""


def write_cache(path: Path, count: int) -> Path:
    """A cache with the columns of a build that keeps a number and a URL."""
    info = TokenizerInfo(vocab_size=256)
    with transaction(path) as held, Sink(held.store, info, SHARD) as sink:
        for first in range(0, count, SHARD):
            rows, files = np.arange(SHARD), file_column([f"crawl/{first}.jsonl"], np.array([SHARD]))
            urls = pc.binary_join_element_wise("https://example.org", pa.array(first + rows).cast(pa.string()), "/")
            columns = pa.table({"id": first + rows, "url": urls, "_file": files, "_row": rows + 1})
            sink.write(Documents(np.zeros(SHARD, np.uint8), np.arange(SHARD + 1), None, columns))
        (manifest := Manifest(tokenizer=info)).extend("train", "default", sink.finish())
        held.commit(manifest)
    return path


def rewrite(path: Path, scores: np.ndarray) -> None:
    for number, file in enumerate(sorted(path.glob("*.columns.parquet"))):
        table = pq.read_table(file).append_column("score", pa.array(scores[number * SHARD :][:SHARD]))
        pq.write_table(table, file.with_suffix(".new"), compression="zstd")


def measure(scratch: Path, report: Report, count: int = 10_000_000) -> None:
    original, path = write_cache(scratch / "original", count), scratch / "cache"
    chance = np.random.default_rng(0)
    scores = chance.random(count, np.float32)
    keys = tokmap.open(original).columns(["id", "url", "_file", "_row"]).combine_chunks()
    keys = keys.take(chance.permutation(count))

    def joined(*on: str) -> None:
        tokmap.add_columns(path, keys.select(on).append_column("score", pa.array(scores)), on=on)

    def on_a_copy(work, cache=original):
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(cache, path)
        return work()

    work = {
        "pyarrow's rewrite": lambda: rewrite(path, scores),
        "by position": lambda: tokmap.add_columns(path, {"score": scores}),
        "on a shuffled id": lambda: joined("id"),
        "on a shuffled url": lambda: joined("url"),
        "on shuffled _file and _row": lambda: joined("_file", "_row"),
    }
    times = medians({name: partial(on_a_copy, partial(seconds, run)) for name, run in work.items()}, rounds=3)
    report.rates(f"Adding a column to {count:,} documents", "s", times)
    for name in [*work][1:]:
        report.target(f"{name} against the rewrite", times[name] / times["pyarrow's rewrite"], 3, at_most=True)
    caches = write_cache(scratch / "small", count // 10), original
    small, large = (on_a_copy(lambda: process(sys.executable, "-c", _STREAMED, path).megabytes, one) for one in caches)
    report.rates("Peak memory without on", "MB", {f"{count // 10:,} documents": small, f"{count:,} documents": large})
    report.target("memory at ten times the documents", large / small, 1.2, at_most=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, help="a folder on a real disk (default: the temporary one)")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().scratch) as scratch:
        measure(Path(scratch), Report(None))
