"""A packed view of half of 100 million documents, and of 300 million. Linux only: python -m benchmarks.indexes

To compare with a release that keeps indexes in memory, name a checkout of it in TOKMAP_EARLIER. That needs 6 GB.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import tokmap
from benchmarks.harness import Report, medians
from benchmarks.starts import Start, start
from benchmarks.synthetic import many_documents

DOCUMENTS = 10**8
DATASET = "TokMapDataset(tokmap.open({!r}, where='score >= 5'), {}, mode='packed')"
SEQ_LEN = 2048
_READER = """
import sys, time, tokmap
from itertools import islice
from tokmap import TokMapDataset, TokMapLoader

batches = iter(TokMapLoader({}, 32))
for line in sys.stdin:
    start = time.perf_counter()
    count = sum(x.numel() for x, _ in islice(batches, int(line)))
    print(count / (time.perf_counter() - start) / 1e6, flush=True)
"""


def to_first_batch(dataset: str, **options: object) -> Start:
    return start(f"next(iter(TokMapLoader({dataset}, 32)))", **options)


def measure_starts(cache: Path, report: Report, earlier: str | None = None) -> None:
    dataset, folder = DATASET.format(str(cache), SEQ_LEN), Path(os.environ["TOKMAP_CACHE_DIR"])
    print(f"\nA packed view of half of {len(tokmap.open(cache)):,} documents, to its first batch")
    before = disk_megabytes(folder)
    first = to_first_batch(dataset)
    print(f"first start: {first}, and {disk_megabytes(folder) - before:,.0f} MB of disk")
    report.target("  private memory in all", first.imported + first.megabytes, 600, " MB", at_most=True)
    if earlier:
        print(f"the earlier release: {(theirs := to_first_batch(dataset, tree=earlier))}")
        report.target("  first start against that", first.seconds / theirs.seconds, 1, at_most=True)
    pickled = pickle.dumps(eval(dataset, {"tokmap": tokmap, "TokMapDataset": tokmap.TokMapDataset}))
    report.target("its pickle", len(pickled) / 1e3, 1000, " KB", at_most=True)
    for name, code in (("a later start", dataset), ("a worker, from the pickle", f"pickle.loads({pickled!r})")):
        later = sorted(to_first_batch(code) for _ in range(3))[1]
        print(f"{name}: {later}")
        report.target("  time", later.seconds, 1, " s", at_most=True)
        report.target("  private memory added", later.megabytes, 100, " MB", at_most=True)


def measure_reading(cache: Path, report: Report, earlier: str) -> None:
    """Each release reads in a process of its own, and the two take turns."""

    def rate(reader: subprocess.Popen, batches: int = 4096) -> float:
        print(batches, file=reader.stdin, flush=True)
        return float(reader.stdout.readline())

    command = [sys.executable, "-P", "-c", _READER.format(DATASET.format(str(cache), SEQ_LEN))]
    trees = {"stored": Path(__file__).parents[1], "the earlier release": earlier}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    readers = {
        name: subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(tree)}, **pipes)
        for name, tree in trees.items()
    }
    for reader in readers.values():
        rate(reader, 8192)
    rates = medians({name: partial(rate, reader) for name, reader in readers.items()}, rounds=7)
    for reader in readers.values():
        reader.communicate()
    report.rates(f"Reading 32 x {SEQ_LEN} once warm", "million tokens/s", rates)
    report.target("against the earlier release", rates["stored"] / rates["the earlier release"], 0.9)


def disk_megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, help="a folder on a real disk (default: the temporary one)")
    parser.add_argument("--billion", action="store_true", help="a billion documents instead, which takes 20 GB of disk")
    options, rows, release = parser.parse_args(), Report(None), os.environ.get("TOKMAP_EARLIER")
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        os.environ["TOKMAP_CACHE_DIR"] = scratch + "/local"
        if options.billion:
            measure_starts(many_documents(Path(scratch, "billion"), 10**9), rows)
        else:
            path = many_documents(Path(scratch, "cache"), DOCUMENTS, distinct=2)
            measure_starts(path, rows, release)
            if release:
                measure_reading(path, rows, release)
            measure_starts(many_documents(Path(scratch, "larger"), 3 * DOCUMENTS, distinct=2), rows)
