"""Pretrain a small Llama on packed documents with transformers' Trainer. Run it again to resume.

python readers/train_trainer.py CACHE OUTPUT_DIR [STEPS]
torchrun --nproc-per-node 2 readers/train_trainer.py CACHE OUTPUT_DIR [STEPS]
"""

import sys
from pathlib import Path

from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments

import tokmap
from tokmap.hf import TokMapTrainer


def main(cache: str, output_dir: str, steps: str = "200") -> None:
    dataset = tokmap.TokMapDataset(cache, seq_len=256, mode="packed", output="hf", mask_documents=True)
    config = LlamaConfig(
        vocab_size=dataset.cache.vocab_size,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        use_cache=False,  # position_ids keep packed documents apart only when there is no key-value cache
    )
    arguments = TrainingArguments(
        output_dir,
        max_steps=int(steps),
        per_device_train_batch_size=4,
        learning_rate=3e-3,
        logging_steps=10,
        save_steps=50,
        report_to="none",
    )
    trainer = TokMapTrainer(LlamaForCausalLM(config), arguments, train_dataset=dataset)
    trainer.train(resume_from_checkpoint=any(Path(output_dir).glob("checkpoint-*/trainer_state.json")))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
