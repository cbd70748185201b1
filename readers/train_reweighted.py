"""Train on a cache's sources, and every 20 steps give more weight to those whose validation loss is high.

python readers/train_reweighted.py CACHE [STEPS]
"""

import math
import sys
from itertools import islice

import torch
from tiny_gpt import TinyGPT, learn

import tokmap

SEQ_LEN, BATCH_SIZE, PERIOD = 32, 8, 20


@torch.no_grad()
def validation_loss(model: TinyGPT, cache: str, source: str) -> float:
    dataset = tokmap.TokMapDataset(cache, SEQ_LEN, split="val", source=source)
    batches = list(tokmap.TokMapLoader(dataset, BATCH_SIZE, evaluate=True))
    return sum(model(x, y).item() for x, y in batches) / sum((y != -100).sum().item() for _, y in batches)


def main(cache: str, steps: str = "200") -> None:
    torch.manual_seed(0)
    dataset = tokmap.TokMapDataset(cache, SEQ_LEN)
    model = TinyGPT(dataset.cache.vocab_size, SEQ_LEN)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    weights, state = dict.fromkeys(dataset.cache.sources, 1.0), None
    for _ in range(int(steps) // PERIOD):
        mixture = tokmap.Mixture(dataset, weights, num_samples=int(steps) * BATCH_SIZE)
        loader = tokmap.TokMapLoader(mixture, BATCH_SIZE, on_change="continue")
        if state:
            loader.load_state_dict(state)
        for x, y in islice(loader, PERIOD):
            learn(model, optimizer, x, y)
        state = loader.state_dict()
        losses = {source: validation_loss(model, cache, source) for source in weights}
        weights = {source: math.exp(loss) for source, loss in losses.items()}
        for source, given in loader.progress().items():
            print(f"step {loader.step}, {source}: loss {losses[source]:.3f}, {given['samples']} samples so far")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
