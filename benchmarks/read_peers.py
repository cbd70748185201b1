"""Other readers of the same tokens, each set up as its own documentation has it. read.py runs them.

Each function writes what its library needs, checks that it reads back the tokens, and returns a function from
(batch size, workers) to a shuffled loader.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils.data import DataLoader

import tokmap

Loaders = Callable[[int, int], Iterable]


def stock(dataset: object, shuffle: bool = True) -> Loaders:
    return lambda batch, workers: DataLoader(dataset, batch, shuffle=shuffle, num_workers=workers, drop_last=True)


def check(row: object, cache: tokmap.TokMap, start: int = 0) -> None:
    if not np.array_equal(np.asarray(row), cache.tokens(start, start + len(row))):
        raise SystemExit("a peer read other tokens")


def nanogpt(path: Path, batch: int, seq_len: int) -> Iterator:
    """As its `get_batch` works: a new memmap, random starts, and each row converted to int64 and stacked."""
    while True:
        tokens = np.memmap(path, np.uint16, "r")
        starts = torch.randint(len(tokens) - seq_len, (batch,))
        x = torch.stack([torch.from_numpy(tokens[at : at + seq_len].astype(np.int64)) for at in starts])
        shifted = (tokens[at + 1 : at + (seq_len + 1)] for at in starts)
        yield x, torch.stack([torch.from_numpy(row.astype(np.int64)) for row in shifted])


def datatrove(cache: tokmap.TokMap, folder: Path, seq_len: int, positions: bool = False) -> Loaders:
    from datatrove.utils.dataset import DatatroveFolderDataset

    tokmap.export(cache, folder, format="datatrove")
    options = {"filename_pattern": "**/*.ds", "return_positions": positions}
    dataset = partial(DatatroveFolderDataset, str(folder), seq_len, **options)
    check(dataset()[0]["input_ids"], cache)
    # Each loader gets a new one. Forked workers would share the position in a file that it had opened.
    return lambda batch, workers: stock(dataset())(batch, workers)


def hf_datasets(cache: tokmap.TokMap, folder: Path, seq_len: int) -> Loaders:
    import datasets
    import pyarrow

    datasets.disable_progress_bars()
    width = seq_len + 1
    ids = cache.tokens(0, cache.num_tokens // width * width).astype(np.int32)
    datasets.Dataset(pyarrow.table({"input_ids": pyarrow.FixedSizeListArray.from_arrays(ids, width)})).save_to_disk(
        folder
    )
    dataset = datasets.load_from_disk(folder).with_format("torch")
    check(dataset[1]["input_ids"], cache, width)
    return stock(dataset)


def write_litdata(items: Iterable[np.ndarray], folder: Path) -> None:
    from litdata import TokensLoader
    from litdata.streaming import Cache

    writer = Cache(str(folder), chunk_size=2049 * 8012, item_loader=TokensLoader())
    for number, tokens in enumerate(items):
        writer[number] = torch.from_numpy(tokens)
    writer.done()
    writer.merge()


def litdata(cache: tokmap.TokMap, folder: Path, seq_len: int) -> Loaders:
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader

    write_litdata(cache, folder)
    check(StreamingDataset(str(folder), item_loader=TokensLoader(seq_len + 1))[0], cache)

    def loader(batch: int, workers: int) -> Iterable:
        dataset = StreamingDataset(str(folder), item_loader=TokensLoader(seq_len + 1), shuffle=True, drop_last=True)
        return StreamingDataLoader(dataset, batch_size=batch, num_workers=workers)

    return loader


def zephon(cache: tokmap.TokMap, folder: Path, seq_len: int) -> Loaders:
    """On rows that are cut beforehand, in litdata's format for tokens. Its workers are threads of its own."""
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    width = seq_len + 1
    write_litdata(cache.tokens(0, cache.num_tokens // width * width).reshape(-1, width), folder)

    def batches(batch: int, workers: int, shuffle: bool = True) -> Iterator:
        dataset = Dataset.from_path("tokens", str(folder))
        work = StaticMixtureWorkSource(
            [dataset],
            {"tokens": 1},
            shuffle_shards=shuffle,
            shuffle_within_shard=shuffle,
            exhausted_policy="repeat",
            chunk_size=4096,
        )
        pipeline = (
            Pipeline(work).batch(batch).options(runner="threads" if workers else "inline", max_workers=workers or 1)
        )
        return (one.to_training(return_labels=True) for one in pipeline)

    check(next(batches(1, 0, shuffle=False))["input_ids"][0], cache)
    return batches


def megatron(cache: tokmap.TokMap, folder: Path, seq_len: int, positions: bool = False) -> Loaders:
    tokmap.export(cache, folder, format="megatron")
    dataset = gpt_dataset(str(next(folder.glob("*.idx")).with_suffix("")), seq_len, cache.eos_id, positions)
    check(dataset.dataset[0], cache)
    return stock(dataset, shuffle=False)  # it is shuffled already


def gpt_dataset(prefix: str, seq_len: int, eos: int, positions: bool = False) -> object:
    """Megatron-Core's dataset of one epoch. Making it builds the index by which it shuffles documents and samples."""
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    documents = IndexedDataset(prefix)
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=seq_len,
        blend=([prefix], None),
        split="1,0,0",
        tokenizer=SimpleNamespace(eod=eos, vocab_size=50_257, unique_identifiers={}),
        reset_position_ids=positions,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    return GPTDataset(documents, prefix, np.arange(len(documents), dtype=np.int32), None, Split.train, config)


PEERS = {  # name: (module it needs, function)
    "litdata": ("litdata", litdata),
    "datatrove": ("datatrove", datatrove),
    "Zephon": ("zephon", zephon),
    "HF datasets": ("datasets", hf_datasets),
    "Megatron-Core": ("megatron", megatron),
}
