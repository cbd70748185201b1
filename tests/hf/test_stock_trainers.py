"""Datasets and loaders under transformers' own Trainer, Lightning and a plain loop."""

import pytest
import torch
from transformers import Trainer

import tokmap
from tests.chat import conversations, write_chats, write_tokenizer
from tests.hf.support import VOCAB, arguments, loss_alone, rows, tiny
from tests.support import write_ids
from tokmap import TokMapDataset
from tokmap.errors import RepeatWarning

pytestmark = pytest.mark.slow


def test_the_trainers_loss_is_that_of_each_document_alone(plain):
    result = Trainer(tiny(), arguments(), train_dataset=rows(plain)).train()
    assert result.training_loss == pytest.approx(loss_alone(tiny(), plain), rel=1e-5)


@pytest.mark.parametrize("mask_documents", [True, False])
def test_only_masking_keeps_a_document_from_seeing_its_neighbour(tmp_path, mask_documents):
    model, logits = tiny(), []
    for name, first in (("before", [5, 6]), ("after", [35, 36])):
        cache = write_ids(tmp_path / name, [[*first, 7, 8, 9, 10, 1], [11, 12, 13, 1]], VOCAB)
        row = rows(cache, mask_documents=mask_documents)[0]
        logits.append(model(**{key: value[None] for key, value in row.items()}).logits[0, 7:11])
    assert torch.allclose(*logits, atol=1e-6) == mask_documents


def test_the_loss_on_packed_masked_rows_is_that_of_the_conversations_one_by_one(tmp_path):
    source = tokmap.Source(write_chats(tmp_path / "sft.jsonl", conversations(30)), chat=True)
    cache = tokmap.open(tokmap.build(tmp_path / "chat", source, tokenizer=write_tokenizer(tmp_path / "t")).path)
    stages = [tokmap.Stage("chat", 400, mode="packed")]
    loader = tokmap.TokMapLoader(tokmap.Curriculum({"chat": cache}, stages, output="hf", mask_documents=True), 1)
    assert len(loader) < 15
    model = tiny(vocab_size=cache.vocab_size)
    targets = sum(int(cache.mask(at)[1:].sum()) for at in range(len(cache)))
    loss = sum(model(**batch, num_items_in_batch=targets).loss.item() for batch in loader)
    assert loss == pytest.approx(loss_alone(model, cache.path), rel=1e-5)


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
