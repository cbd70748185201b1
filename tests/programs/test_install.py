"""Installs into clean environments outside the checkout: alone, and beside other libraries and releases."""

import json
import os
import subprocess
import sys

import pytest

from tests.programs.commands import UV, call, python_with, succeed
from tests.support import LEGACY, LONG, ROOT, TOKENIZER

pytestmark = [pytest.mark.slow, pytest.mark.network]

CURRENT = f"{sys.version_info.major}.{sys.version_info.minor}"
FORMS = [(form, python) for form in ("wheel", "sdist", "git") for python in ("3.11", "3.13")]


@pytest.mark.parametrize(("form", "python"), FORMS if LONG > 1 else [("wheel", CURRENT)])
def test_it_builds_converts_and_inspects_without_torch(tmp_path, monkeypatch, form, python):
    monkeypatch.chdir(tmp_path)
    if call(*UV, "venv", "--python", python, "env").returncode:
        pytest.skip(f"Python {python} is not on the PATH")
    if form != "git":
        succeed(*UV, "build", f"--{form}", "--out-dir", "dist", ROOT)
    package = f"git+{ROOT.as_uri()}" if form == "git" else next((tmp_path / "dist").glob("tokmap-*"))
    succeed(*UV, "pip", "install", "--python", "env", package)

    command = tmp_path / "env" / "bin" / "tokmap"
    lines = LEGACY / "inputs" / "bare-bin" / "corpus.txt"
    flags = ["--tokenizer", TOKENIZER, "--docs", "lines", "--parse-special", "--val-tail", 0.1]
    assert "engine: fast" in succeed(command, "build", "built", lines, *flags, "--workers", 2, "--shard-tokens", 1024)
    succeed(command, "convert", LEGACY / "bare-bin", "converted", "--tokenizer", TOKENIZER)
    for cache in ("built", "converted"):
        assert [stream["tokens"] for stream in json.loads(succeed(command, "info", cache, "--json"))["streams"]] == [
            1493,
            165,
        ]
        succeed(command, "verify", cache)
    assert succeed(command, "show", "built") == succeed(command, "show", "converted")
    assert next((tmp_path / "env").rglob("tokmap/py.typed"))
    program = "import tokmap; data = tokmap.TokMapDataset('built', 8); "
    numpy_batch = program + "print(tokmap.TokMapLoader(data, 4, arrays='numpy').batch(0)[0].shape)"
    assert succeed(command.with_name("python"), "-c", numpy_batch) == "(4, 8)\n"
    assert "pip install 'tokmap[torch]'" in call(command.with_name("python"), "-c", program + "data[0]").stderr


long = pytest.mark.skipif(LONG == 1, reason="only in the long tests")


@long
@pytest.mark.parametrize(
    "other", ["transformers==4.57.*", "mosaicml-streaming", "ai2-olmo-core", "numpy==1.26.*", "click==8.1.*"]
)
def test_it_builds_and_reads_beside(tmp_path, other):
    python, lines = python_with(other, tmp_path), LEGACY / "inputs" / "bare-bin" / "corpus.txt"
    read = (
        "import tokmap; assert next(iter(tokmap.TokMapLoader(tokmap.TokMapDataset('built', 8), 4)))[0].shape == (4, 8)"
    )
    succeed(python, "-m", "tokmap", "build", "built", lines, "--tokenizer", TOKENIZER, "--docs", "lines", cwd=tmp_path)
    succeed(python, "-c", read, cwd=tmp_path)


@long
def test_the_quick_tests_pass_with_the_oldest_dependencies():
    environment = {name: value for name, value in os.environ.items() if name != "TOKMAP_TEST_LONG"}
    result = subprocess.run([ROOT / "scripts" / "test-oldest"], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-2000:]


@long
def test_the_trainers_pass_their_tests_under_transformers_4():
    result = subprocess.run([ROOT / "scripts" / "test-transformers-4"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-2000:]
