"""Many shards, a trillion tokens, cold disks and packing. Linux only: python -m benchmarks.large CORPUS"""

import gc
import os
import re
import resource
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np

import tokmap
from benchmarks.harness import Report, arguments, medians, seconds, tokenizer_file
from benchmarks.read import TARGETS, endless, rate
from benchmarks.synthetic import sparse_cache
from tokmap import Curriculum, Stage, TokMapDataset, TokMapLoader
from tokmap.mapped import mapping


def anonymous_megabytes() -> float:
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def rewritten(cache: tokmap.TokMap, path: Path, copies: int = 1, **options: int) -> Path:
    # Each copy is shifted, or the shards would be equal and so stored once.
    tokens = cache.tokens()
    tokmap.TokMapWriter(path, vocab_size=cache.vocab_size, **options).add_docs(tokens[at:] for at in range(copies))
    return path


def measure_trillion(scratch: Path, report: Report) -> None:
    path = sparse_cache(scratch / "trillion", shards=3726, shard_tokens=2**28)
    before = anonymous_megabytes()
    first = seconds(lambda: next(iter(TokMapLoader(TokMapDataset(path, 2048), 32))))
    report.target("a trillion tokens: first shuffled batch", first, 0.25, " s", at_most=True)
    report.target("  anonymous memory added", anonymous_megabytes() - before, 100, " MB", at_most=True)

    stages = [Stage("a", 2048, tokens="400B"), Stage("b", 8192, tokens="600B", replay=["a"], replay_ratio=0.2)]
    loader, before = TokMapLoader(Curriculum({"a": path, "b": path}, stages), 32), anonymous_megabytes()

    def seek(step: int) -> None:
        loader.seek(step)
        next(iter(loader))

    slowest = max(seconds(partial(seek, step)) for step in range(1, len(loader), len(loader) // 20))
    report.target(
        "a trillion-token curriculum: slowest of 21 seeks, with its batch", 1000 * slowest, 50, " ms", at_most=True
    )
    print(f"  anonymous memory added: {anonymous_megabytes() - before:.0f} MB")


def measure_shards(cache: tokmap.TokMap, scratch: Path, report: Report) -> None:
    paths = {
        count: rewritten(cache, scratch / str(count), shard_tokens=-(-cache.num_tokens // count)) for count in (1, 5000)
    }
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, limits[1]))
    streams = {count: endless(TokMapLoader(TokMapDataset(path, 512), 32)) for count, path in paths.items()}
    rates = medians({count: partial(rate, stream, 32 * 512) for count, stream in streams.items()})
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    report.target("5,000 shards under 64 open files against one shard", rates[5000] / rates[1], 0.4)


def measure_cold(cache: tokmap.TokMap, scratch: Path, report: Report) -> None:
    path = rewritten(cache, scratch / "cold", copies=28, shard_tokens=2**40)
    (shard,) = path.glob("*.tokmap")

    def memmap(batch: int, seq_len: int) -> Iterator:
        tokens, draw = np.memmap(shard, np.uint16, "r", offset=4096), np.random.default_rng(0)
        while True:
            starts = draw.integers(len(tokens) // 2 * 2 - 2**20, size=batch)
            yield np.stack([tokens[start : start + seq_len + 1] for start in starts]).astype(np.int64)

    def loader(path: Path, batch: int, seq_len: int, shuffle: bool = True) -> Iterator:
        return endless(TokMapLoader(TokMapDataset(path, seq_len), batch, shuffle=shuffle))

    def drop() -> None:
        for thread in threading.enumerate():
            if thread.name == "tokmap-background":  # an earlier loader's, still reading ahead
                thread.join()
        gc.collect()  # mapped pages cannot be dropped
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def cold(make: Callable[[], Iterator], batches: int) -> float:
        drop()
        stream = make()
        return batches / seconds(lambda: sum(1 for _ in islice(stream, batches)))

    def waiting(make: Callable[[], Iterator], batches: int) -> float:
        """Milliseconds for each batch, in a loop whose steps leave the CPU alone for 20, as on a GPU."""
        drop()
        stream, waited = make(), 0.0
        for _ in range(batches):
            waited += seconds(stream.__next__)
            time.sleep(0.02)
        return 1000 * waited / batches

    def without_hints(measure: Callable[[], float]) -> float:
        with mock.patch.multiple(mapping, will_need=lambda spans: None, disk_reads=lambda: 0):
            return measure()

    print(f"\ncold reads are of {shard.stat().st_size / 1e9:.1f} GB, dropped from the page cache before each run")
    for (batch, seq_len), goal in zip(TARGETS, (10, 5), strict=True):
        shape, batches = f"{batch} x {seq_len}", 2048 // batch
        ours, theirs = partial(loader, path, batch, seq_len), partial(memmap, batch, seq_len)
        rates = medians({"ours": partial(cold, ours, batches), "memmap": partial(cold, theirs, batches)})
        print(f"{shape}, cold: {rates['ours']:,.0f} batches/s, and {rates['memmap']:,.0f} for np.memmap")
        report.target("  shuffled against np.memmap", rates["ours"] / rates["memmap"], goal)
        waits = medians({"ours": partial(waiting, ours, 256), "memmap": partial(waiting, theirs, 256)}, rounds=3)
        print(f"  a step of 20 ms waits {waits['ours']:.2f} ms for its batch, and {waits['memmap']:.2f} for np.memmap")
        for name, measure in (
            ("cold and in order", partial(cold, partial(ours, shuffle=False), 2**28 // (batch * seq_len))),
            ("warm and shuffled", partial(rate, loader(Path(cache.path), batch, seq_len), 1)),
        ):
            rates = medians({"with": measure, "without": partial(without_hints, measure)}, rounds=7)
            report.target(f"  {name}, against the same without hints", rates["with"] / rates["without"], 0.9)


def measure_packing(cache: tokmap.TokMap, scratch: Path, report: Report) -> None:
    print()
    for seq_len, goal in ((1024, 0.1), (2048, 6), (4096, 0.1)):
        rows = len(TokMapDataset(cache, seq_len, mode="packed", output="hf"))
        report.target(f"padding at {seq_len}", 100 * (1 - cache.num_tokens / (rows * seq_len)), goal, "%", at_most=True)
    lengths, zeros = np.resize([len(document) for document in cache], 10**6) % 4096 + 1, np.zeros(4096, np.uint8)
    tokmap.TokMapWriter(scratch / "million", vocab_size=2).add_docs(zeros[:length] for length in lengths)
    plan = partial(seconds, partial(TokMapDataset, scratch / "million", 4096, mode="packed"))
    report.target("planning a million documents", medians({"plan": plan})["plan"], 0.5, " s", at_most=True)


if __name__ == "__main__":
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        rows = Report(options.results)
        measure_trillion(Path(folder), rows)
        built = tokmap.open(tokmap.build(Path(folder, "cache"), options.corpus, tokenizer=tokenizer_file()).path)
        for measure in (measure_shards, measure_cold, measure_packing):
            measure(built, Path(folder), rows)
