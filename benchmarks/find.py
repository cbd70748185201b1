"""Searching a cache, against the time of its build: python -m benchmarks.find CORPUS

To compare the search for one text with an earlier release, name a checkout of it in TOKMAP_EARLIER.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import tokmap
from benchmarks.harness import TOKMAP, Report, arguments, medians, process, read_files, seconds, tokenizer_file

# Each is searched for alone, and the time is their mean.
ONE_TEXT = (
    "the permission notice shall be included in no copies",
    "Which planet has the longest day?",
    "def quicksort(array, low, high): return",
    "it is not in the same way",
    "A baker paints 16 - 3 - 4 = 9 lanterns a day, and sells each for $2 at the market by the ferry.",
)
# The first search loads the tokenizer and maps the shards.
_TIME_ONE_TEXT = """
import sys, timeit, tokmap
cache = tokmap.open(sys.argv[1])
cache.find(sys.argv[2])
times = [min(timeit.repeat(lambda: cache.find(text), number=1, repeat=3)) for text in sys.argv[2:]]
print(sum(times) / len(times))
"""


def test_set(cache: tokmap.TokMap) -> list[str]:
    """10,000 texts of 200 characters. One in a hundred is taken from the corpus, and the rest have its words."""
    chance = random.Random(0)
    texts = [text for _ in range(3000) if len(text := cache.text(chance.randrange(len(cache)))) > 400]
    taken = [
        (text := chance.choice(texts))[(at := chance.randrange(len(text) - 200)) : at + 200] for _ in range(10_000)
    ]
    return [text if at % 100 == 0 else " ".join(reversed(text.split())) + f" {at}" for at, text in enumerate(taken)]


def one_text(cache: Path, **environment: str) -> float:
    command = [sys.executable, "-P", "-c", _TIME_ONE_TEXT, cache, *ONE_TEXT]
    return float(subprocess.check_output(command, env=os.environ | environment))


def measure(rows: Path, times: int, queries: list[str], scratch: Path, report: Report) -> float:
    """Report on `times` the corpus, and give the time of the search for overlaps. The first call fills `queries`."""
    path = scratch / "cache"

    def build() -> float:
        shutil.rmtree(path, ignore_errors=True)
        return process(*TOKMAP, "build", path, rows, "--tokenizer", tokenizer_file()).seconds

    read_files(scratch)
    rounds = 3 if times == 1 else 1
    taken = medians({"the build": build}, rounds)
    cache = tokmap.open(path)
    if not queries:
        queries += test_set(cache)
    read_files(path)
    parts = [cache.tokens(at, min(at + 2**27, cache.num_tokens)) for at in range(0, cache.num_tokens, 2**27)]
    taken |= medians(
        {"one numpy comparison": lambda: seconds(lambda: [np.flatnonzero(ids == 31_337) for ids in parts])}, 3
    )
    parts.clear()
    work = {
        "one text": partial(one_text, path),
        "10,000 texts": partial(seconds, lambda: cache.find(queries)),
        "10,000 texts, overlap=50": partial(seconds, lambda: cache.find(queries, overlap=50)),
    }
    if earlier := os.environ.get("TOKMAP_EARLIER"):
        work["one text, earlier release"] = partial(one_text, path, PYTHONPATH=earlier)
    taken |= medians(work, rounds)
    report.rates(f"Searching {cache.num_tokens:,} tokens", "ms", {name: 1e3 * time for name, time in taken.items()})
    report.target("one text against numpy", taken["one numpy comparison"] / taken["one text"], 0.5)
    if earlier:
        report.target("one text against the earlier release", taken["one text, earlier release"] / taken["one text"], 1)
    for name, goal in (("10,000 texts", 3), ("10,000 texts, overlap=50", 5)):
        report.target(f"{name} against the build", taken[name] / taken["the build"], goal, at_most=True)
    return taken["10,000 texts, overlap=50"]


if __name__ == "__main__":
    options = arguments(__doc__, quick="leave out ten times the corpus")
    report, queries = Report(options.results), []
    warnings.filterwarnings("ignore", "Left out")
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        once = measure(options.corpus, 1, queries, Path(scratch), report)
        if not options.quick:
            with Path(scratch, "rows.jsonl").open("wb") as file:
                for _ in range(10):
                    file.write(options.corpus.read_bytes())
            tenfold = measure(Path(file.name), 10, queries, Path(scratch), report)
            report.target("overlap at ten times the corpus", tenfold / once, 10, at_most=True)
