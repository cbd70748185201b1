"""Two real processes, which hold a copy of the model each or share its tensors."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from tests.hf.support import loss_alone, tiny
from tests.support import LONG, ROOT, free_port

pytestmark = [pytest.mark.slow, pytest.mark.skipif(LONG == 1, reason="only in the long tests")]


@pytest.mark.skipif(transformers.__version__ < "5", reason="4.57 cannot train with tensor parallelism on the CPU")
def test_every_rank_has_the_right_loss_and_verdict_and_the_check_changes_nothing(chat):
    tiny().save_pretrained("model")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    command = [sys.executable, *launch, "--master-port", free_port(), ROOT / "tests/hf/processes_run.py", chat, "model"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
    done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    for rank in range(2):
        for name, result in json.loads(Path(f"rank-{rank}.json").read_text()).items():
            leaks = name == "leaking copies"
            assert len(result["checked"]["warnings"]) == leaks, name
            assert result["checked"] | {"warnings": []} == result["unchecked"], name
            assert leaks or result["untrained"] == pytest.approx(loss_alone(tiny(), chat), rel=1e-5), name
