"""Data-parallel training that resumes from its checkpoint on any number of ranks.

torchrun --nproc-per-node 2 readers/train_ddp.py CACHE checkpoint.pt --steps 1000
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from tiny_gpt import TinyGPT, learn

import tokmap


def main(cache: str, checkpoint: Path, steps: int, global_batch: int, seq_len: int, save_every: int) -> None:
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    dataset = tokmap.TokMapDataset(cache, seq_len)
    loader = tokmap.TokMapLoader(dataset, global_batch // dist.get_world_size(), device=device)
    torch.manual_seed(0)
    model = TinyGPT(dataset.cache.vocab_size, seq_len).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    parallel = torch.nn.parallel.DistributedDataParallel(model)
    while loader.step < steps:
        for x, y in loader:
            loss = learn(parallel, optimizer, x, y)
            starts = [place.start for place in loader.locate(loader.step - 1)]  # where to look if the loss spikes
            print(f"step {loader.step} rank {loader.rank} loss {loss:.6f} starts {starts}\n", end="", flush=True)
            # The loader's state is the same on every rank, so one of them saves it.
            if loader.rank == 0 and (loader.step % save_every == 0 or loader.step == steps):
                torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.tmp")
                os.replace(f"{checkpoint}.tmp", checkpoint)
            if loader.step == steps:
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache")
    parser.add_argument("checkpoint", type=Path)
    for flag, default in (("--steps", 1000), ("--global-batch", 32), ("--seq-len", 128), ("--save-every", 100)):
        parser.add_argument(flag, type=int, default=default)
    main(**vars(parser.parse_args()))
    dist.destroy_process_group()  # only now: gloo can hang if a DDP model outlives its group
