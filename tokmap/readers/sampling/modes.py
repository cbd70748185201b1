"""The ways to cut one cache into samples: blocks, random windows, and padded rows of whole documents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokmap.arrays import Int64s, edges
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.order.hashing import child_keys, root_key
from tokmap.readers.sampling.documents import OnePerRow
from tokmap.readers.sampling.evaluation import EveryTarget
from tokmap.readers.sampling.layout import Layout, Spans, Transform
from tokmap.readers.sampling.packed import Packed
from tokmap.readers.sampling.padded import PADDED_MODES, Padded
from tokmap.readers.sampling.shuffled import ShuffledDocuments
from tokmap.readers.sampling.transform import Transformed
from tokmap.readers.view import CacheView


class Grid:
    """The windows of one width that start every `stride` tokens in each source, and stay within it."""

    def __init__(self, cache: CacheView, width: int, stride: int) -> None:
        self._stride = np.array(stride, np.int64)  # numpy would convert an int again for each batch
        self._starts = cache.bounds[:-1]
        self._firsts = edges(np.maximum((np.diff(cache.bounds) - width) // stride + 1, 0))
        self.size = int(self._firsts[-1])

    def starts(self, index: Int64s) -> Int64s:
        if len(self._starts) == 1:
            return index * self._stride
        source = self._firsts.searchsorted(index, "right") - 1
        return self._starts[source] + (index - self._firsts[source]) * self._stride


def check_fit(cache: CacheView, width: int, stride: int) -> None:
    """Refuse a row that no source can fill, and warn of one that would join unrelated text."""
    longest = max(stream.tokens for stream in cache.streams)
    if longest < width:
        raise TokMapError(
            f"{cache.path}: a sample needs {width:,} tokens of one source, and the longest in split "
            f"{cache.split!r} has {longest:,}. Lower seq_len, or add data."
        )
    for row in {stream.row_length for stream in cache.streams if stream.row_length}:
        if width > np.gcd(row, stride):
            warn(
                f"{cache.path} was converted from rows of {row} tokens, and neighbouring rows need not be "
                f'contiguous text. These samples cut across them; seq_len={row} with output="tokens" or '
                '"hf" would not.'
            )


def check_targets(cache: CacheView, mode: str, output: str) -> None:
    """Refuse an output that would lose a loss mask, and warn of a mode that suits none."""
    if (output == "tokens" or mode not in PADDED_MODES) and cache.tokens.has_mask:
        if output == "tokens":
            raise UsageError(
                f'{cache.path}: has a loss mask, and output="tokens" has no targets to apply it to. Use "xy" or "hf".'
            )
        warn(
            f"{cache.path} has a loss mask, and these rows cut its documents anywhere. A batch may then have no "
            'target, which gives a NaN loss. mode="packed" keeps documents whole.'
        )


class Blocks(Layout):
    """Rows that start every `stride` tokens of each source: `mode="blocks"`."""

    def __init__(self, cache: CacheView, width: int, stride: int) -> None:
        check_fit(cache, width, stride)
        self.caches, self.width, self._stride = [cache], width, stride
        self._grid = Grid(cache, width, stride)
        self.size = self._grid.size

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        return Spans(self._grid.starts(index))

    def for_evaluation(self) -> Layout:
        return EveryTarget(self.caches[0], self.width, self._stride)

    def settings(self) -> dict[str, Any]:
        data = self.caches[0].fingerprint
        return {"data": data, "mode": "blocks", "row width": self.width, "stride": self._stride}


class Windows(Layout):
    """Rows at random places, drawn anew for each epoch: `mode="random"`."""

    needs_epoch = True

    def __init__(self, cache: CacheView, width: int, size: int, seed: int) -> None:
        check_fit(cache, width, 1)
        self.caches, self.width, self.size, self._seed = [cache], width, size, seed
        self._grid = Grid(cache, width, 1)
        self._key = root_key(seed, "windows")

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        draws = child_keys(child_keys(self._key, epoch), index) % np.uint64(self._grid.size)
        return Spans(self._grid.starts(draws.astype(np.int64)))

    def visits(self, index: Int64s) -> Int64s:
        return index

    def for_evaluation(self) -> Layout:
        return EveryTarget(self.caches[0], self.width, self.width)

    def settings(self) -> dict[str, Any]:
        draws = {"num_samples": self.size, "dataset seed": self._seed}
        return {"data": self.caches[0].fingerprint, "mode": "random", "row width": self.width} | draws


def padded_rows(cache: CacheView, mode: str, width: int, overlong: str) -> Padded:
    return (Packed if mode == "packed" else OnePerRow)(cache, width, overlong)


@dataclass(frozen=True)
class Cutting:
    """How a dataset's arguments cut a cache, or any one of its sources, into samples."""

    mode: str
    width: int
    stride: int
    num_samples: int | None
    seed: int
    transform: Transform | None = None
    overlong: str = "auto"
    shuffle_documents: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Cutting":
        """The cutting whose layout has these settings, as a state stores them. It has no transform."""
        return cls(
            settings["mode"],
            settings["row width"],
            settings.get("stride", 1),
            settings.get("num_samples"),
            settings.get("dataset seed", 0),
            overlong=settings.get("overlong", "split"),
            shuffle_documents="shuffle_documents" in settings,
        )

    def lay_out(self, cache: CacheView) -> Layout:
        plain = self._plain(cache)
        return plain if self.transform is None else Transformed(plain, self.transform, self.seed)

    def _plain(self, cache: CacheView) -> Layout:
        if self.mode in PADDED_MODES:
            return padded_rows(cache, self.mode, self.width, self.overlong)
        if self.mode == "blocks":
            rows: Layout = Blocks(cache, self.width, self.stride)
        else:
            rows = Windows(cache, self.width, self.num_samples or self.blocks(cache), self.seed)
        return ShuffledDocuments(rows, self.seed) if self.shuffle_documents else rows

    def blocks(self, cache: CacheView) -> int:
        """How many blocks a cache holds at this width and stride."""
        return Grid(cache, self.width, self.stride).size
