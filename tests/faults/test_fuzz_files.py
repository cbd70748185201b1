"""Valid files of every format and container, cut and changed. Nothing crashes or hangs, and no cut goes unnoticed."""

import os
import pickle
import subprocess
import sys

import pytest

from tests.faults.seeds import text_seeds, token_seeds
from tests.support import LONG, ROOT

CASES = 8 if LONG == 1 else 500  # for each seed


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("command", ["build", "convert"])
def test_a_damaged_file_gives_its_documents_or_an_error(tmp_path, command):
    seeds = text_seeds() if command == "build" else token_seeds(tmp_path / "seeds")
    (tmp_path / "job").write_bytes(pickle.dumps((command, seeds, CASES)))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    program = [sys.executable, "-m", "tests.faults.fuzzer", "job"]
    done = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{(tmp_path / 'case').read_text()}\n{done.stderr[-3000:]}"
    assert not done.stdout
