"""Other people's trainers, on real processes that are killed and resumed."""

import json
import re
from collections import defaultdict

import pytest

import tokmap
from tests.programs.launch import launch

pytestmark = pytest.mark.slow


def train(program, ranks, cache, checkpoints, kill_at=None):
    """The rows of each step over all ranks, and all that was printed."""
    steps, log = defaultdict(list), launch(program, ranks, cache, checkpoints, 40, kill_at=kill_at)
    for step, rows in re.findall(r"step (\d+) rank .* starts (.*)", log):
        steps[int(step)] += json.loads(rows)
    return {step: sorted(rows) for step, rows in steps.items()}, log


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
