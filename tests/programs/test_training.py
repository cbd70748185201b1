"""The training programs in readers/, run as a user would run them."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import tokmap
from tests.support import ROOT, TOKENIZER, free_port, texts

pytestmark = pytest.mark.slow


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def cache(tmp_path):
    return tokmap.build(tmp_path / "cache", iter(texts(20)), tokenizer=TOKENIZER).path


def test_the_loss_falls(cache):
    losses = [float(loss) for loss in re.findall("loss (\\S+)", python(ROOT / "readers" / "train.py", cache, 5))]
    assert losses[-1] < losses[0] - 1


def test_ddp_resumes_on_other_numbers_of_ranks_with_the_same_global_batches(cache, tmp_path):
    def train(ranks, checkpoint, steps):
        launch = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1"]
        program = [ROOT / "readers" / "train_ddp.py", cache, tmp_path / checkpoint, "--steps", steps]
        sizes = ["--global-batch", 8, "--seq-len", 16]
        log = python(
            *launch, "--master-port", free_port(), *program, *sizes, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES=""
        )
        rows = sorted(
            map(
                json.loads,
                (f"[{', '.join(row)}]" for row in re.findall("step (.*) rank (.*) loss (.*) starts (.*)", log)),
            )
        )
        steps = [rows[at : at + ranks] for at in range(0, len(rows), ranks)]
        return [([start for row in step for start in row[3]], sum(row[2] for row in step) / ranks) for step in steps]

    unbroken = train(2, "unbroken.pt", 14)  # an epoch has 5 steps
    resumed = train(2, "resumed.pt", 4) + train(1, "resumed.pt", 10) + train(4, "resumed.pt", 14)
    assert len(unbroken) == 14
    assert [batch for batch, _ in resumed] == [batch for batch, _ in unbroken]
    assert [loss for _, loss in resumed] == pytest.approx([loss for _, loss in unbroken], abs=1e-3)


def test_the_five_stage_curriculum_reports_a_loss_for_each_corpus(tmp_path):
    names = ["tinystories", "babylm_easy", "babylm_hard", "simple_wikipedia", "fineweb_edu"]
    for seed, name in enumerate(names):
        tokmap.build(tmp_path / "cache" / name, iter(texts(100, seed)), tokenizer=TOKENIZER, val_tail=0.1)
    (tmp_path / "readers").mkdir()
    file = shutil.copy(ROOT / "readers" / "curriculum.toml", tmp_path / "readers")
    log = python(ROOT / "readers" / "train_curriculum.py", file, 2)
    assert re.findall("after (\\w+)", log) == names
    losses = [float(loss) for loss in re.findall("validation loss (\\S+)", log)]
    assert len(losses) == 25
    assert max(losses[-5:]) < min(losses[:5])


def test_the_trainer_program_saves_a_model(cache, tmp_path):
    python(ROOT / "readers" / "train_trainer.py", cache, tmp_path / "out", 2)
    assert (tmp_path / "out" / "checkpoint-2" / "model.safetensors").exists()
