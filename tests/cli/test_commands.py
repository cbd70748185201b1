"""The commands, each in a process of its own."""

import json
import os
import pty
import subprocess
import sys

import pytest

import tokmap
from tests.support import LEGACY, TOKENIZER, documents, encoded, flat, run, texts, write_jsonl

pytestmark = pytest.mark.slow

TEXTS = texts(50)
HOSTILE = "[bold red]x[/] \x1b[2J\x1b]0;title\x07 \x9b1m \u202e"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    train, val = write_jsonl(folder / "train.jsonl", [*TEXTS, ""]), write_jsonl(folder / "val.jsonl", ["a fox 🦊"])
    result = run("build", folder / "cache", train, "--val-input", val, "--tokenizer", TOKENIZER, "--source", "notes")
    assert (result.returncode, result.stderr) == (0, "")
    assert "engine: fast" in result.stdout
    return folder / "cache"


def test_info_describes_the_cache(cache):
    facts = json.loads(run("info", cache, "--json").stdout)
    lengths = [len(document) for document in encoded([*TEXTS, "a fox 🦊"])]
    assert (facts["tokens"], facts["documents"], facts["dtype"]) == (sum(lengths), 51, "uint16")
    assert facts["bytes"] == sum(file.stat().st_size for file in cache.iterdir() if file.name != "tokmap.json")
    assert [(s["split"], s["source"], s["skipped"]) for s in facts["streams"]] == [
        ("train", "notes", {"empty": 1}),
        ("val", "notes", {}),
    ]
    assert facts["histogram_documents"] == 51
    for one in facts["histogram"]:
        assert one["documents"] == sum(one["min"] <= length <= one["max"] for length in lengths)
    text = run("info", cache, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert all(part in text for part in ("tokenizer.json, 600 ids", "notes", "tokens per document", "###"))


def test_info_imports_neither_torch_nor_a_tokenizer(cache):
    imported = run("info", cache, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " numpy\n" in imported
    assert not any(f" {name}\n" in imported for name in ("torch", "tokenizers", "pyarrow", "fsspec"))


def test_show_prints_text_or_token_boundaries(cache):
    assert run("show", cache, 7).stdout == TEXTS[7] + "\n"
    pieces = run("show", cache, "--split", "val", "--tokens").stdout.rstrip("\n").split("|")
    assert ("".join(pieces), len(pieces)) == ("a fox 🦊<eos>", len(encoded(["a fox 🦊"])[0]))


def test_verify_names_an_altered_shard(tmp_path):
    tokmap.TokMapWriter(tmp_path, vocab_size=9).add_docs([[1, 2]])
    assert run("verify", tmp_path).returncode == 0
    (shard,) = tmp_path.glob("*.tokmap")
    shard.write_bytes(shard.read_bytes()[:4096] + b"\7" + shard.read_bytes()[4097:])
    result = run("verify", tmp_path, "--json")
    assert (result.returncode, json.loads(result.stdout)["ok"]) == (1, False)
    assert f"{shard.name}: damaged between bytes 4,096" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["info", "absent"], 1, "no such cache"),
        (["build", "out", "absent.txt", "--tokenizer", TOKENIZER], 1, "absent.txt"),
        (["build", "out"], 2, "Give the cache and its inputs"),
        (["build", "out", "a.txt"], 2, "needs a tokenizer"),
        (["build", "out", "a.txt", "--docs", "words"], 2, "docs must be one of"),
        (["build", "--frobnicate"], 2, "frobnicate"),
    ],
)
def test_errors_go_to_stderr_with_their_exit_status(tmp_path, arguments, status, message):
    result = run(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_flags_override_a_recipe_and_progress_can_be_json(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", TEXTS)
    (tmp_path / "recipe.toml").write_text(f"path = 'x'\ntokenizer = '{TOKENIZER}'\nmax_tokens = 9\nsources = 'a.jsonl'")
    flags = ["--max-tokens", 100, "--stop", "exact", "--eos", "none", "--progress", "json", "--json"]
    result = run("build", tmp_path / "out", "--recipe", tmp_path / "recipe.toml", *flags)
    assert flat(documents(tmp_path / "out")) == flat(document[:-1] for document in encoded(TEXTS))[:100]
    last = [json.loads(line) for line in result.stderr.splitlines()][-1]
    assert (last["done"], last["tokens"], json.loads(result.stdout)["tokens"]) == (1, 100, 100)


def test_convert_merge_and_export(tmp_path):
    assert run("convert", LEGACY / "bare-bin", tmp_path / "a", "--tokenizer", TOKENIZER).returncode == 0
    assert run("merge", tmp_path / "a", tmp_path / "a", tmp_path / "b").returncode == 0
    assert run("export", tmp_path / "b", tmp_path / "c", "--format", "bin").returncode == 0
    assert (tmp_path / "c" / "val.bin").read_bytes() == 2 * (LEGACY / "bare-bin" / "val.bin").read_bytes()


def in_terminal(*arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tokmap", *map(str, arguments)]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}):
        os.close(theirs)
        output = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises((OSError, EOFError)):
            while chunk := terminal.read(4096):
                output += chunk
            raise EOFError
    return output.decode()


def test_a_terminal_gets_a_bar_with_rate_and_time_left(tmp_path):
    screen = in_terminal("build", tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", TEXTS), "--tokenizer", TOKENIZER)
    assert all(part in screen for part in ("100%", "M/s", "0:00:00 left"))


def test_the_users_text_stays_text_in_a_terminal(tmp_path):
    writer = tokmap.TokMapWriter(tmp_path / "cache", TOKENIZER, metadata={HOSTILE: HOSTILE})
    writer.add_docs([HOSTILE], source="[bold red]x[/]")
    write_jsonl(tmp_path / "a.jsonl", [{HOSTILE: 1}])
    for arguments in (
        ["show", tmp_path / "cache"],
        ["info", tmp_path / "cache"],
        ["build", tmp_path / "out", tmp_path / "a.jsonl", "--tokenizer", TOKENIZER, "--progress", "none"],
    ):
        screen = in_terminal(*arguments)
        assert "[bold red]x[/]" in screen
        assert not set(screen) & set("\x1b\x07\x9b\u202e")
