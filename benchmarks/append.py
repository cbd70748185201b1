"""Appending 1% more files to a cache: python -m benchmarks.append CORPUS [--large]"""

import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.harness import TOKMAP, Report, arguments, medians, process, read_files, tokenizer_file

FILES = 100  # that the corpus is cut into


def write_files(corpus: Path, times: int, old: Path, new: Path) -> None:
    """The corpus so many times in `old`, and a hundredth of that in `new`. A field makes every file different."""
    lines = corpus.read_bytes().splitlines(keepends=True)
    for number in range((FILES + 1) * times):
        folder = old if number < FILES * times else new
        folder.mkdir(exist_ok=True)
        rows = (b'{"file": %d, %s' % (number, line[1:]) for line in lines[number % FILES :: FILES])
        (folder / f"{number:05}.jsonl").write_bytes(b"".join(rows))


def measure(corpus: Path, times: int, scratch: Path, report: Report) -> None:
    old, new, built, out = (scratch / name for name in ("old", "new", "built", "out"))
    write_files(corpus, times, old, new)
    tokenizer = ["--tokenizer", tokenizer_file()]
    process(*TOKMAP, "build", built, old, *tokenizer)
    read_files(old)

    def build(*words: object, start: Path | None = None) -> float:
        shutil.rmtree(out, ignore_errors=True)
        if start:  # a cache's files never change, so links to them are as good as copies
            shutil.copytree(start, out, copy_function=os.link)
        return process(*TOKMAP, "build", out, *words).seconds

    contenders = {
        "the new files alone": lambda: build(new, *tokenizer),
        "a rerun with nothing to do": lambda: build(old, *tokenizer, start=built),
        "append, given all the files": lambda: build(old, new, "--append", start=built),
        "append, given the new files": lambda: build(new, "--append", start=built),
    }
    times_of = medians(contenders)
    report.rates(f"Adding 1% to {times} x the corpus", "ms", {name: 1e3 * time for name, time in times_of.items()})
    allowed = times_of["the new files alone"] + times_of["a rerun with nothing to do"]
    for name in ("append, given all the files", "append, given the new files"):
        report.target(f"{name}, against the first two together", times_of[name] / allowed, 1.1, at_most=True)


def main() -> None:
    given = arguments(str(__doc__), large="use ten times the corpus")
    with tempfile.TemporaryDirectory(dir=given.scratch) as scratch:
        measure(given.corpus, 10 if given.large else 1, Path(scratch), Report(given.results))


if __name__ == "__main__":
    main()
