"""What test_processes.py launches on two processes: an evaluation and two steps, with the check and without it."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate import ParallelismConfig
from transformers import AutoModelForCausalLM

from tests.hf.support import rows, tiny, trainer_of, warnings_of_documents
from tokmap.hf import TokMapTrainer


def run(make):
    model = make()
    trainer = trainer_of(model, rows(sys.argv[1]), batch_size=1, max_steps=2, num_train_epochs=2)
    with warnings_of_documents() as texts:
        trained = trainer.train().training_loss
        evaluated = trainer.evaluate()["eval_loss"]
    return {"trained": trained, "evaluated": evaluated, "warnings": texts}


def untrained_loss(make):
    return trainer_of(make(), rows(sys.argv[1]), batch_size=1).evaluate()["eval_loss"]


torch.distributed.init_process_group("gloo")
ParallelismConfig._validate_accelerator = lambda *_: None  # it expects GPUs, though tensor parallelism runs on gloo
MODELS = {
    "copies": lambda: tiny(attention_dropout=0.2),
    "leaking copies": lambda: tiny("lfm2"),
    "tensor parallel": lambda: AutoModelForCausalLM.from_pretrained(sys.argv[2], tp_plan="auto"),
}
results = {}
for name, make in MODELS.items():
    results[name] = {"untrained": untrained_loss(make), "checked": run(make)}
    with patch.object(TokMapTrainer, "_try_model"):
        results[name]["unchecked"] = run(make)
Path(f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
torch.distributed.destroy_process_group()
