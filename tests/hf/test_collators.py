"""A collator may do anything but train more, or join documents."""

import pytest
import torch
import transformers
from torch.utils.data import default_collate

from tests.hf.support import MASK, VOCAB, WIDTH, loss_alone, rows, tiny, tokenizer, trainer_of, warnings_of_documents
from tokmap import TokMapDataset, TokMapError

pytestmark = pytest.mark.slow


def for_language_modeling(mlm=False, **options):
    return transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=mlm, **options)


def for_seq2seq(**options):
    return transformers.DataCollatorForSeq2Seq(tokenizer(), **options)


def without_positions(samples):
    return default_collate([{name: row[name] for name in ("input_ids", "labels")} for row in samples])


def in_place(samples):
    for row in samples:
        row["labels"].copy_(row["input_ids"])
    return default_collate(samples)


def shifting(samples):
    batch = default_collate(samples)
    return batch | {"shift_labels": batch["input_ids"].roll(-1, 1)}


def flattening(samples):
    return transformers.DataCollatorWithFlattening()([{name: row[name].tolist() for name in row} for row in samples])


def reordering(samples):
    return default_collate(samples[::-1])


def first_column_only(samples):
    batch = default_collate(samples)
    batch["labels"][:, 0] = batch["input_ids"][:, 0]
    return batch


def masking_pairs(samples, by_document=True):
    batch = default_collate(samples)
    numbers = (batch["position_ids"] == 0).cumsum(1) * by_document
    is_open = (numbers[:, None, :, None] == numbers[:, None, None, :]).tril()
    return batch | {"attention_mask": torch.where(is_open, 0, torch.finfo().min)}


def causal_pairs(samples):
    return masking_pairs(samples, by_document=False)


@pytest.mark.parametrize("action", ["train", "evaluate", "predict"])
@pytest.mark.parametrize(
    ("collator", "options", "message"),
    [
        (for_language_modeling(), {}, "DataCollatorForLanguageModeling trains"),
        (for_language_modeling(), {"mode": "documents", "mask_documents": False}, "ForLanguageModeling trains"),
        (for_language_modeling(pad_to_multiple_of=64), {"mask_documents": False}, "ForLanguageModeling trains"),
        (for_language_modeling(True, mlm_probability=0.6), {"mask_documents": False}, "ForLanguageModeling trains"),
        (for_seq2seq(), {}, "DataCollatorForSeq2Seq adds an attention_mask"),
        (transformers.DataCollatorWithFlattening(), {}, "DataCollatorWithFlattening (drops or replaces|cannot take)"),
        (flattening, {}, "flattening drops or replaces"),
        (flattening, {"mode": "documents", "mask_documents": False}, "flattening joins or drops rows"),
        (without_positions, {}, "without_positions drops or replaces the position_ids"),
        (in_place, {}, "in_place trains"),
        (shifting, {}, "shifting trains"),
        (causal_pairs, {}, "causal_pairs adds an attention_mask"),
    ],
)
def test_one_that_undoes_the_masks_is_refused_by_name(chat, collator, options, message, action):
    data = rows(chat, **options)
    trainer = trainer_of(tiny(), data, collator)
    with pytest.raises(TokMapError, match=message):
        trainer.train() if action == "train" else getattr(trainer, action)(data)


def test_padding_alone_is_a_mask_and_every_batch_is_checked(plain):
    def late(samples):
        calls.append(None)
        return in_place(samples) if len(calls) == 3 else default_collate(samples)

    calls = []
    trainer = trainer_of(tiny(), rows(plain, "documents", mask_documents=False), late, max_steps=4)
    with pytest.raises(TokMapError, match="late trains"):
        trainer.train()
    assert trainer.state.global_step == 2


@pytest.mark.parametrize(
    ("collator", "options"),
    [
        (default_collate, {}),
        (reordering, {}),
        (first_column_only, {}),
        (masking_pairs, {}),
        (for_seq2seq(), {"mode": "documents"}),
        (for_seq2seq(pad_to_multiple_of=16), {"mode": "documents", "mask_documents": False}),
    ],
)
def test_one_that_keeps_them_gives_the_loss_of_the_documents_alone(chat, collator, options):
    model = tiny()
    with warnings_of_documents() as texts:
        loss = trainer_of(model, rows(chat, **options), collator).evaluate()["eval_loss"]
    assert loss == pytest.approx(loss_alone(model, chat), rel=1e-5) and not texts


def test_the_model_is_tried_with_what_the_collator_adds(chat):
    model = tiny()
    model.register_forward_pre_hook(lambda _, __, named: ((), named | {"position_ids": None}), with_kwargs=True)
    for collator, count in ((None, 1), (masking_pairs, 0)):
        with warnings_of_documents() as texts:
            trainer_of(model, rows(chat), collator).evaluate()
        assert len(texts) == count


def test_a_mask_that_a_subclass_of_the_dataset_adds_is_warned_of(chat):
    class Masked(TokMapDataset):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"attention_mask": torch.ones(WIDTH, dtype=torch.long)}

    data = Masked(chat, WIDTH, mode="packed", output="hf", mask_documents=True)
    with pytest.warns(UserWarning, match="__getitem__ adds an attention_mask"):
        loss = trainer_of(tiny(), data).train().training_loss
    assert loss != pytest.approx(loss_alone(tiny(), chat), rel=1e-3)


@pytest.mark.parametrize("mode", ["blocks", "random"])
def test_masked_language_modelling_works_on_rows_without_masks_in_evaluation_too(plain, mode):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=VOCAB, **sizes))
    masked = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: masked.append(MASK in ids[0]))
    data = TokMapDataset(plain, 16, mode=mode, stride=8 if mode == "blocks" else None, output="hf")
    trainer = trainer_of(model, data, for_language_modeling(True, mlm_probability=0.7))
    assert [trainer.train().training_loss, trainer.evaluate()["eval_loss"]] == pytest.approx([4.16, 4.16], abs=0.1)
    assert len(masked) > 2 and all(masked)
