"""Either a model keeps packed documents apart, or its user is told."""

import random

import numpy as np
import pytest
import torch
import transformers

from tests.hf.support import FAMILIES, VOCAB, inputs_to, loss_alone, rows, tiny, trainer_of, warnings_of_documents
from tests.support import LONG, write_ids
from tokmap import Curriculum, Stage, TokMapError
from tokmap.hf import TokMapTrainer, isolation
from tokmap.readers.plans.plan import plan_of

pytestmark = pytest.mark.slow

EACH_FAMILY = pytest.mark.parametrize("family", list(FAMILIES)[: None if LONG > 1 else 3])


def warned(model, data, **settings):
    with warnings_of_documents() as texts:
        trainer_of(model, data, **settings).train()
    assert all("does not keep" in text for text in texts), texts
    return bool(texts)


@EACH_FAMILY
def test_the_loss_on_packed_rows_is_that_of_the_documents_alone_or_else_there_is_one_warning(chat, family):
    model = tiny(family)
    wanted, trainer = pytest.approx(loss_alone(model, chat), rel=1e-5), trainer_of(model, rows(chat))
    with warnings_of_documents() as texts:
        losses = [trainer.evaluate()["eval_loss"], trainer.train().training_loss]
    assert len(texts) == (losses != [wanted, wanted])
    assert all(f"{type(model).__name__} does not keep" in text for text in texts)


@EACH_FAMILY
@pytest.mark.parametrize("mask_documents", [False, True])
def test_with_one_document_in_each_row_it_always_is(chat, family, mask_documents):
    model = tiny(family)
    wanted = pytest.approx(loss_alone(model, chat), rel=1e-5)
    trainer = trainer_of(model, rows(chat, "documents", mask_documents), batch_size=8)
    with warnings_of_documents() as texts:
        assert [trainer.evaluate()["eval_loss"], trainer.train().training_loss] == [wanted, wanted]
    assert not texts


@EACH_FAMILY
@pytest.mark.parametrize("has_gradient", [True, False])
def test_the_verdict_is_the_same_in_bfloat16_with_dropout_and_without_a_gradient(
    chat, monkeypatch, family, has_gradient
):
    leaks = warned(tiny(family), rows(chat))
    if not has_gradient:
        monkeypatch.setattr(isolation, "_is_sharded", lambda trainer: True)
    dropout = {"attention_dropout": 0.3, "attn_pdrop": 0.3, "router_jitter_noise": 0.1}
    assert warned(tiny(family, **dropout), rows(chat)) == leaks
    assert warned(tiny(family, **dropout).bfloat16(), rows(chat)) == leaks


@pytest.mark.parametrize(("family", "leaks"), [("llama", False), ("lfm2", True)])
def test_it_holds_for_small_frozen_embeddings_under_autocast_and_checkpointing(chat, family, leaks):
    model = tiny(family, initializer_range=0.02)
    model.get_input_embeddings().requires_grad_(False)
    model.enable_input_require_grads()
    assert warned(model, rows(chat), bf16=True, gradient_checkpointing=True) == leaks


def test_a_run_with_the_check_is_bit_for_bit_the_run_without_it(chat, monkeypatch):
    class Noisy:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, samples):
            batch = torch.utils.data.default_collate(samples)
            draws = [random.random(), np.random.random(), torch.rand(()).item(), self.rng.random()]
            batch["input_ids"][0, :4] = (torch.tensor(draws) * VOCAB).long()
            return batch

    def run():
        model = tiny("mixtral", attention_dropout=0.3, router_jitter_noise=0.1)
        calls = inputs_to(model)
        trainer = trainer_of(model, rows(chat), Noisy(), batch_size=1, max_steps=3, neftune_noise_alpha=5)
        trainer.train()
        return len(calls), [weights.tolist() for weights in model.parameters()], trainer.loader.state_dict()

    checked = run()
    monkeypatch.setattr(TokMapTrainer, "_try_model", lambda *_: None)
    unchecked = run()
    assert (checked[0], unchecked[0]) == (4, 3) and checked[1:] == unchecked[1:]


