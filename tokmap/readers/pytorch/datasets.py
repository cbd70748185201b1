"""`TokMapDataset`: one cache, served at any length."""

from typing import Literal

from tokmap.arguments import PathLike, Size, choice, flag, seed_number, size, whole
from tokmap.errors import UsageError
from tokmap.readers.batches import row_width
from tokmap.readers.cache import TokMap, open, view_of
from tokmap.readers.pytorch.samples import Samples
from tokmap.readers.sampling.layout import Transform
from tokmap.readers.sampling.modes import Cutting, check_targets
from tokmap.readers.sampling.padded import check_padding, checked_overlong
from tokmap.readers.sampling.transform import check_transform
from tokmap.readers.view import check_boundaries, check_room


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
            whose target is -100. "documents" rows hold one document each, padded in the same way.
        output: "xy" gives inputs and targets shifted by one, "tokens" one tensor, and "hf" a dict of
            `input_ids` and unshifted `labels`. Each tensor is `seq_len` long.
        stride: For "blocks". By default `seq_len`.
        num_samples: For "random". By default there are as many samples as blocks.
        seed: For "random", for `shuffle_documents`, and for a transform.
        shuffle_documents: In each epoch, and in each pass of a mixture, a source's documents are laid end to end in a
            new order before blocks or windows are cut. It builds no index. Evaluation and padded rows ignore it.
        mask_documents: Adds `position_ids` that restart at each document, whose first token is no target. With
            "xy", a sample is then `(x, y, position_ids)`.
        transform: `transform(tokens, rng)` gets one row's ids, without padding, and returns as many. `rng` is a
            numpy generator keyed by seed, source, pass and sample, and is valid during the call. With
            `mask_documents`, it is called for each document's piece of the row in turn.
        overlong: For "packed" and "documents": what becomes of a document that is longer than a row. "auto" splits
            it, but raises if its source has a loss mask.
    """

    def __init__(
        self,
        path: PathLike | TokMap,
        seq_len: int,
        *,
        split: str | None = None,
        source: str | None = None,
        mode: Literal["blocks", "random", "packed", "documents"] = "blocks",
        output: Literal["xy", "tokens", "hf"] = "xy",
        stride: int | None = None,
        num_samples: Size | None = None,
        seed: int = 0,
        shuffle_documents: bool = False,
        mask_documents: bool = False,
        transform: Transform | None = None,
        overlong: Literal["auto", "split", "truncate", "drop", "raise"] = "auto",
    ) -> None:
        seq_len = whole("seq_len", seq_len)
        width = row_width(seq_len, output, mask_documents)
        self.mode = choice("mode", mode, ("blocks", "random", "packed", "documents"))
        flag("shuffle_documents", shuffle_documents)
        for name, is_given, its_mode in (
            ("stride", stride is not None, "blocks"),
            ("num_samples", num_samples is not None, "random"),
            ("seed", seed != 0 and transform is None and not shuffle_documents, "random"),
        ):
            if is_given and mode != its_mode:
                raise UsageError(f'{name} applies to mode="{its_mode}", not "{mode}". Leave it out.')
        check_padding(mode, output)
        if transform is not None:
            check_transform("transform", transform)
        stride = seq_len if stride is None else whole("stride", stride)
        count = None if num_samples is None else size("num_samples", num_samples)
        self._cutting = Cutting(
            mode,
            width,
            stride,
            count,
            seed_number(seed),
            transform,
            checked_overlong(overlong, mode),
            shuffle_documents,
        )

        self.cache = open(path, split, source)
        view = view_of(self.cache)
        check_room([view])
        check_targets(view, mode, output)
        if mask_documents:
            check_boundaries(view, "mask_documents")
        self._named = {None: view}
        super().__init__(self._cutting.lay_out(view), seq_len, frozenset([mode]), output, mask_documents)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.cache.path}: {len(self):,} {self.mode} samples of {self.seq_len}>"
