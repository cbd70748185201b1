"""`TokMapDataset`: one cache as samples of any length."""

from typing import Literal

from tokmap.arguments import PathLike, Size, choice, seed_number, size, whole
from tokmap.errors import UsageError
from tokmap.readers.cache import TokMap, open
from tokmap.readers.layout import Layout, check_room
from tokmap.readers.modes import Blocks, Grid, Packed, Windows, check_boundaries
from tokmap.readers.rows import row_width
from tokmap.readers.samples import Samples


class TokMapDataset(Samples):
    """A map-style PyTorch dataset over a cache. A sample may span shards, but never two sources.

    >>> from torch.utils.data import DataLoader
    >>> dataset = tokmap.TokMapDataset("data/wiki", seq_len=64)
    >>> x, y = next(iter(DataLoader(dataset, batch_size=4, shuffle=True)))
    >>> x.shape, y.dtype
    (torch.Size([4, 64]), torch.int64)

    Args:
        path: A cache, or an open `TokMap`.
        split, source: What to read. By default, every source of "train", or what the `TokMap` was opened for.
        mode: "blocks" start every `stride` tokens. "random" windows are drawn by seed, epoch and index; under
            a stock sampler, call `set_epoch` for new ones. "packed" rows hold whole documents, and padding
            whose target is -100.
        output: "xy" gives inputs and targets shifted by one, "tokens" one tensor, and "hf" a dict of
            `input_ids` and unshifted `labels`. Each tensor is `seq_len` long.
        stride: For "blocks". By default `seq_len`.
        num_samples, seed: For "random". By default there are as many samples as blocks.
        mask_documents: For "hf". Adds `position_ids` that restart at each document, whose first label is -100.
    """

    def __init__(
        self,
        path: PathLike | TokMap,
        seq_len: int,
        *,
        split: str | None = None,
        source: str | None = None,
        mode: Literal["blocks", "random", "packed"] = "blocks",
        output: Literal["xy", "tokens", "hf"] = "xy",
        stride: int | None = None,
        num_samples: Size | None = None,
        seed: int = 0,
        mask_documents: bool = False,
    ) -> None:
        seq_len = whole("seq_len", seq_len)
        width = row_width(seq_len, output, mask_documents)
        self.mode = choice("mode", mode, ("blocks", "random", "packed"))
        for name, is_given, its_mode in (
            ("stride", stride is not None, "blocks"),
            ("num_samples", num_samples is not None, "random"),
            ("seed", seed != 0, "random"),
        ):
            if is_given and mode != its_mode:
                raise UsageError(f'{name} applies to mode="{its_mode}", not "{mode}". Leave it out.')
        if mode == "packed" and output == "tokens":
            raise UsageError('mode="packed" pads rows, and output="tokens" cannot say where. Use "xy" or "hf".')
        self._width = width
        self._stride = seq_len if stride is None else whole("stride", stride)
        self._num_samples = None if num_samples is None else size("num_samples", num_samples)
        self._seed = seed_number(seed)

        self.cache = open(path, split, source)
        check_room([self.cache])
        if mask_documents:
            check_boundaries(self.cache, "mask_documents")
        super().__init__(self._lay_out(self.cache), seq_len, output, mask_documents)

    def _lay_out(self, cache: TokMap) -> Layout:
        if self.mode == "blocks":
            return Blocks(cache, self._width, self._stride)
        if self.mode == "packed":
            return Packed(cache, self._width)
        count = self._num_samples or Grid(cache, self._width, self._stride).size
        return Windows(cache, self._width, count, self._seed)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.cache.path}: {len(self):,} {self.mode} samples of {self.seq_len}>"
