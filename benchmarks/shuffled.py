"""Shuffled documents, beside plain blocks and Megatron-Core if it is installed: python -m benchmarks.shuffled CORPUS

The first batch is from a billion documents, whose offsets take 8 GB of disk and of the page cache.
"""

import struct
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tokmap
from benchmarks import read_peers
from benchmarks.harness import Report, arguments, installed, medians, read_files, tokenizer_file
from benchmarks.read import endless, rate
from benchmarks.read_modes import PLAIN, documents
from benchmarks.starts import start
from benchmarks.synthetic import many_documents, web_lengths
from tokmap.arrays import edges

SHUFFLED, STOCK, MEGATRON = "shuffled documents", "the same in a stock DataLoader", "Megatron-Core"
TARGETS = {(32, 512): 0.05, (8, 8192): 0.2}  # of plain blocks
MEGATRON_DOCUMENTS = 30_000_000


def measure_rates(corpus: Path, folder: Path, report: Report) -> None:
    built = tokmap.open(tokmap.build(folder / "built", corpus, tokenizer=tokenizer_file()).path)
    with tokmap.TokMapWriter(folder / "cache", vocab_size=built.vocab_size, eos=built.eos_id) as writer:
        writer.add_docs(documents(built.tokens(), built.eos_id))
    cache = tokmap.open(folder / "cache")
    for (batch, seq_len), goal in TARGETS.items():
        shuffled = tokmap.TokMapDataset(cache, seq_len, shuffle_documents=True)
        loaders = {
            PLAIN: tokmap.TokMapLoader(tokmap.TokMapDataset(cache, seq_len), batch),
            SHUFFLED: tokmap.TokMapLoader(shuffled, batch),
            STOCK: read_peers.stock(shuffled)(batch, 0),
        }
        if installed("megatron"):
            loaders[MEGATRON] = read_peers.megatron(cache, folder / f"megatron-{seq_len}", seq_len)(batch, 0)
        read_files(folder)
        timers = {name: partial(rate, endless(loader), batch * seq_len, 0.5) for name, loader in loaders.items()}
        rates = medians(timers, rounds=7)
        report.rates(f"Reading {batch} x {seq_len} with shuffled documents", "million tokens/s", rates)
        report.target("against plain blocks", rates[SHUFFLED] / rates[PLAIN], goal)
        if MEGATRON in rates:
            report.target(f"against {MEGATRON}", rates[SHUFFLED] / rates[MEGATRON], 3)


def measure_first_batch(path: Path, report: Report) -> None:
    """The first start warms the pages that the others read."""
    code = f"next(iter(TokMapLoader(TokMapDataset({str(path)!r}, 2048, shuffle_documents=True), 32)))"
    first = sorted([start(code) for _ in range(4)][1:])[1]
    print(f"\n{len(tokmap.open(path)):,} documents, to the first batch: {first}")
    report.target("time", first.seconds, 1, " s", at_most=True)
    report.target("memory", first.megabytes, 100, " MB", at_most=True)


def measure_megatron_index(prefix: Path) -> None:
    lengths = web_lengths(MEGATRON_DOCUMENTS)
    bounds = edges(lengths)
    with open(f"{prefix}.idx", "wb") as index, open(f"{prefix}.bin", "wb") as tokens:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, len(lengths), len(bounds)))  # version 1, of uint16
        for array in (lengths.astype("<i4"), 2 * bounds[:-1], np.arange(len(bounds))):
            index.write(array.data)
        tokens.truncate(2 * int(bounds[-1]))
    imports = "import megatron.core.datasets.gpt_dataset; from benchmarks.read_peers import gpt_dataset, stock"
    first = start(f"next(iter(stock(gpt_dataset({str(prefix)!r}, 2048, 0), False)(32, 0)))", imports=imports)
    disk = sum(file.stat().st_size for file in prefix.rglob("*.npy")) / 1e6
    print(f"{MEGATRON}, {MEGATRON_DOCUMENTS:,} documents, to the first batch: {first}, and {disk:,.0f} MB of disk")


if __name__ == "__main__":
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        measure_rates(options.corpus, Path(scratch), Report(options.results))
        measure_first_batch(many_documents(Path(scratch, "billion"), 10**9), Report(options.results))
        if installed("megatron"):
            measure_megatron_index(Path(scratch, "megatron"))
