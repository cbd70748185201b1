"""Steps, checkpoints and the count of targets."""

import pytest
import torch
import transformers
from transformers import Trainer, TrainingArguments

import tokmap
from tests.hf.support import loss_alone, rows, tiny, trainer_of
from tests.support import write_ids
from tokmap import TokMapDataset
from tokmap.hf import TokMapTrainer

pytestmark = pytest.mark.slow


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, input_ids, labels):
        self.seen += input_ids[:, 0].tolist()
        return {"loss": self.weight.sum()}


class Other(Trainer):
    def compute_loss(self, *arguments, **options):
        return 2 * super().compute_loss(*arguments, **options)


class Both(Other, TokMapTrainer):
    pass


def train(folder, weights, resume=None, batch_size=4, on_change="raise", **options):
    dataset = TokMapDataset(folder / "cache", 8, output="hf")
    options = {"save_steps": 7, "per_device_train_batch_size": batch_size, "num_train_epochs": 3} | options
    arguments = TrainingArguments(folder / "out", use_cpu=True, report_to="none", **options)
    trainer = Both(
        Recorder(), arguments, train_dataset=tokmap.Mixture(dataset, weights, num_samples=24), on_change=on_change
    )
    trainer.train(resume and folder / "out" / resume)
    return trainer


def test_tokmap_s_trainer_resumes_in_a_later_epoch_at_any_batch_size_and_under_other_weights(tmp_path):
    write_ids(tmp_path / "cache", {"a": [range(4000)], "b": [range(4000, 8000)]})
    even = {"a": 1, "b": 1}
    whole = train(tmp_path, even).model.seen
    assert len(set(whole)) == 72
    for batch_size, steps in ((4, 18), (2, 29 if transformers.__version__ >= "5" else 18)):  # 4 keeps the saved size
        resumed = train(tmp_path, even, "checkpoint-7", batch_size, save_steps=100)
        assert (resumed.model.seen, resumed.state.global_step, resumed.state.epoch) == (whole[28:], steps, 3)
    assert train(tmp_path, even, "checkpoint-18").model.seen == []
    assert train(tmp_path, even, "checkpoint-7", max_steps=9, ignore_data_skip=True).model.seen == whole[:8]
    with pytest.raises(tokmap.TokMapError, match="on_change"):
        train(tmp_path, {"a": 1, "b": 0}, "checkpoint-7")
    changed = train(tmp_path, {"a": 1, "b": 0}, "checkpoint-7", on_change="continue").model.seen
    assert len(changed) == 44 and max(changed) < 4000 and not set(changed) & set(whole[:28])


def test_a_checkpoint_that_was_cut_short_is_passed_over(tmp_path):
    write_ids(tmp_path / "cache", {"a": [range(4000)], "b": [range(4000, 8000)]})
    trainer = train(tmp_path, {"a": 1, "b": 1})
    whole, trainer.model.seen = trainer.model.seen, []
    (tmp_path / "out" / "checkpoint-18" / "trainer_state.json").unlink()
    (tmp_path / "out" / "checkpoint-14" / "trainer_state.json").write_text('{"global_st')
    with pytest.warns(UserWarning, match="checkpoint-18 was not saved to its end.*checkpoint-7"):
        trainer.train(resume_from_checkpoint=True)
    assert trainer.model.seen == whole[28:]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_rows_first_label_is_not_counted_as_a_target(plain, family):
    model = tiny(family)
    wanted = pytest.approx(loss_alone(model, plain), rel=1e-5)
    trainer = trainer_of(model, rows(plain, "documents", mask_documents=False), batch_size=4, parts=2)
    assert trainer.evaluate()["eval_loss"] == wanted
    assert trainer.train().training_loss == wanted
