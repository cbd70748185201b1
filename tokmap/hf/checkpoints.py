"""The loader's state within a `Trainer` checkpoint."""

import json
import re
from pathlib import Path
from typing import Any

from tokmap.errors import TokMapError, os_errors, warn

LOADER_STATE = "tokmap_state.json"
TRAINER_STATE = "trainer_state.json"  # the last file of a checkpoint that `Trainer` writes


def save_state(checkpoint: Path, state: dict[str, Any]) -> None:
    with os_errors(checkpoint):
        checkpoint.mkdir(parents=True, exist_ok=True)
        (checkpoint / LOADER_STATE).write_text(json.dumps(state))


def read_state(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TokMapError(
            f"{path}: cannot be read ({error}). Resume from a whole checkpoint of TokMapTrainer, or set "
            "ignore_data_skip=True to read the data from its start."
        ) from None


def latest_checkpoint(output_dir: str) -> Path | None:
    """The latest checkpoint that is whole, since a run may be killed while it saves. If none is, the latest of all."""
    found = [path for path in Path(output_dir).glob("checkpoint-*/") if re.fullmatch(r"checkpoint-\d+", path.name)]
    found.sort(key=lambda path: int(path.name.removeprefix("checkpoint-")), reverse=True)
    for checkpoint in found:
        try:
            read_state(checkpoint / TRAINER_STATE)
        except TokMapError:
            continue
        if checkpoint != found[0]:
            warn(f"{found[0]} was not saved to its end, so the run resumes from {checkpoint}.")
        return checkpoint
    return found[0] if found else None
