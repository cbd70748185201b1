"""Train under accelerate. Run it again to resume.

torchrun --nproc-per-node 2 readers/train_accelerate.py CACHE CHECKPOINTS STEPS
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from tiny_gpt import TinyGPT, report

import tokmap

SEQ_LEN, GLOBAL_BATCH = 16, 12


def main(cache: str, checkpoints: Path, steps: int) -> None:
    torch.manual_seed(0)
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    model = TinyGPT(tokmap.open(cache).vocab_size, SEQ_LEN)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=3e-3))
    # The loader shards by rank itself, so it stays out of `prepare`.
    data = tokmap.Mixture(tokmap.TokMapDataset(cache, SEQ_LEN))
    loader = tokmap.TokMapLoader(data, GLOBAL_BATCH // accelerator.num_processes, device=accelerator.device)
    accelerator.register_for_checkpointing(loader)  # without this, save_state leaves it out
    if saved := sorted(checkpoints.glob("step-*")):
        accelerator.load_state(saved[-1], map_location="cpu")

    while loader.step < steps:
        for x, y in loader:
            loss = model(x, y) / y.numel()
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            report(loader.step, accelerator.process_index, loss.item(), x)
            if loader.step % 5 == 0:
                accelerator.save_state(checkpoints / "unfinished")
                accelerator.wait_for_everyone()
                if accelerator.is_main_process:
                    (checkpoints / "unfinished").rename(checkpoints / f"step-{loader.step:09}")
            if loader.step == steps:
                break
    accelerator.end_training()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
