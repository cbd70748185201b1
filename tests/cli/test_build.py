"""What `tokmap build` makes of its command line."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import TOKENIZER, documents, encoded, write_jsonl
from tokmap.cli.build import build
from tokmap.errors import UsageError


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Each holds its own name."""
    monkeypatch.chdir(tmp_path)
    for name in ("train/0", "train/1", "val/0", "val/1", "val/2", "d/a", "d/b", "d/c", "e/x"):
        Path(name).parent.mkdir(exist_ok=True)
        write_jsonl(Path(f"{name}.jsonl"), [name])


def command(line):
    words = [f"{word}.jsonl" if "/" in word else word for word in line.split()]
    return CliRunner().invoke(build, ["out", "--tokenizer", str(TOKENIZER), *words], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("line", "train", "val"),
    [
        ("train/0 --val-input val/0 val/1 val/2", "train/0", "val/0 val/1 val/2"),
        ("--val-input val/0 val/1 --seed 1 d/a", "d/a", "val/0 val/1"),
        ("train/0 --val-input val/*", "train/0", "val/0 val/1 val/2"),
        ("--val-input val/0 train/0 train/1", "train/0 train/1", "val/0"),
        ("--val-input d/a d/b", "d/b", "d/a"),
        ("e/x --val-input d/c d/a", "e/x d/a", "d/c"),
        ("e/x --val-input=d/a d/b", "e/x d/b", "d/a"),
    ],
)
def test_files_after_val_input_go_where_they_were_meant_to(line, train, val):
    command(line)
    assert (documents("out"), documents("out", "val")) == (encoded(train.split()), encoded(val.split()))


@pytest.mark.parametrize(
    "line", ["e/x --val-input d/a d/b", "--val-input d/a d/b d/c e/x", "--val-input val/0 val/1 train/0"]
)
def test_those_that_may_be_either_are_refused(line):
    with pytest.raises(UsageError, match="would be trained on.*quote it"):
        command(line)


def test_a_dry_run_shows_each_split_and_writes_nothing():
    write_jsonl(Path("d/a.jsonl"), ["two\nlines \x1b[2J"])
    output = command("d --val-input=d/c --dry-run")
    train, val = output.split("val/default")
    assert "leaves out 1 file: given for the split 'val'\n    d/c.jsonl" in train
    assert "two\\nlines \\x1b[2J<eos>" in train
    assert f"estimate: {len(encoded(['d/c'])[0])} tokens in 1 document" in val
    assert [*json.loads(command("d --dry-run --json"))["sources"][0]["files"]] == [f"d/{n}.jsonl" for n in "abc"]
    assert not os.path.exists("out")
