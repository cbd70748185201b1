"""Keeping columns and selecting by them: python -m benchmarks.columns CORPUS

To compare with a release that stores no origins, name a checkout of it in TOKMAP_EARLIER.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

import tokmap
from benchmarks.harness import TOKMAP, Report, arguments, medians, process, seconds, tokenizer_file
from tokmap.arrays import Documents
from tokmap.format.manifest import Manifest, TokenizerInfo
from tokmap.storage.sink import Sink
from tokmap.storage.transaction import transaction

KEEP = ["--keep", "url", "--keep", "score", "--keep", "meta.lang"]


def measure_builds(corpus: Path, times: int, scratch: Path, report: Report) -> None:
    rows, cache = scratch / "rows.jsonl", scratch / "cache"
    with rows.open("w") as file:
        for number, line in enumerate(line for _ in range(times) for line in corpus.open()):
            fields = {"url": f"https://example.org/{number}", "score": number % 50 / 10, "meta": {"lang": "en"}}
            file.write(f"{json.dumps(fields)[:-1]}, {line[1:]}")

    def rate(*flags: str, **environment: str) -> float:
        shutil.rmtree(cache, ignore_errors=True)
        command = [TOKMAP[0], "-P", *TOKMAP[1:], "build", cache, rows, "--tokenizer", tokenizer_file(), *flags]
        return rows.stat().st_size / 1e6 / process(*command, **environment).seconds

    earlier = os.environ.get("TOKMAP_EARLIER")
    contenders = {"without origins": lambda: rate(PYTHONPATH=earlier)} if earlier else {}
    rates = medians(contenders | {"three kept columns": lambda: rate(*KEEP), "origins": rate}, 7 if times == 1 else 3)
    report.rates(f"Building {times} x the corpus", "MB/s", rates)
    for name, goal in (("origins", 0.95), ("three kept columns", 0.8)) if earlier else ():
        report.target(f"{name} against the earlier release", rates[name] / rates["without origins"], goal)
    rows.unlink()


def measure_select(path: Path, report: Report, count: int = 10_000_000) -> None:
    info, scores = TokenizerInfo(vocab_size=256), np.random.default_rng(0).random(count, np.float32)
    with transaction(path) as held, Sink(held.store, info, 1 << 24) as sink:
        sink.write(
            Documents(np.zeros(8 * count, np.uint8), 8 * np.arange(count + 1), None, pyarrow.table({"score": scores}))
        )
        (manifest := Manifest(tokenizer=info)).extend("train", "default", sink.finish())
        held.commit(manifest)
    files, cache = sorted(path.glob("*.columns.parquet")), tokmap.open(path)

    def select() -> None:
        os.environ["TOKMAP_CACHE_DIR"] = tempfile.mkdtemp(dir=path.parent)  # or it would find its index made
        cache.select("score >= 0.5")

    work = {
        "pyarrow's read of the column": lambda: [pyarrow.parquet.read_table(file, columns=["score"]) for file in files],
        "select": select,
    }
    times = medians({name: lambda run=run: 1e3 * seconds(run) for name, run in work.items()})
    report.rates(f"Selecting half of {count:,} documents", "ms", times)
    report.target("select against the read", times["select"] / times["pyarrow's read of the column"], 20, at_most=True)
    index = sum(file.stat().st_size for file in Path(os.environ["TOKMAP_CACHE_DIR"]).rglob("*") if file.is_file())
    runs = np.count_nonzero(np.diff((scores >= 0.5).astype(int), prepend=0) == 1)
    report.target("the view's index", round(index / runs, 1), 24, " B a run", at_most=True)


if __name__ == "__main__":
    options = arguments(__doc__, quick="leave out ten times the corpus")
    report = Report(options.results)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        for times in (1,) if options.quick else (1, 10):
            measure_builds(options.corpus, times, Path(scratch), report)
        measure_select(Path(scratch, "scores"), report)
