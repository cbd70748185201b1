"""Packed, masked, chosen and transformed rows, as a share of plain blocks: python -m benchmarks.read_modes CORPUS"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tokmap
from benchmarks import read_peers
from benchmarks.harness import Report, arguments, installed, medians, read_files, tokenizer_file
from benchmarks.read import endless, rate
from benchmarks.synthetic import MEAN_LENGTH, web_lengths

PLAIN = "plain blocks"
APART = {"output": "hf", "mask_documents": True}
SHAPES = ((32, 512), (8, 8192))
MODES = {  # name: the cache, the dataset's arguments, and the target at each shape
    PLAIN: ("plain", {}, None),
    "packed": ("plain", {"mode": "packed"}, (0.5, 0.5)),
    "documents, counting padding": ("plain", {"mode": "documents"}, (0.35, 0.35)),
    "xy with positions": ("plain", {"mask_documents": True}, (0.35, 0.35)),
    "mask_documents": ("plain", APART, (0.35, 0.35)),
    "packed, mask_documents": ("plain", {"mode": "packed"} | APART, (0.3, 0.3)),
    "blocks with a loss mask": ("masked", {}, (0.5, 0.5)),
    "packed with a loss mask": ("masked", {"mode": "packed", "overlong": "split"}, None),
    "a view of every other document": ("view", {}, (0.4, 0.4)),
    "a transform that returns its input": ("plain", {"transform": lambda tokens, rng: tokens}, (0.08, 0.3)),
}
PEERS = {"Megatron-Core, reset_position_ids": "megatron", "datatrove, return_positions": "datatrove"}


def documents(tokens: np.ndarray, eos: int) -> Iterator[np.ndarray]:
    """The tokens cut anew, at lengths that are spread as those of web pages are."""
    ends = web_lengths(len(tokens) // MEAN_LENGTH).cumsum()
    ends = ends[ends <= len(tokens)]
    tokens[tokens == eos] = 0
    tokens[ends - 1] = eos
    return iter(np.split(tokens, ends)[:-1])


def write_caches(corpus: Path, folder: Path) -> dict[str, tokmap.TokMap]:
    built = tokmap.open(tokmap.build(folder / "built", corpus, tokenizer=tokenizer_file()).path)
    options = {"vocab_size": built.vocab_size, "eos": built.eos_id}
    with tokmap.TokMapWriter(folder / "plain", **options) as writer:
        writer.add_docs(documents(built.tokens(), built.eos_id))
    plain = tokmap.open(folder / "plain")
    with tokmap.TokMapWriter(folder / "masked", **options) as writer:  # two exchanges in each document
        writer.add_docs({"input_ids": ids, "mask": np.arange(len(ids)) * 4 // len(ids) % 2 == 1} for ids in plain)
    return {"plain": plain, "masked": tokmap.open(folder / "masked"), "view": plain.select(range(0, len(plain), 2))}


def measure(caches: dict[str, tokmap.TokMap], folder: Path, shape: int, quick: bool, report: Report) -> None:
    batch, seq_len = SHAPES[shape]
    streams = {
        name: endless(tokmap.TokMapLoader(tokmap.TokMapDataset(caches[cache], seq_len, **options), batch))
        for name, (cache, options, _) in MODES.items()
    }
    for name, module in PEERS.items():
        if installed(module) and not quick:
            make = getattr(read_peers, module)(caches["plain"], folder / f"{module}-{seq_len}", seq_len, positions=True)
            streams[name] = endless(make(batch, 0))
    read_files(folder)
    for stream in streams.values():
        rate(stream, batch * seq_len, 0.3)
    rates = medians({name: partial(rate, stream, batch * seq_len, 0.5) for name, stream in streams.items()}, rounds=7)
    report.rates(f"Reading {batch} x {seq_len} by mode", "million tokens/s", rates)
    for name, (_, _, targets) in MODES.items():
        if targets:
            report.target(f"{name} against plain blocks", rates[name] / rates[PLAIN], targets[shape])


if __name__ == "__main__":
    options = arguments(__doc__, quick="leave out the peers")
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        caches = write_caches(options.corpus, Path(scratch))
        for shape in range(len(SHAPES)):
            measure(caches, Path(scratch), shape, options.quick, Report(options.results))
