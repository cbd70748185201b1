"""Train under Lightning, which saves the loader's state in its checkpoints. Run it again to resume.

torchrun --nproc-per-node 2 readers/train_lightning.py CACHE CHECKPOINTS STEPS
"""

import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from tiny_gpt import TinyGPT, report

import tokmap

SEQ_LEN, GLOBAL_BATCH = 16, 12


class Model(lightning.LightningModule):
    def __init__(self, cache: str) -> None:
        super().__init__()
        self.data = tokmap.Mixture(tokmap.TokMapDataset(cache, SEQ_LEN))
        self.gpt = TinyGPT(tokmap.open(cache).vocab_size, SEQ_LEN)

    def train_dataloader(self) -> tokmap.TokMapLoader:
        """Made in this hook, since the ranks are known only once Lightning has started."""
        return tokmap.TokMapLoader(self.data, GLOBAL_BATCH // self.trainer.world_size)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        x, y = batch
        loss = self.gpt(x, y) / y.numel()
        report(self.global_step + 1, self.global_rank, loss.item(), x)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


def main(cache: str, checkpoints: Path, steps: int) -> None:
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        max_steps=steps,
        callbacks=[ModelCheckpoint(checkpoints, "latest", every_n_train_steps=5, enable_version_counter=False)],
        logger=False,
        enable_progress_bar=False,
    )
    latest = checkpoints / "latest.ckpt"
    trainer.fit(Model(cache), ckpt_path=latest if latest.exists() else None)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
