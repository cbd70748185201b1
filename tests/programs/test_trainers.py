"""Other people's trainers, on real processes that are killed and resumed."""

import json
import os
import re
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress

import psutil
import pytest

import tokmap
from tests.support import ROOT, TOKENIZER, free_port, texts

pytestmark = pytest.mark.slow


def kill(process):
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


def train(program, ranks, cache, checkpoints, kill_at=None):
    """The rows of each step over all ranks, and all that was printed."""
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1"]
    command = [sys.executable, *launch, "--master-port", free_port(), ROOT / program, cache, checkpoints, 40]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    steps, log = defaultdict(list), ""
    with subprocess.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as process:
        (watchdog := threading.Timer(300, kill, [process])).start()
        for line in process.stdout:
            log += line
            if match := re.search(r"step (\d+) rank .* starts (.*)", line):
                steps[int(match[1])] += json.loads(match[2])
                if int(match[1]) == kill_at:
                    kill(process)
                    break
        watchdog.cancel()
    assert kill_at in steps if kill_at else process.returncode == 0, log
    return {step: sorted(rows) for step, rows in steps.items()}, log


@pytest.fixture
def cache(tmp_path):
    return tokmap.build(tmp_path / "cache", iter(texts(35)), tokenizer=TOKENIZER).path


def steps_of(loader, count):
    return {step + 1: sorted(loader.batch(step)[0][:, :4].tolist()) for step in range(count)}


@pytest.mark.parametrize(("name", "ranks"), [("lightning", 2), ("accelerate", 2), ("dcp", 3)])
def test_a_killed_run_resumes_with_the_samples_of_an_unbroken_one(tmp_path, cache, name, ranks):
    loader = tokmap.TokMapLoader(tokmap.Mixture(tokmap.TokMapDataset(cache, 16)), 12)
    assert len(loader) == 6  # so it is killed in its third epoch
    expected, program = steps_of(loader, 40), f"readers/train_{name}.py"
    before, _ = train(program, 2, cache, tmp_path / "checkpoints", kill_at=17)
    after, _ = train(program, ranks, cache, tmp_path / "checkpoints")
    assert all(before[step] == expected[step] for step in range(1, 16))
    assert min(after) >= 16 and after == {step: expected[step] for step in range(min(after), 41)}


@pytest.mark.parametrize("ranks", [1, 3])
def test_so_does_the_trainer_and_it_scores_every_target_once(tmp_path, cache, ranks):
    stages = [tokmap.Stage("a", 8, tokens=8 * 90), tokmap.Stage("a", 16, tokens=16 * 400)]
    batches = tokmap.TokMapLoader(tokmap.Curriculum({"a": cache}, stages, output="hf"), 12)
    expected = {step: sorted(batch["input_ids"][:, :4].tolist()) for step, batch in enumerate(batches, 1)}
    before, _ = train("tests/programs/trainer_run.py", 2, cache, tmp_path / "out", kill_at=12)
    after, log = train("tests/programs/trainer_run.py", ranks, cache, tmp_path / "out")
    assert all(before[step] == expected[step] for step in range(1, 11))
    assert min(after) >= 11 and after == {step: expected[step] for step in range(min(after), 41)}
    assert float(re.search("evaluated (\\S+)", log)[1]) == pytest.approx(tokmap.open(cache).tokens()[1:].mean())
