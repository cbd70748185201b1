"""Building from other kinds of input, and from ten times as much: python -m benchmarks.inputs CORPUS"""

import json
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.harness import TOKMAP, Process, Report, arguments, medians, process, tokenizer_file
from benchmarks.write import check_same, run_peer


def build(scratch: Path, *inputs: object) -> Process:
    shutil.rmtree(scratch / "cache", ignore_errors=True)
    return process(*TOKMAP, "build", scratch / "cache", *inputs, "--tokenizer", tokenizer_file())


def short_lines(texts: list[str]) -> Iterator[str]:
    return cycle(line.strip() + "\n" for text in texts for line in text.splitlines() if 0 < len(line.strip()) < 120)


def measure_formats(corpus: Path, texts: list[str], scratch: Path, report: Report) -> None:
    files = {
        "JSONL": corpus,
        "gzip": scratch / "a.jsonl.gz",
        "zstd": scratch / "a.jsonl.zst",
        "Parquet": scratch / "a.parquet",
    }
    for name in ("gzip", "zstd"):
        with corpus.open("rb") as plain, pyarrow.output_stream(files[name], name) as packed:
            shutil.copyfileobj(plain, packed)
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), files["Parquet"], row_group_size=1000)
    files |= {"tar.gz": scratch / "a.tar.gz", "zip": scratch / "a.zip"}
    with tarfile.open(files["tar.gz"], "w:gz", compresslevel=1) as archive:
        archive.add(corpus, "a.jsonl")
    with zipfile.ZipFile(files["zip"], "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(corpus, "a.jsonl")
    peaks = dict.fromkeys(files, 0)

    def rate(name: str) -> float:
        done = build(scratch, files[name])
        peaks[name] = max(peaks[name], round(done.megabytes))
        return corpus.stat().st_size / 1e6 / done.seconds

    rates = medians({name: partial(rate, name) for name in files})
    report.rates("Building by format", "MB/s of JSONL", rates)
    for name in list(files)[1:]:
        report.target(f"{name} against JSONL", rates[name] / rates["JSONL"], 0.6 if name in ("tar.gz", "zip") else 0.7)
    print("peak RSS, MB:", peaks)
    report.target("peak RSS", max(peaks.values()), 500, " MB", at_most=True)


def measure_lines(texts: list[str], scratch: Path, report: Report) -> None:
    path = scratch / "lines.txt"
    path.write_text("".join(islice(short_lines(texts), 5_000_000)), encoding="utf-8")
    before = build(scratch, path, "--docs", "lines").seconds
    loop = run_peer("line_loop", path, scratch / "peer").seconds
    ours = (before + build(scratch, path, "--docs", "lines").seconds) / 2
    check_same(scratch / "cache", np.fromfile(scratch / "peer" / "tokens.bin", np.uint16), "the loop")
    print(f"\n5 million lines: {ours:.1f} s, and {loop:.1f} s for a loop of tokenizer.encode")
    report.target("against the loop", loop / ours, 15)


def measure_growth(corpus: Path, texts: list[str], scratch: Path, report: Report) -> None:
    def copies(folder: Path, times: int) -> list[object]:
        for number in range(times):
            shutil.copyfile(corpus, folder / f"{number}.jsonl")  # links to one file would be read once
        return ["--workers", 1]

    def tiny_documents(folder: Path, times: int) -> list[object]:
        (folder / "a.txt").write_text(
            "".join(f"{line[:12]}\n" for line in islice(short_lines(texts), times * 2_000_000)), "utf-8"
        )
        return ["--docs", "lines", "--workers", 1]

    def huge_documents(folder: Path, times: int) -> list[object]:
        huge = "".join(texts)[:30_000_000]
        for number in range(4 * times):
            (folder / f"{number}.txt").write_text(huge, "utf-8")
        return ["--workers", 1]

    def small_files(folder: Path, times: int) -> list[object]:
        for number, text in enumerate(islice(cycle(texts), 10_000 * times)):
            (folder / f"{number}.txt").write_text(text[:1000], "utf-8")
        return []

    print()
    kinds: list[Callable] = [copies, tiny_documents, huge_documents, small_files]
    for make in kinds:
        runs = []
        for times in (1, 10):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                runs.append(build(scratch, folder, *make(Path(folder), times)))
        name, (small, large) = make.__name__.replace("_", " "), runs
        print(f"{name}: {small.seconds:.1f} s and {small.megabytes:.0f} MB")
        print(f"  at ten times: {large.seconds:.1f} s and {large.megabytes:.0f} MB")
        report.target("  growth in time", large.seconds / small.seconds, 10, at_most=True)


if __name__ == "__main__":
    options = arguments(__doc__, quick="only the formats")
    if sys.platform != "linux":
        sys.exit("This measures memory as Linux reports it.")
    with options.corpus.open(encoding="utf-8") as lines, tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        documents, rows = [json.loads(line)["text"] for line in lines], Report(options.results)
        measure_formats(options.corpus, documents, Path(folder), rows)
        if not options.quick:
            measure_lines(documents, Path(folder), rows)
            measure_growth(options.corpus, documents, Path(folder), rows)
