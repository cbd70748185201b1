"""What test_trainers.py launches: TokMapTrainer on a curriculum, with 12 samples to a step on any number of ranks."""

import os
import sys
from pathlib import Path

import torch
from transformers import TrainingArguments

from tokmap import Curriculum, Stage, TokMapDataset
from tokmap.hf import TokMapTrainer


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, input_ids, labels):
        if self.training:
            print(
                f"step {trainer.state.global_step + 1} rank 0 loss 0 starts {input_ids[:, :4].tolist()}\n",
                end="",
                flush=True,
            )
        targets = labels[:, 1:]
        return {"loss": self.weight.sum() * 0 + targets[targets != -100].float().mean()}


cache, output, _ = sys.argv[1:]
stages = [Stage("a", 8, tokens=8 * 90), Stage("a", 16, tokens=16 * 400)]  # neither is a whole number of steps
arguments = TrainingArguments(
    output,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=6 // int(os.environ["WORLD_SIZE"]),
    save_steps=5,
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
)
trainer = TokMapTrainer(Model(), arguments, train_dataset=Curriculum({"a": cache}, stages, output="hf"))
trainer.train(resume_from_checkpoint=any(Path(output).glob("checkpoint-*")))
print(f"evaluated {trainer.evaluate(TokMapDataset(cache, 50, output='hf'))['eval_loss']}\n", end="")
