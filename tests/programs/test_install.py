"""The base install, into a clean environment outside the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import LEGACY, LONG, ROOT, TOKENIZER

pytestmark = [pytest.mark.slow, pytest.mark.network]

CURRENT = f"{sys.version_info.major}.{sys.version_info.minor}"
FORMS = [(form, python) for form in ("wheel", "sdist", "git") for python in ("3.11", "3.13")]


def call(*command, cwd):
    environment = os.environ | {"UV_NATIVE_TLS": "1", "UV_PYTHON_DOWNLOADS": "never"}
    return subprocess.run([*map(str, command)], cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)


@pytest.mark.parametrize(("form", "python"), FORMS if LONG > 1 else [("wheel", CURRENT)])
def test_it_builds_converts_and_inspects_without_torch(tmp_path, form, python):
    def succeed(*command):
        result = call(*command, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    uv = [sys.executable, "-m", "uv"]
    if call(*uv, "venv", "--python", python, "env", cwd=tmp_path).returncode:
        pytest.skip(f"Python {python} is not on the PATH")
    if form != "git":
        succeed(*uv, "build", f"--{form}", "--out-dir", "dist", ROOT)
    package = f"git+{ROOT.as_uri()}" if form == "git" else next((tmp_path / "dist").glob("tokmap-*"))
    succeed(*uv, "pip", "install", "--python", "env", package)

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
    assert (
        "pip install 'tokmap[torch]'"
        in call(command.with_name("python"), "-c", program + "data[0]", cwd=tmp_path).stderr
    )
