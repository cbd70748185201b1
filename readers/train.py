"""Train a tiny GPT from a cache: python readers/train.py CACHE [SECONDS]"""

import sys
import time

import torch
from tiny_gpt import TinyGPT, learn

import tokmap

SEQ_LEN = 64


def main(cache: str, seconds: str = "30") -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = tokmap.TokMapDataset(cache, seq_len=SEQ_LEN)
    loader = tokmap.TokMapLoader(dataset, batch_size=8, device=device)
    torch.manual_seed(0)
    model = TinyGPT(dataset.cache.vocab_size, SEQ_LEN).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

    step, losses, deadline = 0, [], time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        x, y = loader.batch(step)
        losses.append(learn(model, optimizer, x, y))
        if step % 20 == 0:
            print(f"step {step:4}  loss {sum(losses) / len(losses):.2f}", flush=True)
            losses.clear()
        step += 1


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
