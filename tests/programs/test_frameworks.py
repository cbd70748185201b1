"""The programs for OLMo-core and Megatron-Core, each with the real library in an environment of its own."""

import json
import re

import pytest

import tokmap
from tests.programs.commands import python_with, succeed
from tests.support import LONG, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.skipif(LONG == 1, reason="only in the long tests")]


def test_olmo_cores_trainer_resumes_with_the_samples_and_losses_of_an_unbroken_run(tmp_path, cache):
    python = python_with("ai2-olmo-core==3.0.*", tmp_path)

    def train(folder, *stops):
        log = "".join(
            succeed(python, ROOT / "readers/train_olmo_core.py", cache, folder, n, cwd=tmp_path) for n in stops
        )
        return re.findall(r"^step (\d+) epoch (\d+) starts (.*)", log, re.M), re.findall(
            r"^step \d+ loss .*", log, re.M
        )

    loader = tokmap.TokMapLoader(tokmap.TokMapDataset(cache, 16, output="hf"), 12)
    assert len(loader) == 6  # so it stops once within an epoch, and once at the end of one
    steps, losses = train("whole", 20)
    assert [(int(step), int(epoch), json.loads(rows)) for step, epoch, rows in steps] == [
        (step + 1, step // 6 + 1, loader.batch(step)["input_ids"][:, :4].tolist()) for step in range(20)
    ]
    assert len(losses) == 20 and float(losses[-1].split()[-1]) < float(losses[0].split()[-1]) - 1
    assert train("resumed", 8, 12, 20) == (steps, losses)


def test_every_sample_is_the_one_that_megatron_cores_gpt_dataset_gives(tmp_path, cache):
    python, program = python_with("megatron-core==0.16.*", tmp_path), ROOT / "readers/megatron_dataset.py"
    printed = succeed(python, ROOT / "tests/programs/megatron_run.py", program, cache, cwd=tmp_path)
    assert printed.count(f"equal samples: {(tokmap.open(cache).num_tokens - 1) // 16}\n") == 4
    names = [line.split()[0] for line in succeed(python, program, cache, cwd=tmp_path).splitlines()]
    assert names == ["tokens", "labels", "loss_mask", "position_ids"]
