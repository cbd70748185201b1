"""One curriculum for a model's whole life: pretraining, then fine-tuning on chat with some of the text replayed.

tokmap build data/text corpus/ --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --eos '<|endoftext|>'
tokmap build data/chat sft.jsonl --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --chat
python readers/pretrain_then_finetune.py data/text data/chat
"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import tokmap


def main(text: str, chat: str) -> None:
    curriculum = tokmap.Curriculum(
        {"text": text, "chat": chat},
        [
            tokmap.Stage("text", 64, name="pretraining"),
            tokmap.Stage("chat", 256, replay="text", replay_ratio=0.2, mode="packed", overlong="truncate", name="chat"),
        ],
        output="hf",
        mask_documents=True,
    )
    print(curriculum.plan(batch_size=4))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=curriculum.caches["text"].vocab_size, use_cache=False, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader = tokmap.TokMapLoader(curriculum, batch_size=4)
    for batch in loader:
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {loader.step}, {curriculum.stages[loader.stage].name}: loss {loss.item():.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