def test_it_is_tried_on_a_real_row_with_each_module_put_back_in_its_mode(chat):
    model, data = tiny().train(), rows(chat)
    model.lm_head.eval()
    calls, modes = inputs_to(model), [module.training for module in model.modules()]
    trainer_of(model, data)._try_model(data, plan_of(data), 2)
    assert calls[0]["input_ids"][0].tolist() in [row["input_ids"].tolist() for row in data]
    assert modes == [module.training for module in model.modules()]
    assert all(weights.grad is None for weights in model.parameters())


def test_a_later_stage_and_a_rare_border_are_found_before_the_first_step(chat, tmp_path):
    stages = [Stage("a", 32, mode="documents"), Stage("a", 32, mode="packed")]
    assert warned(tiny("lfm2"), Curriculum({"a": chat}, stages, output="hf", mask_documents=True))
    rare = write_ids(tmp_path / "rare", [[5] * 48, [6] * 32 * 5000], VOCAB)
    assert warned(tiny("lfm2"), rows(rare, "blocks")) and not warned(tiny(), rows(rare, "blocks"))


def test_a_border_that_only_an_evaluation_or_a_later_epoch_has_is_found(tmp_path):
    path = write_ids(tmp_path / "aligned", [[5] * 32] * 4, VOCAB)
    assert not warned(tiny("lfm2"), rows(path, "blocks"))
    with pytest.warns(UserWarning, match="does not keep"):
        trainer_of(tiny("lfm2"), rows(path, "blocks")).evaluate()
    long = write_ids(tmp_path / "long", [[5] * 4000] * 2, VOCAB)
    assert warned(tiny("lfm2"), rows(long, "random", num_samples=2))


def test_a_key_value_cache_is_refused_and_that_of_an_inner_model_is_turned_off(chat):
    trainer = trainer_of(tiny(), rows(chat))
    trainer.model.config.use_cache = True
    with pytest.raises(TokMapError, match="use_cache = False"):
        trainer.train()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision = transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes)
    config = transformers.LlavaConfig(vision_config=vision, text_config=tiny(use_cache=True).config)
    model = transformers.LlavaForConditionalGeneration(config)
    wanted = pytest.approx(loss_alone(model, chat), rel=1e-5)
    with warnings_of_documents() as texts:
        assert trainer_of(model, rows(chat)).evaluate()["eval_loss"] == wanted
    assert not texts


@pytest.mark.parametrize(("family", "leaks"), [("llama", False), ("lfm2", True)])
def test_a_model_of_ones_own_that_returns_a_tuple_is_tried_too(chat, family, leaks):
    class Own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = tiny(family)

        def forward(self, input_ids, labels, position_ids):
            return self.inner(input_ids, labels=labels, position_ids=position_ids).to_tuple()

    assert warned(Own(), rows(chat)) == leaks


def test_padding_is_not_taken_for_a_second_document(tmp_path):
    model = tiny("lfm2", pad_token_id=None)  # or padding would have an embedding of zeros, into which nothing leaks
    assert not warned(model, rows(write_ids(tmp_path / "long", [[5] * 20] * 4, VOCAB)))


def test_predict_warns_too(chat):
    with pytest.warns(UserWarning, match="Lfm2ForCausalLM does not keep"):
        trainer_of(tiny("lfm2"), None).predict(rows(chat))


def test_a_model_that_cannot_be_tried_is_not_taken_for_a_good_one(chat):
    class OnlyLoss(torch.nn.Linear):
        def forward(self, input_ids, labels, position_ids):
            return {"loss": self.weight.sum()}

    with pytest.warns(UserWarning, match="Could not check that OnlyLoss.*logits"):
        trainer_of(OnlyLoss(1, 1), rows(chat)).train()
