"""Two workers against one, and what each shard costs the calling process: python -m benchmarks.workers CORPUS"""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import tokmap
from benchmarks.harness import TOKMAP, Report, arguments, medians, process, tokenizer_file


def measure_workers(corpus: Path, scratch: Path, report: Report) -> None:
    size = corpus.stat().st_size
    sample = scratch / "sample.jsonl"
    sample.write_bytes(b"".join(corpus.read_bytes().splitlines(keepends=True)[::8]))
    # Some twenty seconds of work for one worker, so that starting the workers is not what is measured.
    jobs = {
        "fast": ([corpus] * 5, 5 * size, "auto", 2**28),
        "reference": ([sample], sample.stat().st_size, "reference", 10**6),
    }

    def rate(name: str, workers: int) -> float:
        inputs, size, engine, shard_tokens = jobs[name]
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        flags = [
            "--tokenizer",
            tokenizer_file(),
            "--engine",
            engine,
            "--workers",
            workers,
            "--shard-tokens",
            shard_tokens,
        ]
        return size / 1e6 / process(*TOKMAP, "build", scratch / "cache", *inputs, *flags, RAYON_NUM_THREADS="1").seconds

    rates = medians({f"{name}, {count}": partial(rate, name, count) for name in jobs for count in (1, 2)}, rounds=3)
    report.rates("Building by engine and workers, one thread each", "MB/s", rates)
    for name in jobs:
        report.target(f"{name} engine, 2 workers against 1", rates[f"{name}, 2"] / rates[f"{name}, 1"], 1.7)


def measure_caller(corpus: Path, scratch: Path) -> None:
    """The difference between two builds of one corpus, so that loading the tokenizer does not count."""
    costs = []
    for shard_tokens in (4_000_000, 50_000):
        start, path = time.process_time(), scratch / str(shard_tokens)
        tokmap.build(path, corpus, tokenizer=tokenizer_file(), workers=2, shard_tokens=shard_tokens)
        costs.append((time.process_time() - start, len(list(path.glob("*.tokmap")))))
    (few_seconds, few), (many_seconds, many) = costs
    each = (many_seconds - few_seconds) / (many - few)
    print(f"the calling process's CPU time for each shard: {1000 * each:.2f} ms ({many:,} shards)")


if __name__ == "__main__":
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        measure_workers(options.corpus, Path(folder), Report(options.results))
        measure_caller(options.corpus, Path(folder))
