"""Flattening, cutting and pinning. Plain attention stands in for flash attention's two kernels, which need a GPU."""

from itertools import pairwise

import pytest
import torch
import transformers
from transformers import modeling_flash_attention_utils as flash

from tests.hf.support import DOCS, WIDTH, inputs_to, loss_alone, rows, tiny, trainer_of, warnings_of_documents
from tokmap import Curriculum, Mixture, Stage, TokMapError

pytestmark = pytest.mark.slow


def dense(q, k, v, **_):
    q, k, v = (values.transpose(1, 2) for values in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def varlen(q, k, v, cu_seqlens_q, **_):
    pieces = (slice(*ends) for ends in pairwise(cu_seqlens_q.tolist()))
    return torch.cat([dense(q[None, piece], k[None, piece], v[None, piece])[0] for piece in pieces])


@pytest.fixture
def with_flash(monkeypatch):
    kernels = (dense, varlen, None, None, None), (lambda **_: {},) * 2
    if transformers.__version__ < "5":
        kernels = (dense, varlen, None, None), lambda **_: {}
    monkeypatch.setattr(flash, "lazy_import_flash_attention", lambda *_, **__: kernels)
    monkeypatch.setattr(flash, "fa_peft_integration_check", lambda q, k, v, *_: (q, k, v))

    def switch(model):
        model.config._attn_implementation_internal = "flash_attention_2"
        return model

    return switch


@pytest.mark.parametrize("collator", [None, torch.utils.data.default_collate])
def test_under_flash_attention_packed_rows_are_flattened_and_stay_apart(chat, with_flash, collator):
    wanted, model = pytest.approx(loss_alone(tiny(), chat), rel=1e-5), with_flash(tiny())
    calls, trainer = inputs_to(model), trainer_of(model, rows(chat), collator)
    with warnings_of_documents() as texts:
        assert [trainer.evaluate()["eval_loss"], trainer.train().training_loss] == [wanted, wanted]
    assert not texts and {call["input_ids"].shape for call in calls} == {(1, 2 * WIDTH)}
    lengths = calls[-1]["cu_seq_lens_q"].diff().tolist()
    assert sorted(lengths) == sorted([*map(len, DOCS), 1, 2])  # and the padding of each row
    assert calls[-1]["max_length_k"] == 12


def test_the_start_of_a_block_is_no_target_of_the_block_before(plain, with_flash):
    def loss(model):
        return trainer_of(model, Curriculum({"a": plain}, [Stage("a", 10)], **apart), batch_size=6).train()[1]

    apart = {"output": "hf", "mask_documents": True}
    assert loss(with_flash(tiny())) == pytest.approx(loss(tiny()), rel=1e-5)


def test_predictions_keep_their_rows_and_their_documents_apart(chat, with_flash):
    wanted, got = (trainer_of(model, None).predict(rows(chat)).predictions for model in (tiny(), with_flash(tiny())))
    assert got.shape[:2] == (2, WIDTH) and got == pytest.approx(wanted, abs=1e-4)


def test_single_documents_are_cut_to_the_longest_and_never_flattened(chat, with_flash):
    model = with_flash(tiny())
    calls = inputs_to(model)
    trainer_of(model, rows(chat, "documents")).evaluate()
    assert [call["input_ids"].shape for call in calls] == [(2, 9), (2, 12), (2, 8), (2, 10)]
    assert not any("cu_seq_lens_q" in call for call in calls)


def test_each_stage_and_micro_batch_is_treated_by_its_own_rows(chat, with_flash):
    stages = [Stage("a", WIDTH, mode="documents"), Stage("a", WIDTH, mode="packed")]
    data = Curriculum({"a": chat}, stages, output="hf", mask_documents=True)
    batches = list(trainer_of(with_flash(tiny()), data, batch_size=1, parts=2).get_train_dataloader())
    assert sorted(batch["input_ids"][0].tolist() for batch in batches[:8]) == sorted(DOCS)
    assert [(batch["input_ids"].shape, "cu_seq_lens_q" in batch) for batch in batches[8:]] == [((1, WIDTH), True)] * 2


def test_single_documents_among_packed_rows_keep_their_rows_and_all_stay_apart(chat, with_flash):
    model = with_flash(tiny())
    calls, data = inputs_to(model), Mixture({"packed": rows(chat), "single": rows(chat, "documents")})
    loss = trainer_of(model, data, batch_size=10).train().training_loss
    assert loss == pytest.approx(loss_alone(tiny(), chat), rel=1e-5) and calls[-1]["input_ids"].shape == (10, WIDTH)


def test_data_parallel_is_refused_more_than_one_packed_row_on_each_device(chat, with_flash):
    trainer = trainer_of(with_flash(tiny()), rows(chat))
    trainer.args._n_gpu = 2
    assert next(iter(trainer.get_train_dataloader()))["input_ids"].shape == (2, WIDTH)
    trainer.train_dataset, trainer._train_batch_size = Mixture(rows(chat), num_samples=4), 4
    with pytest.raises(TokMapError, match="flash attention with DataParallel"):
        next(iter(trainer.get_train_dataloader()))


@pytest.mark.parametrize("is_asked", [False, True])
def test_batches_are_pinned_if_the_arguments_ask(chat, monkeypatch, is_asked):
    trainer = trainer_of(tiny(), rows(chat), torch.utils.data.default_collate)
    trainer.args.dataloader_pin_memory = is_asked
    assert len(list(trainer.get_train_dataloader())) == 1  # also where there is no accelerator
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: "pinned")
    for loader in (trainer.get_train_dataloader(), trainer.get_eval_dataloader()):
        assert [isinstance(values, str) for values in next(iter(loader)).values()] == [is_asked] * 3
