"""Print the loss and the bits per byte of a transformers model on each source of a cache's validation split.

python readers/evaluate.py CACHE MODEL [SEQ_LEN [STRIDE]]
torchrun --nproc-per-node 2 readers/evaluate.py CACHE MODEL [SEQ_LEN [STRIDE]]
"""

import math
import os
import sys

import torch
from torch import distributed
from torch.nn import functional
from transformers import AutoModelForCausalLM

import tokmap


@torch.no_grad()
def totals(model: torch.nn.Module, cache: tokmap.TokMap, seq_len: int, stride: int, **ranks: int) -> torch.Tensor:
    """This rank's summed loss, targets and bytes: a row for each source."""
    loader = tokmap.TokMapLoader(tokmap.TokMapDataset(cache, seq_len, stride=stride), 8, evaluate=True, **ranks)
    token_bytes = torch.as_tensor(cache.token_bytes())
    sums = torch.zeros(len(cache.sources), 3, dtype=torch.float64)
    for step, (x, y) in enumerate(loader):
        losses = functional.cross_entropy(model(x).logits.transpose(1, 2), y, reduction="none")
        for source, loss, targets in zip(loader.sources(step), losses, y, strict=True):
            if source is not None:  # a row that only evens out the ranks has none
                targets = targets[targets != -100]
                sums[cache.sources.index(source)] += torch.tensor(
                    [loss.sum(), len(targets), token_bytes[targets].sum()]
                )
    return sums


def main(path: str, name: str, seq_len: str = "256", stride: str = "") -> None:
    if is_shared := "RANK" in os.environ:
        distributed.init_process_group("gloo")
    cache = tokmap.open(path, "val")
    sums = totals(AutoModelForCausalLM.from_pretrained(name).eval(), cache, int(seq_len), int(stride or seq_len))
    if is_shared:
        distributed.all_reduce(sums)
        distributed.destroy_process_group()
    if os.environ.get("RANK", "0") == "0":
        for source, (loss, targets, size) in zip(cache.sources, sums.tolist(), strict=True):
            print(f"{source}: loss {loss / targets:.5f}, {loss / math.log(2) / size:.5f} bits per byte")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
