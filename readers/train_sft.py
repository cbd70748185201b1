"""Fine-tune a LoRA adapter on a chat cache with TRL's SFTTrainer. Run it again to resume.

python readers/train_sft.py MODEL CACHE OUTPUT_DIR [STEPS]
torchrun --nproc-per-node 2 readers/train_sft.py MODEL CACHE OUTPUT_DIR [STEPS]

MODEL is a folder or a name on the hub, and the cache was built with its tokenizer. It needs trl and peft.
"""

import sys
from pathlib import Path

import torch
from peft import LoraConfig
from trl import SFTConfig

import tokmap
from tokmap.hf import TokMapSFTTrainer


def main(model: str, cache: str, output_dir: str, steps: str = "200") -> None:
    # If the trainer warns that this model joins packed documents, use mode="documents".
    dataset = tokmap.TokMapDataset(cache, 512, mode="packed", output="hf", mask_documents=True, overlong="truncate")
    config = SFTConfig(
        output_dir,
        max_steps=int(steps),
        per_device_train_batch_size=2,
        learning_rate=2e-4,
        save_steps=10,
        save_total_limit=2,
        bf16=torch.cuda.is_available(),
        use_cpu=not torch.accelerator.is_available(),
        report_to="none",
    )
    adapter = LoraConfig(task_type="CAUSAL_LM", r=8, lora_dropout=0.05, target_modules="all-linear")
    trainer = TokMapSFTTrainer(model, config, train_dataset=dataset, peft_config=adapter)
    trainer.train(resume_from_checkpoint=any(Path(output_dir).glob("checkpoint-*/trainer_state.json")))
    trainer.save_model()


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
