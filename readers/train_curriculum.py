"""Train through a curriculum, with a validation loss for each corpus after each stage.

python readers/train_curriculum.py readers/curriculum.toml [BATCH_SIZE]
"""

import sys
from itertools import accumulate

import torch
from tiny_gpt import TinyGPT, learn

import tokmap

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@torch.no_grad()
def validation_loss(model: TinyGPT, cache: tokmap.TokMap, seq_len: int, batch_size: int) -> float:
    dataset = tokmap.TokMapDataset(cache, seq_len, split="val")
    loader = tokmap.TokMapLoader(dataset, batch_size, shuffle=False, drop_last=False, device=DEVICE)
    return sum(model(x, y).item() for x, y in loader) / (len(dataset) * seq_len)


def main(file: str, batch_size: int) -> None:
    curriculum = tokmap.Curriculum.from_toml(file)
    plan = curriculum.plan(batch_size)
    print(plan)
    lengths = [stage.seq_len for stage in curriculum.stages]
    vocab_size = max(cache.vocab_size for cache in curriculum.caches.values())
    model = TinyGPT(vocab_size, max(lengths)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    loader = tokmap.TokMapLoader(curriculum, batch_size, device=DEVICE)
    stage_ends = set(accumulate(stage.steps for stage in plan.stages))
    for x, y in loader:
        learn(model, optimizer, x, y)
        if loader.step in stage_ends:
            print(f"after {curriculum.stages[loader.stage].name}, step {loader.step}:")
            for name, cache in curriculum.caches.items():
                print(f"  {name}: validation loss {validation_loss(model, cache, min(lengths), batch_size):.3f}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) == 3 else 32)
