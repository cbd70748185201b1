"""A thousand changes of course, and one on a trillion tokens: python -m benchmarks.change CORPUS"""

import json
import random
import tempfile
import warnings
from functools import partial
from pathlib import Path

import tokmap
from benchmarks.harness import Report, arguments, medians, read_files, seconds, tokenizer_file
from benchmarks.read import endless, rate
from benchmarks.synthetic import sparse_cache

NAMES = "abcdefg"


def changed(parts: dict[str, tokmap.TokMapDataset], chance: random.Random, state: dict | None) -> tokmap.TokMapLoader:
    mixture = tokmap.Mixture(parts, {name: chance.uniform(0.01, 1) for name in parts}, num_samples=10**12)
    loader = tokmap.TokMapLoader(mixture, 32, on_change="continue")
    if state:
        loader.load_state_dict(state)
    return loader


def measure_many(corpus: Path, scratch: Path, report: Report) -> None:
    cache = tokmap.open(tokmap.build(scratch / "cache", corpus, tokenizer=tokenizer_file()).path)
    parts, chance = dict.fromkeys(NAMES, tokmap.TokMapDataset(cache, 512)), random.Random(0)
    state, sizes = None, []
    for _ in range(1001):
        loader = changed(parts, chance, state)
        loader.seek(loader.step + 10_000)
        state = loader.state_dict()
        sizes.append(len(json.dumps(state)))
    print(
        f"the state has {sizes[2]:,} bytes after 2 changes, and {sizes[-1]:,} after 1,000, by the digits of its counts"
    )
    read_files(scratch)
    streams = {"no change": endless(changed(parts, chance, None)), "1,000 changes": endless(loader)}
    rates = medians({name: partial(rate, stream, 32 * 512) for name, stream in streams.items()}, rounds=7)
    report.rates("Reading 7 sources at 32 x 512", "million tokens/s", rates)
    report.target("after 1,000 changes", rates["1,000 changes"] / rates["no change"], 0.9)


def measure_trillion(scratch: Path, report: Report) -> None:
    warnings.filterwarnings("ignore", "No tokenizer is known|After the change")
    caches = {name: tokmap.open(sparse_cache(scratch / name, 1870 + at, 2**28)) for at, name in enumerate("ab")}

    def loader(share: float) -> tokmap.TokMapLoader:
        stages = [tokmap.Stage({"a": share, "b": 1}, 4096, tokens=10**12), tokmap.Stage("a", 8192, tokens=10**10)]
        return tokmap.TokMapLoader(tokmap.Curriculum(caches, stages), 32, on_change="continue")

    def change() -> None:
        after = loader(0.37)
        after.load_state_dict(state)
        next(iter(after))

    state = loader(1).state_dict(step=5_000_000)
    report.target("on a trillion tokens, a change and its first batch", seconds(change), 0.25, " s", at_most=True)


if __name__ == "__main__":
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        measure_many(options.corpus, Path(scratch), Report(options.results))
        measure_trillion(Path(scratch), Report(options.results))
