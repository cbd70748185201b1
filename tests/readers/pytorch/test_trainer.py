"""The "hf" output under a real transformers model."""

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from tests.support import write_ids
from tokmap import TokMapDataset

pytestmark = pytest.mark.slow

DOCS = [[5, 6, 7, 8, 9, 10, 1], [11, 12, 13, 1], [20, 21, 22, 23, 24, 25, 1], [30, 31, 1]]


@pytest.fixture
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=40, use_cache=False, initializer_range=0.5, **sizes))


def packed(path, docs, mask_documents=True):
    return TokMapDataset(write_ids(path, docs, 40), 12, mode="packed", output="hf", mask_documents=mask_documents)


def test_the_trainers_loss_is_that_of_each_document_alone(tmp_path, model):
    losses = []
    for document in map(torch.tensor, DOCS):
        logits = model(document[None]).logits[0]
        losses += torch.nn.functional.cross_entropy(logits[:-1], document[1:], reduction="none").tolist()
    arguments = TrainingArguments(tmp_path / "out", max_steps=1, use_cpu=True, save_strategy="no", report_to="none")
    result = Trainer(model, arguments, train_dataset=packed(tmp_path / "cache", DOCS)).train()
    assert result.training_loss == pytest.approx(sum(losses) / len(losses), rel=1e-5)


@pytest.mark.parametrize("mask_documents", [True, False])
def test_only_masking_keeps_a_document_from_seeing_its_neighbour(tmp_path, model, mask_documents):
    logits = []
    for name, first in (("before", DOCS[0]), ("after", [35, 36, *DOCS[0][2:]])):
        row = packed(tmp_path / name, [first, DOCS[1]], mask_documents)[0]
        logits.append(model(**{key: value[None] for key, value in row.items()}).logits[0, 7:11])
    assert torch.allclose(*logits, atol=1e-6) == mask_documents
