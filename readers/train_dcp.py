"""Train with torch.distributed.checkpoint. Run it again to resume, on any number of ranks.

torchrun --nproc-per-node 2 readers/train_dcp.py CACHE CHECKPOINTS STEPS
"""

import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from tiny_gpt import TinyGPT, learn, report
from torch import distributed
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

import tokmap

SEQ_LEN, GLOBAL_BATCH = 16, 12


def main(cache: str, checkpoints: Path, steps: int) -> None:
    torch.manual_seed(0)
    group = distributed.group.WORLD  # with tensor or pipeline parallelism, the data-parallel group
    model = DistributedDataParallel(TinyGPT(tokmap.open(cache).vocab_size, SEQ_LEN))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    data = tokmap.Mixture(tokmap.TokMapDataset(cache, SEQ_LEN))
    loader = tokmap.TokMapLoader(data, GLOBAL_BATCH // group.size(), group=group)

    def everything() -> dict:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "data": loader.stateful()}

    if saved := sorted(checkpoints.glob("step-*/.metadata")):  # that file is written last
        state = everything()
        dcp.load(state, checkpoint_id=saved[-1].parent)
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])

    while loader.step < steps:
        for x, y in loader:
            report(loader.step, loader.rank, learn(model, optimizer, x, y), x)
            if loader.step % 5 == 0:
                dcp.save(everything(), checkpoint_id=checkpoints / f"step-{loader.step:09}")
            if loader.step == steps:
                break


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    distributed.init_process_group("gloo")
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    distributed.destroy_process_group()  # only now: gloo can hang if a DDP model outlives its group
