"""Building a cache from JSONL, beside each peer that is installed: python -m benchmarks.write CORPUS"""

import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import tokmap
from benchmarks.harness import (
    TOKMAP,
    Process,
    Report,
    arguments,
    installed,
    medians,
    process,
    read_files,
    seconds,
    tokenizer_file,
)

PEERS = {  # name: (function in write_peers.py, module it needs, target)
    "tiktoken loop": ("tiktoken_loop", "tiktoken", 15),
    "datatrove": ("datatrove", "datatrove", 25),
    "datasets.map": ("datasets_map", "datasets", 25),
}
OURS, ALONE, GIGATOKEN = "tokmap", "fastokens alone, in memory", "gigatoken"
# One vocabulary in two files: gpt2 is GPT-2's original pair, and r50k_base is in the format of all later encodings.
TIKTOKEN = {f"tokmap, {name}": name for name in ("tiktoken:gpt2", "tiktoken:r50k_base")}


def run_peer(function: str, corpus: Path, out: Path, tokenizer: Path | None = None) -> Process:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    return process(sys.executable, "-m", "benchmarks.write_peers", function, corpus, tokenizer or tokenizer_file(), out)


def check_gigatoken(cache: Path, out: Path) -> None:
    """It stores no separators, so the cache's are taken out for the comparison."""
    ours = tokmap.open(cache)
    inside = slice(ours.bos_id is not None, None if ours.eos_id is None else -1)
    ids = np.concatenate([document[inside] for document in ours])
    if not np.array_equal(ids, np.fromfile(out / "ids.bin", ids.dtype)):
        print(f"{GIGATOKEN} gave other tokens than {ours.path}")


def check_same(cache: Path, ids: np.ndarray, name: str) -> None:
    if not np.array_equal(tokmap.open(cache).tokens(), ids):
        sys.exit(f"{name} gave other tokens")


def check_digits(corpus: Path, scratch: Path) -> None:
    """SmolLM2's texts are cut at digits by tokmap itself, so all its ids are compared with the reference's."""
    tokenizer = tokenizer_file("HuggingFaceTB/SmolLM2-135M-Instruct")
    for engine in ("auto", "reference"):
        tokmap.build(scratch / engine, corpus, tokenizer=tokenizer, engine=engine)
    check_same(scratch / "auto", tokmap.open(scratch / "reference").tokens(), "the reference")


def measure_builds(corpus: Path, scratch: Path, quick: bool, report: Report) -> None:
    tokenizers = {OURS: tokenizer_file(), **TIKTOKEN}
    peers = [name for name, (_, module, _) in PEERS.items() if installed(module) and not quick]
    times, memory = defaultdict(list), defaultdict(list)
    # The peers take minutes, so each runs once. The quick contenders run twice before and after every one.
    for peer in [*peers, None]:
        for _ in range(2 if peers else 7):
            for name, tokenizer in tokenizers.items():
                shutil.rmtree(scratch / name, ignore_errors=True)
                done = process(*TOKMAP, "build", scratch / name, corpus, "--tokenizer", tokenizer)
                times[name].append(done.seconds)
                memory[name].append(done.megabytes)
            if installed(GIGATOKEN):
                done = run_peer(GIGATOKEN, corpus, scratch / GIGATOKEN)
                times[GIGATOKEN].append(done.seconds)
                memory[GIGATOKEN].append(done.megabytes)
            run_peer("fastokens_alone", corpus, scratch / "peer")
            times[ALONE].append(float((scratch / "peer" / "seconds").read_text()))
        if peer:
            done = run_peer(PEERS[peer][0], corpus, scratch / "peer")
            times[peer].append(done.seconds)
            memory[peer].append(done.megabytes)
            check_same(scratch / OURS, np.fromfile(scratch / "peer" / "tokens.bin", np.uint16), peer)
    for name in TIKTOKEN:
        check_same(scratch / OURS, tokmap.open(scratch / name).tokens(), name)
    if not quick:
        check_digits(corpus, scratch)

    rates = {name: corpus.stat().st_size / 1e6 / statistics.median(some) for name, some in times.items()}
    report.rates("Building from JSONL", "MB/s", rates)
    report.rates("Peak memory of a build", "MB", {name: max(some) for name, some in memory.items()})
    if GIGATOKEN in rates:
        check_gigatoken(scratch / OURS, scratch / GIGATOKEN)
        report.target(f"against {GIGATOKEN}", rates[OURS] / rates[GIGATOKEN], 1.4)
    for peer in peers:
        report.target(f"against {peer}", rates[OURS] / rates[peer], PEERS[peer][2])
    report.target(f"against {ALONE}", rates[OURS] / rates[ALONE], 0.6)
    for name, tokenizer in TIKTOKEN.items():
        report.target(f"{tokenizer} against tokenizer.json", rates[name] / rates[OURS], 0.9)
    report.target("peak RSS", max(memory[OURS]), 400, " MB", at_most=True)


def measure_inspection(cache: Path, report: Report) -> None:
    times = medians(
        {
            "read": lambda: seconds(lambda: read_files(cache)),
            "verify": lambda: seconds(lambda: tokmap.verify(cache)),
            "verify command": lambda: process(*TOKMAP, "verify", cache).seconds,
            "info": lambda: process(*TOKMAP, "info", cache).seconds,
        }
    )
    print(f"\nreading the files {times['read']:.3f} s; `tokmap verify`, whole process, {times['verify command']:.2f} s")
    report.target("verify against reading the files", times["read"] / times["verify"], 0.7)
    report.target("`tokmap info`, whole process", times["info"], 0.4, " s", at_most=True)


if __name__ == "__main__":
    options = arguments(__doc__, quick="leave out the peers that take minutes")
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        measure_builds(options.corpus.resolve(), Path(folder), options.quick, Report(options.results))
        measure_inspection(Path(folder, OURS), Report(options.results))
