"""Datasets and loaders under transformers' own Trainer, Lightning and a plain loop."""

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import tokmap
from tests.chat import conversations, write_chats, write_tokenizer
from tests.support import write_ids
from tokmap import TokMapDataset
from tokmap.errors import RepeatWarning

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


def test_the_loss_on_packed_masked_rows_is_that_of_the_conversations_one_by_one(tmp_path):
    rows = tokmap.Source(write_chats(tmp_path / "sft.jsonl", conversations(30)), chat=True)
    cache = tokmap.open(tokmap.build(tmp_path / "chat", rows, tokenizer=write_tokenizer(tmp_path / "t")).path)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=cache.vocab_size, use_cache=False, initializer_range=0.5, **sizes))
    alone = 0
    for at in range(len(cache)):
        ids = torch.tensor(cache[at].tolist())
        losses = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        alone += losses[torch.tensor(cache.mask(at)[1:])].sum().item()
    stages = [tokmap.Stage("chat", 400, mode="packed")]
    loader = tokmap.TokMapLoader(tokmap.Curriculum({"chat": cache}, stages, output="hf", mask_documents=True), 1)
    assert len(loader) < 15
    assert sum(model(**batch, num_items_in_batch=1).loss.item() for batch in loader) == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("evaluate", [False, True])
def test_lightning_validates_on_every_row_or_is_warned(tmp_path, recwarn, evaluate):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.rows = torch.nn.Parameter(torch.ones(1)), 0

        def training_step(self, batch):
            return self.weight.sum()

        def validation_step(self, batch):
            self.rows += len(batch[0]) * (not self.trainer.sanity_checking)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    dataset, model = TokMapDataset(write_ids(tmp_path / "cache", [range(241)]), 8), Model()
    trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(model, tokmap.TokMapLoader(dataset, 6), tokmap.TokMapLoader(dataset, 6, evaluate=evaluate))
    assert (model.rows, sum(one.category is RepeatWarning for one in recwarn)) == ((60, 0) if evaluate else (48, 1))
