"""Two real processes, which hold a copy of the model each or share its tensors."""

import json
from pathlib import Path

import pytest
import transformers

from tests.hf.support import loss_alone, tiny
from tests.programs.launch import launch

pytestmark = pytest.mark.slow


@pytest.mark.skipif(transformers.__version__ < "5", reason="4.57 cannot train with tensor parallelism on the CPU")
def test_every_rank_has_the_right_loss_and_verdict_and_the_check_changes_nothing(chat):
    tiny().save_pretrained("model")
    launch("tests/hf/processes_run.py", 2, chat, "model")
    for rank in range(2):
        for name, result in json.loads(Path(f"rank-{rank}.json").read_text()).items():
            leaks = name == "leaking copies"
            assert len(result["checked"]["warnings"]) == leaks, name
            assert result["checked"] | {"warnings": []} == result["unchecked"], name
            assert leaks or result["untrained"] == pytest.approx(loss_alone(tiny(), chat), rel=1e-5), name
