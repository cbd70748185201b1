"""Shuffled batches from a warm cache, beside each peer that is installed: python -m benchmarks.read CORPUS"""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import tokmap
from benchmarks import read_peers
from benchmarks.harness import Report, arguments, installed, medians, read_files, tokenizer_file

STOCK, LOADER, MIXTURE = "tokmap, stock DataLoader", "tokmap, TokMapLoader", "tokmap, TokMapLoader, 7 sources"
NANOGPT, LIMIT = "nanoGPT get_batch", "int64 conversion alone"
# Neither has a target. They show how much of the stock DataLoader's time any reader of x and y must spend.
FLOOR, SINGLE = "stock DataLoader and int64 conversion alone", "tokmap, stock DataLoader, one tensor"
TARGETS = {  # by shape: stock against peers and nanoGPT, the loader against nanoGPT and against the conversion
    (32, 512): (6, 10, 35, 0.45),
    (8, 8192): (3, 4, 10, 0.75),
}


def endless(loader: Iterable) -> Iterator:
    return chain.from_iterable(repeat(loader))


def rate(batches: Iterator, tokens: int, duration: float = 1.0) -> float:
    """Millions of tokens a second. The first batch, which may start workers or build an index, is not timed."""
    next(batches)
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < duration:
        count += sum(1 for _ in islice(batches, 16))
    return count * tokens / (time.perf_counter() - start) / 1e6


def converting(tokens: np.ndarray, size: int) -> Iterator:
    for at in endless(range(0, len(tokens) - size, size)):
        yield tokens[at : at + size].astype(np.int64), tokens[at + 1 : at + size + 1].astype(np.int64)


def floor(tokens: np.ndarray, batch: int, seq_len: int) -> Iterable:
    """A shuffled DataLoader that ignores its indices, and only converts the next contiguous tokens into two tensors."""
    pairs = converting(tokens, batch * seq_len)

    class Indices:
        def __len__(self) -> int:
            return len(tokens) // seq_len

        def __getitems__(self, indices: list[int]) -> tuple:
            return next(pairs)

    def wrap(pair: tuple) -> tuple:
        return torch.from_numpy(pair[0]), torch.from_numpy(pair[1])

    return DataLoader(Indices(), batch, shuffle=True, drop_last=True, collate_fn=wrap)


def seven_sources(cache: tokmap.TokMap, path: Path) -> Path:
    with tokmap.TokMapWriter(path, vocab_size=cache.vocab_size) as writer:
        for number, part in enumerate(np.array_split(cache.tokens(), 7)):
            writer.add_docs([part], source=str(number))
    return path


def measure(cache: tokmap.TokMap, scratch: Path, batch: int, seq_len: int, quick: bool, report: Report) -> None:
    dataset, size = tokmap.TokMapDataset(cache, seq_len), batch * seq_len
    weights = dict(zip("0123456", (250, 200, 250, 150, 100, 30, 20), strict=True))
    mixture = tokmap.Mixture(tokmap.TokMapDataset(scratch / "seven", seq_len), weights)
    loaders: dict[str, Callable] = {STOCK: read_peers.stock(dataset)}
    for name, (module, prepare) in read_peers.PEERS.items():
        if installed(module) and not quick:
            loaders[name] = prepare(cache, scratch / f"{module}-{seq_len}", seq_len)

    flat = np.asarray(np.memmap(scratch / "flat.bin", np.uint16, "r"))
    streams = {name: endless(make(batch, 0)) for name, make in loaders.items()} | {
        LOADER: endless(tokmap.TokMapLoader(dataset, batch)),
        MIXTURE: endless(tokmap.TokMapLoader(mixture, batch)),
        NANOGPT: read_peers.nanogpt(scratch / "flat.bin", batch, seq_len),
        LIMIT: converting(flat, size),
        FLOOR: endless(floor(flat, batch, seq_len)),
        SINGLE: endless(read_peers.stock(tokmap.TokMapDataset(cache, seq_len, output="tokens"))(batch, 0)),
    }
    read_files(scratch)
    for stream in streams.values():  # so that each has mapped its files before any is timed
        rate(stream, size)
    rates = medians({name: partial(rate, stream, size) for name, stream in streams.items()}, rounds=9)
    report.rates(f"Reading {batch} x {seq_len}", "million tokens/s", rates)
    peers = [name for name in loaders if name != STOCK]
    over_peers, stock_over_nanogpt, over_nanogpt, of_limit = TARGETS[batch, seq_len]
    if peers:
        report.target("stock DataLoader against the best peer", rates[STOCK] / max(map(rates.get, peers)), over_peers)
    report.target("stock DataLoader against nanoGPT", rates[STOCK] / rates[NANOGPT], stock_over_nanogpt)
    report.target("TokMapLoader against nanoGPT", rates[LOADER] / rates[NANOGPT], over_nanogpt)
    report.target("TokMapLoader against int64 conversion alone", rates[LOADER] / rates[LIMIT], of_limit)
    report.target("7 sources against one", rates[MIXTURE] / rates[LOADER], 0.4)

    def with_workers(make: Callable) -> float:
        return rate(endless(make(batch, 2)), size, duration=2)

    read_files(scratch)
    rates = medians({name: partial(with_workers, make) for name, make in loaders.items()}, rounds=3)
    report.rates(f"Reading {batch} x {seq_len} with 2 workers", "million tokens/s", rates)
    if peers:
        report.target("stock DataLoader against the best peer", rates[STOCK] / max(map(rates.get, peers)), 1)


if __name__ == "__main__":
    options = arguments(__doc__, quick="leave out the peers")
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        cache = tokmap.open(tokmap.build(Path(folder, "cache"), options.corpus, tokenizer=tokenizer_file()).path)
        cache.tokens().tofile(Path(folder, "flat.bin"))
        seven_sources(cache, Path(folder, "seven"))
        for shape in TARGETS:
            measure(cache, Path(folder), *shape, options.quick, Report(options.results))
