"""Building and reading beside other checkouts of tokmap: python -m benchmarks.releases CORPUS CHECKOUT...

Each checkout reads in processes of its own, which are asked for one timing at a time, so that they take turns. It
has several, since two processes that run the same code can differ by a tenth for as long as they live.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import Report, medians, process, read_files, tokenizer_file

HERE = Path(__file__).parents[1]
PROCESSES = 5
PYTHON = [sys.executable, "-P"]  # the working folder must not hide the checkout
READS = [(loader, *shape) for loader in ("TokMapLoader", "DataLoader") for shape in ((32, 512), (8, 8192))]
# Answers each line, such as "TokMapLoader 32 512", with millions of tokens a second. Every release has these names.
_READER = """
import functools, itertools, sys, time
import tokmap
from torch.utils.data import DataLoader

@functools.cache
def stream(kind, batch, seq_len):
    dataset = tokmap.TokMapDataset(sys.argv[1], seq_len)
    stock = DataLoader(dataset, batch, shuffle=True, drop_last=True)
    return itertools.chain.from_iterable(
        itertools.repeat(stock if kind == "DataLoader" else tokmap.TokMapLoader(dataset, batch))
    )

for kind, batch, seq_len in map(str.split, sys.stdin):
    batches, count, start = stream(kind, int(batch), int(seq_len)), 0, time.perf_counter()
    while time.perf_counter() - start < 0.2:
        count += sum(1 for _ in itertools.islice(batches, 16))
    print(count * int(batch) * int(seq_len) / (time.perf_counter() - start) / 1e6, flush=True)
"""


def build_rate(checkout: Path, corpus: Path, cache: Path) -> float:
    shutil.rmtree(cache, ignore_errors=True)
    command = [*PYTHON, "-m", "tokmap", "build", cache, corpus, "--tokenizer", tokenizer_file()]
    return corpus.stat().st_size / 1e6 / process(*command, PYTHONPATH=str(checkout)).seconds


def start_reader(checkout: Path, cache: Path) -> subprocess.Popen:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [*PYTHON, "-c", _READER, cache]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def read_rate(reader: subprocess.Popen, *read: object) -> float:
    print(*read, file=reader.stdin, flush=True)
    return float(reader.stdout.readline())


def compare(title: str, unit: str, rates: dict[str, float], report: Report) -> None:
    report.rates(title, unit, rates)
    ours, *others = rates
    for name in others:
        report.target(f"against {name}", rates[ours] / rates[name], 0.9)


def measure(corpus: Path, checkouts: dict[str, Path], scratch: Path, report: Report) -> None:
    for checkout in checkouts.values():
        compileall.compile_dir(checkout / "tokmap", quiet=1)
    builds = {name: partial(build_rate, path, corpus, scratch / name) for name, path in checkouts.items()}
    compare("Building", "MB/s", medians(builds), report)
    read_files(scratch)
    # All read the same files, which the last checkout wrote.
    cache = scratch / list(checkouts)[-1]
    readers = {(name, at): start_reader(path, cache) for name, path in checkouts.items() for at in range(PROCESSES)}
    for read in READS:
        contenders = {key: partial(read_rate, reader, *read) for key, reader in readers.items()}
        medians(contenders, rounds=2)  # maps the files
        each = medians(contenders, rounds=7)
        rates = {name: statistics.mean(each[name, at] for at in range(PROCESSES)) for name in checkouts}
        compare("{}, {} x {}".format(*read), "million tokens/s", rates, report)
    for reader in readers.values():
        reader.communicate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help='JSONL with a "text" field')
    parser.add_argument("checkouts", type=Path, nargs="+", help="the oldest last")
    options = parser.parse_args()
    named = {"this checkout": HERE} | {path.resolve().name: path.resolve() for path in options.checkouts}
    with tempfile.TemporaryDirectory() as folder:
        measure(options.corpus, named, Path(folder), Report(None))
