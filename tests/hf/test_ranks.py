"""Ranks that share a model. Those kinds of parallelism need GPUs, so the ranks are played in turn by one process."""

from contextlib import contextmanager
from itertools import islice
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import transformers

from tests.hf.support import VOCAB, loss_alone, rows, tiny, trainer_of
from tests.support import write_ids
from tokmap import TokMapLoader

pytestmark = pytest.mark.slow

needs_sequence_parallelism = pytest.mark.skipif(transformers.__version__ < "5", reason="new in transformers 5")


@contextmanager
def playing(trainer, rank, world_size, tp=1, cp=1, sp=1):
    sizes = {"tp_size": tp, "cp_size": cp, "sp_size": sp, "non_data_parallel_size": tp * cp * sp}
    config = SimpleNamespace(**sizes, cp_enabled=False, sp_enabled=sp > 1, sp_backend="deepspeed")
    with (
        patch.multiple(transformers.TrainingArguments, world_size=world_size, process_index=rank),
        patch.object(type(trainer.accelerator), "parallelism_config", config),
    ):
        yield


@pytest.fixture
def numbered(tmp_path):
    return rows(write_ids(tmp_path / "cache", [[number] * 5 for number in range(18)], VOCAB), "documents", False)


def firsts(batches):
    return [batch["input_ids"][0, 0].item() for batch in batches]


@pytest.mark.parametrize("sizes", [{"tp": 2}, {"cp": 2}, {"tp": 2, "cp": 2}])
def test_ranks_that_share_tensors_or_a_context_read_the_same_rows(numbered, sizes):
    trainer, group = trainer_of(tiny(), numbered, batch_size=1), 2 ** len(sizes)
    for rank in range(2 * group):
        with playing(trainer, rank, 2 * group, **sizes):
            batches, evaluated = list(trainer.get_train_dataloader()), firsts(trainer.get_eval_dataloader())
        assert firsts(batches) == firsts(TokMapLoader(numbered, 1, seed=42, rank=rank // group, world_size=2))
        assert evaluated == [*range(rank // group, 18, 2)]
        assert batches[0]["input_ids"].shape == (1, 8 if "cp" in sizes else 5)


@needs_sequence_parallelism
@pytest.mark.parametrize("parts", [1, 2, 3])
def test_under_sequence_parallelism_the_ranks_bring_the_micro_batches_of_one_order_in_turn(numbered, parts):
    trainer, brought = trainer_of(tiny(), numbered, batch_size=1, parts=parts, max_steps=-1), []
    for rank in range(4):
        with playing(trainer, rank, 4, sp=4):
            loader = trainer.get_train_dataloader()
            values = trainer.set_initial_training_values(trainer.args, loader)
            brought.append(list(islice(loader, 9)))
    assert (values[0], values[1], values[-1]) == (3, 18 // parts, 3 * 18 // parts)
    alone = TokMapLoader(numbered, 1, seed=42)
    assert firsts(batch for turn in zip(*brought, strict=True) for batch in turn) == firsts([*alone, *alone])
    assert brought[0][0]["position_ids"].tolist() == [[*range(8)]]  # DeepSpeed demands them


@pytest.mark.parametrize("sizes", [{"tp": 2}, {"cp": 4}, pytest.param({"sp": 2}, marks=needs_sequence_parallelism)])
def test_the_evaluation_loss_is_not_multiplied_by_the_ranks_that_share_the_model(chat, sizes):
    model = tiny()
    trainer = trainer_of(model, rows(chat, "documents"), batch_size=1)
    with playing(trainer, 0, 1, **sizes), patch.object(trainer.accelerator, "prepare_model", lambda model, **_: model):
        assert trainer.evaluate()["eval_loss"] == pytest.approx(loss_alone(model, chat), rel=1e-5)
