"""Tiny real models, eight documents that pack into two rows, and the loss of those documents one by one."""

import random
import warnings
from contextlib import contextmanager

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import tokmap
from tokmap.hf import TokMapTrainer

if transformers.__version__ < "5":  # its Mamba would fetch a GPU kernel from the hub, even on the CPU
    transformers.utils.import_utils._kernels_available = False

VOCAB, PAD, EOS, MASK = 64, 0, 1, 2
WIDTH = 32
DOCS = [
    [*random.Random(at).choices(range(3, VOCAB), k=size - 1), EOS] for at, size in enumerate([5, 9, 6, 12, 4, 8, 7, 10])
]

_SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,  # so large that what a token sees shows in its loss
    "pad_token_id": PAD,
    "bos_token_id": EOS,
    "eos_token_id": EOS,
    "use_cache": False,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LINEAR = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
}
FAMILIES = {
    "llama": {},
    "mixtral": {"num_local_experts": 4},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "mistral": {"sliding_window": 6},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "qwen3_moe": _EXPERTS,
    "qwen3_next": _LINEAR | _EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_5_text": _LINEAR,
    "gemma2": {"head_dim": 16},
    "gemma3_text": {"head_dim": 16},
    "phi3": {},
    "olmo2": {},
    "granite": {},
    "gpt_neox": {},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3, "dropout": 0.0},
    "falcon": {},
    "bloom": {},
    "mamba": {"state_size": 4},
}


def tiny(family="llama", **settings):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {family}")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_SIZES | FAMILIES[family] | settings)
    return transformers.AutoModelForCausalLM.from_config(config)


def tokenizer():
    words = Tokenizer(models.WordLevel({str(number): number for number in range(VOCAB)}, unk_token="0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token=str(PAD), eos_token=str(EOS), mask_token=str(MASK)
    )


def rows(cache, mode="packed", mask_documents=True, **options):
    return tokmap.TokMapDataset(cache, WIDTH, mode=mode, output="hf", mask_documents=mask_documents, **options)


def arguments(batch_size=2, parts=1, kind=transformers.TrainingArguments, **settings):
    sizes = {"per_device_train_batch_size": batch_size, "per_device_eval_batch_size": batch_size}
    usual = {"max_steps": 1, "use_cpu": True, "save_strategy": "no", "report_to": "none", "disable_tqdm": True}
    return kind("out", gradient_accumulation_steps=parts, **sizes | usual | settings)


def trainer_of(model, data, data_collator=None, **settings):
    return TokMapTrainer(model, arguments(**settings), data_collator, train_dataset=data, eval_dataset=data)


def loss_alone(model, path):
    """The mean over all trained tokens, with each document run by itself."""
    cache, losses = tokmap.open(path), []
    with torch.no_grad():
        for number, document in enumerate(cache):
            ids = torch.tensor(document.tolist())
            logits = model.eval()(input_ids=ids[None]).logits[0, :-1].float()
            each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
            losses += each[torch.tensor(cache.mask(number)[1:])].tolist()
    return sum(losses) / len(losses)


@contextmanager
def warnings_of_documents():
    """Gives a list, which holds their texts afterwards."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [str(one.message) for one in caught if 'mode="documents"' in str(one.message)]


def inputs_to(model):
    """A list to which the arguments of each call are added."""
    calls = []
    model.register_forward_pre_hook(lambda _, __, named: calls.append(named), with_kwargs=True)
    return calls
